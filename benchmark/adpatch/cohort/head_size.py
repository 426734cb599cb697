"""The unit of `tiv`. Programs give it in litres, millilitres or cubic millimetres, and a table does not say which.

What a method learns about head size in one unit is far off in another. Heads differ much less than the units do, so
each value shows its own unit.
"""

from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from adpatch.cohort.people import Cohort

TivUnit = Literal["l", "ml", "mm3"]
USUAL_TIV: dict[TivUnit, float] = {"l": 1.4, "ml": 1400, "mm3": 1_400_000}


def tiv_unit(cohort: Cohort) -> TivUnit | None:
    """The unit of the cohort's median `tiv`, or None if it has none."""
    if "tiv" not in cohort.subjects or not (median := cohort.subjects["tiv"].median()) > 0:
        return None
    return min(USUAL_TIV, key=lambda unit: abs(np.log(median / USUAL_TIV[unit])))


def in_unit(tiv: ArrayLike, unit: TivUnit) -> np.ndarray:
    """A value that has this unit already, or is NaN, stays exactly as it is."""
    values = np.asarray(tiv, float)
    return values * 1000 ** np.round(np.log(USUAL_TIV[unit] / values) / np.log(1000))


def with_tiv_in(cohort: Cohort, unit: TivUnit | None) -> Cohort:
    """The cohort with every `tiv` in this unit, and a note if any was in another."""
    if unit is None or "tiv" not in cohort.subjects:
        return cohort
    given = cohort.subjects["tiv"]
    converted = in_unit(given, unit)
    if not (count := (given.notna() & (given != converted)).sum()):
        return cohort
    note = f"Intracranial volume was converted to {unit} for {count} of {len(given)} people."
    return replace(cohort, subjects=cohort.subjects.assign(tiv=converted), notes=(*cohort.notes, note))
