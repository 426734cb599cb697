"""ADNI: its IDs, the paper's choice of its scans, and the tables that LONI exports."""

import re
from collections.abc import Callable, Mapping
from collections.abc import Collection as Names
from pathlib import Path
from typing import Any

from adpatch._util.tables import TextTable, abridge, number
from adpatch.cohort import cells
from adpatch.cohort.cells import BASELINE, SCREENING, label_key
from adpatch.cohort.studies.adapter import Adapter, Study, Values
from adpatch.errors import InputError
from adpatch.suite.cohort_settings import CohortSettings

# Each phase of ADNI fills another of DXSUM's columns.
DIAGNOSIS_CODES = {
    "diagnosis": {"1": "CN", "2": "MCI", "3": "AD"},
    "dxcurren": {"1": "CN", "2": "MCI", "3": "AD"},
    "dxchange": dict.fromkeys("179", "CN") | dict.fromkeys("248", "MCI") | dict.fromkeys("356", "AD"),
}
NO_VALUE = "-4"  # in any column of LONI's tables, also in AIBL's
VISIT_NAME = re.compile(r"screening|baseline|(4_)?([mvy]\d+|init)|.*(year|initial).*")


class Adni(Study):
    """ADNI's conventions that are rules, and not lists of words."""

    def label(self, diagnosis: str) -> str:
        """Older copies of ADNIMERGE write `MCI to Dementia` at the visit of the change."""
        changed = re.fullmatch(r"(?:nl|cn|mci|ad|dementia) to (\w+)", diagnosis, re.IGNORECASE)
        return super().label(changed[1] if changed else diagnosis)

    def site(self, subject: str) -> str:
        return subject[:3]

    def reason_to_leave_out(self, known: Callable[[str], list[Any]], settings: CohortSettings) -> str | None:
        # People stay on from one phase to the next, and were enrolled in the earliest.
        phase, wanted = min(known("phase"), key=_phase_order, default=None), settings.adni
        if phase and wanted.phases and _phase_order(phase) not in map(_phase_order, wanted.phases):
            return f"enrolled in {phase} (cohort.adni.phases)"
        tesla = known("field_strength")
        if tesla and wanted.field_strength and tesla[0] != wanted.field_strength:
            return f"scanned at {tesla[0]:g} T (cohort.adni.field_strength)"
        return None


def _phase_order(phase: str) -> str:
    key = "".join(filter(str.isalnum, phase.casefold())).removeprefix("adni")
    return "1go" if key == "go" else key  # ADNI-GO came between ADNI-1 and ADNI-2


STUDY = Adni(
    "adni",
    # 999S9999, without its separators, must start a word or follow ADNI.
    re.compile(r"(\d{3})(?:_S_|-S-|S(?:(?<=ADNI\d{3}S)|(?<![a-z\d]\d{3}S)))(\d{4,5})(?!\d)", re.IGNORECASE),
    spelling="{}_S_{}",
    credit="Data were obtained from the Alzheimer's Disease Neuroimaging Initiative (ADNI) database "
    "(adni.loni.usc.edu), whose data use agreement says how a publication must acknowledge it.",
    labels={"dementia": "AD", "nl": "CN"},
    visits={
        **dict.fromkeys(("scmri", "4_sc", "v1", "v2"), SCREENING),
        **dict.fromkeys(("4_bl", "v3"), BASELINE),
        **{"v4": "m3", "v5": "m6"},
    },
    default_visit=BASELINE,
)


class Dxsum(Adapter):
    """The diagnosis at each visit, as a code."""

    name = "DXSUM"
    study = STUDY
    marks = ("viscode|viscode2", "diagnosis|dxcurren|dxchange")
    columns = {"subject": ("ptid",), "diagnosis": tuple(DIAGNOSIS_CODES), "visit_code": ("viscode",)}

    def fits(self, path: Path, columns: Names[str]) -> bool:
        """Anyone's table may have PTID, VISCODE and codes of their own under `diagnosis`, so more is needed."""
        telling = any(name in columns for name in ("phase", "dxcurren", "dxchange", "dxnorm", "dxddue"))
        return super().fits(path, columns) and (telling or "dxsum" in path.name.casefold())

    def adapt(self, table: TextTable, roles: Mapping[str, str], values: Values, settings: CohortSettings) -> None:
        if "visit" in values and "visit_code" in values:  # with a blank VISCODE2, a row would speak of all visits
            values["visit"] = [one or other for one, other in zip(values["visit"], values["visit_code"], strict=True)]
        groups_are_codes = any(label_key(name).isdigit() for name in (*settings.positive, *settings.negative))
        if groups_are_codes or roles.get("diagnosis") not in DIAGNOSIS_CODES:
            return
        diagnoses, problems = [""] * len(table.rows), []
        for column in (column for column in DIAGNOSIS_CODES if column in table.rows):
            meanings = DIAGNOSIS_CODES[column]
            for at, cell in enumerate(cells.texts(table, column)):
                if diagnoses[at] or not cell or (number(cell) or 0) < 0:  # ADNI writes -1 and -4 for no value
                    continue
                code = label_key(cell)
                diagnoses[at] = meanings.get(code, cell)
                stated_in_words = column == "diagnosis" and not code.isdigit()
                if code not in meanings and not stated_in_words:
                    problems.append(
                        f"{table.path}:{table.rows.index[at]}: {column}: {cell!r} is no code of ADNI's; correct or "
                        "empty it. If the codes are your own, name them in `cohort.positive` and `cohort.negative`"
                    )
        if problems:
            raise InputError(*abridge(problems))
        values["diagnosis"] = diagnoses


class Adnimerge(Adapter):
    """One row a visit. `AGE` is the age at baseline in every row, and `SITE` is not the site in the ID."""

    name = "ADNIMERGE"
    study = STUDY
    marks = ("dx|dx_bl|dx.bl", "dx_bl|dx.bl|origprot|colprot")
    columns = {"subject": ("ptid",), "diagnosis": ("diagnosis", "dx"), "age": (), "entry_age": ("age",), "site": ()}


class Collection(Adapter):
    """A collection or a search that is exported from LONI's archive, with one row an image."""

    name = "LONI collection"
    study: Study = STUDY
    marks: tuple[str, ...] = ("image_data_id|imaging_protocol|research_group",)
    columns = {"subject": ("subject|subject_id",), "enrolled": ("group", "research_group"), "modality": ("modality",)}
    month_first = True
    repeatable = True

    def adapt(self, table: TextTable, roles: Mapping[str, str], values: Values, settings: CohortSettings) -> None:
        if "visit" in values:  # older collections number their visits, so dates must tell
            values["visit"] = [visit if VISIT_NAME.fullmatch(STUDY.visit(visit)) else "" for visit in values["visit"]]
        if "enrolled" in values:
            values["enrolled"] = ["" if group.casefold() == "patient" else group for group in values["enrolled"]]


class ImageList(Adapter):
    """`All_Images` and `Key_MRI`, with one row an image. Only the second gives the field strength."""

    name = "ADNI's list of images"
    study = STUDY
    marks = ("image_id", "image_visit")
    columns = {
        "subject": ("subject_id",),
        "visit": ("image_visit",),
        "date": ("image_date",),
        "series": ("series_id", "loni_series"),
        "field_strength": ("magnetic_field_strength", "image_description"),
    }
    month_first = True


class OldImageList(Adapter):
    """MRILIST and MPRAGEMETA, which `All_Images` and `Key_MRI` replaced in October 2024."""

    name = ImageList.name
    study = STUDY
    marks = ("imageuid", "magstrength")
    columns = {
        "subject": ("subject", "subjectid"),
        "image_id": ("imageuid",),
        "date": ("scandate",),
        "series": ("seriesid",),
        "field_strength": ("magstrength",),
    }
    month_first = True


class StudyEntry(Adapter):
    """`Study_Entry`, with the group and the age at which each person entered."""

    name = "ADNI's study entry"
    study = STUDY
    marks = ("entry_research_group",)
    columns = {"subject": ("subject_id",), "enrolled": ("entry_research_group",), "entry_age": ("entry_age",)}


class Demographics(Adapter):
    """PTDEMOG, with sex and education. They hold for all visits."""

    name = "PTDEMOG"
    study = STUDY
    marks = ("ptgender",)
    columns = {"subject": ("ptid",), "visit": (), "date": ()}

    def fits(self, path: Path, columns: Names[str]) -> bool:
        """A table with diagnoses or ages is someone's own merge, whose visits matter."""
        merged = any(self.candidates(role, columns) for role in ("diagnosis", "enrolled", "path", "age", "mmse"))
        return super().fits(path, columns) and not merged

    def adapt(self, table: TextTable, roles: Mapping[str, str], values: Values, settings: CohortSettings) -> None:
        if roles.get("sex") == "ptgender":
            values["sex"] = cells.sexes(table, "ptgender", male_is_1=True)
