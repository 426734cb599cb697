"""The settings of the synthetic cohort."""

from typing import Literal

from pydantic import Field, NonNegativeFloat

from adpatch.contracts import Settings


class SyntheticSettings(Settings):
    """The synthetic cohort."""

    positive: int = Field(187, ge=1, le=20_000)
    negative: int = Field(229, ge=1, le=20_000)
    pattern: Literal["typical", "focal", "diffuse", "subtypes", "hidden"] = "typical"
    """Where the patients lose grey matter: as in Alzheimer's disease, in the hippocampi only, a little everywhere,
    in one of three regions each, or in three places that the seed chooses."""
    effect: NonNegativeFloat = 1.0
    """Scales the atrophy; 0 gives a null cohort."""
    seed: int = 0
