"""The tables that studies publish, known by their columns."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from adpatch._util.tables import column_key
from adpatch.suite.cohort_settings import CohortSettings

# Each role's usual columns; the first that a table has is read. `enrolled` is the diagnosis on entering a study.
USUAL = {
    "subject": ("subject",),
    "diagnosis": ("diagnosis",),
    "enrolled": ("diagnosis_bl", "diagnosis_sc"),
    "path": ("path",),
    "visit": ("session_id", "session", "visit", "viscode2", "viscode"),
    "image_id": ("image_data_id", "image_id"),
    "date": ("examdate", "acq_date", "study_date"),
    "phase": ("origprot", "original_study", "phase"),
    "field_strength": ("field_strength", "fldstreng", "imaging_protocol", "description"),
    "age": ("age", "age_bl"),
    "sex": ("sex", "gender", "ptgender", "m/f"),
    "education": ("education", "pteducat"),
    "mmse": ("mmse",),
    "site": ("site",),
    "tiv": ("tiv", "etiv"),
}
DXSUM_CODES = {
    "diagnosis": {"CN": "1", "MCI": "2", "AD": "3"},
    "dxcurren": {"CN": "1", "MCI": "2", "AD": "3"},
    "dxchange": {"CN": "179", "MCI": "248", "AD": "356"},
}


@dataclass(frozen=True, eq=False)
class Format:
    """A table has this format if it has a column for each role in `marks`."""

    name: str
    marks: tuple[str, ...]
    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def find(self, present: Collection[str], settings: CohortSettings) -> dict[str, str]:
        """The column that plays each role."""
        wanted = {**USUAL, **self.columns}
        for role, name in settings.columns.items():
            # ADNI's tables differ, so the named column need not be in all of them.
            if name is None or role != "subject" or column_key(name) in present:
                wanted[role] = (column_key(name),) if name else ()
        if "diagnosis" in settings.columns:
            wanted["enrolled"] = ()
        found = {role: [name for name in names if name in present] for role, names in wanted.items()}
        return {role: names[0] for role, names in found.items() if names}


ADNIMERGE = Format(
    "ADNIMERGE",
    ("subject", "mark"),
    {
        "subject": ("ptid",),
        "mark": ("dx", "dx_bl", "dx.bl"),
        "diagnosis": ("dx",),
        "enrolled": ("dx_bl", "dx.bl"),
        "site": (),
    },
)
DXSUM = Format(
    "DXSUM", ("subject", "mark"), {"subject": ("ptid",), "mark": (*DXSUM_CODES,), "diagnosis": (*DXSUM_CODES,)}
)
LONI = Format(
    "LONI collection",
    ("subject", "mark"),
    {
        "subject": ("subject", "subject_id"),
        "mark": ("image_data_id", "imaging_protocol", "research_group"),
        "enrolled": ("group", "research_group"),
        "modality": ("modality",),
    },
)
OASIS2 = Format(
    "OASIS-2",
    ("subject", "mark"),
    {"subject": ("subject_id",), "mark": ("mri_id",), "diagnosis": ("group",), "education": ("educ",)},
)
OASIS1 = Format("OASIS-1", ("subject", "mark"), {"subject": ("id",), "mark": ("cdr",), "diagnosis": ("cdr",)})
BIDS = Format("BIDS", ("mark",), {"subject": ("participant_id",), "mark": ("participant_id",)})
PLAIN = Format("plain", ("subject",))
FORMATS = (ADNIMERGE, DXSUM, LONI, OASIS2, OASIS1, BIDS, PLAIN)
ADNI_FORMATS = (ADNIMERGE, DXSUM, LONI)


def known_columns(settings: CohortSettings) -> set[str]:
    usual = {name for roles in (USUAL, *(f.columns for f in FORMATS)) for names in roles.values() for name in names}
    return usual | {column_key(name) for name in (*settings.columns.values(), *settings.where) if name}


def recognise(present: Collection[str], settings: CohortSettings) -> Format | None:
    return next((form for form in FORMATS if set(form.marks) <= set(form.find(present, settings))), None)
