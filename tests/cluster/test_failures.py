"""Real commands on real Ray that are interrupted, hang, or run out of memory."""

import os
import signal

import psutil
import pytest

from raynmt.storage.location import Location
from raynmt.training.run_folder import RunFolder
from tests.support import runs
from tests.support.clusters import actors_of, await_restart
from tests.support.commands import assert_equal_runs, await_exit, await_line, await_step, finish, start
from tests.support.runs import metrics

pytestmark = pytest.mark.cluster
TWO_STAGES = {"parallel.stages": 2}


def start_training(folder, keys):
    """Start or resume a run, and wait for it to train a few steps. Returns the command and its actors' processes."""
    earlier_actors = actors_of(folder)
    first_step = RunFolder(Location.of(folder)).newest_checkpoint()
    process = start(folder, keys)
    await_restart(process, folder, earlier_actors)
    await_step(process, folder, first_step + 3)
    return process, [psutil.Process(actor["pid"]) for actor in actors_of(folder)]


def test_a_pipeline_resumes_after_ctrl_c_a_hung_rank_and_a_second_ctrl_c(tmp_path, prepared):
    folder = tmp_path / "run"
    run = RunFolder(Location.of(folder))
    # With no checkpoint or validation due, only a signal saves, and a rank can only hang within a step.
    keys = prepared | {"train.max_steps": 150, "train.checkpoint_every": None, "train.validate_every": 1000}

    process, actors = start_training(folder, keys | TWO_STAGES)
    os.killpg(process.pid, signal.SIGINT)  # A terminal signals the whole process group.
    code, _, errors = finish(process)
    saved = metrics(run)[-1]["step"]
    assert (code, run.newest_checkpoint()) == (130, saved), errors
    assert f"Stopped, with step {saved} saved" in errors
    assert "An actor was lost" not in errors
    await_exit(actors)

    process, actors = start_training(folder, keys | TWO_STAGES | {"parallel.timeout_minutes": 0.25})
    actors[1].suspend()
    code, _, errors = finish(process)
    assert code == 1, errors
    assert "An actor hangs: stage 0 timed out" in errors
    assert "parallel.timeout_minutes" in errors
    assert "Traceback" not in errors
    await_exit(actors)

    process, actors = start_training(folder, keys | TWO_STAGES | {"parallel.timeout_minutes": 10})
    actors[0].suspend()  # So the checkpoint that the first Ctrl-C asks for never comes.
    os.killpg(process.pid, signal.SIGINT)
    await_line(process, "A second Ctrl-C stops at once")
    os.killpg(process.pid, signal.SIGINT)
    code, _, errors = finish(process)
    assert (code, run.newest_checkpoint()) == (130, saved), errors
    assert "Traceback" not in errors
    await_exit(actors)

    runs.train(folder, keys)
    assert run.summary.read_json()["resumed_from"] == [saved]
    assert_equal_runs(folder, runs.train(tmp_path / "without-ray", keys)[0])


def assert_out_of_memory(process, subject):
    code, _, errors = finish(process)
    assert code == 1, errors
    assert subject in errors
    assert "ran out of memory. Lower train.micro_batch_tokens" in errors
    assert "Restarting" not in errors
    assert "Traceback" not in errors


def test_an_actor_that_cannot_allocate_names_the_keys_to_change(tmp_path, prepared):
    beyond_any_address_space = {"model.inner": 2**50}
    assert_out_of_memory(start(tmp_path / "run", prepared | beyond_any_address_space), "The actor of")


def test_a_kill_by_rays_memory_monitor_ends_the_run_without_a_restart(tmp_path, prepared):
    always_low = os.environ | {"RAY_memory_usage_threshold": "0.001"}
    assert_out_of_memory(start(tmp_path / "run", prepared | TWO_STAGES, env=always_low), "A node")
