import dataclasses
import itertools
import math

import numpy as np
import pytest
import torch

import raynmt
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec, SpecialTokens, longest_translation
from raynmt.translation.search.beam import beam_search
from raynmt.translation.search.ensemble import Ensemble
from tests.support import reference_model
from tests.support.model_shapes import MARIAN, NLLB, PUBLISHED, TRANSFORMER, random_model
from tests.support.runs import train


@pytest.fixture(params=[["transformer"], ["lstm"], ["transformer", "lstm"]], ids="+".join)
def models(request):
    return [request.getfixturevalue(name) for name in request.param]


@pytest.fixture
def sentences(corpus):
    return [*corpus.text("valid")[0][:12], "Dog.", "Zebras </s> quiz 7 owls on the hill in the garden near the river."]


def plain_search(models, source, beam, penalty, banned):
    """One sentence, no cache, and every model run afresh on each prefix."""

    def next_token(prefix):
        rows = [
            reference_model.logits(model.spec, dict(model.named_parameters()), source, prefix)[-1] for model in models
        ]
        return torch.stack([row.softmax(0) for row in rows]).mean(0).log().tolist()

    eos, banned = models[0].spec.tokens.eos, [*banned, *models[0].spec.tokens.forbidden]
    live, finished = [(0.0, [])], []
    for length in itertools.count(1):
        options = [(total + p, [*ids, token]) for total, ids in live for token, p in enumerate(next_token(ids))]
        options = sorted((o for o in options if o[1][-1] not in banned and o[1] != [eos]), reverse=True)
        ending = options if length > longest_translation(len(source), models[0].spec) else options[:beam]
        finished += [(total / length**penalty, ids[:-1]) for total, ids in ending if ids[-1] == eos]
        live = [option for option in options if option[1][-1] != eos][:beam]
        settled = len(finished) >= beam and live[0][0] / length**penalty <= max(finished)[0]
        if settled or ending is options:
            return sorted(finished, reverse=True)


@pytest.mark.parametrize(("beam", "penalty"), [(1, 1.0), (3, 0.0), (4, 0.6)])
def test_the_search_equals_a_plain_one_and_scoring_reproduces_it(models, corpus, sentences, beam, penalty):
    loaded = [ModelFolder.open(path).load(torch.device("cpu"), torch.float64) for path in models]
    ensemble, banned = Ensemble(loaded), corpus.vocabularies.target.suppressed_ids
    source = corpus.vocabularies.source.encode(sentences[-4:])
    found = beam_search(ensemble, [source] * len(loaded), beam, penalty, banned)
    for ids, hypotheses in zip(source.tolist(), found, strict=True):
        expected = plain_search(loaded, ids, beam, penalty, banned)
        assert [each.tokens for each in hypotheses] == [tokens for _, tokens in expected]
        assert [each.score for each in hypotheses] == pytest.approx([score for score, _ in expected])
        memories = ensemble.encode([Ragged.of([ids] * len(hypotheses))] * len(loaded))
        scores = ensemble.score(memories, Ragged.of([each.tokens for each in hypotheses]))
        assert scores == pytest.approx([each.log_probability for each in hypotheses], abs=1e-9)


@pytest.mark.parametrize(
    "specs", [*([spec] for spec in PUBLISHED.values()), [NLLB, TRANSFORMER]], ids=[*PUBLISHED, "different prefixes"]
)
@torch.no_grad()
def test_the_search_follows_the_models_own_special_tokens(specs):
    models = [random_model(spec).eval() for spec in specs]
    (found,) = beam_search(Ensemble(models), [Ragged.of([[11]])] * len(models), 2, 1.0, [])
    expected = plain_search(models, [11], 2, 1.0, [])
    assert [each.tokens for each in found] == [tokens for _, tokens in expected]
    assert [each.score for each in found] == pytest.approx([score for score, _ in expected])


@torch.no_grad()
def test_an_id_that_the_model_forbids_is_never_generated():
    def generated(forbidden):
        model = random_model(
            dataclasses.replace(MARIAN, tokens=dataclasses.replace(MARIAN.tokens, forbidden=forbidden))
        )
        model.output_bias[MARIAN.tokens.pad] = 20
        (found,) = beam_search(Ensemble([model.eval()]), [Ragged.of([[11]])], 2, 1.0, [])
        return {token for each in found for token in each.tokens}

    assert MARIAN.tokens.pad in generated(())
    assert MARIAN.tokens.pad not in generated((MARIAN.tokens.pad,))


@pytest.mark.parametrize("penalty", [300, 300.0, 1e18, 1.7e308, -300.0, -1.7e308])
@torch.no_grad()
def test_an_extreme_length_penalty_ranks_by_length_and_then_by_probability(transformer, corpus, sentences, penalty):
    ensemble = Ensemble([ModelFolder.open(transformer).load(torch.device("cpu"), torch.float32)])
    (found,) = beam_search(ensemble, [corpus.vocabularies.source.encode(sentences[-1:])], 12, penalty, [])
    lengths = [len(each.tokens) for each in found]
    assert 1 < len(set(lengths)) < len(lengths)
    assert max(lengths) > 11  # From here on, a length to the power of 300 is no float.
    order = [(math.copysign(len(each.tokens), penalty), each.log_probability) for each in found]
    assert order == sorted(order, reverse=True)
    assert all(each.score <= 0 for each in found)


def test_a_length_penalty_may_be_large_but_must_be_finite(command, transformer, tmp_path):
    (source := tmp_path / "source.txt").write_text("The cat sees a goat.\n")
    code, output, _ = command("translate", transformer, "--input", source, "--length-penalty", "300")
    assert (code, output.count("\n")) == (0, 1)
    with pytest.raises(raynmt.InputError, match="penalty"):
        raynmt.load(transformer).translate(["Dog."], length_penalty=math.nan)


def test_scoring_the_text_of_a_translation_gives_the_searchs_score(models, sentences):
    translator = raynmt.load(models)
    best = [hypotheses[0] for hypotheses in translator.search(sentences[:12])]
    scores = translator.score(sentences[:12], [each.text for each in best])
    assert scores == pytest.approx([each.log_probability for each in best], abs=1e-4)


def test_a_translation_does_not_depend_on_its_neighbours(models, sentences):
    translator = raynmt.load(models)
    assert translator.translate(sentences) == [translator.translate([sentence])[0] for sentence in sentences]


def test_the_model_has_learnt_to_translate(transformer, corpus):
    sources, references = corpus.text("test")
    assert np.mean(np.array(raynmt.translate(transformer, sources)) == references) > 0.5


def test_a_source_is_encoded_once_however_many_targets_it_has(transformer, sentences, monkeypatch):
    encoded, encode = [], Ensemble.encode
    monkeypatch.setattr(Ensemble, "encode", lambda self, ids: encoded.append(len(ids[0])) or encode(self, ids))
    scores = raynmt.load(transformer).score(sentences[:2] * 1000, [f"Le chat {n % 7}." for n in range(2000)])
    assert encoded == [2]
    assert scores[:14] == pytest.approx(scores[-26:-12], abs=1e-3)
    assert all(map(math.isfinite, scores))


def test_a_very_long_line_is_translated_sentence_by_sentence(transformer, sentences, caplog):
    translator = raynmt.load(transformer)
    translator.defaults = type(translator.defaults)(max_length=12, beam=3)
    assert translator.translate([" ".join(sentences[:6])], raw=True) == [" ".join(translator.translate(sentences[:6]))]
    assert "translated in 6 pieces" in caplog.text
    assert len(translator.translate(["x" * 300, "猫" * 50])) == 2


def test_an_ensemble_needs_one_target_vocabulary(transformer, tmp_path):
    train(tmp_path, {"vocab.type": "word", "vocab.target_size": 30, "model.tie": "none", "train.max_steps": 1})
    with pytest.raises(raynmt.InputError, match="different target vocabularies"):
        raynmt.load([transformer, tmp_path])


@pytest.mark.parametrize("spec", [TRANSFORMER, PUBLISHED["t5"]], ids=["sinusoids", "relative positions"])
@pytest.mark.parametrize(
    "widths", [[1] * 52, [3] * 40, [4, 16, 16, 16, 40, 40, 40]], ids=["greedy", "beam", "widening"]
)
@torch.no_grad()
def test_the_cache_follows_beams_that_are_reordered_and_sentences_that_leave(spec, widths):
    model, rng = random_model(spec).eval(), np.random.default_rng(0)
    ensemble, sources = Ensemble([model]), [[11], [12, 13, 14], [15, 16], [17], [18, 19]]
    states = ensemble.encode([Ragged.of(sources)])
    ensemble.decode_prefix(states)
    histories, old_width = [[] for _ in sources], 1
    for step, width in enumerate(widths):
        kept = rng.permutation(len(sources))[1:] if step in (1, 3, 18) else np.arange(len(sources))
        parents = (kept[:, None] * old_width + rng.integers(old_width, size=(len(kept), width))).ravel()
        tokens = rng.integers(10, 30, len(parents))
        leaving = torch.from_numpy(kept) if len(kept) < len(sources) else None
        states = [states[0].select(leaving, torch.from_numpy(parents))]
        log_probabilities = ensemble.decode_step(torch.from_numpy(tokens), states)
        histories = [[*histories[parent], int(token)] for parent, token in zip(parents, tokens, strict=True)]
        sources, old_width = [sources[index] for index in kept], width
    for row in range(0, len(histories), 1 + len(histories) // 8):
        logits = reference_model.logits(spec, dict(model.named_parameters()), sources[row // old_width], histories[row])
        torch.testing.assert_close(log_probabilities[row], logits[-1].log_softmax(0))


def test_a_published_model_may_write_three_tokens_for_each_of_the_source():
    own = ModelSpec("transformer", 20, 20, 1, 1, 8, 8, 1, "all")
    t5 = dataclasses.replace(own, tokens=SpecialTokens(pad=0, eos=1, decoder_start=0, source_suffix=(1,)))
    assert (longest_translation(10, own), longest_translation(10, t5)) == (32, 42)
