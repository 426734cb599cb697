"""What the image and the installed package must both do."""

import json
import os

import pandas as pd

# The nox sessions pass on their arguments, such as `--only roi64`, to make the rehearsal shorter.
OPTIONS = json.loads(os.environ.get("ADPATCH_TEST_REHEARSAL", "[]"))


def assert_rehearsed(report):
    assert all((report / f"table{number}.csv").stat().st_size for number in range(1, 7))
    assert "SYNTHETIC" in (report / "report.html").read_text()
    assert pd.read_csv(report / "scores.csv").auc.mean() >= 0.8
    if not OPTIONS:
        assert json.loads((report / "manifest.json").read_text())["complete"]
