import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import raynmt
from raynmt.data import demo
from raynmt.translation.search import ensemble, generator
from raynmt.translation.search.concurrent import even_groups, map_concurrently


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


@pytest.mark.parametrize(
    ("sentences", "sizes"), [(0, []), (20, [20]), (80, [40, 40]), (204, [51] * 4), (400, [100] * 4)]
)
def test_two_threads_get_batches_of_equal_size(sentences, sizes):
    assert [len(rows) for rows in even_groups(np.full(sentences, 10), limit=1000, max_rows=1000)] == sizes


@pytest.mark.parametrize("models", [1, 2])
def test_chunks_of_beams_change_no_translation(transformer, corpus, monkeypatch, models):
    translator, lines = raynmt.load([transformer] * models), corpus.text("valid")[0][:7]
    expected = translator.translate(lines, beam=3, raw=True)
    monkeypatch.setattr(ensemble, "_CPU_CHUNK_BEAMS", 4)
    assert translator.translate(lines, beam=3, raw=True) == expected
