"""Ctrl-C, a kill and a reader that goes away, on real processes."""

import io
import logging
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from raynmt.cli.console import Display
from tests.support.commands import wait_until

# Sends the signal at the worst moment: when the export has put one file in place and is moving the next.
EXPORT = """
import os, shutil, sys
from raynmt.cli.main import main

move, moved = shutil.move, []
def move_and_signal(*paths):
    moved.append(move(*paths))
    if len(moved) == 2:
        os.kill(os.getpid(), int(sys.argv[1]))
shutil.move = move_and_signal
main(sys.argv[2:])
"""


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_an_interrupted_export_can_be_run_again(command, transformer, tmp_path, number, code):
    arguments = ["export", transformer, "--format", "ctranslate2", "--out", tmp_path / "out"]
    (temporary := tmp_path / "temporary").mkdir()
    script = [sys.executable, "-c", EXPORT, str(int(number)), *arguments]
    ended = subprocess.run(script, capture_output=True, text=True, env=os.environ | {"TMPDIR": str(temporary)})
    assert not [file for file in temporary.rglob("*") if file.is_file()]
    assert (ended.returncode, ended.stderr.strip()) == (code, "")
    assert (tmp_path / "out").exists() == (number == signal.SIGKILL)
    assert command(*arguments)[0] == 0
    names = sorted(file.name for file in (tmp_path / "out").iterdir())
    assert names == ["config.json", "generation.json", "model.bin", "shared_vocabulary.json", "vocabulary.model"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_translate_as_ctrl_c_does_and_leaves_no_draft(command, transformer, tmp_path, number):
    def signal_once_it_writes():
        wait_until(lambda: len(list(tmp_path.glob(".*.partial"))) == 2, seconds=60)
        os.kill(os.getpid(), number)

    os.mkfifo(tmp_path / "in")
    before = signal.signal(number, signal.SIG_DFL)
    with open(tmp_path / "in", "r+b", buffering=0), ThreadPoolExecutor(1) as thread:  # The input never ends.
        thread.submit(signal_once_it_writes)
        files = ["--input", tmp_path / "in", "--output", tmp_path / "out", "--warnings", tmp_path / "warnings"]
        code, _, errors = command("translate", transformer, *files)
    assert signal.signal(number, before) is signal.SIG_DFL
    assert (code, errors.strip(), os.listdir(tmp_path)) == (130, "", ["in"])


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full to simulate a full disk")
def test_a_full_output_is_named_and_not_another_file(command, transformer, tmp_path, monkeypatch):
    (tmp_path / "in").write_text("A dog.\n" * 100)
    given = [transformer, "--input", tmp_path / "in"]
    for arguments in (["embed", *given], ["translate", *given, "--warnings", tmp_path / "warnings"]):
        code, _, errors = command(*arguments, "--output", "/dev/full")
        assert (code, errors) == (1, "Error: /dev/full: No space left on device. Make room, and run this again.\n")
    for arguments in (["translate", *given, "--warnings", tmp_path / "warnings"], ["status", transformer]):
        for buffering in (0, -1):
            with io.TextIOWrapper(open("/dev/full", "wb", buffering), write_through=True) as full:
                monkeypatch.setattr(sys, "stdout", full)
                code, _, errors = command(*arguments)
            assert (code, errors.partition(". Make room")[0]) == (1, "Error: Standard output: No space left on device")


def test_a_closed_output_pipe_ends_translate_quietly(transformer):
    reading, writing = os.pipe()
    os.close(reading)
    arguments = [sys.executable, "-m", "raynmt", "translate", transformer]
    ended = subprocess.run(arguments, input=b"A dog.\n" * 50, stdout=writing, stderr=subprocess.PIPE, timeout=120)
    os.close(writing)
    assert (ended.returncode, ended.stderr) == (1, b"")


def test_training_goes_on_when_nobody_reads_its_progress(monkeypatch):
    reading, writing = os.pipe()
    with io.TextIOWrapper(open(writing, "wb", buffering=0), write_through=True) as pipe:
        monkeypatch.setattr(sys, "stderr", pipe)
        display = Display()
        display.handle(logging.makeLogRecord({"msg": "first", "levelno": logging.INFO}))
        assert os.read(reading, 99) == b"first\n"
        os.close(reading)
        assert display.handle(logging.makeLogRecord({"msg": "second", "levelno": logging.INFO}))
