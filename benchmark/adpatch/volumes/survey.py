"""What reading a cohort's images found out. It is kept in the store, so that they are read once."""

from pydantic import BaseModel


class Reading(BaseModel):
    """An image that passed."""

    grid: tuple[tuple[int, float, float], ...]  # per axis, in RAS order: length, first millimetre, step
    resampled: bool
    smoothed_fwhm_mm: float | None  # before we read it; None if by an unknown amount
    odd: bool  # a whole brain that does not resemble the template
    correlation: float = 0.0  # with the cohort's mean
    copy_of: list[int] = []  # the first few rows before its own that look like the same scan


class Refusal(BaseModel):
    cause: str
    passing: bool = False  # the system's fault and not the file's, so not to be remembered


class Survey(BaseModel):
    """One entry per image. The array has a row for each `Reading`."""

    images: list[Reading | Refusal]
