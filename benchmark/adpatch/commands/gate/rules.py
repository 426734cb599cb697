"""What the gate watches, and how much worse each may get."""

from dataclasses import dataclass
from enum import StrEnum


class Measure(StrEnum):
    ACCURACY = "accuracy"
    AUC = "auc"
    SPEED = "speed"
    MEMORY = "memory"


SCORES = Measure.ACCURACY, Measure.AUC  # these follow from the predictions, and not from the machine


@dataclass(frozen=True)
class Rule:
    """Limits are in percent of the baseline if `relative`, and otherwise in percentage points."""

    tolerance: float
    hard_limit: float  # past this, noise is no excuse
    relative: bool = True
    higher_is_better: bool = True
    needs_same: tuple[str, ...] = ()  # keys of the manifest's `environment`


RULES = {
    Measure.ACCURACY: Rule(tolerance=2, hard_limit=10, relative=False),
    Measure.AUC: Rule(tolerance=2, hard_limit=10, relative=False),
    Measure.SPEED: Rule(tolerance=25, hard_limit=40, needs_same=("device", "backend", "hardware", "workers")),
    Measure.MEMORY: Rule(tolerance=20, hard_limit=50, higher_is_better=False, needs_same=("device", "backend")),
}
