"""Writes docs/leaderboard.md from the reports in reports/published/planted-PATTERN."""

import json
from pathlib import Path
from typing import get_args

import pandas as pd

from adpatch.suite.synthetic_settings import SyntheticSettings

ROOT = Path(__file__).resolve().parents[2]
PATTERNS = get_args(SyntheticSettings.model_fields["pattern"].annotation)
TABLE = "all"  # of the suite: it tests every pair of arms
INTRODUCTION = """\
# Leaderboard

This page ranks the shipped samplers on SYNTHETIC cohorts whose atrophy is known. It shows which sampler finds which
pattern, and says nothing about real patients. [Planted atrophy](planted.md) describes the patterns and the arms.

AUC is in percent, with its 95% interval. "Beats" lists the arms with a lower AUC by the [verdict](statistics.md), after
Holm's adjustment over all pairs. `svm` is no sampler: it is the control that sets each pattern's strength.
"""
ENDING = """\
## Add your sampler

1. Write it as a plugin, and try it as [Planted atrophy](planted.md#test-your-own-sampler) shows.
2. Add its arm to `suites/planted.yaml` and to both tables there. It should cut as many voxels as `random` does.
3. For each pattern, run the suite and publish the report. Then write this page again, and send us the change.

```sh
adpatch-bench planted --set synthetic.pattern=focal --out reports/focal
python benchmark/measure/publish.py reports/focal planted-focal
python benchmark/measure/leaderboard.py
```
"""


def section(pattern: str, folder: Path) -> str:
    arms = json.loads((folder / "manifest.json").read_text())["suite"]["arms"]
    scores = pd.read_csv(folder / f"{TABLE}-chance.csv").sort_values("auc", ascending=False)
    pairs = pd.read_csv(folder / f"{TABLE}-verdict.csv").query("p_holm < 0.05")
    wins = {(row.first, row.second) if row.difference > 0 else (row.second, row.first) for row in pairs.itertuples()}
    lines = [
        f"## `{pattern}` ([report](../reports/published/{folder.name}/report.md))",
        "",
        "| Arm | Patches | AUC | Beats |",
        "|---|---|--:|---|",
    ]
    for row in scores.itertuples():
        beaten = ", ".join(f"`{other}`" for other in scores["arm"] if (row.arm, other) in wins)
        auc = f"{row.auc:.1f} ({row.low:.1f} to {row.high:.1f})"
        lines.append(f"| `{row.arm}` | {arms[row.arm]['title']} | {auc} | {beaten} |")
    return "\n".join(lines) + "\n"


def page() -> str:
    sections = [section(pattern, ROOT / f"reports/published/planted-{pattern}") for pattern in PATTERNS]
    return "\n".join([INTRODUCTION, *sections, ENDING])


if __name__ == "__main__":
    (ROOT / "docs/leaderboard.md").write_text(page(), encoding="utf-8")
