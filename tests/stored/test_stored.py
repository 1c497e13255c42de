"""Corpora, checkpoints and models of every format version open whole. `make.py` wrote the archives."""

import json
import tarfile
from pathlib import Path

import pytest

import raynmt
from raynmt.commands.config import load_resolved
from raynmt.config import stored as stored_config
from raynmt.data import corpus as prepared
from raynmt.data import demo
from raynmt.model_io import model_folder
from raynmt.storage.location import Location
from raynmt.training import checkpoints
from raynmt.translation.search import beam
from tests.stored import make_directions
from tests.stored.make import LAYOUTS, PUBLISHED, SAVED_STEP, SOURCES, TARGETS
from tests.support import runs
from tests.support.runs import metrics

ARCHIVES = sorted(Path(__file__).parent.glob("version-*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name.partition(".")[0])
def stored(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_todays_versions_have_an_archive():
    newest = max(module.FORMAT_VERSION for module in (prepared, model_folder, checkpoints, stored_config))
    assert {archive.name for archive in ARCHIVES} == {f"version-{n}.tar.xz" for n in range(1, newest + 1)}


def test_a_corpus_holds_all_its_pairs(stored):
    corpus = prepared.PreparedCorpus.open(Location.of(stored / "transformer/corpus"))
    groups = [(shard, range(count)) for shard, count in enumerate(corpus.shards("norm").groups)]
    table = prepared.read_window(corpus.ranking_folder("norm"), groups)
    sides = (map(corpus.vocabularies.source.decode, table[side].to_pylist()) for side in ("source", "target"))
    valid = list(demo.generate("demo:test"))
    assert set(zip(*sides, strict=True)) == set(demo.generate("demo:valid")) - set(valid)
    assert list(zip(*corpus.text("valid"), strict=True)) == valid


@pytest.mark.parametrize(
    ("stored", "name"),
    [(archive, name) for archive in ARCHIVES for name in [*LAYOUTS, *(PUBLISHED if archive != ARCHIVES[0] else [])]]
    + [(archive, "guided") for archive in ARCHIVES[2:]],
    indirect=["stored"],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_model_translates_and_scores_as_it_did(stored, name, monkeypatch):
    # Random weights write up to the limit, which was lower when the archive of version 2 was made.
    if name in PUBLISHED and json.loads((stored / name / "model/model.json").read_text())["format_version"] == 2:
        monkeypatch.setattr(beam, "longest_translation", lambda tokens, spec: 2 * tokens + 12)
    expected = json.loads((stored / f"{name}.json").read_text())
    model = raynmt.load(stored / name / "model", precision="float64")
    assert model.translate(SOURCES) == expected["translations"]
    assert list(model.score(SOURCES, TARGETS)) == pytest.approx(expected["scores"], rel=1e-6)


@pytest.mark.parametrize(
    ("stored", "name"),
    [(archive, name) for archive in ARCHIVES for name in [*LAYOUTS, *(["narrowing"] if archive != ARCHIVES[0] else [])]]
    + [(archive, "guided") for archive in ARCHIVES[2:]],
    indirect=["stored"],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_run_resumes_to_the_same_losses(stored, name):
    config = load_resolved(stored / name / "config.yaml", {"parallel.softmax_shards": 0}, stored / name)
    run, summary = runs.train_with(config, stored / name)
    assert summary["resumed_from"] == [SAVED_STEP]
    expected = json.loads((stored / f"{name}.json").read_text())["losses"]
    assert [record["loss"] for record in metrics(run)] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("stored", "name"), [(make_directions.ARCHIVE, name) for name in ("own", "lora")], indirect=["stored"]
)
def test_a_run_in_many_directions_translates_and_resumes_as_it_did(stored, name):
    found, expected = make_directions.results(stored / name), json.loads((stored / "expected.json").read_text())[name]
    assert found["translations"] == expected["translations"]
    assert found["scores"] + found["losses"] == pytest.approx(expected["scores"] + expected["losses"], rel=1e-6)
