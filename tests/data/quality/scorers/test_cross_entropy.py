import dataclasses
import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

from raynmt.commands.prepare import CorpusPlan
from raynmt.data import demo
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.parts import in_turn
from raynmt.data.quality.scorers import cross_entropy
from raynmt.errors import InputError
from raynmt.model_io.model_folder import ModelFolder
from raynmt.storage.location import Location
from tests.support import reference_model, runs

PAIRS = list(demo.generate("demo:valid"))[:30]
UNNAMED = {"data.source_lang": None, "data.target_lang": None}


@pytest.fixture(scope="module")
def backward(tmp_path_factory):
    """A model from the demo's French into its English, with a vocabulary of its own."""
    folder = tmp_path_factory.mktemp("backward")
    pairs = [pair[::-1] for pair in demo.generate("demo:train")]
    keys = {
        "data.train": runs.write_pairs(folder, pairs[:400], endings=("fr", "en")),
        "data.valid": None,
        "data.test": None,
    }
    keys |= {"data.source_lang": "fr", "data.target_lang": "en", "curriculum.competence": "none"}
    keys |= {"train.max_steps": 50, "train.learning_rate": 0.03, "train.checkpoint_every": None}
    return str(runs.train(folder / "run", keys)[0].folder)


def _keys(*models):
    return {"quality.scorer": "cross_entropy", "quality.models": list(map(str, models))}


def _without_languages(run, folder):
    shutil.copytree(f"{run}/model", folder)
    description = json.loads((folder / "model.json").read_text())
    description["usage"] |= {"source_lang": None, "target_lang": None}
    (folder / "model.json").write_text(json.dumps(description))
    return folder


def _cross_entropy(run, source, target):
    model = ModelFolder.open(run)
    weights = {name: x.double() for name, x in safetensors.torch.load_file(f"{run}/model/model.safetensors").items()}
    source_ids = model.vocabularies.source.encode([source]).values.tolist()
    target_ids = model.vocabularies.target.encode([target]).values.tolist()
    logits = reference_model.logits(dataclasses.replace(model.spec, dropout=0), weights, source_ids, target_ids)
    return torch.nn.functional.cross_entropy(logits, torch.tensor([*target_ids, model.spec.tokens.eos])).item()


def test_the_score_is_the_papers_formula(score, transformer, backward):
    pairs = [*PAIRS[:2], (PAIRS[2][0], PAIRS[3][1])]
    expected = []
    for source, target in pairs:
        there, back = _cross_entropy(transformer, source, target), _cross_entropy(backward, target, source)
        expected.append(-(abs(there - back) + (there + back) / 2))
    assert score(_keys(transformer, backward), pairs) == pytest.approx(expected, abs=1e-4)


def test_blank_and_overlong_pairs_get_no_score_and_the_models_are_loaded_once(score, transformer, backward):
    cross_entropy._load.cache_clear()
    pairs = [("", "Un chat."), PAIRS[0], ("A cat. " * 2000, "Un chat."), ("A cat.", "Un chat. " * 2000)]
    for _ in range(2):
        assert np.isnan(score(_keys(transformer, backward), pairs)).tolist() == [True, False, True, True]
    assert cross_entropy._load.cache_info().misses == 2


def test_models_of_the_wrong_direction_are_refused(score, transformer, backward, tmp_path):
    with pytest.raises(InputError, match=r"the corpus goes from en to fr\. The model from source to target comes"):
        score(_keys(backward, transformer), PAIRS)
    with pytest.raises(InputError, match=r"goes from en to de\. Name a model from source to target"):
        score(_keys(transformer, backward) | {"data.target_lang": "de"}, PAIRS)
    with pytest.raises(InputError, match="twice"):
        score(_keys(transformer, f"{transformer}/model"), PAIRS)
    with pytest.raises(InputError, match=r"quality\.models: .* does not exist"):
        score(_keys(transformer, tmp_path / "missing"), PAIRS)


def test_a_corpus_in_other_languages_than_the_models_is_not_scored(transformer, backward, tmp_path):
    extra = {
        "corpus": runs.write_pairs(tmp_path, [("A dog.", "Ein Hund.")], "german", endings=("en", "de")),
        "target_lang": "de",
        "tag": "de",
    }
    keys = {"data.train": runs.write_pairs(tmp_path, PAIRS), "data.extra": [extra], "data.valid": "demo:test"}
    config = runs.configure(_keys(transformer, backward) | keys | {"data.test": None, "vocab.type": "word"})
    plan = CorpusPlan.make(config, Location.of(tmp_path / "corpus")).corpus
    text, work = plan._stages.filters.scoring_input(), Location.of(tmp_path / "work")
    plan.scorer.fit(text, in_turn, work)
    assert [np.isnan(plan.scorer.score(text.read(part), part, work)).all() for part in (0, 1)] == [False, True]


def test_without_names_of_languages_the_corpus_shows_the_order(score, transformer, backward, tmp_path):
    there, back = _without_languages(transformer, tmp_path / "there"), _without_languages(backward, tmp_path / "back")
    assert np.isfinite(score(_keys(there, back) | UNNAMED, PAIRS)).all()
    with pytest.raises(InputError, match="fit the corpus better in the other order"):
        score(_keys(back, there) | UNNAMED, PAIRS)


def test_scores_are_not_reused_once_a_model_has_other_weights(transformer, backward, tmp_path):
    forward = shutil.copytree(f"{transformer}/model", tmp_path / "forward")
    keys = {"data.train": runs.write_pairs(tmp_path, PAIRS), "data.valid": "demo:test", "data.test": None}
    config = runs.configure(_keys(forward, backward) | keys | {"vocab.type": "word"})
    CorpusPlan.make(config, corpus := Location.of(tmp_path / "corpus")).finish(in_turn)

    weights = forward / "model.safetensors"
    weights.touch()
    assert isinstance(CorpusPlan.make(config, corpus).corpus, PreparedCorpus)
    safetensors.torch.save_file({name: 2 * x for name, x in safetensors.torch.load_file(weights).items()}, weights)
    with pytest.raises(InputError, match="one of the models that wrote or scored it"):
        CorpusPlan.make(config, corpus)
