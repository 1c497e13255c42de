"""Word alignment by prediction difference (Li et al. 2019, "On the Word Alignment from Neural Machine Translation").

A target word is aligned to the source words whose removal lowers its probability. That needs no attention weights, so
it works alike for the Transformer, the LSTM and ensembles.
"""

import bisect
import math
import re
from collections.abc import Sequence

import numpy as np

from raynmt.models.ragged import Ragged
from raynmt.translation.search.generator import Generator
from raynmt.translation.text.postprocessing.draft import Draft
from raynmt.vocab.tokenizer import Vocabulary

_SHARPNESS = 2.0
_DIAGONAL_TENSION = 2.0  # The strength of the prior for monotonic alignment (Dyer et al. 2013, section 2).
_FLOOR = 0.01  # With this, a word that depends on no source word is aligned by its position.
_CARRY_OVER = 0.3  # A word that the previous one predicts, as in `quelque chose`, inherits this much of its alignment.
_SINKHORN_ITERATIONS = 4
_DRAFTS_AT_ONCE = 200
_CONFIDENT = math.log(0.15)  # The log-probability from which the model counts as confident of a word.
_SHORTEST_WORD = 3  # Letters. Shorter words are ignored, since an article depends on a name too.
_DEPENDENT = 2.0  # The drop in log-probability from which a target word depends on a source word.


def score_tokens(generator: Generator, sources: list[str], targets: Ragged, tag: str | None) -> list[np.ndarray]:
    """For each pair, [target tokens + 1]: the log-probability of each token, and of EOS."""
    encoded, scores = generator.encode(sources, tag), [np.empty(0)] * len(sources)
    with generator.inference():
        for rows in generator.groups(np.maximum(encoded[0].lengths, targets.lengths)):
            states, target = generator.ensemble.encode([ids.take(rows) for ids in encoded]), targets.take(rows)
            per_token = generator.ensemble.score_tokens(states, target)
            for row, with_end in zip(rows, np.split(per_token, np.cumsum(target.lengths + 1)[:-1]), strict=True):
                scores[row] = with_end
    return scores


def _word_of_each_token(tokens: list[int], draft: Draft, vocabulary: Vocabulary) -> list[int]:
    ends = [word.end for word in draft.words]
    # A character that is spelt in bytes decodes as U+FFFD until its last byte.
    starts = (len(vocabulary.decode(tokens[:count]).rstrip("\ufffd")) for count in range(len(tokens)))
    return [min(bisect.bisect_right(ends, start), len(ends) - 1) for start in starts]


def _soft_alignment(drops: np.ndarray) -> np.ndarray:
    """Drops in log-probability [target words, source words] -> the same shape, with rows that sum to 1."""
    targets, sources = ((np.arange(count) + 0.5) / count for count in drops.shape)
    diagonal = np.exp(-_DIAGONAL_TENSION * np.abs(targets[:, None] - sources))
    weights = (drops.clip(0) ** _SHARPNESS + _FLOOR) * diagonal
    # An article depends on its noun too. Sinkhorn normalization moves its weight to the otherwise unaligned article.
    for _ in range(_SINKHORN_ITERATIONS):
        weights /= weights.sum(1, keepdims=True)
        weights /= weights.sum(0)
    for index, row in enumerate(weights):
        if index:
            row += _CARRY_OVER * weights[index - 1]
        row /= row.sum()
    return weights


def align(generator: Generator, drafts: Sequence[Draft], tag: str | None) -> list[np.ndarray]:
    """For each draft, a soft alignment [target words, source words] whose rows sum to 1."""
    alignments = []
    for first in range(0, len(drafts), _DRAFTS_AT_ONCE):
        batch = drafts[first : first + _DRAFTS_AT_ONCE]
        groups = [draft.word_groups() for draft in batch]
        variants = [[draft.source, *map(draft.source_without, own)] for draft, own in zip(batch, groups, strict=True)]
        targets = generator.target.encode([draft.output for draft in batch])
        repeated = targets.take(np.repeat(np.arange(len(batch)), [len(each) for each in variants]))
        scores = iter(score_tokens(generator, [source for each in variants for source in each], repeated, tag))
        for draft, own, tokens in zip(batch, groups, targets.tolist(), strict=True):
            whole, *reduced = (next(scores)[:-1] for _ in range(len(own) + 1))
            drops = np.zeros((len(draft.words), len(reduced)))
            np.add.at(drops, _word_of_each_token(tokens, draft, generator.target), (whole - np.stack(reduced)).T)
            sizes = np.array([len(group) for group in own])
            alignments.append(
                _soft_alignment(np.repeat(np.nan_to_num(drops) / sizes ** (1 / _SHARPNESS), sizes, axis=1))
            )
    return alignments


def are_translated(generator: Generator, drafts: Sequence[Draft], words: Sequence[str], tag: str | None) -> list[bool]:
    """For each draft and a word of its source: whether the model is confident of a target word that depends on it.

    It is confident of `Chine` for `China`, but not of the letters that it makes up for a name that it has never seen.
    """
    if not drafts:
        return []
    sources = [draft.source for draft in drafts]
    reduced = [
        re.sub(rf"(?i) ?\b{re.escape(word)}\b", "", each).strip() for each, word in zip(sources, words, strict=True)
    ]
    targets = generator.target.encode([draft.output for draft in drafts] * 2)
    scores, results = score_tokens(generator, [*sources, *reduced], targets, tag), []
    for draft, tokens, whole, without in zip(drafts, targets.tolist(), scores, scores[len(drafts) :], strict=False):
        word_of_token = _word_of_each_token(tokens, draft, generator.target)
        with_word, without_word = (np.bincount(word_of_token, each[:-1]) for each in (whole, without))
        is_long = np.array([len(word.text) >= _SHORTEST_WORD for word in draft.words[: len(with_word)]])
        results.append(bool((is_long & (with_word > _CONFIDENT) & (with_word - without_word > _DEPENDENT)).any()))
    return results
