"""From `--data` to a cohort."""

from pathlib import Path

from adpatch.cohort.model import Cohort
from adpatch.suite.cohort_settings import CohortSettings
from adpatch.tabular import read_table


def load_cohort(data: str, settings: CohortSettings, cache: Path) -> Cohort:
    table = read_table(Path(data), ("subject", "diagnosis", "path"))
    rows = table.rows.assign(
        **{name: table.numbers(name) for name in ("age", "education", "mmse") if name in table.rows}
    )
    rows = rows[rows.diagnosis.isin(settings.positive + settings.negative)].drop_duplicates("subject")
    rows = rows.assign(
        label=rows.diagnosis.isin(settings.positive).astype(int),
        path=[str(table.path.parent.absolute() / path) for path in rows.path],
        smoothed_fwhm_mm=0.0,
    )
    return Cohort(rows.sort_values("subject", ignore_index=True))
