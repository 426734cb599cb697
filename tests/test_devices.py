"""Cards are played by stand-ins, so no GPU code runs here."""

import os
from functools import partial
from pathlib import Path

import pynvml
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stand_ins
from adpatch._util.store import Store
from adpatch.commands.doctor import basic
from adpatch.errors import InputError
from adpatch.suite.settings import Suite
from adpatch.workers import devices
from adpatch.workers.devices import card_variables
from adpatch.workers.engine import Engine, Placement
from adpatch.workers.local import open_pool, require_working
from stand_ins import GIB, PretendCard, pretend_nvml, pretend_training
from toy_study import exit_code

pytestmark = pytest.mark.workers

TENSORFLOW = devices.Arithmetic("tensorflow")
EXCLUSIVE = pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS


@pytest.fixture
def install(monkeypatch):
    """Gives a large machine these cards, and returns those that a run would use."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    monkeypatch.setattr(devices, "_card_on_bus", lambda: True)
    monkeypatch.setattr(devices, "cores", lambda: 32)
    monkeypatch.setattr(devices, "total_memory", lambda: 500 * GIB)

    def install(*cards, **driver):
        pretend_nvml(monkeypatch, cards, **driver)
        return devices.find_cards("auto")

    return install


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "work")


def slots(cards, store, workers):
    pool = open_pool(TENSORFLOW, cards, store)
    return [(each["CUDA_VISIBLE_DEVICES"], each.get("ADPATCH_CARD_MEMORY_MB")) for each in pool.slots(workers)]


def test_every_card_gets_workers_and_each_worker_a_share(install, store):
    cards = install(PretendCard("GPU-a"), PretendCard("GPU-b"))
    assert [devices.worker_count(cards, need * GIB, card_memory=need * GIB) for need in (4, 30)] == [8, 4]
    assert slots(cards, store, 3) == [("GPU-a", str(39 * 1024)), ("GPU-b", str(79 * 1024)), ("GPU-a", str(39 * 1024))]
    assert devices.find_cards("cpu") == []


@pytest.mark.parametrize(
    ("visible", "found"),
    [("1", ["GPU-bb"]), ("1, 0", ["GPU-bb", "GPU-aa"]), ("GPU-b", ["GPU-bb"]), ("0,7,1", ["GPU-aa"]), ("", [])],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(install, monkeypatch, visible, found):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [card.id for card in install(PretendCard("GPU-aa"), PretendCard("GPU-bb"))] == found


def test_a_mig_slice_has_its_own_memory_and_its_cards_generation(install, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-s")
    (card,) = install(PretendCard("GPU-a", slices=[PretendCard("MIG-s", free=10, capability=(0, 0))]))
    assert (card.id, card.memory, card.capability) == ("MIG-s", 10 * GIB, 9)


@pytest.mark.parametrize(("visible", "count"), [(None, 7), ("0,1", 7), ("GPU-a,GPU-b", 3)])
def test_a_card_in_mig_mode_counts_as_its_slices(install, monkeypatch, store, visible, count):
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    names = [f"MIG-{number}" for number in range(count)]
    cards = install(PretendCard("GPU-a", slices=[PretendCard(name, free=10) for name in names]), PretendCard("GPU-b"))
    assert [card.id for card in cards] == [*names, "GPU-b"]
    assert slots(cards[:-1], store, count) == [(name, str(9 * 1024)) for name in names]


@pytest.mark.parametrize(("builds", "clash"), [(["cu12"], False), (["cu12", "cu13"], True)])
def test_doctor_names_two_builds_of_cudnn(install, monkeypatch, tmp_path, builds, clash):
    for build in builds:
        (tmp_path / f"nvidia_cudnn_{build}-9.dist-info").mkdir()
        (tmp_path / f"nvidia_cudnn_{build}-9.dist-info/METADATA").write_text(
            f"Name: nvidia-cudnn-{build}\nVersion: 9\n"
        )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(basic, "_backward_pass", lambda backend, cards: ("ok", ""))
    install(PretendCard("GPU-a"))
    assert any(state == "FAULT" and "libcudnn.so.9" in text for state, text in basic.examine("auto")) == clash


def test_workers_are_sized_from_free_memory_and_the_cards_own_needs(install, store):
    cards = install(PretendCard("GPU-busy", free=1), PretendCard("GPU-b", free=15))
    assert devices.worker_count(cards, 100 * GIB, card_memory=4 * GIB) == 2
    assert devices.worker_count(cards, GIB, card_memory=4 * GIB, wanted=9) == 2
    assert devices.worker_count([], GIB, card_memory=GIB, wanted=99) == 99
    assert [card for card, _ in slots(cards, store, 2)] == ["GPU-b", "GPU-b"]


@given(
    st.lists(st.tuples(st.integers(1, 141), st.booleans()), min_size=1, max_size=4),
    st.integers(1, 40),
    st.integers(1, 40),
)
def test_every_cap_leaves_room_for_the_workspace_and_the_caps_fit_the_card(kinds, need, wanted):
    cards = [devices.Card(str(i), "", free * GIB, exclusive=alone) for i, (free, alone) in enumerate(kinds)]
    count = devices.worker_count(cards, need * GIB, card_memory=need * GIB, wanted=wanted)
    shares = devices.share_cards(cards, count)
    assert len(shares) == count
    for card in cards:
        caps = [cap for chosen, cap in shares if chosen == card]
        assert sum(caps) <= card.memory
        assert len(caps) <= 1 or not card.exclusive
        assert count == 1 or all(cap >= need * GIB + devices.WORKSPACE_BYTES for cap in caps)


def test_a_card_that_does_not_tell_its_memory_gets_one_worker_without_a_cap(install, store):
    cards = install(PretendCard("GPU-a", free=None))
    assert slots(cards, store, devices.worker_count(cards, GIB, card_memory=GIB)) == [("GPU-a", None)]


def test_an_exclusive_card_takes_one_worker_and_none_when_it_is_in_use(install, store):
    taken = PretendCard("GPU-taken", mode=EXCLUSIVE, processes=[4242])
    cards = install(taken, PretendCard("GPU-a", mode=EXCLUSIVE))
    assert devices.worker_count(cards, GIB, card_memory=GIB) == 1
    assert [card for card, _ in slots(cards, store, 4)] == ["GPU-a"]
    with pytest.raises(InputError, match="No card can take another process"):
        install(taken, PretendCard("GPU-b", mode=pynvml.NVML_COMPUTEMODE_PROHIBITED))


@pytest.mark.parametrize(
    ("capability", "driver", "cuda", "needed"),
    [
        ((9, 0), "535.104.05", 12020, 555),
        ((12, 0), "560.35", 12060, 570),
        ((6, 1), "470.82", 11040, 525),
        ((8, 9), "535.104.05", 12020, None),
        ((9, 0), "555.42", 12050, None),
        ((9, 0), "535.104.05", 12080, None),  # with NVIDIA's forward compatibility package
    ],
)
def test_the_driver_is_checked_against_the_card(install, store, capability, driver, cuda, needed):
    cards = install(PretendCard("GPU-a", capability=capability), driver=driver, cuda=cuda)
    if needed:
        with pytest.raises(InputError, match=f"needs NVIDIA driver {needed} or newer .* has {driver}; upgrade"):
            open_pool(TENSORFLOW, cards, store)
    else:
        assert len(slots(cards, store, 1)) == 1


@pytest.mark.parametrize(
    ("code", "message"),
    [(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, "version mismatch"), (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, "--nv")],
)
def test_a_card_without_a_working_driver_stops_the_run(install, monkeypatch, code, message):
    def fail():
        raise pynvml.NVMLError(code)

    monkeypatch.setattr(pynvml, "nvmlInit", fail)
    with pytest.raises(InputError, match=message):
        devices.find_cards("auto")
    assert devices.find_cards("auto", insist=False) == []


def test_precision_and_determinism_are_lowered_only_by_request_and_the_workspace_is_fixed():
    card = devices.Card("0", "Pretend", 80 * GIB, 80 * GIB)
    exact = card_variables(devices.Arithmetic("jax"), Path(), card, 8 * GIB)
    fast = card_variables(devices.Arithmetic("jax", False, "tensorfloat32"), Path(), card, 40 * GIB)
    assert (exact["TF_DETERMINISTIC_OPS"], exact["NVIDIA_TF32_OVERRIDE"]) == ("1", "0")
    assert (fast["TF_DETERMINISTIC_OPS"], fast.get("NVIDIA_TF32_OVERRIDE")) == ("0", None)
    assert "deterministic" in exact["XLA_FLAGS"]
    assert "XLA_FLAGS" not in fast
    assert exact["TF_CUDNN_WORKSPACE_LIMIT_IN_MB"] == fast["TF_CUDNN_WORKSPACE_LIMIT_IN_MB"]
    assert [float(each["XLA_PYTHON_CLIENT_MEM_FRACTION"]) for each in (exact, fast)] == [0.1, 0.5]


def test_a_worker_is_restarted_when_its_share_changes(install, store, monkeypatch, tmp_path):
    cards = install(PretendCard("GPU-a"))
    pretend_training(monkeypatch, tmp_path / "hook", workers=9)
    with open_pool(TENSORFLOW, cards, store) as pool:
        require_working(pool, cards)
        (alone,) = pool.map([stand_ins.variables])
        pool.size = 2
        shared = pool.map([partial(stand_ins.variables) for _ in range(2)])
    assert [int(each["ADPATCH_CARD_MEMORY_MB"]) // 1024 for each in (alone, *shared)] == [79, 39, 39]


@pytest.mark.slow
def test_a_later_worker_that_has_lost_the_card_trains_nothing(install, toy, monkeypatch, tmp_path, capsys):
    install(PretendCard("GPU-a"))
    pretend_training(monkeypatch, tmp_path / "hook", workers=2)  # the first is restarted, with a smaller share
    toy.change(repeats=1)
    assert toy.cli("--jobs=2", "--shard=0/1") == 0
    assert len({event["pid"] for event in toy.events("network")}) == 1
    assert "Pretend H100 cannot be used: the backend does not see the card. The run goes on" in capsys.readouterr().err


def test_when_the_last_card_is_lost_the_run_stops(install, toy, monkeypatch, tmp_path, capsys):
    install(PretendCard("GPU-a"))
    pretend_training(monkeypatch, tmp_path / "hook", workers=1)
    toy.change(repeats=1)
    assert toy.cli("--jobs=2", "--shard=0/1") == 3
    assert "No worker is left" in capsys.readouterr().err
    assert not toy.events("network")


@pytest.mark.slow
def test_a_card_that_the_real_backend_cannot_use_never_becomes_the_cpu(install, toy, capsys):
    install(PretendCard("GPU-aaaa"))
    assert toy.cli() == 2
    assert "Pretend H100 cannot be used: the backend does not see the card" in capsys.readouterr().err
    assert not toy.events("network")


@pytest.mark.slow
def test_doctor_runs_a_backward_pass(capsys):
    assert exit_code("doctor") == 0
    assert "backward pass ran on the CPU" in capsys.readouterr().out


def test_the_wheels_libraries_reach_the_workers_and_are_not_called_missing(install, monkeypatch, tmp_path):
    cards = install(PretendCard("GPU-a"))
    wheel = tmp_path / "site/nvidia/wheel"
    for file in (*(f"lib/{name}" for name in basic.CUDA_LIBRARIES if "cudnn" not in name), "bin/ptxas"):
        (wheel / file).parent.mkdir(parents=True, exist_ok=True)
        (wheel / file).touch()
    monkeypatch.setattr("sys.path", [str(tmp_path / "site")])
    monkeypatch.setattr(basic, "_loads", lambda library: library == "libcuda.so.1")
    assert list(basic.missing_cuda()) == [
        "these parts of CUDA are missing: libcudnn.so.9; install adpatch-bench with its `cuda` extra"
    ]
    variables = card_variables(TENSORFLOW, tmp_path, cards[0], 0)
    assert variables["LD_LIBRARY_PATH"].startswith(str(wheel / "lib"))
    assert variables["PATH"] == f"{wheel / 'bin'}{os.pathsep}{os.environ['PATH']}"


def test_doctor_tries_each_card(install, monkeypatch, tmp_path, capsys):
    install(PretendCard("GPU-a", free=70), PretendCard("GPU-b", "Pretend T400", free=2))
    pretend_training(monkeypatch, tmp_path / "hook", workers=1)
    assert exit_code("doctor") == 2
    printed = capsys.readouterr().out
    assert "ran on Pretend H100 (driver 570.86.10, 70 of 80 GiB free)" in printed
    assert "FAULT   Pretend T400 cannot be used" in printed


@pytest.mark.parametrize(
    ("variables", "megabytes"),
    [
        ({"SLURM_MEM_PER_NODE": "300"}, 300),
        ({"SLURM_MEM_PER_CPU": "100", "SLURM_CPUS_ON_NODE": "4"}, 400),
        ({"SLURM_MEM_PER_GPU": "250", "SLURM_GPUS_ON_NODE": "2"}, 500),
        ({"SLURM_MEM_PER_NODE": "0"}, None),
    ],
)
def test_a_slurm_jobs_memory_is_what_it_was_given(monkeypatch, variables, megabytes):
    whole = devices.total_memory()
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert devices.total_memory() == (megabytes * 2**20 if megabytes else whole)


def test_a_slurm_jobs_cores_are_what_it_was_given(monkeypatch):
    monkeypatch.setattr(devices, "cpu_count", lambda: 64)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "3")
    assert devices.worker_count([], 1000, card_memory=1000) == 3


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/slurm/job/step", {"slurm/job/memory.max": 700, "slurm/job/step/memory.max": "max"}),
        ("4:memory:/a/b\n1:cpu:/c", {"memory/a/memory.limit_in_bytes": 700, "memory/a/b/memory.limit_in_bytes": 2**62}),
        ("4:memory:/docker/hidden", {"memory/memory.limit_in_bytes": 700}),
    ],
)
def test_a_limit_on_any_enclosing_cgroup_counts(tmp_path, membership, files):
    contents = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, content in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert min(devices._cgroup_limits(tmp_path)) == 700


def test_a_study_that_ran_on_the_cpu_is_fitted_again_on_the_cpu(install, store):
    assert install(PretendCard("GPU-a"))
    last = {"device": "cpu", "backend": "tensorflow", "workers": 1}
    engine = Engine(Suite(arms={"a": {"sampler": "whole"}}), store, Placement(), True, last)
    assert (engine.device, engine.cards) == ("cpu", [])
