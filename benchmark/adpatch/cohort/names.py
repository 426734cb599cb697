"""The ways that one person's ID is spelt."""

import re

from adpatch.cohort.spelling import fold
from adpatch.cohort.studies import STUDIES, adni
from adpatch.cohort.studies.adapter import NO_STUDY, Study

ADNI = adni.STUDY.pattern
SESSION_SUFFIX = re.compile(r"_((ses|run|acq)-[a-z0-9]|MR(_d)?\d|T1w$).*", re.IGNORECASE)


def study_of(text: str) -> Study:
    """The study whose ID is anywhere in a text, or `NO_STUDY`."""
    return next((study for study in STUDIES if study.pattern.search(text)), NO_STUDY)


def study_id(text: str) -> str | None:
    """The ADNI or OASIS ID anywhere in a text, as its study writes it."""
    for study in STUDIES:
        if found := study.pattern.search(text):
            return study.spelling.format(*found.groups())
    return None


def subject_name(cell: str) -> str:
    """An ID without its session."""
    return study_id(cell) or SESSION_SUFFIX.sub("", cell)


def person_key(subject: str) -> str:
    """The same for all spellings of one person. `0012` and `12` stay two people."""
    return re.sub(r"^sub[-_]", "", fold(subject_name(subject)))
