"""Folders on a file system that refuses `flock`, as Lustre and NFS can. Here the call is made to fail."""

import errno
import fcntl
import os
import uuid

import pytest

from raynmt.errors import InputError
from raynmt.storage import locking
from raynmt.storage.location import Location
from tests.support import runs


@pytest.fixture(autouse=True)
def quick_heartbeats(monkeypatch):
    monkeypatch.setattr(locking, "HEARTBEAT_SECONDS", 0.1)


def refuse_flock(monkeypatch, number=errno.ENOSYS):
    def flock(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_held_folder_refuses_a_second_command_and_is_left_clean(tmp_path, monkeypatch, number):
    refuse_flock(monkeypatch, number)
    folder = Location.of(tmp_path / "run")
    with locking.locked(folder):
        assert locking.is_locked(folder)
        with pytest.raises(InputError, match="Another command is running"), locking.locked(folder):
            pass
    assert not locking.is_locked(folder)
    assert os.listdir(tmp_path) == []


def test_a_node_that_has_flock_sees_the_lock_of_one_that_has_not(tmp_path, monkeypatch):
    refuse_flock(monkeypatch)
    with locking.locked(folder := Location.of(tmp_path)):
        monkeypatch.setattr(fcntl, "flock", lambda *arguments: None)
        assert locking.is_locked(folder)
        with pytest.raises(InputError, match="Another command is running"), locking.locked(folder):
            pass


@pytest.mark.parametrize("left_behind", ["", uuid.UUID(int=1).hex])
def test_a_killed_run_is_not_running_and_resumes(tmp_path, monkeypatch, prepared, left_behind):
    refuse_flock(monkeypatch)
    run, _ = runs.train(tmp_path, prepared, pause_at=2)
    (tmp_path / ".lock").write_text(left_behind)
    assert not locking.is_locked(run.folder)
    assert runs.train(tmp_path, prepared | {"train.max_steps": 3})[1]["resumed_from"] == [2]


def test_a_users_file_of_the_locks_name_is_kept(tmp_path, monkeypatch):
    refuse_flock(monkeypatch)
    (tmp_path / ".lock").write_text("My notes.")
    with pytest.raises(InputError, match="is in the way"), locking.locked(Location.of(tmp_path)):
        pass
    assert (tmp_path / ".lock").read_text() == "My notes."
