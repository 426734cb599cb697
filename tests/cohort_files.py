"""Made-up data folders."""

from pathlib import Path

from adpatch.cohort.assemble import load_cohort
from adpatch.suite.cohort_settings import CohortSettings


def make(root, *images, **texts):
    """Each image holds its own name, so that no two are alike."""
    for name, text in {**{name: name for name in images if name}, **texts}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def load(data, cache=None, **settings):
    return load_cohort(str(data), CohortSettings(**settings), cache)


def chosen(cohort):
    return {row.subject: Path(row.path).name for row in cohort.subjects.itertuples()}


def reasons(cohort):
    return dict(cohort.exclusions.values.tolist())
