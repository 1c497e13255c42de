import errno
import os
import signal
import stat
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from raynmt import InputError
from raynmt.cluster.runtime import redirect_library_output
from raynmt.data import demo
from raynmt.storage import locking
from raynmt.storage.location import Location
from raynmt.storage.ownership import OwnedFolder
from tests.support import object_store, runs


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_permissions_and_its_partial_file_is_private(tmp_path, mode):
    (file := tmp_path / "out").write_text("old")
    file.chmod(mode)
    with Location.of(file).writing() as partial:
        partial.write_text("new")
        assert stat.S_IMODE(partial.stat().st_mode) == 0o600
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("new", mode)


def test_every_file_of_a_run_follows_the_umask(tmp_path):
    umask = 0o007  # It gives the group more than is usual, and others less.
    pairs = runs.write_pairs(tmp_path, list(demo.generate("demo:train"))[:300])
    before = os.umask(umask)
    try:
        runs.train(tmp_path / "run", {"data.train": pairs, "vocab.size": 100, "train.max_steps": 1})
    finally:
        os.umask(before)
    entries = list((tmp_path / "run").rglob("*"))
    assert {"model.safetensors", "rank-0.safetensors", "manifest.json"} <= {entry.name for entry in entries}
    modes = {entry: stat.S_IMODE(entry.stat().st_mode) for entry in entries}
    assert modes == {entry: (0o777 if entry.is_dir() else 0o666) & ~umask for entry in entries}


def test_what_is_bound_for_a_remote_store_passes_through_a_private_folder(remote):
    with Location.of("gs://bucket/secret").writing() as partial:
        partial.write_text("secret")
        assert stat.S_IMODE(partial.parent.stat().st_mode) == 0o700
    assert (remote.objects["bucket/secret"], partial.parent.exists()) == (b"secret", False)


needs_a_full_device = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no device stands in for a full disk")


def fill_the_disk():
    with open("/dev/full", "wb") as device:
        device.write(b"text")


@needs_a_full_device
def test_a_full_temporary_folder_is_not_blamed_on_the_remote_store(remote):
    with pytest.raises(OSError) as caught, Location.of("gs://bucket/file").writing():
        fill_the_disk()
    assert (caught.value.errno, os.path.dirname(caught.value.filename)) == (errno.ENOSPC, tempfile.gettempdir())


@needs_a_full_device
def test_a_full_log_does_not_hide_which_file_could_not_be_written(tmp_path):
    with pytest.raises(OSError) as caught, redirect_library_output(Location.of("/dev/full")):
        print("Ray's chatter")
        with Location.of(tmp_path / "weights").writing():
            fill_the_disk()
    assert (caught.value.errno, caught.value.filename) == (errno.ENOSPC, str(tmp_path / "weights"))


def test_a_copy_onto_a_full_disk_names_its_destination(tmp_path):
    with pytest.raises(OSError) as caught, Location.of(tmp_path / "weights").writing() as partial:
        raise OSError(errno.ENOSPC, "as from shutil.copyfile", "source", None, str(partial))
    assert caught.value.filename == str(tmp_path / "weights")


def test_sigterm_leaves_no_partial_file_in_a_program_without_a_handler(tmp_path):
    program = """
import pathlib, signal, sys
from raynmt.storage.atomic import replacing
with replacing(pathlib.Path(sys.argv[1])) as partial:
    partial.write_text("half")
    signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "out"]).returncode == -signal.SIGTERM
    assert list(tmp_path.iterdir()) == []


def test_an_interrupted_command_deletes_the_partial_files_of_its_workers_and_no_others(tmp_path):
    files, partial = OwnedFolder(Location.of(tmp_path), "run"), f".{'0' * 32}.partial"
    with pytest.raises(KeyboardInterrupt), files.tidied():
        (files.reserve("corpus") / "pairs/00000.parquet").write_text("whole")
        (tmp_path / "corpus/pairs" / partial).touch()
        (tmp_path / partial).touch()  # Another command's, such as `translate --output`.
        raise KeyboardInterrupt
    assert list(tmp_path.rglob("*.partial")) == [tmp_path / partial]
    assert (tmp_path / "corpus/pairs/00000.parquet").exists()


@pytest.mark.parametrize("uri", ["s3://key:hun/ter2@bucket/run", "abfs://container/run?x=1&sig=hunter2"])
def test_an_address_with_a_secret_is_refused_without_repeating_it(command, tmp_path, uri):
    for arguments in (["--out", uri], [f"data.train={uri}", "--out", tmp_path / "run"]):
        code, output, errors = command("train", "demo", *arguments)
        assert (code, "holds a secret" in errors, "ter2" in output + errors) == (2, True, False)
    assert list(tmp_path.iterdir()) == []


def test_a_user_name_or_a_port_is_no_secret():
    for uri in ("gs://anonymous@bucket/a", "hdfs://host:8020/a@b", "s3://b/a?endpoint_override=http://localhost:8333"):
        assert str(Location.of(uri)) == uri


@pytest.fixture
def remote(monkeypatch):
    monkeypatch.setattr(locking, "HEARTBEAT_SECONDS", 0.1)
    return object_store.mount(monkeypatch, latency=0.02)


def test_of_commands_that_start_at_once_one_gets_a_remote_folder(remote):
    start, outcomes = threading.Barrier(4), []

    def run(_):
        start.wait()
        try:
            with locking.locked(Location.of("gs://bucket/run")):
                outcomes.append("held")
                while len(outcomes) < 4:
                    time.sleep(0.01)
        except InputError:
            outcomes.append("refused")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(4)))
    assert sorted(outcomes) == ["held", "refused", "refused", "refused"]
    assert remote.objects == {}


def test_a_dead_commands_lock_and_ticket_are_ignored(remote):
    remote.objects |= {"bucket/run/.lock": b"old", f"bucket/run/.lock.{'0' * 32}": b"old"}
    with locking.locked(Location.of("gs://bucket/run")):
        assert list(remote.objects) == ["bucket/run/.lock"]
        assert remote.objects["bucket/run/.lock"] != b"old"
