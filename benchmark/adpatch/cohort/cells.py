"""Turns a column of text into values. Each function gives one value a row, and None or '' where it is unknown."""

import re
import unicodedata

import pandas as pd

from adpatch._util.tables import BLANKS, TextTable, number
from adpatch.cohort.spelling import label_key
from adpatch.errors import InputError

SEXES = {"f": "F", "female": "F", "m": "M", "male": "M"}
TESLA = re.compile(r"(?:strength=|(?<![a-z\d.])(?=[\d.,]+ ?t(?:esla)?(?![a-z\d])))(\d[.,]?\d*)", re.IGNORECASE)
DATE_STYLES = (
    *("ISO8601", "%m/%d/%Y", "%m/%d/%y", "%d/%m/%Y", "%d/%m/%y", "%d.%m.%Y", "%d.%m.%y"),
    *("%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
PARTS = {
    **dict.fromkeys(("train", "training", "tr"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "validate", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "te", "ts", "holdout", "heldout"), "test"),
}
SPLIT_NAME = re.compile(r"(.*_)?(split|partition|k?fold)s?(_.*|\d+)?|(data_?|sub)?set|part|cv")
FLAG_NAME = re.compile(r"(?:is_?|in_)?(train|training|test|hold_?out|held_?out)(?:_?set)?")
FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
NO_TEXT = BLANKS - {"none"}  # a diagnosis of `none` is a label like any other


def texts(table: TextTable, column: str) -> list[str]:
    """The cells, with `n/a` and the like as ''."""
    return ["" if cell.casefold() in NO_TEXT else cell for cell in table.rows[column].tolist()]


def measures(table: TextTable, column: str) -> list[float | None]:
    """Numbers. BIDS writes 89+ for any higher age, which is read as 89."""
    capped = TextTable(table.path, table.rows[column].str.removesuffix("+").to_frame(), table.delimiter)
    return [None if pd.isna(value) else value for value in capped.numbers(column).tolist()]


def sexes(table: TextTable, column: str) -> list[str | None]:
    """F or M. Numbers are not read, because studies code them in opposite ways."""
    return [SEXES.get(cell.casefold()) for cell in texts(table, column)]


def sites(table: TextTable, column: str) -> list[str]:
    """Sites, with accents in one encoding."""
    return [unicodedata.normalize("NFC", cell) for cell in texts(table, column)]


def teslas(table: TextTable, column: str) -> list[float | None]:
    """Field strengths, to the nearest half, since 3 T scanners report 2.89."""
    column_texts = texts(table, column)
    read = {cell: _tesla(cell) for cell in set(column_texts)}
    return [read[cell] for cell in column_texts]


def _tesla(cell: str) -> float | None:
    found = TESLA.search(cell)
    value = number(found[1] if found else cell) or 0
    if value >= 1000:  # older scanners write gauss
        value /= 10_000
    return round(2 * value) / 2 if 0.25 < value <= 12 else None


def archive_ids(table: TextTable, column: str) -> list[int | None]:
    """The numbers that an archive gave to images or series: `I123`, `S123` or `123`."""
    matches = (re.fullmatch(r"[IS]?(\d{1,18})(\.0)?", cell, re.IGNORECASE) for cell in texts(table, column))
    return [int(found[1]) if found else None for found in matches]


def days(table: TextTable, column: str, *, month_first: bool) -> list[int | None]:
    """Dates as day numbers. The column must have one style, and one reading unless it is known to be month first."""
    cells = pd.Series(texts(table, column), table.rows.index, dtype=str)
    cells = cells[~cells.isin(["", "-1", "-4"])]
    readings = [pd.to_datetime(cells, format=style, errors="coerce", utc=True) for style in DATE_STYLES]
    serials = pd.to_numeric(cells.where(cells.str.fullmatch(r"\d{5}(\.\d+)?")))
    readings.append(pd.to_datetime(serials, unit="D", origin="1899-12-30", utc=True))
    best = max(readings, key=lambda reading: reading.count())
    doubtful = best.isna()
    for reading in readings:
        if reading.notna().all() and not month_first:
            doubtful |= reading != best
    if doubtful.any():
        line = doubtful.idxmax()
        raise InputError(
            f"{table.path}:{line}: {column}: cannot tell what day {cells[line]!r} is; write the column as 2006-02-01"
        )
    return [None if pd.isna(day) else day.toordinal() for day in best.reindex(table.rows.index)]


def part_named(text: str) -> str | None:
    """`train`, `validation` or `test`, if the text is a usual name for that part of a split."""
    return PARTS.get(re.sub(r"[\s_-]|(set|data)$", "", label_key(text)))


def parts(table: TextTable, column: str) -> list[str]:
    """Each row's part of a split. What is not a usual name, such as the number of a fold, stays as it is written."""
    cells = [label_key(cell) if number(cell) is not None else cell for cell in texts(table, column)]
    names = {cell: part_named(cell) or cell for cell in set(cells)}
    if (flag := FLAG_NAME.fullmatch(column)) and all(label_key(cell) in FLAGS for cell in names if cell):
        marks_training = flag[1].startswith("train")
        flags = {cell: FLAGS[label_key(cell)] for cell in names if cell}
        if set(flags.values()) == {True}:  # only one side is marked, so a blank means no
            flags[""] = False
        names |= {cell: "train" if marked == marks_training else "test" for cell, marked in flags.items()}
    return [names[cell] for cell in cells]


def is_named_as_split(column: str) -> bool:
    """Whether the name is usual for a column that assigns people to parts."""
    return bool(SPLIT_NAME.fullmatch(column) or FLAG_NAME.fullmatch(column))


def split_columns(table: TextTable) -> list[str]:
    """The columns that assign people to parts. One with an unusual name must hold nothing but the parts' names."""
    found = []
    for name, column in zip(table.rows.columns, table.rows.to_numpy().T, strict=True):
        first = next((cell for cell in column if cell.casefold() not in NO_TEXT), "")
        if (is_named_as_split(name) or part_named(first)) and _holds_split(name, set(parts(table, name)) - {""}):
            found.append(name)
    return found


def _holds_split(name: str, values: set[str]) -> bool:
    if not SPLIT_NAME.fullmatch(name):
        return {"train"} < values <= set(PARTS.values())
    folds = len(values) > 1 and all(re.fullmatch(r"(fold|split)?[ _-]?-?\d{1,2}", value, re.I) for value in values)
    return folds or any(map(part_named, values))
