"""Starts the real commands and servers in processes of their own, waits for them, and ends them."""

import contextlib
import json
import os
import select
import socket
import subprocess
import sys
import time

import psutil
import pytest
import safetensors.torch
import torch

from raynmt.storage.location import Location
from raynmt.training.run_folder import RunFolder
from tests.support import runs
from tests.support.runs import metrics


def flags(overrides):
    """The small test model with `overrides`, as command-line arguments."""
    return [f"{key}={json.dumps(value)}" for key, value in runs.small(overrides).items()]


def start(folder, overrides, command="train", wrapper=(), **options):
    """Start a command on the demo recipe, in a process group of its own. `options` go to `Popen`."""
    arguments = [*wrapper, sys.executable, "-m", "raynmt", command, "demo", *flags(overrides), "--out", folder]
    return psutil.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True, **options
    )


def finish(process):
    """Wait for a command to end. Returns its exit code, output and errors."""
    try:
        output, errors = process.communicate(timeout=600)
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    return process.returncode, output, errors


def await_step(process, folder, step):
    """Wait until the run has logged `step`. Fails if the command ends first."""
    while len(metrics(RunFolder(Location.of(folder)))) < step:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)


def await_line(process, text):
    """Read a command's standard error up to a line with `text`, and return those lines.

    It reads byte by byte, since `finish` would not see what a buffered read had taken beyond the line.
    """
    seen = b""
    while not (seen.endswith(b"\n") and text.encode() in seen):
        assert select.select([process.stderr], [], [], 300)[0], f"No line has {text!r}:\n{seen.decode()}"
        byte = os.read(process.stderr.fileno(), 1)
        assert byte, f"The command ended, and no line has {text!r}:\n{seen.decode()}"
        seen += byte
    return seen.decode()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def await_exit(processes):
    wait_until(lambda: not any(map(is_alive, processes)), seconds=90)


def assert_equal_runs(folder, expected):
    """The run in `folder` has the losses and the final weights of the `RunFolder` that is `expected`."""
    run = RunFolder(Location.of(folder))
    assert [r["loss"] for r in metrics(run)] == pytest.approx([r["loss"] for r in metrics(expected)], rel=1e-9)
    ours, theirs = (safetensors.torch.load((e.model / "model.safetensors").read_bytes()) for e in (run, expected))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-7)


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Still not true after {seconds} s"
        time.sleep(0.1)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_open(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def kill_process_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


@contextlib.contextmanager
def serving(arguments, port, log, host="127.0.0.1", **options):
    """Run a server until the block ends, from the moment that it listens on `port`."""
    with log.open("a") as output:
        process = psutil.Popen(list(map(str, arguments)), stdout=output, stderr=output, **options)
    try:
        wait_until(lambda: process.poll() is not None or is_open(host, port))
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        kill_process_tree(process)
