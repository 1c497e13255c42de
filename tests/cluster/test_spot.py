"""Polling for a spot notice, against a stand-in on loopback. test_jobs.py has the move that follows."""

import threading
from pathlib import Path

import pytest

import raynmt
from raynmt.cluster import spot
from tests.support.commands import wait_until
from tests.support.ec2_metadata import metadata_service


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setattr(spot, "POLL_SECONDS", 0.01)
    with metadata_service() as server:
        monkeypatch.setenv(spot.ADDRESS_VARIABLE, server.url)
        yield server


def test_a_notice_is_passed_on_until_it_is_taken_and_an_outage_is_told_once(service, caplog):
    service.is_down, answers = True, [True, False]
    with spot.watching(answers.pop):
        wait_until(lambda: service.statuses.count(503) > 5, seconds=30)
        service.is_down = False
        wait_until(lambda: service.statuses.count(404) > 2, seconds=30)
        assert answers == [True, False]
        service.has_notice = True
        wait_until(lambda: not answers, seconds=30)
    assert set(service.statuses) == {200, 404, 503}
    assert caplog.text.count("Cannot ask for spot notices: HTTP Error 503") == 1


def test_no_proxy_is_asked(service, monkeypatch):
    with metadata_service() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert not spot.has_notice(service.url)
    assert (service.statuses, proxy.statuses) == ([200, 404], [])


def test_without_an_address_nothing_is_asked_and_none_is_built_in(monkeypatch):
    polls = []
    monkeypatch.setattr(spot, "_poll", lambda *arguments: polls.append(arguments))
    monkeypatch.delenv(spot.ADDRESS_VARIABLE, raising=False)
    before = set(threading.enumerate())
    with spot.watching(lambda: True):
        assert set(threading.enumerate()) <= before
    assert polls == []
    assert not [file for file in Path(raynmt.__file__).parent.rglob("*.py") if "169.254." in file.read_text("utf-8")]
