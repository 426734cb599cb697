"""The ways that one person, one visit and one label are spelt."""

import re
import unicodedata
from collections.abc import Iterable

from adpatch._util.tables import number

ADNI = re.compile(r"(\d{3})(?:_S_|-S-|S(?<=ADNI\d{3}S))(\d{4,5})(?!\d)", re.IGNORECASE)
OASIS = re.compile(r"OAS(?:IS)?([12])_?(\d{4})(?!\d)", re.IGNORECASE)
SESSION = re.compile(r"(?:^|[_/])(?:ses-([a-z0-9]+)|MR(?:_d)?(\d+))(?![a-z0-9])", re.IGNORECASE)
SESSION_SUFFIX = re.compile(r"_((ses|run|acq)-[a-z0-9]|MR(_d)?\d|T1w$).*", re.IGNORECASE)

SCREENING, BASELINE = "screening", "baseline"
VISITS = {
    **dict.fromkeys(("sc", "scmri", "4_sc"), SCREENING),
    **dict.fromkeys(("bl", "m0", "4_bl"), BASELINE),
}
ADNI2_VISITS = {"v1": SCREENING, "v2": SCREENING, "v3": BASELINE}


def study_id(text: str) -> str | None:
    """The ADNI or OASIS ID anywhere in a text, as its study writes it."""
    if found := ADNI.search(text):
        return f"{found[1]}_S_{found[2]}"
    if found := OASIS.search(text):
        return f"OAS{found[1]}_{found[2]}"
    return None


def subject_name(cell: str) -> str:
    """A table's ID without its session."""
    return study_id(cell) or SESSION_SUFFIX.sub("", cell)


def person_key(subject: str) -> str:
    """The same for all spellings of one person. `0012` and `12` stay two people."""
    return re.sub(r"^sub[-_]", "", fold(subject_name(subject)))


def study_of(person: str) -> str | None:
    if ADNI.search(person):
        return "adni"
    return f"oasis{found[1]}" if (found := OASIS.search(person)) else None


def session_in(text: str) -> str:
    """The visit that an ID or a path names, or ''. A file's name outranks its folders."""
    found = SESSION.findall(text)
    return "".join(found[-1]) if found else ""


def visit_key(text: str, person: str) -> str:
    """`ses-M006`, `m06` and `ADNI1/GO Month 6` are all `m6`."""
    key = re.sub(r"^ses-|^mr(?=\d)", "", label_key(text))
    if "screening" in key or BASELINE in key:
        return SCREENING if "screening" in key else BASELINE
    key = re.sub(r".*month (\d+).*", r"m\1", key)
    key = re.sub(r"(?<![\d.])0+(?=\d)", "", key)
    return (VISITS | ADNI2_VISITS if ADNI.search(person) else VISITS).get(key, key)


def same_visit(one: str, other: str) -> bool:
    """ADNI files the baseline MRI under the screening visit."""
    return one == other or {one, other} == {SCREENING, BASELINE}


def natural_order(text: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", text)]


def end_visit(visits: Iterable[str], *, last: bool = False) -> str | None:
    """The first or last of some visits, or None if their names do not tell: `pre` and `post`, or 01/02/2024."""
    names = set(visits)
    starts = [visit for visit in ("", SCREENING, BASELINE) if visit in names]
    later = sorted(names.difference(starts), key=natural_order)
    if starts and not (last and later):
        return starts[-1 if last else 0]
    stems = {re.sub(r"\d{4}-\d+-\d+.*|\d+$", "", visit) for visit in later}
    return later[-1 if last else 0] if len(stems) == 1 else None


def label_key(text: str) -> str:
    """Letter case and a full stop aside, and `1.0` as `1`: a blank cell turns a column of codes into floats."""
    key = " ".join(fold(text).split()).removesuffix(".")
    value = number(key) if re.search(r"[.,]|e[+-]", key) else None
    return key if value is None else f"{value:.15g}"


def fold(text: str) -> str:
    """macOS spells an accented letter in a file's name otherwise than a table does."""
    return unicodedata.normalize("NFKC", text).casefold()
