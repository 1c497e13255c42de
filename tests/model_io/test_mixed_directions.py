"""Batches of mixed directions: against transformers, against a model of each direction alone, and on a layout."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import torch

import raynmt
from raynmt.engine.batching import Batch
from raynmt.engine.decoding import whole_model
from raynmt.engine.layout import Layout
from raynmt.engine.mixed_batches import DirectionTokens, shared_tokens
from raynmt.engine.sampled_softmax import sample_candidates
from raynmt.engine.step import Engine
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.alignment import Alignment
from raynmt.models.ragged import Ragged
from raynmt.models.spec import DEFAULT_TOKENS, ModelSpec
from raynmt.translation.mixed_directions import MixedTranslator
from raynmt.translation.translator import Translator
from tests.engine.test_step import ALONE
from tests.model_io import families
from tests.model_io.engines import LORA, SETTINGS, mixed_engine, random_batch, train_mixed
from tests.model_io.peers import Transformers
from tests.support.ranks import on_ranks

SOURCES, TARGETS = families.text(families.ENGLISH, 5, seed=2), families.text(families.FRENCH, 5, seed=2)
THREE = ["en>fr", "fr>de", "de>en"]
# For each direction: the prompt that a user of transformers writes, and the tokenizer's languages.
REQUESTS = {
    "nllb": {
        "en>fr": ("", ("eng_Latn", "fra_Latn")),
        "fr>de": ("", ("fra_Latn", "deu_Latn")),
        "de>en": ("", ("deu_Latn", "eng_Latn")),
    },
    "m2m100": {name: ("", tuple(name.split(">"))) for name in THREE},
    "marian-codes": {"en>es": (">>spa<< ", None), "en>it": (">>ita<< ", None)},
    "t5": {"en>de": ("translate English to German: ", None), "en>fr": ("translate English to French: ", None)},
    "madlad": {"en>de": ("<2de> ", None), "de>en": ("<2en> ", None)},
}


def scores_in_one_batch(model, names):
    """Each pair's log-probability as training computes it, where the pairs take the directions in turn."""
    engine, directions = mixed_engine(ALONE, model, names)
    vocabularies, rows = directions.languages.vocabularies, np.arange(len(SOURCES))
    sides = vocabularies.source.encode(SOURCES), vocabularies.target.encode(TARGETS)
    batches = (Batch(*sides, 1.0 * (rows == row), directions=rows % len(names)) for row in rows)
    return [-engine.compute_gradients(directions.add_tokens(each), 0).loss * each.tokens for each in batches]


def scores_of_translator(model, names):
    translator, scores = raynmt.load(model, device="cpu"), []
    for row, (source, target) in enumerate(zip(SOURCES, TARGETS, strict=True)):
        source_lang, target_lang = names[row % len(names)].split(">")
        scores += translator.score([source], [target], source_lang=source_lang, target_lang=target_lang)
    return scores


@pytest.mark.parametrize("family", REQUESTS)
def test_each_pair_has_the_log_probability_that_transformers_gives_it(saved, imported, family):
    names, peers = list(REQUESTS[family]), [Transformers(saved(family), *each) for each in REQUESTS[family].values()]
    theirs = [
        float(peers[row % len(peers)].token_scores(*pair).double().sum())
        for row, pair in enumerate(zip(SOURCES, TARGETS, strict=True))
    ]
    assert scores_in_one_batch(imported(family), names) == pytest.approx(theirs, abs=1e-4)
    assert scores_of_translator(imported(family), names) == pytest.approx(theirs, abs=1e-4)


def test_an_nllb_whose_code_follows_the_source_mixes_its_source_languages(saved, tmp_path):
    file = shutil.copytree(saved("nllb"), tmp_path / "published") / "tokenizer_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"legacy_behaviour": True}))
    raynmt.import_model(file.parent, out=tmp_path / "model", source_lang="en", target_lang="fr")
    assert ModelFolder.open(tmp_path / "model").spec.tokens.source_prefix == ()
    names = ["en>fr", "de>fr"]
    expected = scores_of_translator(tmp_path / "model", names)
    assert scores_in_one_batch(tmp_path / "model", names) == pytest.approx(expected, abs=1e-4)
    assert_validates_as_each_direction_alone(tmp_path / "model", names)


def assert_validates_as_each_direction_alone(model, names):
    """The lines include a blank one, one that repeats in and across directions, and one that is split."""
    engine, directions = mixed_engine(ALONE, model, names)
    defaults = dataclasses.replace(directions.languages.defaults, max_length=12, beam=2, length_penalty=0.5)
    languages = dataclasses.replace(directions.languages, defaults=defaults)
    sources = [["A  cat.", "", "A  cat.", "The dog sees the cat. " * (2 + index)] for index in range(len(names))]
    targets = [TARGETS[index % 2 :][:4] for index in range(len(names))]
    with whole_model(engine.model, ALONE, engine.precision) as loaded:
        mixed = MixedTranslator(loaded, languages, defaults.directions, engine.precision)
        whole = Translator([loaded], [languages.vocabularies], defaults, engine.precision, [languages])
        found = zip(defaults.directions, mixed.score(sources, targets), mixed.translate(sources), strict=True)
        for own_sources, own_targets, (direction, scores, translations) in zip(sources, targets, found, strict=True):
            alone = whole.for_languages(direction.source_lang, direction.target_lang)
            assert scores[:, 0] == pytest.approx(alone.score(own_sources, own_targets))
            assert scores[:, 1].tolist() == alone.target_tokens(own_targets)
            assert translations == alone.translate(own_sources, raw=True)


@pytest.mark.parametrize("family", [*REQUESTS, "qwen2"])
def test_validating_the_directions_together_gives_each_what_it_gets_alone(imported, language_model, family):
    model = language_model(family, True) if family == "qwen2" else imported(family)
    names = [*THREE, "de>fr"] if family in ("nllb", "m2m100", "qwen2") else list(REQUESTS[family])
    assert_validates_as_each_direction_alone(model, names)


@pytest.mark.parametrize(
    "prompt",
    [
        {"template": "From {source_language} into {target_language}: {source}", "chat": True},
        {"template": "{source_language}: {source}\nInto {target_code}", "chat": False},  # The last token differs.
        {
            "template": "Into {target_language}: {source}",
            "chat": True,
            "chinese_template": "{target_language}\n{source}.",
        },
    ],
)
def test_each_pair_is_read_in_the_prompt_that_an_import_for_its_direction_has(language_model, tmp_path, prompt):
    published = shutil.copytree(language_model("qwen2", True).with_name("published"), tmp_path / "published")
    (published / "prompt.json").write_text(json.dumps({"raynmt": prompt}))
    names, expected = ["en>fr", "pt-BR>de", "en>zh"], np.zeros(len(SOURCES))
    for index, (source_lang, target_lang) in enumerate(name.split(">") for name in names):
        raynmt.import_model(published, out=tmp_path / target_lang, source_lang=source_lang, target_lang=target_lang)
        expected[index::3] = raynmt.load(tmp_path / target_lang).score(SOURCES[index::3], TARGETS[index::3])
    assert scores_in_one_batch(tmp_path / "fr", names) == pytest.approx(expected, abs=1e-4)
    assert scores_of_translator(tmp_path / "de", names) == pytest.approx(expected, abs=1e-4)


def test_a_language_model_still_computes_the_start_of_its_prompt_once(language_model):
    model = language_model("qwen2", True)
    shared = mixed_engine(ALONE, model, THREE)[0].model.spec.tokens.source_prefix
    assert "Translate the following text from" in ModelFolder.open(model).vocabularies.source.tokenizer.decode(shared)


@pytest.mark.parametrize(("arch", "is_reversed"), [("transformer", False), ("transformer", True), ("lstm", True)])
def test_guided_alignment_and_a_sampled_softmax_give_the_gradient_of_each_direction_alone(arch, is_reversed):
    spec = ModelSpec(arch, 200, 200, 1, 1, 8, 16, 2, "all", reverse_source=is_reversed)
    tokens = [dataclasses.replace(DEFAULT_TOKENS, source_prefix=prefix) for prefix in [(4, 5), (4, 6, 7)]]
    batch, rng = random_batch(6, 0), np.random.default_rng(0)
    labels = batch.target.append(DEFAULT_TOKENS.eos)
    places = rng.integers(0, batch.source.lengths[labels.rows(), None] + 1, (len(labels.values), 2))
    batch = dataclasses.replace(
        batch,
        alignment=Alignment(Ragged(places, labels.lengths), Ragged(rng.random(places.shape), labels.lengths)),
        candidates=sample_candidates(labels.values, np.ones(200), 10, 0.5),
        directions=np.arange(6) % 2,
    )

    def summed_gradient(own_tokens, own_batch):
        engine = Engine(dataclasses.replace(spec, tokens=own_tokens), SETTINGS, ALONE)
        engine.compute_gradients(own_batch, 0)
        return own_batch.tokens * torch.cat([each.grad.flatten() for each in engine.parameters.values()])

    shared = shared_tokens(tokens)
    mixed = DirectionTokens(tokens, dataclasses.replace(spec, tokens=shared)).added_to(batch)
    alone = sum(summed_gradient(each, batch.take(np.arange(index, 6, 2))) for index, each in enumerate(tokens))
    torch.testing.assert_close(summed_gradient(shared, mixed), alone, rtol=0, atol=1e-10)


def test_replicas_of_stages_and_shards_train_and_validate_as_one_actor_does(imported, language_model):
    models = {"nllb": imported("nllb"), "m2m100": imported("m2m100"), "qwen2": language_model("qwen2", True)}
    alone, spread = train_mixed(ALONE, models, THREE), on_ranks(Layout(2, 2, 2), train_mixed, models, THREE)[0]
    for name in models:
        for lora in (None, LORA):
            np.testing.assert_allclose(spread[name, lora], alone[name, lora], rtol=1e-6)
