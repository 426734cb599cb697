"""The defaults that a study overrides: `Study` for its people, and `Adapter` for each of its tables."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from adpatch._util.tables import TextTable
from adpatch.cohort.cells import label_key, visit_key
from adpatch.suite.cohort_settings import CohortSettings

Values = dict[str, list[Any]]  # for each role, one value a row

# Each role's usual columns, best first. Columns joined by `|` are equally good, so they must agree.
# `enrolled` and `entry_age` are the diagnosis and the age on entering a study.
USUAL: Mapping[str, tuple[str, ...]] = {
    "subject": ("subject|participant_id|subject_id|ptid", "id|patient_id|participant|patient"),
    "diagnosis": ("diagnosis|dx",),
    "enrolled": ("diagnosis_bl|dx_bl|dx.bl", "diagnosis_sc"),
    "path": ("path",),
    "visit": ("session_id|session|visit", "viscode2", "viscode"),
    "image_id": ("image_data_id|image_id",),
    "date": ("examdate", "acq_date", "study_date"),
    "phase": ("origprot", "original_study", "phase"),
    "field_strength": (
        "field_strength|magnetic_field_strength|mri_field",
        "fldstreng",
        "imaging_protocol",
        "description",
    ),
    "age": ("age",),
    "entry_age": ("age_bl",),
    "sex": ("sex", "gender|ptgender|m/f"),
    "education": ("education|pteducat",),
    "mmse": ("mmse",),
    "site": ("site",),
    "tiv": ("tiv|etiv",),
}


@dataclass(frozen=True, eq=False)
class Study:
    """A study's conventions. They hold for everyone who has one of its IDs, whatever table lists them.

    Attributes:
        key: The study's name in `Cohort.source`.
        pattern: Finds an ID anywhere in a text.
        spelling: Formats the groups of `pattern` as the study writes the ID.
        credit: The acknowledgement that the study asks for.
        labels: The study's own words for a diagnosis, in lower case, and the usual word for each.
        visits: The study's own names for a visit, and the usual name for each.
        default_visit: The visit to use if the suite names none.
        days_from_visit: How far a scan may be from the visit whose diagnosis it gets.
        scans_each_visit: Whether a visit leads us to expect a scan.
    """

    key: str
    pattern: re.Pattern[str]
    spelling: str = ""
    credit: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    visits: Mapping[str, str] = field(default_factory=dict)
    default_visit: str = "first"
    days_from_visit: int = 90
    scans_each_visit: bool = True

    def label(self, diagnosis: str) -> str:
        """The usual word for a diagnosis."""
        return self.labels.get(label_key(diagnosis), diagnosis)

    def visit(self, text: str) -> str:
        """The usual name for a visit."""
        key = visit_key(text)
        return self.visits.get(key, key)

    def site(self, subject: str) -> str | None:
        """The site, if the ID tells it."""
        return None

    def reason_to_leave_out(self, known: Callable[[str], list[Any]], settings: CohortSettings) -> str | None:
        """Why the study's own filters reject a scan. `known(role)` gives what the tables say, most particular first."""
        return None


NO_STUDY = Study("", re.compile("(?!)"))


class Adapter:
    """Reads a table of the user's own. A subclass reads one of a study's tables, and gives the same roles.

    Attributes:
        name: What the report calls the table.
        study: The adapter applies only if most of the table's IDs are this study's.
        marks: The adapter applies only if the table has each of these columns. `a|b` means either.
        columns: Each role's columns, where they differ from `USUAL`.
        month_first: Whether 01/02/2006 is known to be in January.
        repeatable: Whether a folder may hold several such tables, even if they have labels.
    """

    name = "plain"
    study = NO_STUDY
    marks: tuple[str, ...] = ()
    columns: Mapping[str, tuple[str, ...]] = {}
    month_first = False
    repeatable = False

    @property
    def published(self) -> bool:
        """Whether a study wrote the table, and not the user."""
        return bool(self.marks) and "participant_id" not in self.marks

    def fits(self, path: Path, columns: Collection[str]) -> bool:
        """Whether a table has this adapter's columns. Its IDs are checked afterwards."""
        return all(any(name in columns for name in mark.split("|")) for mark in self.marks)

    def candidates(self, role: str, columns: Collection[str]) -> list[str]:
        """The table's best columns for a role. If there are several, they compete."""
        for names in self.columns.get(role, USUAL.get(role, ())):
            if present := [name for name in names.split("|") if name in columns]:
                return present
        return []

    def adapt(self, table: TextTable, roles: Mapping[str, str], values: Values, settings: CohortSettings) -> None:
        """Puts the study's codes into common terms, by changing `values`. `roles` gives the column of each role."""

    def note(self, roles: Mapping[str, str], settings: CohortSettings) -> str | None:
        """What a report should say of how the table was read."""
        return None
