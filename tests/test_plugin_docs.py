"""Runs the examples of docs/plugins.md, docs/tutorial.md and CONTRIBUTING.md, with their studies cut down."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from adpatch.commands.authoring.scaffold import write_package
from adpatch.commands.main import main
from adpatch.registry import KINDS, Registry
from adpatch.suite.load import load_suite
from adpatch.suite.method_options import resolve_methods
from adpatch_plugins.samplers.greedy import Greedy

ROOT = Path(__file__).parents[1]
SMALL = ["--jobs=1", "--set=repeats=2", "--set=synthetic={positive: 15, negative: 15}"]


def unpack(page, folder):
    """Writes each example that starts with its file's name, and returns the page's commands."""
    commands = []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        text = textwrap.dedent(block)
        if language == "sh":
            commands += [shlex.split(line, comments=True) for line in text.splitlines()]
        else:
            (folder / re.match(r"# (\S+)\n", text)[1]).write_text(text)
    return commands


def run(arguments, folder, path):
    environment = os.environ | {"PYTHONPATH": str(path)}
    done = subprocess.run(
        [sys.executable, "-m", *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_plugin_guide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for program, *arguments in unpack("docs/plugins.md", tmp_path):
        if program == "pytest":
            assert "2 passed" in run(["pytest", *arguments, "hotspot/tests"], tmp_path, "hotspot/src")
        elif program == "uv":
            # All that installing does.
            info = tmp_path / "hotspot/src/adpatch_hotspot-0.1.0.dist-info"
            info.mkdir()
            (info / "METADATA").write_text("Name: adpatch-hotspot\nVersion: 0.1.0\n")
            (info / "entry_points.txt").write_text("[adpatch]\nhotspot = adpatch_hotspot\n")
            monkeypatch.syspath_prepend(info.parent)
        elif arguments == ["hotspot/suite.yaml"]:
            assert resolve_methods(load_suite(*arguments), Registry()).arms["hotspot"].sampler.options == {
                "size": 16,
                "count": 2,
                "overlap": 0.25,
            }
        else:
            with pytest.raises(SystemExit, match=r"^0$"):
                main(arguments if arguments[0] == "plugins" else [*arguments, *SMALL])

    # A report's patches replay as they were.
    Path("again.yaml").write_text(
        "arms:\n  midline:\n    network: svm\n    fusion: none\n"
        "    sampler: {name: file, path: reports/study-rehearsal/patches.csv, arm: midline}\n"
    )
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["again.yaml", *SMALL])
    for table in ("patches.csv", "scores.csv"):
        first, again = (pd.read_csv(f"reports/{name}-rehearsal/{table}") for name in ("study", "again"))
        assert len(again) == 2
        pd.testing.assert_frame_equal(first[first.arm == "midline"].reset_index(drop=True), again)


@pytest.mark.slow
def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    brief = [*SMALL, "--set=split={validation: 0.2, test: 0.4}", "--set=max_epochs=1", "--set=downsample=4"]
    for _, *arguments in unpack("docs/tutorial.md", tmp_path):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(arguments if arguments[0] == "plugins" else [*arguments, *brief])

    section = (ROOT / "docs/tutorial.md").read_text().partition("## 7.")[2].partition("## 8.")[0]
    named = re.findall(r"`([\w/-]+\.\w+)`", section)
    assert len(named) == 8
    for study in ("idea", "subtypes"):
        report = tmp_path / f"reports/{study}-synthetic"
        assert [name for name in named if not (report / name).is_file()] == []
        verdict = pd.read_csv(report / "question-verdict.csv")
        assert list(verdict["first"]) == ["plain", "ttest-normalised", "random-normalised", "linear", "recommended"]
        assert set(verdict["second"]) == {"adjusted"}


def test_the_tutorials_cubes_differ_only_in_their_sampler(tmp_path):
    unpack("docs/tutorial.md", tmp_path)
    arms = resolve_methods(load_suite(tmp_path / "idea.yaml"), Registry([tmp_path / "adjusted.py"])).arms
    rival = arms["ttest-normalised"]
    for arm in (arms[name] for name in ("adjusted", "plain", "random-normalised")):
        assert arm.model_dump(exclude={"title", "sampler"}) == rival.model_dump(exclude={"title", "sampler"})
        assert np.broadcast_to(arm.sampler.size, 3).tolist() == rival.sampler.size
        assert (arm.sampler.count, arm.sampler.overlap) == (rival.sampler.count, rival.sampler.overlap)


@pytest.mark.parametrize("overlap", [0, 0.25, 0.6])
def test_a_first_sampler_has_the_overlap_rule_of_ttest(tmp_path, overlap):
    rng = np.random.default_rng(0)
    loss, labels = rng.random((14, 15, 16)), np.array([0, 1])

    class Shipped(Greedy):
        def scores(self, train, rng):
            return self.patch_sums(loss)

    unpack("docs/tutorial.md", tmp_path)
    write_package("first", "sampler", tmp_path)
    tutorial = runpy.run_path(str(tmp_path / "adjusted.py"))["Adjusted"]
    template = runpy.run_path(str(tmp_path / "first/src/adpatch_first/__init__.py"))["FirstSampler"]
    train = SimpleNamespace(
        shape=loss.shape, labels=labels, volumes=[loss, 0 * loss], covariates=pd.DataFrame(index=labels)
    )
    options = {"size": 4, "count": 8, "overlap": overlap}
    expected = Shipped(**options).sample(train, rng)
    assert tutorial(**options, adjust_for=[]).sample(train, rng) == template(**options).sample(train, rng) == expected


def test_the_contributors_guide(tmp_path):
    package = shutil.copytree(ROOT / "plugins/adpatch_plugins", tmp_path / "plugins/adpatch_plugins")
    (command,) = (words for words in unpack("CONTRIBUTING.md", tmp_path) if words[0] != "uvx")  # nox runs this test
    hooks = (package / "__init__.py").read_text().replace('"grid":', '"hemispheres": Hemispheres, "grid":')
    (package / "__init__.py").write_text(f"{hooks}\nfrom adpatch_plugins.samplers.hemispheres import Hemispheres\n")
    assert "ok   sampler hemispheres" in run(["adpatch", *command[1:]], tmp_path, package.parent)


def test_every_shipped_method_is_in_a_suite_and_the_docs():
    registry = Registry(built_in_only=True)
    suites = (resolve_methods(load_suite(name), registry) for name in ("beyond", "field", "planted"))
    arms = [arm for suite in suites for arm in suite.arms.values()]
    (ours,) = registry.installed
    cells = re.findall(r"^\| `([\w-]+(?:`, `[\w-]+)*)` \|", (ROOT / "docs/methods.md").read_text(), re.MULTILINE)
    rows = [name for cell in cells for name in cell.split("`, `")]
    assert set(rows) == {name for kind in KINDS for name in ours.methods[kind]}
    # A suite with that arm would refuse every cohort that gives no head size.
    assert {getattr(arm, kind).name for arm in arms for kind in KINDS} == set(rows) - {"age-sex-tiv"}
    assert any(arm.shuffle_labels for arm in arms)
