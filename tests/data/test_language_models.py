"""Preparing a corpus for a language model, and with one as the scorer or the teacher."""

import numpy as np
import pytest

import raynmt
from raynmt.commands.prepare import CorpusPlan
from raynmt.data import demo, parts
from raynmt.data.curriculum.augmentation import add_typos
from raynmt.data.quality.scorers.cross_entropy import CrossEntropyScorer
from raynmt.data.synthetic.generation import in_this_process
from raynmt.storage.location import Location
from tests.support import runs
from tests.support.language_models import BARE_PROMPT, imported_language_model
from tests.support.scripted_answers import script_answers

PAIRS = list(dict(demo.generate("demo:train")).items())[:60]
SMALL = {"data.test": None, "quality.scorer": "none", "curriculum.competence": "none"}


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return imported_language_model("qwen3", tmp_path_factory.mktemp("bare"), chat=False)


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    return imported_language_model("qwen3", tmp_path_factory.mktemp("chat"))


def test_a_corpus_gets_the_models_ids_and_is_ranked_by_their_norms(bare, tmp_path):
    files = runs.write_pairs(tmp_path, [*PAIRS, ("A dog. " * 60, "Un chien. " * 60)])
    keys = {"data.train": files, "data.valid": "demo:valid", "data.max_length": 150, "train.init_from": str(bare)}
    keys |= {"data.source_lang": "en", "data.target_lang": "fr", "curriculum.competence": "sqrt"}
    config = runs.configure(SMALL | keys | {"curriculum.difficulty": "norm"}, "finetune")
    corpus = CorpusPlan.make(config, Location.of(tmp_path / "corpus")).complete("norm", parts.in_turn)[0]
    source, target = corpus.sample(100)
    sides = (
        map(vocabulary.decode, ids.tolist())
        for vocabulary, ids in ((corpus.vocabularies.source, source), (corpus.vocabularies.target, target))
    )
    assert sorted(zip(*sides, strict=True)) == sorted(PAIRS)
    assert corpus.manifest.dropped["too_long"] == 1


def test_a_typo_leaves_the_prompts_edges_alone(bare):
    vocabulary, sources = raynmt.load(bare)._generator.sources[0], [source for source, _ in PAIRS]
    noised = add_typos(vocabulary.encode(sources), vocabulary, 1.0, np.random.default_rng(0)).tolist()
    texts = [vocabulary.decode(ids) for ids in noised]
    assert vocabulary.encode(texts).tolist() == noised
    changed = [
        sum(a != b for a, b in zip(*map(str.split, pair), strict=True)) for pair in zip(sources, texts, strict=True)
    ]
    assert max(changed) == 1


def test_one_checkpoint_scores_pairs_in_both_directions(bare, tmp_path):
    languages = {"source_lang": "fr", "target_lang": "en"}
    raynmt.import_model(bare.parent / "published", out=tmp_path / "back", prompt=BARE_PROMPT, chat=False, **languages)
    keys = {"quality.scorer": "cross_entropy", "quality.models": [str(bare), str(tmp_path / "back")]}
    scorer, (source, target) = CrossEntropyScorer.from_config(runs.configure(keys)), PAIRS[0]
    forward, backward = (
        -translator.score([given], [written])[0] / translator.target_tokens([written])[0]
        for translator, given, written in (
            (raynmt.load(bare), source, target),
            (raynmt.load(tmp_path / "back"), target, source),
        )
    )
    expected = -(abs(forward - backward) + (forward + backward) / 2)
    assert scorer._score_pairs([source], [target]) == pytest.approx([expected])


@pytest.mark.parametrize("raw", [False, True])
def test_a_student_gets_only_the_answers_that_pass_the_checks(chat, tmp_path, monkeypatch, raw):
    answers = dict(PAIRS[:20])
    wrapped, german, copied, quoted = list(answers)[:4]
    answers[wrapped] = f"Translation: {answers[wrapped]}"
    answers[german] = "Der Hund schläft draußen im Garten."
    answers[copied] = copied
    answers[quoted] = f'"{answers[quoted]}"'
    answers["Where is the dog?"] = "Il est dans le jardin."
    script_answers(monkeypatch, lambda source: answers.get(source, source))
    (tmp_path / "mono.en").write_text("".join(f"{line}\n" for line in answers))
    train = {"source": str(tmp_path / "mono.en"), "translate_with": str(chat), "raw": raw}
    plan = CorpusPlan.make(
        runs.configure(SMALL | {"data.train": train, "vocab.type": "word"}), Location.of(tmp_path / "c")
    )
    corpus = plan.complete("random", parts.in_turn, in_this_process)[0]
    dropped = {german, copied, "Where is the dog?", *((wrapped, quoted) if raw else ())}
    expected = [(source, "" if source in dropped else dict(PAIRS)[source]) for source in answers]
    assert corpus.look_up(0, range(1, len(answers) + 1)) == expected
    assert corpus.manifest.dropped["empty"] == len(dropped)
