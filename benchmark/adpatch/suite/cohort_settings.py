"""The settings that say who is in a cohort."""

from typing import Literal

from pydantic import Field, NonNegativeFloat

from adpatch.contracts import Settings


class CohortSettings(Settings):
    """Who is in the cohort, and where their images are."""

    positive: list[str] = Field(["AD"], min_length=1)
    negative: list[str] = Field(["CN"], min_length=1)
    missing: Literal["error", "exclude"] = "error"
    """What to do with a labelled person whose image is missing or unreadable."""


class SyntheticSettings(Settings):
    """The synthetic cohort."""

    positive: int = Field(187, ge=1, le=20_000)
    negative: int = Field(229, ge=1, le=20_000)
    effect: NonNegativeFloat = 1.0
    """Scales the atrophy; 0 gives a null cohort."""
    seed: int = 0
