"""Chooses the tables that describe the cohort, and reads any study's into the same tidy rows."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from adpatch._util.paths import path_in_cell
from adpatch._util.tables import TextTable, abridge, column_key, read_columns, read_table
from adpatch.cohort import cells, images, names
from adpatch.cohort.cells import SCREENING, day_in, label_key, session_in, visit_key
from adpatch.cohort.listing import Listing
from adpatch.cohort.people import COVARIATES
from adpatch.cohort.studies import ADAPTERS, adni, oasis
from adpatch.cohort.studies.adapter import NO_STUDY, USUAL, Adapter, Values
from adpatch.errors import InputError, did_you_mean
from adpatch.suite.cohort_settings import CohortSettings

LABEL_ROLES = ("diagnosis", "enrolled")
# Tables write 88, 99, 999, -1 or -4 for a missing value, so what lies outside these limits is missing.
POSSIBLE = {
    "age": (0.01, 120),
    "entry_age": (0.01, 120),
    "education": (0, 40),
    "mmse": (0, 30),
    "tiv": (0.01, 1e7),
    "months": (-12, 600),
}
PARSERS: dict[str, Callable[[TextTable, str], list[Any]]] = {
    **dict.fromkeys(POSSIBLE, cells.measures),
    "subject": lambda table, column: table.rows[column].tolist(),  # NA may be someone's initials
    "sex": cells.sexes,
    "field_strength": cells.teslas,
    "image_id": cells.archive_ids,
    "series": cells.archive_ids,
}
SPELLINGS = {"subject": names.person_key, "visit": visit_key, "diagnosis": label_key, "enrolled": label_key}
SETTING_FOR = {"enrolled": "diagnosis", "entry_age": "age", "visit_code": "visit"}  # roles that users cannot name
ADAPTED = [adapter.columns for adapter in ADAPTERS]
ROLES = tuple(dict.fromkeys([*USUAL, *(role for columns in ADAPTED for role in columns)]))
KNOWN_COLUMNS = {
    name for roles in (USUAL, *ADAPTED) for ranks in roles.values() for rank in ranks for name in rank.split("|")
}
PARTICIPANTS = "participants.tsv"
STUDY_TABLE = re.compile(r"adni|dxsum|oasis|participants|cohort|ptdemog|all_images|key_mri", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Row:
    """A row speaks of one image if it has a `path` or an `image_id`, else of one visit, else of all visits."""

    place: str  # the table and the line
    subject: str  # the ID as it is shown
    visit: str = ""
    day: int | None = None
    image_id: int | None = None
    path: str | None = None  # '' where its cell is empty
    facts: dict[str, Any] = field(default_factory=dict)  # by role, where known
    cells: dict[str, str] = field(default_factory=dict)  # of the columns in `cohort.where`
    added: dict[str, float | str] = field(default_factory=dict)  # of the columns in `cohort.covariates`, where known
    impossible: tuple[str, ...] = ()  # the roles whose value was dropped

    @property
    def lists_image(self) -> bool:
        return self.path is not None or self.image_id is not None

    @property
    def item(self) -> str:
        return f"{self.subject} ({self.place})" if self.subject else self.place


@dataclass(frozen=True, eq=False)
class Source:
    """A table that has been opened, and the adapter that applies to it."""

    name: str
    table: TextTable
    adapter: Adapter


@dataclass(frozen=True, eq=False)
class Sheet:
    """One table's tidy rows, with the column that played each role."""

    path: Path
    adapter: Adapter
    roles: dict[str, str]
    rows: list[Row]
    table: TextTable | None = None  # None where the names of files and folders gave the rows
    named_diagnosis: bool = False  # it has the column that `cohort.columns.diagnosis` names

    @property
    def has_labels(self) -> bool:
        return any(role in self.roles for role in LABEL_ROLES)

    @property
    def by_rid(self) -> bool:
        """Whether its IDs are the numbers that LONI gives to the people of ADNI and of AIBL."""
        return self.roles.get("subject") == "rid"

    def without_labels(self) -> "Sheet":
        def rest(by_role: dict[str, Any]) -> dict[str, Any]:
            return {role: value for role, value in by_role.items() if role not in LABEL_ROLES}

        return replace(self, roles=rest(self.roles), rows=[replace(row, facts=rest(row.facts)) for row in self.rows])


def known_columns(settings: CohortSettings) -> set[str]:
    """The columns by which a table's header is found."""
    named = (*settings.columns.values(), *settings.where, *settings.covariates)
    return KNOWN_COLUMNS | {column_key(name) for name in named if name}


def added_covariates(settings: CohortSettings) -> list[str]:
    """Those of `cohort.covariates` that are not read anyway."""
    return [name for name in dict.fromkeys(settings.covariates) if column_key(name) not in COVARIATES]


def named_columns(settings: CohortSettings, columns: Collection[str]) -> dict[str, str]:
    """Those of a table's columns that `cohort.columns` names, by role."""
    named = {str(role): column_key(name) for role, name in settings.columns.items() if name and role != "split"}
    return {role: name for role, name in named.items() if name in columns}


def open_sources(root: Path, tables: list[str], settings: CohortSettings) -> list[Source]:
    """Opens each table and finds its adapter. All their problems are raised together."""
    return _each(partial(_open, root, settings), list(dict.fromkeys(tables)))


def read_sheets(sources: list[Source], settings: CohortSettings, as_text: Collection[str]) -> list[Sheet]:
    """The tidy rows of each table. All their problems are raised together. The covariates `as_text` are no numbers."""
    if not sources:
        return []
    _check_named_columns(sources, settings)
    # ADNI's tables have columns called ID, Group and Visit. If the user's own table has a named column, it is meant.
    own = {name for source in sources if source.adapter.study is NO_STUDY for name in source.table.rows}
    return _each(partial(_read, own, settings, as_text), sources)


def _each(read: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    results, problems = [], []
    for item in items:
        try:
            results.append(read(item))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*abridge(problems, 30))
    return results


def _open(root: Path, settings: CohortSettings, name: str) -> Source:
    table = read_table(root / name, optional=known_columns(settings))
    if name.endswith(("_sessions.tsv", "_scans.tsv")) and "participant_id" not in table.rows:
        owner = table.path.name.rpartition("_")[0]  # BIDS puts the ID in the file's name, unlike `new_scans.tsv`
        if owner.startswith("sub-") or (owner == table.path.parent.name and "/" in name):
            table.rows["participant_id"] = owner
    columns = set(table.rows)
    named = named_columns(settings, columns).get("subject")

    def applies(adapter: Adapter) -> bool:
        if not adapter.fits(table.path, columns):
            return False
        if adapter.study is NO_STUDY:
            return True
        ids = [
            set(table.rows[name].tolist()) - {""} for name in (*adapter.candidates("subject", columns), named) if name
        ]
        return any(2 * sum(bool(adapter.study.pattern.search(id)) for id in some) >= len(some) for some in ids)

    return Source(name, table, next(filter(applies, ADAPTERS)))


def _check_named_columns(sources: list[Source], settings: CohortSettings) -> None:
    columns = {name for source in sources for name in source.table.rows}
    named = {f"cohort.columns.{role}": name for role, name in settings.columns.items() if name}
    named |= {f"cohort.where.{name}": name for name in settings.where}
    problems = [
        f"{sources[0].table.path}: there is no column '{name}', which `{key}` names; {did_you_mean(name, columns)}"
        for key, name in named.items()
        if column_key(name) not in columns
    ]
    if problems:
        raise InputError(*problems)


def _read(own_columns: set[str], settings: CohortSettings, as_text: Collection[str], source: Source) -> Sheet:
    table, adapter = source.table, source.adapter
    named = named_columns(settings, set(table.rows))
    if adapter.study is not NO_STUDY:
        named = {role: column for role, column in named.items() if column not in own_columns}
    roles = _roles(source, named, settings)
    values: Values = dict(zip(roles, _each(lambda role: _parse(source, role, roles[role]), list(roles)), strict=True))
    filtered = {key: table.rows[key].tolist() for key in map(column_key, settings.where) if key in table.rows}
    impossible = _drop_impossible(values)
    for at, dropped in impossible.items():  # an MMSE of 88 must not pass a filter either
        for column in filtered.keys() & {roles[role] for role in dropped}:
            filtered[column][at] = ""
    adapter.adapt(table, roles, values, settings)
    wanted = [name for name in added_covariates(settings) if column_key(name) in table.rows]
    added = dict(zip(wanted, _each(partial(_covariate, source, roles, as_text), wanted), strict=True))
    rows = []
    for at, line in enumerate(table.rows.index.tolist()):
        facts = {role: column[at] for role, column in values.items() if column[at] not in ("", None)}
        if "path" in roles:
            facts["path"] = str(table.path.parent / path_in_cell(facts["path"])) if "path" in facts else ""
        rows.append(
            _row(
                f"{source.name}:{line}",
                facts,
                cells={key: column[at] for key, column in filtered.items()},
                added={name: column[at] for name, column in added.items() if column[at] not in ("", None)},
                impossible=impossible.get(at, ()),
            )
        )
    return Sheet(table.path, adapter, roles, rows, table, named_diagnosis="diagnosis" in named)


def _roles(source: Source, named: dict[str, str], settings: CohortSettings) -> dict[str, str]:
    """The column that plays each role: the one that the user names, or else the adapter's."""
    table, columns = source.table, list(source.table.rows)
    decided = {*named, *(role for role, name in settings.columns.items() if name is None)}
    roles, problems = dict(named), []
    for role in ROLES:
        setting = SETTING_FOR.get(role, role)
        if setting in decided:
            continue
        found = source.adapter.candidates(role, columns)
        if len(found) > 1 and len({_reading(source, role, name) for name in found}) > 1:
            problems.append(
                f"{table.path}: the columns '{found[0]}' and '{found[1]}' differ, and either could give the "
                f"{setting.replace('_', ' ')}; name the right one in `cohort.columns.{setting}`"
            )
        if found:
            roles[role] = found[0]
    if "subject" not in roles:
        wanted = settings.columns.get("subject") or "subject"
        problems.append(
            f"{table.path}: there is no column '{wanted}'; name the column of IDs with `cohort.columns.subject` "
            f"({did_you_mean(wanted, columns[:30])})"
        )
    elif "subject" not in named and roles["subject"] in ("id", "patient") and _all_digits(table, roles["subject"]):
        problems.append(
            f"{table.path}: the column '{roles['subject']}' holds only numbers, which may count rows or scans, and not "
            "people; name the column of people's IDs in `cohort.columns.subject`"
        )
    if problems:
        raise InputError(*problems)
    return roles


def _all_digits(table: TextTable, column: str) -> bool:
    ids = set(cells.texts(table, column)) - {""}
    return bool(ids) and all(label_key(cell).isdigit() for cell in ids)


def _reading(source: Source, role: str, column: str) -> tuple[Any, ...]:
    """What a column would say in a role, whatever its spelling."""
    values = _parse(source, role, column)
    return tuple(map(SPELLINGS[role], values) if role in SPELLINGS else values)


def _parse(source: Source, role: str, column: str) -> list[Any]:
    try:
        if role == "date":
            return cells.days(source.table, column, month_first=source.adapter.month_first)
        return PARSERS.get(role, cells.texts)(source.table, column)
    except InputError as error:
        way_out = f"or set `cohort.columns.{SETTING_FOR.get(role, role)}: null`"
        raise InputError(*(f"{problem}, {way_out}" for problem in error.problems)) from error


def _covariate(source: Source, roles: dict[str, str], as_text: Collection[str], name: str) -> list[Any]:
    if column_key(name) in (roles.get(role) for role in ("subject", *LABEL_ROLES)):
        raise InputError(
            f"{source.table.path}: the column '{name}' gives the ID or the diagnosis, which no method may see; "
            "remove it from `cohort.covariates`"
        )
    return (cells.texts if name in as_text else cells.numbers_or_texts)(source.table, column_key(name))


def _drop_impossible(values: Values) -> dict[int, tuple[str, ...]]:
    """Empties each impossible value, and returns the roles that were emptied in each row."""
    dropped: dict[int, tuple[str, ...]] = {}
    for role, (least, most) in POSSIBLE.items():
        for at, value in enumerate(values.get(role, ())):
            if value is not None and not least <= value <= most:
                values[role][at] = None
                dropped[at] = (*dropped.get(at, ()), role)
    return dropped


def _row(place: str, facts: dict[str, Any], **fields: Any) -> Row:
    spelt, path, image_id = facts.pop("subject", ""), facts.pop("path", None), facts.pop("image_id", None)
    study, session = names.study_of(spelt), session_in(spelt)
    if names.MAP_SUFFIX.search(spelt) or names.study_id(spelt) not in (None, spelt):  # it may be the name of a file
        file = images.describe(spelt.replace("\\", "/"), "")
        session = file.visit
        image_id = file.image_id if image_id is None else image_id
    by_month = f"m{facts['months']:.0f}" if "months" in facts else ""
    visit = study.visit(facts.pop("visit", "") or session or by_month)
    day = facts.pop("date", None) if day_in(visit) is None else day_in(visit)
    if "visit_code" in facts:
        facts["visit_code"] = study.visit(facts["visit_code"])
    if visit == SCREENING and path is None and image_id is None and "diagnosis" in facts:
        facts["enrolled"] = facts.pop("diagnosis")
    return Row(place, names.subject_name(spelt), visit, day, image_id, path, facts, **fields)


def choose_tables(listing: Listing, settings: CohortSettings, *, labels_needed: bool) -> list[Source]:
    """A table that lists the images outranks one that only labels people. ADNI's tables are read together.

    `labels_needed` is False if the cohort can do without a table of labels, and then the result may be empty.
    """
    headers, unreadable = _headers(listing, settings)
    if PARTICIPANTS in headers:  # derivatives repeat it
        headers = {name: columns for name, columns in headers.items() if not name.endswith(f"/{PARTICIPANTS}")}

    def having(*roles: str) -> list[str]:
        return [name for name, columns in headers.items() if _has(Adapter(), columns, roles, settings)]

    def opened(tables: list[str]) -> list[Source]:
        return open_sources(listing.root, tables, settings)

    labelled = having(*LABEL_ROLES)
    if with_paths := [name for name in having("path") if name in labelled]:
        return _one_cohort(listing.root, _meant(opened(with_paths), settings), together=False)
    # Only now are whole tables read, to see whether their IDs are the study's. A download may hold dozens of others.
    sources = opened([name for name in headers if name in labelled or _may_be_a_studys(name, headers[name])])
    with_labels = [s for s in sources if _has(s.adapter, list(s.table.rows), LABEL_ROLES, settings)]
    main = _meant(with_labels, settings)
    of_adni = [source for source in sources if source.adapter.study is adni.STUDY and source not in main]
    if main and not any(map(_has_adni_ids, main)):
        of_adni = []
    main += [source for source in of_adni if source in with_labels]
    extra = [source for source in of_adni if source not in with_labels]
    if unreadable and (extra or any(source.adapter.study is adni.STUDY for source in main)):
        raise InputError(  # a LONI collection may bear any name
            *abridge(unreadable),
            f"{listing.root}: a table that cannot be read may be one of ADNI's, and change which scans are chosen; "
            "mend it, or name the tables to read with `cohort.table`",
        )
    extra += [
        source for source in sources if isinstance(source.adapter, oasis.Demographics) and main and source not in main
    ]
    if main or extra:
        return [*_one_cohort(listing.root, main, together=True), *extra]
    if PARTICIPANTS in headers and not having("path"):  # the labels may be in its tables of sessions
        return opened([PARTICIPANTS])
    added = [name for name, columns in headers.items() if set(map(column_key, settings.covariates)) & set(columns)]
    useful = having("path") or (having("subject") if labels_needed else added or having("age", "sex", "site"))
    if not useful and unreadable:
        raise InputError(*abridge(unreadable), f"{listing.root}: has no other table of people; mend or remove these")
    if not useful and labels_needed:
        raise InputError(
            f"{listing.root}: holds no table of diagnoses; add ADNI's or OASIS's table, participants.tsv or a CSV with "
            "the columns subject, diagnosis and path, or name yours with `cohort.table` and `cohort.columns`. "
            "Or put each group's maps in a folder that is named as the group is"
        )
    return _one_cohort(listing.root, opened(useful), together=False)


def _headers(listing: Listing, settings: CohortSettings) -> tuple[dict[str, list[str]], list[str]]:
    """The columns of each table that has IDs, and the problems of those that cannot be read."""
    headers, problems = {}, []
    for name in listing.tables:
        try:
            columns = read_columns(listing.root / name, known_columns(settings))
        except InputError as error:
            if STUDY_TABLE.search(Path(name).name):
                raise
            problems += error.problems
            continue
        fitting = [adapter for adapter in ADAPTERS if adapter.fits(Path(name), columns)]
        if any(_has(adapter, columns, ("subject",), settings) for adapter in fitting):
            headers[name] = columns
    return headers, problems


def _has(adapter: Adapter, columns: list[str], roles: tuple[str, ...], settings: CohortSettings) -> bool:
    named = named_columns(settings, columns)
    unread = {role for role, name in settings.columns.items() if name is None}
    return any(role in named or adapter.candidates(role, columns) for role in roles if role not in unread)


def _may_be_a_studys(name: str, columns: list[str]) -> bool:
    adapters = [adapter for adapter in ADAPTERS if adapter.published]
    return Path(name).name == PARTICIPANTS or any(adapter.fits(Path(name), columns) for adapter in adapters)


def _meant(sources: list[Source], settings: CohortSettings) -> list[Source]:
    """If the user names a column of IDs or labels, the tables that have it are meant, and not the others."""
    for role in ("diagnosis", "subject"):
        sources = [source for source in sources if role in named_columns(settings, source.table.rows)] or sources
    return sources


def _has_adni_ids(source: Source) -> bool:
    first_rows = source.table.rows.head(20).to_numpy().ravel()
    return source.adapter.study is adni.STUDY or any(map(adni.STUDY.pattern.search, first_rows))


def _one_cohort(root: Path, sources: list[Source], *, together: bool) -> list[Source]:
    """Refuses tables that are rivals. With `together`, ADNI's tables of different kinds are not."""
    studies = {source.adapter.study for source in sources}
    kinds = [source.adapter for source in sources if not source.adapter.repeatable]
    agree = together and (not kinds or studies == {adni.STUDY}) and len(set(kinds)) == len(kinds)
    if len(sources) > 1 and not agree:
        rivals = ", ".join(source.name for source in sources[:10])
        raise InputError(f"{root}: any of {rivals} could be the cohort's table; list yours in `cohort.table`")
    return sources
