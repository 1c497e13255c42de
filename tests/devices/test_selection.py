"""Machines whose GPU is of no use, made by giving torch's own queries the answers that they give there."""

import re
import shutil
import sys
import warnings

import pytest
import torch

import raynmt
from raynmt.devices import selection
from raynmt.errors import InputError

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CUDA_12_6 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]


def old_driver():
    warnings.warn(
        "CUDA initialization: The NVIDIA driver on your system is too old (found version 11020)", stacklevel=1
    )
    return False


def busy_gpu(*arguments, device):
    raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable\nFor debugging consider ...")


@pytest.fixture
def machine(monkeypatch):
    def make(platform="linux", built=True, available=lambda: True, cards=((8, 0),), kernels=CUDA_13, ones=None):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(sys, "platform", platform)
        monkeypatch.setattr(shutil, "which", lambda name: f"/usr/bin/{name}")
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
        monkeypatch.setattr(torch.cuda, "is_available", available)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "card")
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: cards[index])
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: kernels)
        monkeypatch.setattr(torch, "ones", ones or (lambda size, device: torch.zeros(size)))

    return make


@pytest.mark.parametrize(
    ("faults", "cause"),
    [
        ({"platform": "darwin", "built": False}, "A Mac has no CUDA"),
        ({"built": False}, "a build without CUDA.*whl/cu130"),
        ({"available": old_driver}, "driver is too old.*whl/cu126"),
        ({"available": lambda: False}, "torch sees no GPU"),
        ({"cards": [(7, 0)]}, r"no kernels for GPU 0, a card of compute capability 7\.0.*whl/cu126"),
        ({"cards": [(12, 0)], "kernels": CUDA_12_6}, r"capability 12\.0.*whl/cu130"),
        ({"ones": busy_gpu}, r"cannot run a kernel: CUDA error: .* busy or unavailable\. See"),
    ],
)
def test_auto_falls_back_and_says_why_and_cuda_is_refused(machine, caplog, faults, cause):
    machine(**faults)
    with pytest.raises(InputError, match=cause):
        selection.choose_device("cuda")
    assert selection.choose_device("auto") == torch.device("cpu")
    (warning,) = caplog.messages
    assert re.match(f"Using the CPU.*{cause}", warning)


@pytest.mark.parametrize("card", [(7, 5), (8, 9), (9, 0), (13, 0)])
def test_a_card_that_torch_has_code_for_is_used(machine, card):
    machine(cards=[card])
    assert selection.choose_device("auto") == torch.device("cuda:0")


def test_each_card_is_judged_by_itself(machine):
    machine(cards=[(6, 1), (9, 0)])
    assert selection.choose_device("cuda:1") == torch.device("cuda:1")
    assert "no kernels for GPU 0" in selection.gpus_problem(2)
    with pytest.raises(InputError, match="no GPU 2, since torch sees 2"):
        selection.choose_device("cuda:2")


def test_a_machine_without_nvidias_driver_uses_the_cpu_in_silence(machine, monkeypatch, caplog):
    machine(built=False)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert selection.choose_device("auto") == torch.device("cpu")
    assert caplog.messages == []


def test_a_v100_translates_on_the_cpu_or_exits_with_the_cause(transformer, machine, command, tmp_path):
    expected = raynmt.translate(transformer, ["The cat sees a dog."], device="cpu")
    machine(cards=[(7, 0)], ones=torch.ones)
    assert raynmt.translate(transformer, ["The cat sees a dog."]) == expected

    (text := tmp_path / "text").write_text("The cat sees a dog.\n")
    code, _, errors = command("translate", transformer, "--input", text, "--device", "cuda")
    assert (code, "no kernels for GPU 0" in errors) == (2, True)
    options = ["--input", text, "--output", tmp_path / "out", "--actors", 1, "--device", "cuda:1"]
    code, _, errors = command("translate", transformer, *options)
    assert (code, "CUDA_VISIBLE_DEVICES=1" in errors) == (2, True)
