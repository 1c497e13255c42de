import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import raynmt
from raynmt.data import demo
from raynmt.translation.search import generator
from raynmt.translation.search.concurrent import map_concurrently


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("two_threads")
def test_two_calls_run_at_once_on_half_the_threads_and_leave_the_setting_as_it_was():
    both = threading.Barrier(2, timeout=60)

    def meet(item):
        both.wait()
        return item, torch.get_num_threads()

    assert map_concurrently(meet, "abcd") == [(item, 1) for item in "abcd"]
    with pytest.raises(ZeroDivisionError):
        map_concurrently(lambda item: 1 / item, [1, 0, 2])
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2


@pytest.mark.usefixtures("two_threads")
def test_batches_searched_concurrently_give_the_translations_of_one_batch(transformer, monkeypatch):
    translator, sentences = (
        raynmt.load(transformer, device="cpu"),
        [source for source, _ in demo.generate("demo:test")][:12],
    )
    together, threads, search = translator.translate(sentences), set(), generator.beam_search
    monkeypatch.setitem(generator._BATCH_TOKENS, "cpu", 200)
    monkeypatch.setattr(generator, "beam_search", lambda *given: threads.add(threading.get_ident()) or search(*given))
    assert translator.translate(sentences) == together
    assert len(threads) == 2
