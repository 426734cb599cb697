"""Cards are played by a stand-in for nvidia-smi, so no GPU code runs here."""

import os
from pathlib import Path

import pytest

from adpatch._util.store import Store
from adpatch.errors import InputError
from adpatch.execution.workers import devices
from adpatch.execution.workers.local import open_pool
from toy_study import exit_code

TWO_CARDS = "echo '0, GPU-aaaa, Pretend H100, 81559'; echo '1, GPU-bbbb, Pretend H100, 81559'"


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(devices, "_card_on_bus", lambda: True)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def install(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return install


def test_every_visible_card_gets_workers(nvidia_smi, monkeypatch, tmp_path):
    nvidia_smi(TWO_CARDS)
    monkeypatch.setattr(devices, "cpu_count", lambda: 32)
    monkeypatch.setattr(devices, "total_memory", lambda: 500e9)
    cards = devices.find_cards("auto")
    assert [devices.worker_count(cards, memory) for memory in (4 * 10**9, 40 * 10**9)] == [8, 4]
    pool = open_pool(devices.Arithmetic("tensorflow"), cards, Store(tmp_path / "work"))
    assert [each["CUDA_VISIBLE_DEVICES"] for each in pool.environments] == ["GPU-aaaa", "GPU-bbbb"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert [card.id for card in devices.find_cards("auto")] == ["1"]
    assert devices.find_cards("cpu") == []


def test_lower_precision_and_nondeterminism_are_only_by_request():
    card = devices.Card("0", "Pretend", 0)
    exact = devices.environment(devices.Arithmetic("jax"), card, Path())
    fast = devices.environment(devices.Arithmetic("jax", False, "tensorfloat32"), card, Path())
    assert (exact["TF_DETERMINISTIC_OPS"], exact["NVIDIA_TF32_OVERRIDE"]) == ("1", "0")
    assert (fast["TF_DETERMINISTIC_OPS"], fast.get("NVIDIA_TF32_OVERRIDE")) == ("0", None)
    assert "deterministic" in exact["XLA_FLAGS"]
    assert "deterministic" not in fast["XLA_FLAGS"]


def test_a_card_without_a_working_driver_stops_the_run(nvidia_smi):
    nvidia_smi("echo 'Driver/library version mismatch'; exit 18")
    with pytest.raises(InputError, match="version mismatch"):
        devices.find_cards("auto")
    nvidia_smi("true")
    with pytest.raises(InputError, match="--gpus all"):
        devices.find_cards("auto")


def test_a_card_that_the_backend_cannot_use_never_becomes_the_cpu(nvidia_smi, toy, capsys):
    nvidia_smi("echo '0, GPU-aaaa, Pretend H100, 81559'")
    assert toy.cli() == 2
    assert "Pretend H100 cannot be used: the backend does not see the card" in capsys.readouterr().err
    assert not toy.events("network")


def test_doctor_runs_a_backward_pass(capsys):
    assert exit_code("doctor") == 0
    assert "backward pass ran on the CPU" in capsys.readouterr().out
