"""The `check` command."""

from pathlib import Path
from typing import TYPE_CHECKING

from adpatch.commands.options import Data, Out, Settings, SuiteName, WorkFolder
from adpatch.study import DEFAULT_WORK

if TYPE_CHECKING:
    from adpatch.study.study import Study


def check(
    suite: SuiteName, data: Data = None, out: Out = None, work: WorkFolder = DEFAULT_WORK, settings: Settings = None
) -> None:
    """Read and check the cohort; train nothing."""
    from adpatch._util.console import say
    from adpatch._util.tables import write_csv
    from adpatch.records.shelf import studies_in
    from adpatch.report.render import format_cohort
    from adpatch.study.inputs import cohort_tables
    from adpatch.study.study import open_study

    with open_study(suite, data, out, work, settings or (), training=False) as study:
        studies_in(study.store.work, study.folder.name)  # saves an older release's tables before we replace them
        for name, table in cohort_tables(study.datasets).items():
            write_csv(table, study.folder / f"{name}.csv")
        _write_box(study, study.folder / "box.png")
        say(f"Who is in and out, and a picture of the box: cohort.csv, exclusions.csv and box.png in {study.folder}")
        say(f"Splits: {len(study.splits)}, with both classes in every part")
        print("\n\n".join(format_cohort(each, study.suite) for each in study.datasets.values()))


def _write_box(study: "Study", path: Path) -> None:
    """Keeps the picture in the store, since drawing it takes as long as all the rest of a second `check`."""
    import numpy as np

    from adpatch._util.hashing import digest
    from adpatch._util.store import replacing

    key = digest(study.dataset.digests, study.suite.box.model_dump(), study.dataset.cohort.source)
    if entry := study.store.load("pictures", key):
        with replacing(path) as temporary:
            temporary.write_bytes(entry.arrays["png"].tobytes())
    else:
        from adpatch.report.figures.brain import draw_box

        draw_box(study.dataset, study.suite.box, path)
        study.store.save("pictures", key, png=np.fromfile(path, np.uint8))
