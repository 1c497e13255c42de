"""Batching, the queue and the shutdown, on the real server with a model that the test holds back."""

import asyncio
import contextlib
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from raynmt.config.directions import Direction
from raynmt.errors import InputError
from raynmt.serving import server
from raynmt.serving.access import Access
from raynmt.serving.app import build_app
from raynmt.serving.batching import Batcher
from raynmt.serving.endpoints import Context
from raynmt.serving.glossaries import GlossaryStore
from raynmt.serving.jobs import Job, Options, Refusal, Result, Route
from raynmt.serving.routing import Router
from raynmt.serving.service import Service
from raynmt.storage.location import Location
from tests.support.commands import is_open, wait_until
from tests.support.http import call, libre

FRENCH, GERMAN = (Route("en", target, "model", Direction("en", target)) for target in ("fr", "de"))


class Capitalizer:
    """Records its batches, and translates them once `go` is set."""

    def __init__(self):
        self.batches, self.go = [], threading.Event()

    def __call__(self, jobs):
        self.batches.append(texts := [text for job in jobs for text in job.texts])
        assert self.go.wait(60)
        if "refused" in texts:
            raise InputError("A text is refused.")
        if secrets := [text for text in texts if "confidential" in text]:
            raise KeyError(secrets)
        return [[Result(text.upper()) for text in job.texts] for job in jobs]


def run_together(model, jobs):
    async def submit():
        with contextlib.closing(Batcher(model)) as batcher:
            return await asyncio.gather(*map(batcher, jobs), return_exceptions=True)

    model.go.set()
    return asyncio.run(submit())


def job(text, route=FRENCH, part=0, **options):
    return Job(route, Options(**options), (text,), part)


def test_only_jobs_with_one_route_and_the_same_options_share_a_batch():
    jobs = [job("a"), job("b", GERMAN), job("c", terms="x\ty"), job("d"), job("e", alternatives=1), job("f", GERMAN)]
    assert run_together(model := Capitalizer(), jobs) == [[Result(letter)] for letter in "ABCDEF"]
    assert model.batches == [["a", "d"], ["b", "f"], ["c"], ["e"]]


def test_a_short_request_does_not_wait_for_all_of_a_long_one():
    jobs = [*(job(letter * 100_000, part=part) for part, letter in enumerate("abc")), job("d", GERMAN)]
    run_together(model := Capitalizer(), jobs)
    assert [[text[0] for text in batch] for batch in model.batches] == [["a"], ["d"], ["b"], ["c"]]


def test_a_job_that_fails_does_not_fail_its_batch_and_its_text_is_not_logged(caplog):
    texts = ["a", "refused", "b", "c", "confidential", "d"]
    answers = run_together(model := Capitalizer(), [job(text) for text in texts])
    assert model.batches[0] == texts
    outcomes = [each.status if isinstance(each, Refusal) else each[0].text for each in answers]
    assert outcomes == ["A", 400, "B", "C", 500, "D"]
    assert "KeyError" in caplog.text and "in __call__" in caplog.text
    assert "'confidential'" not in caplog.text + answers[4].message


@pytest.fixture
def held(tmp_path):
    """A server whose queue has room for two requests, and whose model is busy with the first."""
    model, access = Capitalizer(), Access(None, "127.0.0.1")
    with contextlib.ExitStack() as parts, ThreadPoolExecutor(4) as clients:
        model.listener = parts.enter_context(server.listen("127.0.0.1", 0, access))
        batcher = parts.enter_context(contextlib.closing(Batcher(model)))
        model.service = Service(Router([FRENCH]), batcher, GlossaryStore(Location.of(tmp_path)), max_queue=2)
        parts.enter_context(server.answering(build_app(Context(model.service, access, 2**17)), model.listener))
        model.url, model.clients, model.parts = server.url_of(model.listener), clients, parts
        model.first = clients.submit(libre, model.url, "first")
        wait_until(lambda: model.batches)
        yield model
        model.go.set()


def test_a_full_queue_refuses_while_the_model_is_busy(held):
    texts = [f"{number} " * 500 for number in "abcdefghij"]  # Several jobs.
    second = held.clients.submit(libre, held.url, texts)
    wait_until(lambda: held.service.queued == 2)
    response = call(held.url, "/v2/translate", json={"text": ["third"], "source_lang": "EN", "target_lang": "FR"})
    assert (response.status_code, response.headers["Retry-After"]) == (429, "1")
    assert "The queue is full" in response.json()["message"]
    held.go.set()
    assert second.result()["translatedText"] == [text.upper() for text in texts]
    assert libre(held.url, "fourth")["translatedText"] == "FOURTH"


def test_a_long_text_is_translated_by_paragraphs(held):
    held.go.set()
    text = "".join(f"{letter * 3000}\nline\r\n\r\n" for letter in "abc")
    assert libre(held.url, [text, "short\n\ntext"])["translatedText"] == [text.upper(), "SHORT\n\nTEXT"]
    assert [len(each) for batch in held.batches[1:] for each in batch] == [3009, 3009, 3009, 11]


def test_a_client_that_leaves_gives_up_its_place(held):
    with pytest.raises(requests.Timeout):
        call(held.url, "/translate", json={"q": "impatient", "source": "en", "target": "fr"}, timeout=(60, 0.2))
    wait_until(lambda: held.service.queued == 1)
    held.go.set()
    libre(held.url, "next")
    assert held.batches == [["first"], ["next"]]


def test_a_server_that_closes_answers_what_it_has_accepted(held):
    port = held.listener.getsockname()[1]
    closing = held.clients.submit(held.parts.close)
    wait_until(lambda: not is_open("127.0.0.1", port))
    held.go.set()
    assert held.first.result()["translatedText"] == "FIRST"
    closing.result()


def test_a_fault_in_the_front_end_logs_no_text(held, monkeypatch, caplog):
    monkeypatch.setattr(held.service.router, "find", lambda source, target: int(source))
    with caplog.at_level(logging.DEBUG, "uvicorn"):
        response = call(held.url, "/translate", params={"q": "secret", "source": "secret", "target": "fr"})
    assert (response.status_code, list(response.json())) == (500, ["error"])
    assert "ValueError" in caplog.text and "secret" not in caplog.text
