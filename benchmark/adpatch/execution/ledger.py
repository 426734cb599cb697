"""Remembers each suite's last run: to explain why finished work no longer counts, and to know what to prune."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from adpatch._util.store import FOLDER, Store, locked, replacing
from adpatch.errors import InputError
from adpatch.execution.job import Job
from adpatch.execution.planning import ArmRepeat

if TYPE_CHECKING:
    from adpatch.execution.study import Study

FORMAT = 1


def last_run(study: "Study") -> dict[str, Any]:
    return _read(study.folder / "last-run.json") or {}


def record(study: "Study", planned: Sequence[ArmRepeat], jobs: Sequence[Job], command: str, **facts: Any) -> None:
    store = study.store
    for fit in (fit for job in jobs for fit in job.fits):
        store.used |= {store.path(kind, fit.key) for kind in ("fits", "features")}
    first = [each for each in planned if each.repeat == 0]
    ledger = {
        "format": FORMAT,
        **facts,
        "arms": {each.arm: {"key": each.job.networks[0].key, "ingredients": each.ingredients} for each in first},
        "files": sorted(str(path.relative_to(store.root)) for path in store.used),
    }
    with replacing(study.folder / f"last-{command}.json") as temporary:
        temporary.write_text(json.dumps(ledger))


def why_outdated(study: "Study", planned: Sequence[ArmRepeat], pending: set[str]) -> list[str]:
    earlier = last_run(study).get("arms", {})
    arms = defaultdict(list)
    for each in planned:
        old = earlier.get(each.arm)
        if each.repeat or not old or each.job.fusions[0].key not in pending:
            continue
        changed = [name for name, value in each.ingredients.items() if old["ingredients"].get(name) != value]
        if changed and (study.store.root / "fits" / f"{old['key']}.npz").exists():
            arms[" and ".join(changed)].append(each.arm)
    return [
        f"Some finished work no longer counts for {', '.join(names)}, because {what} changed. It stays in the store."
        for what, names in arms.items()
    ]


def prune(work: Path, *, features: bool, delete: bool) -> tuple[int, int]:
    """The count and the bytes of the store's files that no suite's last run uses, or of all features too."""
    if not (work / FOLDER).is_dir():
        raise InputError(f"{work}: holds no store; give the --work of a run")
    store = Store(work)
    with locked(store.root / "in-use", wait=False) as alone:
        if not alone:
            raise InputError(f"{work}: a run is using this store; prune when it has ended")
        kept = set()
        for path in work.glob("*/last-*.json"):
            if not (ledger := _read(path)):
                raise InputError(f"{path}: is damaged, so we cannot tell what to keep; run its suite again first")
            kept |= {store.root / name for name in ledger["files"] if not (features and name.startswith("features/"))}
        files = [path for path in store.root.glob("*/*") if path.is_file() and path.parent.name != "downloads"]
        unused = [path for path in files if path not in kept]
        sizes = [path.stat().st_size for path in unused]
        for path in unused if delete else ():
            path.unlink()
    return sum(map(bool, sizes)), sum(sizes)


def _read(path: Path) -> dict[str, Any] | None:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
