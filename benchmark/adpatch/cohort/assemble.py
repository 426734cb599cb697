"""From `--data` to a cohort: tables become tidy rows, rows become people, and each person gets one scan."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from adpatch._util.paths import expand_home
from adpatch._util.tables import TextTable, abridge, column_key, number
from adpatch.cohort import names, rows
from adpatch.cohort.cells import BASELINE, WIDER, label_key, same_visit, site_key
from adpatch.cohort.images import OTHER_TISSUE, read_report
from adpatch.cohort.listing import NOT_READ, Listing, fetch_oasis, list_folder
from adpatch.cohort.maps import Maps, check_one_kind, each_map, find_maps, folder_labels, group_folders, named_people
from adpatch.cohort.people import COVARIATES, Cohort, CohortOnDisk
from adpatch.cohort.rows import LABEL_ROLES, PARTICIPANTS, SETTING_FOR, Row, Sheet, Source
from adpatch.cohort.scans import Choice, Scan, State, allows, choose, gather_people
from adpatch.cohort.studies import STUDIES, adni, bids
from adpatch.errors import InputError, did_you_mean
from adpatch.suite.cohort_settings import PROGRESSIVE, STABLE, AdniSettings, CohortSettings

MAX_SCANS_A_PERSON = 500
MAX_LISTED_IMAGES_A_PERSON = 10_000  # ADNI lists every series of every kind
MEASURES = {"age": "Age", "education": "Education", "mmse": "MMSE", "tiv": "Intracranial volume"}


def load_cohort(data: str, settings: CohortSettings, cache: Path, as_text: Collection[str] = ()) -> Cohort:
    """Finds one labelled map for each person. No voxel is read.

    Args:
        data: A table, a folder, or `oasis`.
        settings: Who is in the cohort, and how to read the tables.
        cache: The folder that `oasis` is downloaded into.
        as_text: The covariates that were text in training. A few people's cells, such as `007`, may not show it.

    Raises:
        InputError: The data are missing, ambiguous or lack a group. Each problem names the setting that settles it.
    """
    if data == "oasis":
        # nilearn withholds the maps that it knows to be faulty, which is no fault of the user's.
        settings = settings.model_copy(update={"missing": "exclude"})
        listing = fetch_oasis(cache, settings.oasis.mirror)
    elif (path := _existing(data, "table or folder; give one, or `oasis` or `synthetic`")).is_dir():
        listing = list_folder(path)
    else:
        listing, sources = _open_table(path, settings)
        sheets = _one_source(listing, rows.read_sheets(sources, settings, as_text), settings, [])
        return _assemble(listing, sheets, settings, labelled=True)
    by_folder = [] if settings.conversion else group_folders(listing, settings)
    sheets = rows.read_sheets(_open_folder(listing, settings, labels_needed=not by_folder), settings, as_text)
    return _assemble(listing, _one_source(listing, sheets, settings, by_folder), settings, labelled=True)


def load_unlabelled(data: str, settings: CohortSettings, as_text: Collection[str] = ()) -> Cohort:
    """Finds one map for each person who has any, whatever their diagnosis. Every `label` is -1.

    Args:
        data: A table, a folder, or one map. A map that no table describes gets its ID from its name.
        settings: As for `load_cohort`, but the groups, the split and ADNI's defaults do not apply, and a covariate
            that no table has is left out.
        as_text: As for `load_cohort`.

    Raises:
        InputError: The data are missing or ambiguous.
    """
    any_adni = AdniSettings(phases=None, field_strength=None)
    with_labels = settings  # a column of labels still shows which of a folder's tables is the cohort's
    unread = {**settings.columns, "diagnosis": None}
    settings = settings.model_copy(update={"columns": unread, "adni": any_adni, "visit": settings.visit or "first"})
    path = _existing(data, "table, folder or map; give one")
    if path.is_dir():
        listing = list_folder(path)
        sheets = rows.read_sheets(_open_folder(listing, with_labels, labels_needed=False), settings, as_text)
        if sheets and not any("path" in sheet.roles for sheet in sheets):
            sheets.append(named_people(listing, settings))
    elif names.MAP_SUFFIX.search(path.name):
        listing, sheets = Listing(path.parent, [path.name]), []
        any_name = "*" if settings.images else None  # with a pattern, any kind of map is taken
        settings = settings.model_copy(update={"images": any_name, "visit": "first", "where": {}})
    else:
        listing, sources = _open_table(path, settings)
        sheets = rows.read_sheets(sources, settings, as_text)
    if sheets:
        return _assemble(listing, sheets, settings, labelled=False)
    sheet, maps = each_map(listing, settings)
    return _assemble(listing, [sheet], settings, labelled=False, maps=maps)


def _existing(data: str, expected: str) -> Path:
    path = expand_home(data).absolute()
    if not (data and os.path.exists(path)):  # noqa: PTH110 (pathlib raises on a long name)
        raise InputError(f"{data}: there is no such {expected}")
    return path


def _open_table(path: Path, settings: CohortSettings) -> tuple[Listing, list[Source]]:
    sources = rows.open_sources(path.parent, [path.name, *settings.table], settings)
    # The folder of a table that lists its images may be anything, such as a home folder.
    listing = Listing(path.parent) if _lists_paths(sources[0], settings) else list_folder(path.parent)
    return listing, _with_sessions(listing, sources, settings)


def _open_folder(listing: Listing, settings: CohortSettings, *, labels_needed: bool) -> list[Source]:
    if settings.table:
        sources = rows.open_sources(listing.root, settings.table, settings)
    else:
        sources = rows.choose_tables(listing, settings, labels_needed=labels_needed)
    used = {source.table.path for source in sources}
    listing.unread.extend((name, NOT_READ) for name in listing.tables if listing.root / name not in used)
    return _with_sessions(listing, sources, settings)


def _lists_paths(source: Source, settings: CohortSettings) -> bool:
    usual = "path" in source.table.rows and settings.columns.get("path", "") is not None
    return usual or "path" in rows.named_columns(settings, source.table.rows)


def _with_sessions(listing: Listing, sources: list[Source], settings: CohortSettings) -> list[Source]:
    if empty := [source.table.path for source in sources if source.table.rows.empty]:
        raise InputError(*(f"{table}: has a header but no subjects; add a row for each" for table in empty))
    sessions = []
    for source in sources:
        if source.table.path.name == PARTICIPANTS and not _lists_paths(source, settings):
            folder = Path(os.path.normpath(source.table.path.parent))  # Clinica keeps BIDS apart from its outputs
            inside = folder.is_relative_to(os.path.normpath(listing.root))
            sessions += listing.sessions if inside else [f"{folder}/{name}" for name in list_folder(folder).sessions]
    return [*sources, *rows.open_sources(listing.root, sessions, settings)]


def _one_source(listing: Listing, sheets: list[Sheet], settings: CohortSettings, by_folder: list[str]) -> list[Sheet]:
    """The sheets, of which only those from one source keep their labels, because two may mean different things by 1.

    The source is the first of these: the column that the user names, the user's own tables, and a study's tables.
    The groups' folders, `by_folder`, stand in for a study's tables that do not have each of their labels.
    """
    labelled = [sheet for sheet in sheets if sheet.has_labels]
    named = [sheet for sheet in labelled if sheet.named_diagnosis]
    own = [sheet for sheet in labelled if not sheet.adapter.published]
    if own != labelled and all(isinstance(each.adapter, bids.Bids) and "diagnosis" not in each.roles for each in own):
        own = []  # Clinica only copies a study's diagnosis at screening into participants.tsv
    if named:  # a table of other people, such as another site's, may have its labels under the usual name
        theirs, others = _people_in(named), own if set(named) <= set(own) else []
        own = named + [sheet for sheet in others if theirs.isdisjoint(_people_in([sheet]))]
    # The tables of a BIDS data set hold its study's labels, if the user has another table of the same people.
    apart = [sheet for sheet in own if not sheet.path.name.endswith((PARTICIPANTS, "_sessions.tsv"))]
    if _people_in(apart) & _people_in(set(own).difference(apart)):
        own = apart
    if not own and by_folder and not _have_labels(labelled, by_folder):
        return [folder_labels(listing, settings), *(sheet.without_labels() for sheet in sheets)]
    if not labelled and (table := sheets[0].table):
        raise InputError(
            f"{table.path}: there is no column 'diagnosis'; name the column of labels with "
            f"`cohort.columns.diagnosis` ({did_you_mean('diagnosis', list(table.rows)[:30])})"
        )
    unused = set(labelled).difference(own or labelled)
    return [sheet.without_labels() if sheet in unused else sheet for sheet in sheets]


def _people_in(sheets: Iterable[Sheet]) -> set[str]:
    return set(map(names.person_key, {row.subject for sheet in sheets for row in sheet.rows}))


def _have_labels(sheets: list[Sheet], wanted: list[str]) -> bool:
    """Whether a study's tables have each of these labels. Their codes do not count."""
    said = {(s.adapter.study, row.facts.get(role, "")) for s in sheets for row in s.rows for role in LABEL_ROLES}
    words = {spelt for study, label in said for spelt in (label, study.label(label))}
    known = {label_key(word) for word in words if number(word) is None}
    return known.union(WIDER.get(key, key) for key in known).issuperset(map(label_key, wanted))


def _assemble(
    listing: Listing, sheets: list[Sheet], settings: CohortSettings, *, labelled: bool, maps: Maps | None = None
) -> Cohort:
    if labelled:
        _require_covariates(sheets, settings)
    by_rid = [sheet for sheet in sheets if sheet.by_rid]
    rids = _rids(listing) if by_rid else {}
    for sheet in by_rid:
        sheet.rows[:] = [replace(row, subject=rids.get(row.subject, row.subject)) for row in sheet.rows]
    people = gather_people(sheets, settings)
    has_paths = any("path" in sheet.roles for sheet in sheets)
    if maps is None:
        maps = Maps() if has_paths else find_maps(listing, people, settings)
    # A study's own tables list clinical visits, and a user's table without labels lists the scans to score.
    as_listed = not labelled and not any(sheet.adapter.published for sheet in sheets)
    choices, problems = [], []
    for person in people.values():
        images = maps.of[person.key]
        scans = max(len(images), len(person.clinical), sum(row.path is not None for row in person.listed))
        for count, limit in ((scans, MAX_SCANS_A_PERSON), (len(person.listed), MAX_LISTED_IMAGES_A_PERSON)):
            if count > limit:
                raise InputError(f"{person.rows[0].item}: over {limit:,} rows or maps have this ID; is it a person's?")
        try:
            choice = choose(person, images, listing.root, settings, labelled=labelled, as_listed=as_listed)
        except InputError as error:
            problems += error.problems
        else:
            choices.append(replace(choice, unused_maps=choice.unused_maps | dict(maps.passed_over[person.key])))
    problems = abridge(problems) + _missing(choices, settings)
    kept = [choice for choice in choices if choice.state == State.KEPT]
    images = [choice.scan.image for choice in kept if choice.scan and choice.scan.image]
    try:
        check_one_kind(images)
    except InputError as error:
        problems += error.problems
    if problems := problems or _empty_groups(choices, sheets, settings, labelled=labelled):
        raise InputError(*problems)

    exclusions = [(row.item, "no subject") for sheet in sheets for row in sheet.rows if not row.subject]
    exclusions += [*maps.nobodys, *(exclusion for choice in choices for exclusion in choice.exclusions)]
    seen = {os.path.normpath(item) for item, _ in exclusions}
    seen |= {os.path.relpath(image.path, listing.root) for image in images}
    exclusions += [(name, "the table does not list it") for name in listing.images if name not in seen]
    studies = {choice.person.study for choice in kept}
    pipelines = {image.kind.pipeline for image in images}
    layout = "bids" if isinstance(sheets[0].adapter, bids.Bids) else "table"
    subjects = _subjects(kept, settings)
    return CohortOnDisk(
        subjects,
        pd.DataFrame([*exclusions, *listing.unread], columns=["item", "reason"]),
        source=(next(iter(studies)).key if len(studies) == 1 else "") or layout,
        pipeline=pipelines.pop() if len(pipelines) == 1 else "unknown",
        notes=tuple(_notes(choices, sheets, settings)),
        credit=" ".join(study.credit for study in STUDIES if study in studies),
        listed=tuple(sorted(person.subject for person in people.values())),
        modality=settings.modality,
        added_covariates=tuple(name for name in rows.added_covariates(settings) if name in subjects),
        tables=tuple(_passing_rows(sheet, sheet.table, settings) for sheet in sheets if sheet.table),
        other_tables=tuple(listing.root / name for name, reason in listing.unread if reason == NOT_READ),
        maps={
            person.subject: [image.path for image in maps.of[person.key]]
            or [row.path for row in person.listed if row.path and _passes(row, settings)]
            for person in (choice.person for choice in kept)
        },
    )


def _require_covariates(sheets: list[Sheet], settings: CohortSettings) -> None:
    columns = {column for sheet in sheets if sheet.table for column in sheet.table.rows}
    if problems := [
        f"{sheets[0].path}: there is no column '{name}', which `cohort.covariates` names "
        f"({did_you_mean(name, columns)}). If another table has it, list all the tables in `cohort.table`"
        for name in rows.added_covariates(settings)
        if column_key(name) not in columns
    ]:
        raise InputError(*problems)


def _rids(listing: Listing) -> dict[str, str]:
    """ADNI's RID 7 is the person 999_S_0007. AIBL has RIDs too, so every image must be ADNI's."""
    if not all(map(names.ADNI.search, listing.images)):
        return {}
    rids: dict[str, str] = {}
    for full in filter(None, map(names.study_id, listing.images)):
        for spelt in (full[6:], str(int(full[6:])), f"{int(full[6:])}.0"):
            if rids.setdefault(spelt, full) != full:
                raise InputError(f"{listing.root}: {full} and {rids[spelt]} have one RID; correct the files' names")
    return rids


def _passes(row: Row, settings: CohortSettings) -> bool:
    filters = {column_key(column): allowed for column, allowed in settings.where.items()}
    return all(allows(filters[column], cell) for column, cell in row.cells.items())


def _passing_rows(sheet: Sheet, table: TextTable, settings: CohortSettings) -> TextTable:
    cells = table.rows.assign(subject=[row.subject for row in sheet.rows])
    return replace(table, rows=cells[[_passes(row, settings) for row in sheet.rows]] if settings.where else cells)


def _missing(choices: list[Choice], settings: CohortSettings) -> list[str]:
    """The people who belong in the cohort but have no map that can be used."""
    if settings.missing == "exclude":
        return []
    absent, undated = [], []
    for choice in choices:
        if not (scan := choice.scan):
            continue
        who = f"{(scan.rows or choice.person.rows)[0].place}: {choice.person.subject}"
        if choice.state == State.MISSING:
            lack = f"has no map from visit {scan.visit}" if scan.visit else "has no map"
            if scan.listed_path:
                lack = f"has no file {scan.listed_path}"
            if choice.diagnosis:
                lack = f"is labelled {choice.diagnosis}, but {lack}"
            if choice.unused_maps and not scan.listed_path:
                lack += " ({}: {})".format(*next(iter(choice.unused_maps.items())))
            absent.append(f"{who} {lack}; supply it, or set `cohort.missing: exclude`")
        elif choice.state == State.UNDATED and scan.image:
            doubt = "a label that depends on the visit" if settings.conversion else "a diagnosis that changes"
            session = "M000" if same_visit(scan.visit or BASELINE, BASELINE) else scan.visit
            undated.append(
                f"{who} has {doubt}, and nothing says which visit {scan.image.name} is from; put the visit in the name "
                f"(`_ses-{session}`), or list a table with `subject`, `visit` and `path` in `cohort.table` beside the "
                "others. If this concerns only a few people, `cohort.missing: exclude` leaves them out"
            )
    return abridge(absent) + abridge(undated)


def _empty_groups(choices: list[Choice], sheets: list[Sheet], settings: CohortSettings, *, labelled: bool) -> list[str]:
    table = next((sheet for sheet in sheets if sheet.has_labels), sheets[0]).path
    kept = {choice.label for choice in choices if choice.state == State.KEPT}
    reasons = Counter(reason for choice in choices for reason in {why for _, why in choice.exclusions})
    found = "; ".join(f"{reason} ({count})" for reason, count in reasons.most_common(6)) or "none"
    found = f"Reasons that people were left out: {found}"
    if not labelled:
        return [] if kept else [f"{table}: nobody has a map that can be used. {found}"]
    advice = "name the table's labels in `cohort.GROUP`, or its column of labels in `cohort.columns.diagnosis`"
    if settings.conversion:
        advice = "give the diagnosis at each visit, and name its words in `cohort.conversion.mci` and `.ad`"
    elif {PROGRESSIVE, STABLE} & {*settings.positive, *settings.negative}:
        advice += f". To derive {PROGRESSIVE} and {STABLE} from the visits, set `cohort.conversion: {{months: 36}}`"
    return [
        f"{table}: nobody with a map is labelled {' or '.join(labels)}; {advice.replace('GROUP', group)}. {found}"
        for label, group, labels in ((1, "positive", settings.positive), (0, "negative", settings.negative))
        if label not in kept
    ]


def _subjects(kept: list[Choice], settings: CohortSettings) -> pd.DataFrame:
    records: list[dict[str, Any]] = []
    # Two tools' estimates of the intracranial volume do not belong in one column.
    tabled_tiv = any(choice.scan and choice.scan.fact("tiv") for choice in kept)
    for choice in kept:
        assert choice.scan and choice.scan.image
        image = choice.scan.image
        record: dict[str, Any] = {"subject": choice.person.subject, "label": choice.label}
        record |= {"diagnosis": choice.diagnosis, "path": image.path}
        record |= {role: choice.scan.fact(role) for role in (*COVARIATES, "field_strength")}
        record |= {name: choice.scan.covariate(name) for name in rows.added_covariates(settings)}
        report = read_report(image) if image.kind.pipeline == "cat12" else {}
        if not tabled_tiv:
            record["tiv"] = report.get("tiv")
        fwhm_mm = image.fwhm_mm if settings.smoothed_fwhm_mm is None else settings.smoothed_fwhm_mm
        records.append(record | {"iqr": report.get("iqr"), "smoothed_fwhm_mm": fwhm_mm})
    subjects = pd.DataFrame(records).assign(site=_sites(kept)).sort_values("subject", ignore_index=True)
    for name in rows.added_covariates(settings):
        if len(kinds := {isinstance(value, str): value for value in subjects[name].dropna()}) > 1:
            raise InputError(
                f"the covariate '{name}' holds numbers in one table, and text such as {kinds[True]!r} in another; "
                "correct or empty those cells"
            )
    unknown = [name for name in subjects if name != "smoothed_fwhm_mm" and subjects[name].isna().all()]
    return subjects.drop(columns=unknown)


def _sites(kept: list[Choice]) -> list[str | None]:
    """Each site in one spelling, so that `Leeds` is not held out from `leeds`, nor `2` from `002`."""
    stated = [choice.scan.fact("site") if choice.scan else None for choice in kept]
    in_ids = [choice.person.study.site(choice.person.subject) for choice in kept]
    pairs = list(zip(stated, in_ids, strict=True))
    # A table may number the sites in another way than the IDs do. Then an ID cannot fill a blank.
    agree = all(site_key(site) == site_key(in_id) for site, in_id in pairs if site and in_id)
    sites = [site or (in_id if agree else None) for site, in_id in pairs]
    spellings = {site_key(site): site for site in sorted(set(filter(None, sites)), reverse=True)}
    return [site and spellings[site_key(site)] for site in sites]


def _notes(choices: list[Choice], sheets: list[Sheet], settings: CohortSettings) -> Iterator[str]:
    """What a report says of how the cohort was chosen. It is published, so it holds counts, and no cell or path."""
    scans = [choice.scan for choice in choices if choice.state == State.KEPT and choice.scan]
    tables = dict.fromkeys(sheet.adapter.name for sheet in sheets)
    visits = {study.visit(settings.visit or study.default_visit) for study in {scan.person.study for scan in scans}}
    yield (
        f"Tables read: {', '.join(tables)}. One scan a person: the "
        f"{' or '.join(sorted(visits))} visit, then the lowest image ID."
    )
    sources = dict.fromkeys(sheet.adapter.name for sheet in sheets if sheet.has_labels)
    if 0 < len(sources) < len(tables):
        yield f"The labels come only from: {', '.join(sources)}."
    counts = Counter(choice.state for choice in choices)
    if left := [f"{counts[state]} {state}" for state in State if counts[state] and state != State.KEPT]:
        yield f"People left out: {'; '.join(left)}."
    if unclear := Counter(choice.unclear for choice in choices if choice.unclear):
        yield f"The rule of conversion gave no label where {'; '.join(f'{why} ({n})' for why, n in unclear.items())}."
    if settings.where:
        yield f"Scans were filtered by {', '.join(settings.where)}."
    has_visits = settings.visit or any(row.visit for sheet in sheets for row in sheet.rows)
    if assumed := sum(scan.assumed for scan in scans if has_visits or scan.person.study is adni.STUDY):
        yield f"The visit was not checked for {assumed} of {len(scans)} scans, because nothing names it."
    if of_adni := [scan for scan in scans if scan.person.study is adni.STUDY]:
        yield from _adni_notes(of_adni, settings)
    yield from filter(None, dict.fromkeys(sheet.adapter.note(sheet.roles, settings) for sheet in sheets))
    if any("sex" in sheet.roles for sheet in sheets) and (unknown := sum(not scan.fact("sex") for scan in scans)):
        yield f"Sex is unknown for {unknown} of {len(scans)} people: only F, M, female and male are read."
    yield from _impossible_values(scans)
    kinds = {scan.image.kind for scan in scans if scan.image}
    if OTHER_TISSUE in kinds:
        yield f"By their names, the maps are {OTHER_TISSUE.name}."
    if any((kind.pipeline, kind.modality) == ("fmriprep", "grey-matter") for kind in kinds):
        yield "fMRIPrep's maps are not modulated: they hold grey-matter probability, not volume."


def _impossible_values(scans: list[Scan]) -> Iterator[str]:
    dropped = [{SETTING_FOR.get(role, role) for row in scan.rows for role in row.impossible} for scan in scans]
    for role, name in MEASURES.items():
        if count := sum(role in roles for roles in dropped):
            yield f"{name} has an impossible value for {count} of {len(scans)} people, which counts as missing."


def _adni_notes(scans: list[Scan], settings: CohortSettings) -> Iterator[str]:
    total, wanted = len(scans), settings.adni
    if wanted.phases:
        note = f"ADNI phase asked for: {', '.join(wanted.phases)}."
        if unknown := sum(not scan.fact("phase") for scan in scans):
            note += f" It was not checked for {unknown} of {total} people, because no table gives it."
        yield note
    if wanted.field_strength:
        unknown = sum(not scan.fact("field_strength") for scan in scans)
        own = sum(any("field_strength" in row.facts for row in scan.own) for scan in scans if not scan.guessed)
        note = f"Field strength asked for: {wanted.field_strength:g} T."
        if unknown:
            note += f" It was not checked for {unknown} of {total} scans, because no table gives it."
        if by_visit := total - unknown - own:
            note += f" For {by_visit} of {total} scans it is the value recorded for the visit, not for the image."
        yield note
    changed = 0
    for scan in scans:
        labels = [*scan.diagnoses.values(), *scan.known("enrolled")[:1]]
        changed += len({scan.person.group(label, settings) for label in labels}) > 1
    if changed:
        yield f"For {changed} of {total} people the diagnosis at the visit, which is used, is not that at screening."
