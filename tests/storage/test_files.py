import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from raynmt import InputError, locking
from raynmt.storage import Location
from tests.support import stores


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_permissions_and_its_draft_is_private(tmp_path, mode):
    (file := tmp_path / "out").write_text("old")
    file.chmod(mode)
    with Location.of(file).writing() as draft:
        draft.write_text("new")
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("new", mode)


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
    return stores.mount(monkeypatch, latency=0.02)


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


def test_a_dead_commands_lock_and_ticket_are_passed_over(remote):
    remote.objects |= {"bucket/run/.lock": b"old", f"bucket/run/.lock.{'0' * 32}": b"old"}
    with locking.locked(Location.of("gs://bucket/run")):
        assert list(remote.objects) == ["bucket/run/.lock"]
        assert remote.objects["bucket/run/.lock"] != b"old"
