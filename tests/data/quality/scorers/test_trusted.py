import math
import random
import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from raynmt.data import demo
from raynmt.data.quality.scorers import character_lm, chunks, domain
from raynmt.errors import InputError
from raynmt.storage.location import Location
from tests.support import runs

DEMO = list(dict.fromkeys(demo.generate("demo:train")))
# Two domains, which differ in their nouns.
WANTED = [pair for pair in DEMO if not re.search("cow|goat|mouse|hen|turtle|wasp", pair[0])]
OTHER = [pair for pair in DEMO if not re.search("dog|cat|horse|rabbit|wolf|fox", pair[0])]


def _plain_cross_entropy(training, sentence):
    def positions(text):
        padded = "\n" * (character_lm.ORDER - 1) + text.lower() + "\n"
        for end in range(character_lm.ORDER - 1, len(padded)):
            yield [(padded[end - length : end], padded[end]) for length in range(character_lm.ORDER)]

    seen = [gram for text in training for grams in positions(text) for gram in grams]
    counts, context_counts, losses = Counter(seen), Counter(context for context, _ in seen), []
    for grams in positions(sentence):
        probability = character_lm.UNSEEN_CHARACTER
        for context, character in grams:
            count, prior = counts[context, character], character_lm.PRIOR_COUNT
            probability = (count + prior * probability) / (context_counts[context] + prior)
        losses.append(-math.log(probability))
    return sum(losses) / len(losses)


def _table(pairs):
    return pa.table(list(zip(*pairs, strict=True)), ["source", "target"])


def test_the_character_model_agrees_with_plain_counting():
    training = [source for source, _ in DEMO[:20]] + ["我们去公园。", "İstanbul 😀"]
    sentences = [DEMO[0][0], DEMO[50][0], "我们去学校。", "", "İ😀x"]
    found = character_lm.CharacterModel.learn(training).cross_entropies(character_lm.CharacterNGrams.of(sentences))
    assert found == pytest.approx([_plain_cross_entropy(training, each) for each in sentences], abs=1e-4)


def test_relevance_is_the_bilingual_cross_entropy_difference_under_the_other_fold(tmp_path):
    trusted, general, file = WANTED[:5], WANTED[5:10] + OTHER[:5], Location.of(tmp_path / "samples")
    domain.write_samples(file, _table(trusted), _table(general))
    fold_of = dict(zip(general, domain._folds([source for source, _ in general]), strict=True))
    expected = []
    for pair in general:
        other_fold = [each for each in general if fold_of[each] != fold_of[pair]]
        losses = [
            sum(_plain_cross_entropy([each[side] for each in training], pair[side]) for side in (0, 1))
            for training in (other_fold, trusted)
        ]
        expected.append(losses[0] - losses[1])
    assert domain.relevance(_table(general), file) == pytest.approx(expected, abs=1e-3)


def test_aligned_pairs_of_the_domain_are_good_and_misaligned_ones_do_not_win(score, tmp_path):
    misaligned = [(WANTED[n][0], WANTED[n + 100][1]) for n in range(500, 600)]
    labelled = [(pair, "wanted") for pair in WANTED[:500]] + [(pair, "misaligned") for pair in misaligned]
    labelled += [(pair, "other") for pair in OTHER[:500]]
    random.Random(0).shuffle(labelled)
    keys = {"quality.scorer": "trusted", "quality.trusted": runs.write_pairs(tmp_path, WANTED[-200:])}
    scores, labels = score(keys, [pair for pair, _ in labelled]), np.array([label for _, label in labelled])

    assert (scores[labels == "wanted"] > 0).mean() > 0.95
    assert (scores[labels == "other"] < 0).mean() > 0.95
    assert (scores[labels == "misaligned"] < 0).mean() > 0.8
    assert np.median(scores[labels == "misaligned"]) < np.median(scores[labels == "other"])


def test_a_held_out_set_is_of_the_trusted_domain(tmp_path):
    keys = {"quality.scorer": "trusted", "quality.trusted": runs.write_pairs(tmp_path, WANTED[-200:], "trusted")}
    keys |= {"data.train": runs.write_pairs(tmp_path, WANTED[:500] + OTHER[:500]), "data.valid": None}
    corpus = runs.prepare(tmp_path / "out", keys | {"data.test": None, "vocab.type": "word"})
    held_out = list(zip(*corpus.text("valid"), strict=True))
    assert np.mean([pair in WANTED for pair in held_out]) > 0.9


def test_a_corpus_of_one_domain_keeps_its_pairs(score, tmp_path):
    keys = {"quality.scorer": "trusted", "quality.trusted": runs.write_pairs(tmp_path, WANTED[-200:])}
    assert (score(keys, WANTED[:700]) > 0).mean() > 0.99


def test_a_missing_or_tiny_trusted_corpus_is_refused(score, tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        score({"quality.scorer": "trusted", "quality.trusted": str(tmp_path / "missing.tsv")}, DEMO[:10])
    with pytest.raises(InputError, match="too few pairs to learn from: 3"):
        score({"quality.scorer": "trusted", "quality.trusted": runs.write_pairs(tmp_path, DEMO[:3])}, DEMO[:10])


def test_chunks_are_bounded_in_pairs_and_in_bytes_and_keep_the_order():
    lengths = [1] * 4500 + [400_000] * 5 + [2_000_000, 0, 1]
    sizes = []

    def count_characters(sources, targets):
        sizes.append((len(sources), sum(map(len, sources[1:]))))
        return np.array([len(source) for source in sources])

    scores = chunks.score_in_chunks(_table([("a" * length, "b") for length in lengths]), count_characters)
    assert np.nan_to_num(scores).tolist() == lengths
    assert all(pairs <= 2000 and later_characters <= 2**20 for pairs, later_characters in sizes)
