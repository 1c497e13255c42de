"""Preparing in a thread. `test_commands.py` has it in a real command."""

import threading
from concurrent.futures import CancelledError

import pytest

from raynmt.commands import background_preparation
from raynmt.commands.background_preparation import BackgroundPreparation
from raynmt.commands.prepare import CorpusPlan
from raynmt.data.preparation.stages import Stages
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


def test_a_larger_corpus_is_left_to_ray_data(tmp_path, monkeypatch):
    monkeypatch.setattr(background_preparation, "MAX_PAIRS", 100)
    assert begun(tmp_path).outcome is None
