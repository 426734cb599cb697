"""Patches from a table."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import adpatch
from adpatch_plugins.samplers.layout import Triple, around, by, is_inside, require_few, to_voxels

XYZ = ("x", "y", "z")
SIZES = ("size_x", "size_y", "size_z")
CENTRES = ("centre_x_mm", "centre_y_mm", "centre_z_mm")
OF_A_REPORT = ("repeat", "patch", "tested_on")  # what shows that a report's rows are whole, and for this test set
ONLY_IN_A_REPORT = ("tested_on", "patches_in_arm")
SCORES = ("acc", "auc")
WHY_NOT_A_SELECTION = (
    "Patches that were chosen by their test scores look better than they are. Use a report's patches.csv as it was "
    "written, or select patches by validation scores with the fusion `prune`"
)
SUMMARIES = ("total", "totals", "sum", "mean", "average")
MOST_SHOWN = 10


def read_patches(
    path: Path, train: adpatch.TrainingSet, size: Triple | None, coordinates: str | None, arm: str | None
) -> list[adpatch.Patch]:
    table = adpatch.read_table(path, optional=("arm", "size", *OF_A_REPORT, *XYZ, *SIZES, *CENTRES))
    table = _of_repeat(_of_arm(table, arm), train.repeat)
    require_few(len(table.rows), "path")
    _refuse_summaries(table)
    if set(table.rows.get("tested_on", ())) - {train.tested_on}:
        raise adpatch.InputError(
            f"{path}: was made for another cohort or split, so its patches may have been learned from our test "
            "subjects; use the same data, box, seed and split"
        )
    _refuse_a_selection(table)
    centres, xyz = _columns(table, CENTRES), _columns(table, XYZ)
    if centres is None and xyz is None:
        raise adpatch.InputError(f"{path}: needs a header with the columns x, y and z, or {', '.join(CENTRES)}")
    if centres is None and not coordinates:
        raise adpatch.OptionError(
            "coordinates", f"say what x, y and z in {path.name} are: mm (centres in MNI space) or corners (in voxels)"
        )
    centres, corners = (xyz, None) if coordinates == "mm" and centres is None else (centres, xyz)
    own_sizes = _columns(table, SIZES)
    if own_sizes is None and "size" in table.rows:
        own_sizes = _columns(table, ("size",) * 3)
    if own_sizes is None and not size:
        raise adpatch.OptionError("size", f"is needed, since {path.name} has no column size, nor {', '.join(SIZES)}")

    patches, problems = [], []
    for row, line in enumerate(table.rows.index):
        centre, corner, own_size = (None if column is None else column[row] for column in (centres, corners, own_sizes))
        try:
            patches.append(_patch(train, centre, corner, own_size, size))
        except ValueError as error:
            problems.append(f"{path}:{line}: {error}")
    if problems:
        more = [f"{path}: and {len(problems) - MOST_SHOWN} more rows"] if len(problems) > MOST_SHOWN else []
        raise adpatch.InputError(*problems[:MOST_SHOWN], *more)
    return patches


def _patch(train: adpatch.TrainingSet, mm: Any, corner: Any, own_size: Any, size: Triple | None) -> adpatch.Patch:
    if not all(np.isfinite(values).all() for values in (mm, corner, own_size) if values is not None):
        raise ValueError("a coordinate or a size is blank; fill it in, or delete the row")
    own_size = np.array(size) if own_size is None else own_size
    if np.any((own_size % 1 != 0) | (own_size < 1) | (own_size > train.shape)):
        raise ValueError(f"the size must be whole voxels, from 1 to the box's {by(train.shape)}")
    centre = to_voxels(train.affine, mm) if corner is None else corner + (own_size - 1) / 2
    if corner is None:
        if not is_inside(centre, train.shape):
            raise ValueError("({:g}, {:g}, {:g}) mm lies outside the box; correct it, or delete the row".format(*mm))
    elif mm is not None and np.abs(to_voxels(train.affine, mm) - centre).max() > 0.1:
        raise ValueError(
            "its corner and its centre disagree, so it was edited or made for another box; "
            "delete the columns x, y and z to go by millimetres, or the centres to go by voxels"
        )
    elif np.any((corner % 1 != 0) | (corner < 0) | (corner + own_size > train.shape)):
        raise ValueError(f"the corner must be whole voxels from 0, and the patch inside the box ({by(train.shape)})")
    return around(centre, size or own_size.astype(int).tolist(), train.shape)


def _columns(table: Any, names: tuple[str, ...]) -> np.ndarray | None:
    missing = [name for name in names if name not in table.rows]
    if len(missing) == len(names):
        return None
    if missing:
        raise adpatch.InputError(f"{table.path}: of the columns {', '.join(names)}, it lacks {' and '.join(missing)}")
    return np.column_stack([table.numbers(name) for name in names])


def _refuse_summaries(table: Any) -> None:
    for line, cells in table.rows.drop(columns="arm", errors="ignore").iterrows():
        if any(cell.casefold().rstrip(":") in SUMMARIES for cell in cells):
            raise adpatch.InputError(
                f"{table.path}:{line}: looks like a summary of the other rows; delete or rename it"
            )


def _refuse_a_selection(table: Any) -> None:
    """A report scores each patch on the test set. So its rows are taken all together, or not at all."""
    columns = set(table.rows)
    # A published table of landmarks may have scores too, but none of the other columns.
    has_scored_patches = columns & set(SCORES) and columns & {*OF_A_REPORT, *CENTRES}
    from_a_report = has_scored_patches or columns & set(ONLY_IN_A_REPORT)
    if from_a_report and (lacking := [name for name in OF_A_REPORT if name not in columns]):
        raise adpatch.InputError(
            f"{table.path}: has columns of a report, but not {' or '.join(lacking)}. {WHY_NOT_A_SELECTION}"
        )
    if not (from_a_report or {"arm", "repeat", "patch"} <= columns):
        return
    count = max([len(table.rows), *(table.numbers("patches_in_arm").dropna() if "patches_in_arm" in columns else ())])
    present = set(table.numbers("patch"))
    if len(present) < count or present != set(range(len(present))):
        lost = min(set(range(len(table.rows) + 1)) - present)
        raise adpatch.InputError(
            f"{table.path}:{table.rows.index[0]}: this arm and repeat lack patch {lost}. {WHY_NOT_A_SELECTION}"
        )


def _of_arm(table: Any, arm: str | None) -> Any:
    if table.rows.empty:
        raise adpatch.InputError(f"{table.path}: has no rows; give one for each patch")
    if "arm" not in table.rows or not any(table.rows["arm"]):
        if arm:
            raise adpatch.OptionError("arm", f"{table.path.name} names no arm; remove this option")
        return table
    arms = list(table.rows["arm"].unique())
    if "" in arms:
        raise adpatch.InputError(f"{table.path}:{(table.rows['arm'] == '').idxmax()}: arm is blank; fill it in")
    if arm not in arms if arm else len(arms) > 1:
        raise adpatch.OptionError("arm", f"choose one of the arms in {table.path.name}: {', '.join(arms)}")
    return replace(table, rows=table.rows[table.rows["arm"] == arm]) if arm else table


def _of_repeat(table: Any, repeat: int) -> Any:
    if "repeat" not in table.rows:
        return table
    repeats = table.numbers("repeat")
    if (wrong := repeats % 1 != 0).any():
        raise adpatch.InputError(f"{table.path}:{wrong.idxmax()}: repeat must be a whole number; correct it")
    if not (repeats == repeat).any():
        # Another repeat's patches may have been learned from this one's test subjects.
        raise adpatch.InputError(
            f"{table.path}: has no patches for repeat {repeat} (they count from 0); add them, or run fewer repeats"
        )
    return replace(table, rows=table.rows[repeats == repeat])
