"""A cohort: one labelled image a person."""

from dataclasses import dataclass, field

import pandas as pd

COVARIATES = ("age", "sex", "education", "mmse", "site", "tiv")


@dataclass(frozen=True)
class Cohort:
    """`subjects` and `exclusions` are private. The other fields name nobody and no path, and may be published.

    `subjects` is sorted by `subject` and indexed from 0. It has `subject` (text), `label` (1 is positive),
    `diagnosis` and `path` (absolute), and where known the covariates (`sex` is F or M; `site` is text),
    `field_strength` and `iqr`. `smoothed_fwhm_mm` is how much a map is smoothed already, NaN if by an unknown amount.
    """

    subjects: pd.DataFrame
    exclusions: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["item", "reason"]))
    source: str = "table"  # or synthetic, adni, oasis1, oasis2, bids
    pipeline: str = "unknown"  # what made the maps: cat12, spm, clinica, fsl-vbm, fmriprep, ants or synthetic
    notes: tuple[str, ...] = ()  # how people and scans were chosen, and what could not be checked
    credit: str = ""

    @property
    def covariates(self) -> pd.DataFrame:
        return self.subjects[[name for name in COVARIATES if name in self.subjects]]
