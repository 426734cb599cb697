"""The settings of the synthetic cohort."""

from pydantic import Field, NonNegativeFloat

from adpatch.contracts import Settings


class SyntheticSettings(Settings):
    """The synthetic cohort."""

    positive: int = Field(187, ge=1, le=20_000)
    negative: int = Field(229, ge=1, le=20_000)
    effect: NonNegativeFloat = 1.0
    """Scales the atrophy; 0 gives a null cohort."""
    seed: int = 0
