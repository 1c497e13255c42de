import contextlib

import pytest

import raynmt
from raynmt.serving.access import KEY_VARIABLE


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch, tmp_path):
    """The real clients would follow a proxy, and a server would use this user's key and glossaries."""
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.delenv(KEY_VARIABLE, raising=False)


@pytest.fixture
def start():
    """Starts a server that lasts to the end of the test, and returns its address."""
    with contextlib.ExitStack() as servers:
        yield lambda models, **options: servers.enter_context(raynmt.serve(models, port=0, wait=False, **options)).url
