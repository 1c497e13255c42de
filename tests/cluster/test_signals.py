"""The signals that make a run save and stop. test_slurm.py has what the batch job does next."""

import contextlib
import signal
import subprocess
import sys
from signal import SIGINT, SIGTERM, SIGUSR1
from unittest import mock

import psutil
import pytest
import torch

from raynmt.cluster import runtime, signals
from raynmt.commands.backend import Backend
from raynmt.commands.sweep import sweep
from raynmt.commands.train import train
from raynmt.data.corpus import read_window
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.errors import Interrupted
from raynmt.storage.location import Location
from raynmt.training import loop
from raynmt.training.monitor import Monitor, Progress
from tests.support import runs


@pytest.mark.parametrize(
    ("sent", "aborts"),
    [([SIGUSR1, SIGUSR1], False), ([SIGUSR1, SIGTERM], False), ([SIGTERM, SIGUSR1], False), ([SIGINT, SIGTERM], True)],
)
def test_only_a_second_ctrl_c_or_sigterm_gives_up_on_saving(sent, aborts):
    before, requests, aborted = [signal.getsignal(number) for number in sent], [], False
    try:
        with signals.stopping_gracefully(lambda: requests.append("stop")):
            for number in sent:
                signal.raise_signal(number)
    except KeyboardInterrupt:
        aborted = True
    assert (requests[:1], aborted) == (["stop"], aborts)
    assert [signal.getsignal(number) for number in sent] == before


def test_a_programs_own_use_of_sigusr1_is_kept():
    calls = []
    before = signal.signal(SIGUSR1, lambda *_: calls.append("own"))
    try:
        with signals.stopping_gracefully(lambda: calls.append("stop")):
            signal.raise_signal(SIGUSR1)
    finally:
        signal.signal(SIGUSR1, before)
    assert calls == ["own"]


class InThisProcess(Backend):
    def start_tracker(self, folder, output):
        return mock.Mock()

    def started(self, plan, config, folder, output):
        return contextlib.nullcontext(plan.corpus)

    def run_actors(self, job, monitor):
        loop.train(job, Mesh(Layout(), 0, torch.device("cpu")), "here", monitor, read_window)


def test_a_run_saves_on_sigusr1(tmp_path, prepared, monkeypatch):
    send = Monitor.send

    def warn_at_step_2(monitor, event):
        send(monitor, event)
        if isinstance(event, Progress) and event.step == 2:
            signal.raise_signal(SIGUSR1)

    monkeypatch.setattr(Monitor, "send", warn_at_step_2)
    with pytest.raises(Interrupted, match="with step 2 saved"):
        train(runs.configure(prepared), Location.of(tmp_path), backend=InThisProcess())


def test_a_shielded_child_survives_even_if_it_installs_handlers():
    program = """
import os, signal
for number in (signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda *_: os._exit(3))
    os.kill(os.getpid(), number)
"""
    command = [sys.executable, "-S", "-c", program]
    with signals.shielding_children():
        assert subprocess.run(command).returncode == 0
    assert subprocess.run(command).returncode == 3


def test_a_sweeps_mirror_survives_a_sigterm_while_it_starts(tmp_path, prepared, monkeypatch):
    earlier = psutil.Process().children()

    def signal_the_mirror(output):
        (mirror,) = (child for child in psutil.Process().children() if child not in earlier)
        mirror.terminate()
        with pytest.raises(psutil.TimeoutExpired):
            mirror.wait(0.3)
        raise Interrupted("The mirror is alive.")

    monkeypatch.setattr(runtime, "connected", signal_the_mirror)
    with pytest.raises(Interrupted, match="alive"):
        sweep(runs.configure(prepared), Location.of(tmp_path))
