"""The image as a SIF file, under Apptainer and a one-node Slurm. Run by `nox -s apptainer`."""

import json
import os
import re
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from engines import CAPTURE
from rehearsal import OPTIONS, assert_rehearsed, write_plugin, write_study

ROOT = Path(__file__).resolve().parents[2]
SIF = os.environ.get("ADPATCH_TEST_SIF")

pytestmark = pytest.mark.skipif(not SIF, reason="run `nox -s apptainer`")


@pytest.fixture(autouse=True)
def cluster_account(tmp_path, monkeypatch):
    """An empty home, no setuid helper, and a PYTHONPATH that would break the image if it got in."""
    for name in ("home", "modules", "project"):
        (tmp_path / name).mkdir()
    (tmp_path / "modules/numpy.py").write_text("raise ImportError('the host has another numpy')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "modules"))
    monkeypatch.setenv("APPTAINER_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("APPTAINER_USERNS", "1")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.chdir(tmp_path / "project")
    Path("adpatch-bench.sif").symlink_to(SIF)


def apptainer(*arguments, options=()):
    return subprocess.run(["apptainer", "run", *options, "adpatch-bench.sif", *arguments], **CAPTURE)


def shell_block(containing):
    """The one shell example of the docs that holds this text."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/machines.md").read_text(), re.DOTALL)
    (block,) = (block for block in blocks if containing in block)
    return block


def test_the_paper_rehearses_without_a_network_into_the_current_folder():
    result = apptainer("paper", *OPTIONS, options=["--net", "--network=none"])
    assert result.returncode == 0, result.stderr
    assert "is not mounted" not in result.stderr
    assert_rehearsed(Path("reports/paper-rehearsal"))


def test_a_mounted_plugin_works_with_a_read_only_home(tmp_path, monkeypatch):
    monkeypatch.delenv("APPTAINER_HOME")
    (tmp_path / "plugin").mkdir()
    write_plugin(tmp_path / "plugin")
    options = ["--no-home", "--bind", f"{tmp_path / 'plugin'}:/plugin:ro"]
    result = apptainer("/plugin/mine.yaml", options=options)
    assert result.returncode == 0, result.stderr
    assert pd.read_csv("reports/mine-rehearsal/scores.csv").arm.tolist() == ["mine"]


def test_real_data_is_refused_where_the_results_would_be_lost(monkeypatch):
    monkeypatch.delenv("APPTAINER_HOME")
    write_study(Path.cwd())
    options = ["--containall", "--bind", f"{Path.cwd()}:/data:ro"]
    result = apptainer("/data/study.yaml", "--data=/data/maps", options=options)
    assert result.returncode == 2, result.stderr
    assert result.stderr.count("is not mounted") == 2


def test_the_shard_script_of_the_docs_runs_under_slurm():
    write_study(Path.cwd())
    script = shell_block("#SBATCH")
    # This node has no card, and two shards will do.
    for written, here in {" --gres=gpu:1": "", "--device gpu": "--device cpu", "0-19": "0-1", "/20": "/2"}.items():
        assert written in script
        script = script.replace(written, here)
    Path("shards.sh").write_text(script)
    submitted = subprocess.run(["sbatch", "--wait", "--cpus-per-task=1", "shards.sh"], **CAPTURE)
    logs = [log.read_text() for log in Path().glob("slurm-*.out")]
    assert submitted.returncode == 0, logs
    assert ["in 1 job" in log for log in logs] == [True, True]

    reported = subprocess.run(shell_block(".sif report"), shell=True, **CAPTURE)
    assert reported.returncode == 0, reported.stderr
    assert json.loads(Path("reports/study/manifest.json").read_text())["complete"]
    assert pd.read_csv("reports/study/scores.csv").repeat.nunique() == 2
