"""Preparing in a thread. `test_commands.py` has it in a real command."""

import sys
import threading
from concurrent.futures import CancelledError

import pytest

from raynmt.cluster import actor
from raynmt.cluster.data import WindowReader
from raynmt.commands import backend, background_preparation
from raynmt.commands.background_preparation import BackgroundPreparation
from raynmt.commands.prepare import CorpusPlan
from raynmt.data.preparation.stages import Stages
from raynmt.data.quality.scorers.lexical import scorer
from raynmt.data.quality.scorers.lexical.lexicon import Lexicon
from raynmt.data.quality.scorers.lexical.model import LexicalModel
from raynmt.storage.location import Location
from tests.support import runs


def begun(folder):
    config = runs.configure({})
    work = BackgroundPreparation(CorpusPlan.make(config, Location.of(folder)), config.curriculum.measure)
    work.begin()
    return work


def test_closing_waits_for_one_task_and_the_corpus_can_then_be_finished(tmp_path, corpus, monkeypatch):
    is_cleaning, clean = threading.Event(), Stages.clean

    def held_until_closed(stages, index):
        is_cleaning.set()
        assert work._is_cancelled.wait(60)
        return clean(stages, index)

    monkeypatch.setattr(Stages, "clean", held_until_closed)
    work = begun(tmp_path)
    assert is_cleaning.wait(60)
    work.close()
    with pytest.raises(CancelledError):
        work.outcome.result(timeout=0)
    assert (tmp_path / "work/clean/00000.json").exists() and not (tmp_path / "work/unique").exists()
    assert begun(tmp_path).outcome.result()[0].identity == corpus.identity


def test_closing_stops_the_scorer_within_its_task(tmp_path, monkeypatch):
    is_learning, learn = threading.Event(), Lexicon.learn

    def held_until_closed(*arguments):
        is_learning.set()
        assert work._is_cancelled.wait(60)
        return learn(*arguments)

    monkeypatch.setattr(Lexicon, "learn", held_until_closed)
    work = begun(tmp_path)
    assert is_learning.wait(60)
    work.close()
    assert isinstance(work.outcome.exception(timeout=0), CancelledError)
    assert not (tmp_path / "work/quality/fit/00000.json").exists()


def test_threads_change_no_byte_of_the_corpus(tmp_path, monkeypatch):
    def files(threads):
        monkeypatch.setattr(background_preparation, "usable_cpus", lambda: threads)
        begun(folder := tmp_path / str(threads)).outcome.result()
        return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.parquet")}

    scoring_threads, score = set(), LexicalModel.score
    monkeypatch.setattr(scorer, "_CHUNK_BYTES", 2**14)
    expected = files(1)
    monkeypatch.setattr(LexicalModel, "score", lambda *a: scoring_threads.add(threading.get_ident()) or score(*a))
    assert files(3) == expected
    assert len(scoring_threads) > 1


@pytest.mark.shared_ray
@pytest.mark.parametrize(("max_pairs", "on_ray_data"), [(10**6, False), (100, True)])
def test_a_single_actor_reads_only_a_small_corpus_itself(tmp_path, prepared, monkeypatch, max_pairs, on_ray_data):
    config, folder, readers = runs.configure(prepared), Location.of(tmp_path), []
    monkeypatch.setattr(backend, "MAX_PAIRS", max_pairs)
    monkeypatch.setattr(actor, "train_here", lambda *arguments: readers.append(arguments[-1]))
    in_process = backend.Backend(backend.WithinSweep(folder, "", in_process=True, pruner=None))
    with in_process.started(CorpusPlan.make(config, folder), config, folder, sys.stderr):
        in_process.run_actors(None, None)
    assert [isinstance(read, WindowReader) for read in readers] == [on_ray_data]


def test_a_larger_corpus_is_left_to_ray_data(tmp_path, monkeypatch):
    monkeypatch.setattr(background_preparation, "MAX_PAIRS", 100)
    assert begun(tmp_path).outcome is None
