"""The time-outs of a single actor that runs in the driver."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from unittest import mock

import pytest

from raynmt import TrainingError
from raynmt.cluster import actor, hangs
from raynmt.data.corpus import read_window
from raynmt.engine.step import Engine
from raynmt.storage.location import Location
from raynmt.training import last_error
from raynmt.training.monitor import Monitor
from raynmt.training.run_folder import Job
from tests.support import runs

SOON = timedelta(seconds=0.01)


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(hangs, "_POLL_SECONDS", 0.01)


def test_a_step_that_hangs_ends_the_run_and_the_same_command_resumes(tmp_path, prepared, corpus, monkeypatch):
    run, _ = runs.train(tmp_path, prepared, pause_at=4)
    config = runs.configure(prepared | {"parallel.timeout_minutes": 0.002})
    with monkeypatch.context() as patch:
        patch.setattr(actor.ray, "get_runtime_context", mock.Mock())
        actor.ray.get_runtime_context().get_node_id.return_value = "here"
        patch.setattr(Engine, "start_step", lambda *_: time.sleep(20))
        with pytest.raises(TrainingError, match=r"An actor hangs: the only one.*parallel\.timeout_minutes"):
            actor.train_here(Job(config, corpus, run), {"CPU": 1}, Monitor(run), read_window)
    assert runs.train(tmp_path, prepared)[1]["resumed_from"] == [4]


def test_a_thread_that_cannot_be_interrupted_fails_at_its_next_command(tmp_path):
    def be_slow():
        with hangs.watching_this_thread(SOON, Location.of(tmp_path), is_ray_worker=False) as allow:
            for _ in range(100):
                time.sleep(0.2)
                allow(SOON)

    with ThreadPoolExecutor(1) as thread, pytest.raises(TrainingError, match="An actor hangs"):
        thread.submit(be_slow).result()


def test_a_call_that_no_signal_interrupts_ends_the_process_with_the_message(tmp_path):
    program = """
import datetime, signal, sys, time
from raynmt.cluster import hangs
from raynmt.storage.location import Location
hangs._UNWINDING_SECONDS = 0.5
with hangs.watching_this_thread(datetime.timedelta(seconds=0.1), Location.of(sys.argv[1]), False):
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    time.sleep(30)
"""
    ended = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (1, f"{hangs.hang_error()}\n")
    assert last_error.read(Location.of(tmp_path)).message == str(hangs.hang_error())


def test_the_time_in_which_the_process_was_suspended_does_not_count(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(hangs, "time", mock.Mock(monotonic=lambda: now[0]))
    countdown = hangs.Countdown(timedelta(seconds=10))

    def after(seconds):
        now[0] += seconds
        return countdown.has_run_out()

    assert [after(3600), *(after(1) for _ in range(9))] == [False] * 9 + [True]
