"""Whatever stops a run, the same command ends with the predictions of an undisturbed one."""

import errno
import gzip
import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from adpatch._util.store import Store
from adpatch.study.estimates import TimeLeft
from adpatch.study.schedule import schedule
from toy_study import TOY, Toy, assert_same_predictions, wait_for

NETWORKS = 8  # 2 arms x 2 repeats x 2 patches


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return Toy(tmp_path_factory.mktemp("undisturbed")).train().predictions


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.workers
@pytest.mark.slow
@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)], ids=["SIGKILL", "Ctrl-C"])
def test_a_stopped_run_leaves_no_worker_and_loses_only_the_fits_in_flight(toy, undisturbed, number, code):
    run = toy.start(
        "--jobs=2",
        env=os.environ | {"TOY_SLEEP": "0.4"},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    )
    wait_for(lambda: len(toy.events("network")) >= 4)
    workers = [child.pid for child in psutil.Process(run.pid).children()]
    run.send_signal(number)
    assert "Traceback" not in run.communicate()[1]
    assert (run.returncode, len(workers)) == (code, 2)
    wait_for(lambda: not any(map(alive, workers)))
    assert len(toy.events("network")) < NETWORKS
    assert_same_predictions(toy.train().predictions, undisturbed)
    assert len(toy.events("network")) <= NETWORKS + 2


@pytest.mark.workers
@pytest.mark.slow
def test_a_run_killed_in_the_middle_of_any_write_goes_on(toy, undisturbed):
    """Each attempt dies at the first rename into a folder that no earlier attempt died in."""
    hook = toy.folder / "hook"
    hook.mkdir()
    (hook / "sitecustomize.py").write_text(
        "import os, pathlib, sys\n"
        "def die(event, arguments):\n"
        "    kind = event == 'os.rename' and pathlib.Path(arguments[1]).parent.name\n"
        "    if kind in os.environ['KINDS'].split():\n"
        f"        if not (mark := pathlib.Path(r'{hook}', kind)).exists():\n"
        "            mark.touch(); os.kill(int(os.environ['RUN']), 9); os.kill(os.getpid(), 9)\n"
        "os.environ.setdefault('RUN', str(os.getpid()))\n"
        "sys.addaudithook(die)\n"
    )
    kinds = ["volumes", "patches", "features", "fits"]
    environment = os.environ | {
        "PYTHONPATH": f"{hook}:{os.environ.get('PYTHONPATH', '')}".rstrip(":"),
        "KINDS": " ".join(kinds),
    }
    assert [toy.start(env=environment).wait() for _ in kinds] == [-9] * len(kinds)
    assert_same_predictions(toy.train().predictions, undisturbed)


@pytest.mark.slow
@pytest.mark.workers
@pytest.mark.parametrize("how", ["alone", "leaving a child"])
def test_a_worker_killed_for_memory_is_replaced(toy, undisturbed, monkeypatch, capsys, how):
    monkeypatch.setenv("TOY_KILL", how)
    assert_same_predictions(toy.train().predictions, undisturbed)
    assert "lack of memory" in capsys.readouterr().err
    assert len(toy.events("network")) == NETWORKS + 1


@pytest.mark.workers
@pytest.mark.slow
def test_a_full_disk_stops_the_run_and_loses_nothing(toy, undisturbed):
    toy.change(repeats=1)
    toy.train()
    toy.change(repeats=2)
    assert toy.cli(command="plan") == 0
    run = toy.start("--jobs=1", env=os.environ | {"TOY_SLEEP": "0.3"}, stderr=subprocess.PIPE)
    wait_for(lambda: len(toy.events("network")) > NETWORKS / 2)
    for process in (*psutil.Process(run.pid).children(), run):
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100, 100))
    toy.forget()
    errors = run.communicate()[1]
    assert run.returncode == 3
    assert "the disk is full" in errors
    assert "Traceback" not in errors
    toy.forget()
    assert_same_predictions(toy.train().predictions, undisturbed)
    assert len(toy.events("network")) <= NETWORKS / 2


@pytest.mark.parametrize("place", ["adpatch.report.write._render", "adpatch._util.store.replacing"])
def test_a_full_disk_is_never_called_bad_input(toy, monkeypatch, capsys, place):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(place, full)
    assert toy.cli() == 3
    assert "No space left" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["truncated", "flipped"])
def test_damaged_store_files_are_made_again(toy, undisturbed, damage):
    toy.train()
    for path in Store(toy.work).root.glob("*/*"):
        if path.is_file() and (content := bytearray(path.read_bytes())):
            content[len(content) // 3 : len(content) // 3 + 64] = b"\xaa" * 64
            path.write_bytes(content if damage == "flipped" else content[: len(content) // 3])
    assert_same_predictions(toy.train().predictions, undisturbed)


def test_no_flipped_bit_in_a_store_file_changes_what_is_read(tmp_path):
    store = Store(tmp_path)
    store.save("fits", "key", {"seconds": 1}, train=[0.25, 0.5], test=[0.75])
    path = store.path("fits", "key")
    content = path.read_bytes()
    for position in range(len(content)):
        path.write_bytes(content[:position] + bytes([content[position] ^ 1 << position % 8]) + content[position + 1 :])
        if entry := store.load("fits", "key"):
            arrays = {name: array.tolist() for name, array in entry.arrays.items()}
            assert (entry.meta, arrays) == ({"seconds": 1}, {"train": [0.25, 0.5], "test": [0.75]})


@pytest.mark.workers
@pytest.mark.slow
def test_two_runs_share_a_store_and_its_work(toy, undisturbed):
    runs = [toy.start("--jobs=1", env=os.environ | {"TOY_SLEEP": "0.3"}) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert len(toy.events("network")) == NETWORKS
    assert_same_predictions(toy.private(), undisturbed)


def test_shards_add_up_to_a_local_run(toy, undisturbed):
    assert toy.cli("--shard", "0/2") == 0
    assert len(toy.events("network")) == NETWORKS / 2
    assert not toy.out.exists()
    assert toy.cli(command="report") == 3
    assert toy.cli("--shard", "1/2") == 0
    assert toy.cli(command="report") == 0
    assert len(toy.events("network")) == NETWORKS
    assert_same_predictions(toy.private(), undisturbed)


@pytest.mark.workers
@pytest.mark.slow
@pytest.mark.figures
def test_failing_jobs_stop_no_other_and_the_report_names_nobody(toy, undisturbed, capsys):
    table = toy.write_maps(toy.train().dataset)
    (toy.folder / "maps" / table["path"][3]).unlink()
    faulty = {
        fault: TOY | {"network": {"name": "centroid", "fault": fault}}
        for fault in ("raise", "nan", "crash", "memory", "history")
    }
    toy.change(data="maps/cohort.csv", cohort={"missing": "exclude"}, repeats=1, arms=faulty | {"a": TOY})
    assert toy.cli() == 3
    assert "could not read" in capsys.readouterr().err
    assert set(toy.private()["arm"]) == {"a"}
    assert len(toy.private("exclusions.csv")) == 1
    reasons = {row["arm"]: row["reason"] for row in json.loads((toy.out / "manifest.json").read_text())["missing"]}
    assert "RuntimeError" in reasons["raise"]
    assert "lower learning_rate" in reasons["nan"]
    assert "killed" in reasons["crash"]
    assert "ran out of memory" in reasons["memory"]
    assert "TypeError" in reasons["history"]
    files = [path for path in toy.out.rglob("*") if path.is_file()]
    assert len(files) > 10
    for path in files:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for private in (*table["subject"], str(toy.folder), str(Path.cwd()), sys.prefix, "maps/cohort"):
            assert private.encode() not in content, (path.name, private)


@pytest.mark.slow
def test_a_samplers_child_process_does_not_outlive_sigterm(toy):
    (toy.folder / "slow.py").write_text(
        "import subprocess, adpatch\n"
        "class Slow(adpatch.Sampler):\n"
        "    def sample(self, train, rng):\n"
        "        subprocess.run(['sleep', '300'])\n"
        "@adpatch.hookimpl\n"
        "def adpatch_samplers():\n"
        "    return {'slow': Slow}\n"
    )
    toy.change(plugins=["toy_plugin.py", "slow.py"], arms={"a": TOY | {"sampler": "slow"}})
    run = toy.start()
    wait_for(lambda: any(child.name() == "sleep" for child in psutil.Process(run.pid).children()))
    children = [child.pid for child in psutil.Process(run.pid).children()]
    run.terminate()
    assert run.wait() == 143
    wait_for(lambda: not any(map(alive, children)))


def test_the_time_left_follows_the_fits_that_have_finished(toy):
    toy.change(repeats=5, arms={"a": TOY})
    with toy.open() as study, schedule(study) as work:
        jobs = work.jobs()
        clock = TimeLeft(jobs, work.pending(jobs), work.sizes, workers=2)
    networks, fusions = ([fit.key for job in jobs for fit in getattr(job, stage)] for stage in ("networks", "fusions"))
    clock.finish(networks[0], 60)  # the first also compiles
    assert clock.seconds() is None
    for key in networks[1:3]:
        clock.finish(key, 10)
    for key in fusions[:3]:
        clock.finish(key, 1)
    assert clock.seconds() == pytest.approx((7 * 10 + 2 * 1) / 2)


def test_an_option_that_a_fit_refuses_is_shown_without_a_traceback(toy, capsys):
    arm = TOY | {"network": {"name": "linear", "adjust_for": ["TIV"]}}
    toy.change(repeats=1, arms={"a": arm})
    assert toy.cli() == 3
    shown = capsys.readouterr().err
    assert "adjust_for: the cohort has no TIV" in shown
    assert "Traceback" not in shown
