"""Carries the source's tables over, so that `--data` takes the destination as it is."""

import os
from pathlib import Path

from adpatch._util.tables import write_csv
from adpatch.commands.prepare.engines import Engine
from adpatch.commands.prepare.job import map_path
from adpatch.commands.prepare.ledger import Ledger
from adpatch.commands.prepare.scan import hash_files
from adpatch.commands.prepare.sources import SourceTable


def table_target(table: SourceTable) -> Path:
    return table.place.target.with_suffix(".csv") if table.listing else table.place.target


def copy_table(table: SourceTable, engine: Engine, ledger: Ledger, refused: set[str], scratch: Path) -> str | None:
    """Says why, if it cannot. The row of a scan in `refused` stays, without a path, for `check` to stop at."""
    target, file = table_target(table), table.place.path
    if table.listing:
        maps = {line: map_path(scan, engine) for line, scan in table.scans.items() if scan.origin not in refused}
        paths = [
            os.path.relpath(maps[line], target.parent) if line in maps else "" for line in table.listing.rows.index
        ]
        file = scratch / "table.csv"
        write_csv(table.listing.rows.assign(path=paths), file)
    present, record, origin = ledger.destination / target, ledger.record(target), str(table.place.origin)
    source = hash_files(file)
    if present.exists() and hash_files(present) != source:
        if record and record.source == source:
            return None  # the user has edited the copy, and the table has nothing new
        if not (record and ledger.intact(record) and (record.origin == origin or not Path(record.origin).exists())):
            return f"its copy would replace {target}, which is edited or another table's; merge them, or remove that"
    ledger.publish(target, {target: file}, "", origin, source)
    return None
