import json
import re
import stat
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import pandas as pd
import pytest

import adpatch
from toy_study import TOY, exit_code

ROOT = Path(__file__).parents[1]
Mount = namedtuple("Mount", "mountpoint fstype")


def test_help_imports_no_heavy_library():
    script = (
        "import sys\nfrom adpatch.commands.main import main\n"
        "try: main(['--help'])\nfinally: print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "doctor" in done.stdout
    assert not {"numpy", "pandas", "pydantic", "keras"} & set(done.stderr.split())


def test_every_command_in_the_manual_exists(capsys):
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    words = {word for page in pages for word in re.findall(r"(?:^|`)adpatch-bench ([a-z]+) ", page.read_text(), re.M)}
    commands = words - {path.stem for path in ROOT.glob("suites/*.yaml")}
    assert {"prepare", "check", "compare", "plugins"} <= commands
    for command in commands:
        assert exit_code(command, "--help") == 0
        assert f"adpatch-bench {command} " in capsys.readouterr().out


@pytest.mark.workers
@pytest.mark.figures
def test_with_no_data_a_run_is_a_rehearsal_and_says_so_first(toy, monkeypatch, capsys):
    del toy.settings["data"]
    toy.change(rehearsal={"repeats": 2, "downsample": 2})
    monkeypatch.chdir(toy.folder)
    assert exit_code("toy.yaml") == 0
    printed = capsys.readouterr()
    assert printed.err.startswith("REHEARSAL")
    assert all(word in printed.err for word in ("--data", "Data:", "Device:", "Work: 8 networks"))
    assert "SYNTHETIC" in printed.out
    scores = pd.read_csv("reports/toy-rehearsal/scores.csv")
    assert list(scores.columns[:7]) == ["arm", "repeat", "acc", "sen", "spe", "f1", "auc"]

    work = toy.work = toy.folder / ".adpatch"
    assert (stat.S_IMODE(work.stat().st_mode), (work / ".gitignore").read_text().splitlines()[-1]) == (0o700, "*")
    assert {"subject", "label", "path"} <= set(toy.private("cohort.csv"))
    assert toy.private("splits.csv").groupby("part").size().to_dict() == {"test": 40, "train": 138, "validation": 22}
    matched = toy.private().query("matched")
    correct = ((matched["probability"] >= 0.5) == matched["label"]).groupby([matched["arm"], matched["repeat"]])
    assert scores["acc"].tolist() == pytest.approx(correct.mean().tolist(), abs=1e-4)
    assert set(correct.size()) == {18}


def test_python_gets_the_tables(toy):
    tables = adpatch.run(toy.suite, out=toy.out, work=toy.work, settings={"tables": {"mine": {"arms": ["b"]}}})
    assert list(tables) == ["mine"]
    assert tables["mine"]["arm"].tolist() == ["b"]
    with pytest.raises(adpatch.IncompleteError, match="RuntimeError"):
        adpatch.run(toy.suite, out=toy.out / "2", work=toy.work, settings={"arms.a.network.fault": "raise"})


def test_plan_counts_what_is_left_and_trains_nothing(toy, capsys):
    assert toy.cli("--only", "a") == 0
    toy.forget()
    capsys.readouterr()
    assert toy.cli("--json", command="plan") == 0
    plan = json.loads(capsys.readouterr().out)
    assert (plan["fits"], plan["fits_left"]) == (8, 4)
    assert plan["arms"]["b"]["patches"][1] == {"corner": [4, 4, 4], "size": [6, 6, 6]}
    assert not toy.events("network")
    assert (toy.work / "toy-synthetic/patches.png").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("command", "extra"), [("run", []), ("tune", []), ("plan", ["--measure"])])
def test_a_job_that_the_memory_cannot_hold_is_refused_before_any_record(toy, capsys, monkeypatch, command, extra):
    monkeypatch.setattr("adpatch.workers.devices.total_memory", lambda: 10**8)
    toy.change(tune={"folds": 2, "search": {"a": {"fusion": {"gain": [2]}}}})
    assert toy.cli(*extra, command=command) == 2
    assert "GB of memory, and there are 0.1" in capsys.readouterr().err
    assert not toy.events("network") and not list(toy.work.glob("*/studies/*"))


def test_plan_measure_scales_a_trial_to_the_whole_run(toy, capsys, monkeypatch):
    monkeypatch.setenv("TOY_SLEEP", "0.2")
    assert toy.cli("--json", "--measure", "--jobs", 1, "--set", "repeats=50", command="plan") == 0
    assert json.loads(capsys.readouterr().out)["seconds"] >= 200 * 0.2
    assert len(toy.events("network")) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "nowhere"], "nowhere"),
        (["--data", ""], "data: is empty"),
        (["--set", "test_data=' '"], "test_data: is empty"),
        (["--only", "aa"], "did you mean 'a'"),
        (["--shard", "2/2"], "shards count from 0"),
        (["--jobs", "0"], "1 or more"),
        (["--device", "gpu"], "no NVIDIA card is visible"),
        (["--set", "repeats"], "write KEY=VALUE"),
        (["--set", "arms.a.sampler={name: grid, size: 96}"], "arms.a.sampler.size: 96 does not fit the box (12 x 14"),
        (["--set", "arms.a.sampler.corners=[]"], "yields no patch"),
        (["--set", "arms.a.sampler.size=9"], "leaves the box"),
        (["--set", "arms.a.fusion=none"], "takes one patch"),
        (["--set", "arms.a.train_fraction=0.01"], "train_fraction: the positive class"),
        (["--set", "plugins=[lost.py]"], "lost.py: no such file"),
    ],
    ids=str,
)
def test_bad_input_is_refused_before_any_training(toy, capsys, arguments, message):
    assert toy.cli(*arguments) == 2
    assert message in capsys.readouterr().err
    assert not toy.events("network")


@pytest.mark.slow
def test_a_fusion_too_large_is_refused_without_being_built(toy, capsys):
    toy.change(arms={"a": TOY | {"fusion": "concat", "network": "vgg", "sampler": {"name": "grid", "size": 1}}})
    toy.change(box={"shape": [16, 16, 16], "voxel_mm": 12})
    assert toy.cli(command="plan") == 0
    assert json.dumps(4096 * 64 * 2048 + 2048 + 2048 * 512 + 512 + 1026) in capsys.readouterr().out.replace(",", "")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_MEM_PER_NODE", "8000")
        assert toy.cli() == 2
    assert "GB of memory" in capsys.readouterr().err


def test_the_private_folder_may_not_lie_in_the_published_one(toy, capsys):
    toy.work = toy.out / "work"
    assert toy.cli() == 2
    assert "would hold the private" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["run", "report"])
def test_an_out_that_cannot_be_written_is_refused_before_the_cohort_is_read(toy, capsys, command):
    toy.out = toy.suite / "below a file"
    assert toy.cli(command=command) == 2
    assert "cannot write the report" in capsys.readouterr().err
    assert not toy.work.exists()


def test_check_shows_the_picture_of_the_cohort_that_it_read(toy):
    def picture(seed):
        assert toy.cli("--set", f"synthetic.seed={seed}", command="check") == 0
        return (toy.work / "toy-synthetic/box.png").read_bytes()

    first, other, again = picture(0), picture(1), picture(0)
    assert first == again != other


def test_a_users_folder_is_never_taken_for_the_private_one(toy, capsys):
    theirs = toy.work / "toy-synthetic/cohort.csv"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("mine")
    assert [toy.cli(command=command) for command in ("run", "check")] == [2, 2]
    assert "holds files that no run wrote" in capsys.readouterr().err
    assert theirs.read_text() == "mine"


@pytest.mark.slow
def test_a_partial_run_that_could_not_replace_the_report_is_refused_first(toy, capsys):
    assert toy.cli() == 0
    toy.forget()
    assert toy.cli("--only", "a", "--set", "seed=1") == 2
    assert "holds a complete report" in capsys.readouterr().err
    assert not toy.events("network")


def test_a_fusion_after_a_network_that_is_not_keras_has_no_made_up_size(toy):
    toy.change(repeats=1, max_epochs=1, arms={"a": TOY | {"fusion": "concat"}})
    assert toy.cli() == 0
    assert pd.read_csv(toy.out / "cost.csv")["fusion_parameters"].isna().all()


@pytest.fixture
def container(toy, monkeypatch):
    """Only the report's folder is mounted."""
    monkeypatch.setenv("ADPATCH_CONTAINER", "1")
    mounts = [Mount("/", "overlay"), Mount(str(toy.folder), "tmpfs"), Mount(str(toy.out), "ext4")]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    return mounts


def test_a_container_without_mounts_warns_on_synthetic_data(toy, capsys, container):
    assert toy.cli("--shard", "0/4") == 0
    warnings = [line for line in capsys.readouterr().err.splitlines() if "not mounted" in line]
    assert ["--work" in line for line in warnings] == [True]


@pytest.mark.slow
def test_a_container_without_mounts_refuses_real_data(toy, capsys, container):
    toy.use_maps()
    assert toy.cli() == 2
    assert f"--work {toy.work}: is not mounted" in capsys.readouterr().err
    assert not toy.events("network")
    container.append(Mount(str(toy.work), "ext4"))
    assert toy.cli() == 0


@pytest.mark.parametrize("table", ["maps/cohort.csv", "elsewhere.csv"])
def test_the_published_folder_may_not_hold_the_data(toy, capsys, table):
    people = toy.use_maps()
    people.assign(path="maps/" + people["path"]).to_csv(toy.folder / "elsewhere.csv", index=False)
    toy.change(data=table)
    toy.out = toy.folder / "maps"
    assert toy.cli() == 2
    assert "would hold the private" in capsys.readouterr().err
    assert not (toy.out / "report.md").exists()


@pytest.mark.parametrize(("word", "meant"), [("plna", "plan"), ("Report", "report"), ("papr", "paper")])
def test_a_mistyped_command_or_suite_gets_the_nearest_one(capsys, word, meant):
    assert exit_code(word, *["paper"] * (meant != "paper")) == 2
    assert f"did you mean '{meant}'?" in capsys.readouterr().err


@pytest.mark.slow
def test_a_closed_output_does_not_change_the_exit_code(toy):
    toy.change(repeats=1, arms={"a": TOY})
    run = toy.start(stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    run.stdout.close()
    assert run.wait() == 0
    assert (toy.out / "report.md").exists()


@pytest.mark.slow
def test_a_plugin_that_prints_survives_an_output_that_closes_during_the_run(toy, monkeypatch):
    monkeypatch.setenv("TOY_SLEEP", "0.5")  # so that the output is closed before the second fit prints
    toy.change(repeats=1, arms={"a": TOY | {"network": {"name": "centroid", "fault": "chatter"}}})
    run = toy.start("--jobs", "1", stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert "fitting\n" in run.stdout
    run.stdout.close()
    assert run.wait() == 0


def test_plan_says_when_there_will_be_no_verdict_and_guesses_no_power(toy, capsys):
    assert toy.cli("--json", "--set", "repeats=2", command="plan") == 0
    printed = capsys.readouterr()
    assert "no verdict, which needs 3 repeats" in printed.err
    assert "power" not in json.loads(printed.out)
    assert {arm["network_parameters"] for arm in json.loads(printed.out)["arms"].values()} == {None}
