"""The geometry that samplers share."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Annotated, Any

import numpy as np
from pydantic import PositiveInt, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

import adpatch

MOST_PATCHES = 4096


def _one_or_three(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value if isinstance(value, list | tuple) else (value,) * 3)
    except ValidationError:
        raise ValueError(f"{value} is not a size; give one whole number of voxels above 0, or three") from None


Triple = tuple[PositiveInt, PositiveInt, PositiveInt]
Size = Annotated[Triple, WrapValidator(_one_or_three, json_schema_input_type=PositiveInt | Triple)]


def by(lengths: Sequence[int]) -> str:
    return " x ".join(map(str, lengths))


def require_fit(size: Sequence[int], shape: Sequence[int], option: str = "size") -> None:
    if any(p > length for p, length in zip(size, shape, strict=True)):
        cube = len(set(size)) == 1
        given, most = (size[0], min(shape)) if cube else (by(size), by(np.minimum(size, shape).tolist()))
        raise adpatch.OptionError(option, f"{given} does not fit the box ({by(shape)}); use {most} or less")


def require_few(count: int, option: str) -> None:
    if count > MOST_PATCHES:
        raise adpatch.OptionError(option, f"gives {count:,} patches; the most is {MOST_PATCHES:,}")


def starts(length: int, size: int, count: int | None = None) -> list[int]:
    """Evenly spaced from end to end, rounded half up. By default, the fewest that cover the axis."""
    gaps, room = (count or math.ceil(length / size)) - 1, length - size
    return [(2 * i * room + gaps) // (2 * gaps) for i in range(gaps + 1)] if gaps else [(room + 1) // 2]


def tile(size: Triple, shape: Sequence[int], option: str = "size", stride: int | None = None) -> list[adpatch.Patch]:
    """The fewest patches that cover the box, or that are at most a stride apart."""
    require_fit(size, shape, option)
    axes = [
        starts(length, p, stride and math.ceil((length - p) / stride) + 1)
        for length, p in zip(shape, size, strict=True)
    ]
    require_few(math.prod(map(len, axes)), "stride" if stride else option)
    return [adpatch.Patch(corner=corner, size=size) for corner in product(*axes)]


def to_voxels(affine: np.ndarray, mm: Any) -> np.ndarray:
    # Rounded, so that an error in the last bit cannot move a patch by a voxel.
    return np.linalg.solve(affine, [*mm, 1])[:3].round(6)


def is_inside(voxel: np.ndarray, shape: Sequence[int]) -> bool:
    return bool(np.all((voxel >= -0.5) & (voxel <= np.subtract(shape, 0.5))))


def around(centre: np.ndarray, size: Any, shape: Sequence[int]) -> adpatch.Patch:
    """The patch centred on a voxel, moved as little as keeps it in the box."""
    corner = np.clip(np.ceil(centre - np.divide(size, 2)), 0, np.subtract(shape, size))
    return adpatch.Patch(corner=corner.astype(int).tolist(), size=size)
