"""Translating with small random language models."""

import functools

import numpy as np
import pytest
import torch

import raynmt
from raynmt.storage.text import normalize
from raynmt.translation.search.sampling import Sampler, Sampling
from raynmt.translation.search.terminology import _spellings
from raynmt.translation.text.coverage import VocabularyCoverage
from raynmt.translation.text.glossary import Term
from raynmt.translation.translator import Translator
from tests.model_io.language_model_peer import SOURCES, LanguageModelPeer
from tests.support.language_models import imported_language_model
from tests.support.scripted_answers import script_answers

DOG, CHIEN = "The dog sleeps in the garden.", "Le chien dort dans le jardin."


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A variant's name and whether it chats -> its model folder."""
    return functools.cache(lambda name, chat: imported_language_model(name, tmp_path_factory.mktemp("lm"), chat))


@pytest.fixture(scope="module")
def translator(model):
    return raynmt.load(model("qwen3", True))


def kinds(hypothesis):
    return {warning.kind for warning in hypothesis.warnings}


@pytest.mark.parametrize(("name", "chat"), [("qwen3", True), ("qwen3", False), ("gemma3", False)])
def test_greedy_lines_are_those_of_transformers_with_the_same_end_tokens(model, name, chat):
    translator, peer = raynmt.load(model(name, chat)), LanguageModelPeer(model(name, chat).parent / "published", chat)
    generator, sources = translator._generator, SOURCES[:8]
    ends = generator.ensemble.end_ids.tolist()
    with torch.no_grad():  # A random model would hardly ever end.
        for output in (generator.ensemble.models[0].output_weight, peer.model.lm_head.weight):
            output[ends[1:]] *= 2.5
    found, written_ends = translator.search(sources, beam=1, raw=True), set()
    for source, ids, (best,) in zip(sources, generator.sources[0].encode(sources).tolist(), found, strict=True):
        prompt = torch.tensor([peer.ids(source)])
        options = {"eos_token_id": ends, "suppress_tokens": generator.target.suppressed_ids, "min_new_tokens": 1}
        written = peer.model.generate(prompt, do_sample=False, max_new_tokens=3 * len(ids) + 12, **options)
        answer = written[0, prompt.shape[1] :].tolist()
        text = peer.tokenizer.decode(answer, skip_special_tokens=True).strip()
        assert best.text == normalize(text)
        written_ends.add(answer[-1])
    assert written_ends & set(ends[1:])


def test_chatter_is_stripped_even_where_a_note_runs_past_the_limit(translator, monkeypatch):
    script_answers(monkeypatch, lambda _: f'Translation:\n"{CHIEN}"\n\nNote: {"it is so. " * 90}')
    (best,), (raw,) = translator.search([DOG])[0], translator.search([DOG], raw=True)[0]
    assert (best.text, best.is_cut, best.warnings) == (CHIEN, False, ())
    assert raw.is_cut and raw.text.startswith('Translation: "Le chien')


def test_a_long_lead_in_gets_a_higher_limit(translator, monkeypatch):
    script_answers(monkeypatch, lambda _: f"Here is the French translation:\n{CHIEN}")
    (best,) = translator.search([DOG])[0]
    assert (best.text, best.warnings) == (CHIEN, ())


@pytest.mark.parametrize(
    ("source", "bad", "good", "kind"),
    [
        ("Where is the dog?", "Il est dans le jardin.", "Où est donc le chien ?", "chatter"),
        (DOG, "Der Hund schläft draußen im Garten.", CHIEN, "language"),
        (DOG, "Le chien dort.\nQuel beau jardin !", CHIEN, "chatter"),
        ("Thank you kindly!", "Thank you kindly!", "Merci beaucoup !", "untranslated"),
    ],
)
def test_the_beam_repairs_what_is_no_translation_or_else_there_is_a_warning(
    translator, monkeypatch, source, bad, good, kind
):
    script_answers(monkeypatch, lambda _: [bad, good])
    (best,) = translator.search([source])[0]
    assert (best.text, best.warnings) == (good, ())
    script_answers(monkeypatch, lambda _: bad)
    assert kind in kinds(translator.search([source])[0][0])


def test_spans_are_restored_in_an_answer_with_chatter(translator, monkeypatch):
    script_answers(monkeypatch, lambda source: f'"{source.replace("Write to", "Écrivez à")}"')
    assert translator.translate(["- Write to {name}."]) == ["- Écrivez à {name}."]


@pytest.mark.parametrize(("name", "chat"), [("qwen3", True), ("gemma3", False)])
def test_every_hypothesis_keeps_spans_and_terms(model, name, chat):
    line = "{name} sees a <i>black</i> cat 🐈."
    (hypotheses,) = raynmt.load(model(name, chat)).search([line], nbest=2, beam=2, glossary={"cat": "matou"})
    assert len(hypotheses) == 2
    for each in hypotheses:
        assert all(span in each.text for span in ("{name}", "🐈", "<i>", "</i>"))
        assert "matou" in each.text.lower()


@pytest.mark.parametrize(("name", "chat"), [("qwen3", True), ("qwen3", False), ("mistral", True), ("gemma3", True)])
def test_a_term_has_its_spelling_in_every_place_and_every_character_is_readable(model, name, chat):
    generator = raynmt.load(model(name, chat))._generator
    for term, texts in {"eau": ["Eau de vie", "une eau", "de l'eau"], "猫": ["猫", "一只猫"]}.items():
        spellings = _spellings(Term(range(1), (term,)), generator.target)
        for ids in generator.target.encode(texts).tolist():
            assert any(tuple(ids[at : at + len(each)]) == each for each in spellings for at in range(len(ids)))
    coverage = VocabularyCoverage(generator.sources)
    assert not coverage.unreadable("Dvořák ≥ 5 µg «ა» 猫")
    assert generator.target.tokenizer.decode(coverage.ids("dog")).strip(" ") == "dog"


def test_an_ensemble_of_a_model_with_itself_is_that_model(model, translator):
    (alone,), (twice,) = (
        each.search([DOG], 3, raw=True) for each in (translator, raynmt.load([model("qwen3", True)] * 2))
    )
    assert [each.text for each in twice] == [each.text for each in alone]
    assert [each.score for each in twice] == pytest.approx([each.score for each in alone], abs=1e-4)
    with pytest.raises(raynmt.InputError, match="end differently"):
        raynmt.load([model("qwen3", True), model("qwen3", False)])


def test_sampling_the_best_token_alone_is_greedy(model):
    sampler = Sampler.load(model("qwen3", False))
    sampler.use(Sampling(top_k=1))
    greedy = raynmt.load(model("qwen3", False)).translate(SOURCES[:3], beam=1, raw=True)
    assert sampler.translate(SOURCES[:3], raw=True) == greedy


@pytest.mark.parametrize("name", ["qwen3", "gemma2"])
def test_in_bfloat16_the_matrices_are_held_in_it(model, name):
    narrow, wide = (raynmt.load(model(name, True), device="cpu", precision=each) for each in ("bfloat16", "float32"))
    (loaded,) = narrow._generator.ensemble.models
    assert {each.dtype for each in loaded.parameters() if each.dim() == 2} == {torch.bfloat16}
    assert narrow.score([DOG], [CHIEN]) == pytest.approx(wide.score([DOG], [CHIEN]), rel=0.02)
    assert len(narrow.search([DOG], nbest=2, raw=True)[0]) == 2


def test_a_model_that_was_published_in_bfloat16_stays_in_it_without_loss(tmp_path):
    folder = imported_language_model("qwen3", tmp_path, dtype=torch.bfloat16)
    narrow, wide = (raynmt.load(folder, device="cpu", precision=each) for each in ("float32", "float64"))
    assert narrow._generator.ensemble.models[0].output_weight.dtype == torch.bfloat16
    assert narrow.score([DOG], [CHIEN]) == pytest.approx(wide.score([DOG], [CHIEN]), abs=1e-4)
    assert narrow.translate([DOG], raw=True) == wide.translate([DOG], raw=True)


def test_settings_are_checked_without_reading_the_weights(model, monkeypatch):
    monkeypatch.setattr("raynmt.model_io.model_folder._copy_weights", lambda *_: pytest.fail("read the weights"))
    unloaded = Translator.load(model("qwen3", True), "cpu", weights=False)
    assert unloaded.search([]) == []
    with pytest.raises(raynmt.InputError, match="no tag"):
        unloaded.search([], tag="bt")


def test_evaluate_rescore_and_embed(model, translator, tmp_path, command):
    folder, files = model("qwen3", True), {name: tmp_path / name for name in ("test.en", "test.fr", "nbest")}
    candidates = [CHIEN, "Le chien."]
    files["test.en"].write_text(f"{DOG}\n")
    files["test.fr"].write_text(f"{CHIEN}\n")
    files["nbest"].write_text("".join(f"0 ||| {each} ||| F0= -1 ||| -1\n" for each in candidates))
    scores = translator.score([DOG] * 2, candidates)
    assert list(raynmt.rescore(folder, files["test.en"], files["nbest"], weight=1)) == [candidates[np.argmax(scores)]]

    code, output, _ = command(
        "evaluate", folder, "--source", files["test.en"], "--reference", files["test.fr"], "--beam", 1
    )
    assert code == 0
    assert f"{np.exp(-scores[0] / translator.target_tokens([CHIEN])[0]):.1f}"[:4] in output

    together = translator.embed([DOG, "A cat.", ""])
    assert together.shape == (3, 16) and np.isfinite(together).all()
    np.testing.assert_allclose(translator.embed(["A cat."])[0], together[1], atol=1e-5)
    assert not np.allclose(together[0], together[1], atol=1e-2)
