"""What the user is told when a cluster's address or a disk is at fault. No Ray is started."""

import errno
import logging
import os
import sys

import pytest

from raynmt.cluster import runtime
from raynmt.cluster.actor import explaining_fatal_errors
from raynmt.errors import InputError, TrainingError
from raynmt.storage.location import Location


@pytest.mark.parametrize(
    "address", ["ray://me:hunter2@127.0.0.1:1", "me:hunter2@127.0.0.1:1", "http://127.0.0.1:1/?token=hunter2"]
)
def test_an_address_with_a_secret_is_refused_and_reaches_no_log(address, monkeypatch, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("RAY_ADDRESS", address)
    with pytest.raises(InputError, match="HOST:PORT") as refusal, runtime.connected(sys.stderr):
        pass
    assert "hunter2" not in f"{refusal.value} {caplog.text} {capfd.readouterr()}"


@pytest.mark.parametrize("file", [None, "model.safetensors"])
def test_a_full_disk_is_named_by_the_file_or_else_by_the_run_folder(tmp_path, file):
    error = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), file and str(tmp_path / file))
    with pytest.raises(TrainingError) as failure, explaining_fatal_errors("stage 0", Location.of(tmp_path)):
        raise error
    assert f"The disk that holds {tmp_path / (file or '')} is full" in str(failure.value)
