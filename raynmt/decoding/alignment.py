"""Word alignment by prediction difference (Li et al. 2019, "On the Word Alignment from Neural Machine Translation").

A target word is aligned to the source words without which it would be less likely. That takes only scores, so it
works alike for the Transformer, the LSTM and ensembles.
"""

import bisect
from collections.abc import Sequence

import numpy as np

from raynmt.corpus.tokenizer import Vocabulary
from raynmt.decoding.generator import Generator
from raynmt.processing.postprocessing import Draft
from raynmt.ragged import Ragged

_SHARPNESS = 2.0
_DIAGONAL_TENSION = 2.0  # How strongly words are taken to keep their order (Dyer et al. 2013, section 2).
_FLOOR = 0.01  # So that a word that depends on no source word is aligned by its position.
_CARRY_OVER = 0.3  # A word that follows from the one before it, as in `quelque chose`, is aligned with that one.
_BALANCING_ROUNDS = 4
_DRAFTS_AT_ONCE = 200


def score_tokens(generator: Generator, sources: list[str], targets: Ragged, tag: str | None) -> list[np.ndarray]:
    """For each pair, [target tokens + 1]: the log-probability of each token, and of the end."""
    encoded, scores = generator.encode(sources, tag), [np.empty(0)] * len(sources)
    with generator.computing():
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


def _shares(drops: np.ndarray) -> np.ndarray:
    """Drops in log-probability [target words, source words] -> the same shape, with rows that sum to 1."""
    targets, sources = ((np.arange(count) + 0.5) / count for count in drops.shape)
    diagonal = np.exp(-_DIAGONAL_TENSION * np.abs(targets[:, None] - sources))
    shares = (drops.clip(0) ** _SHARPNESS + _FLOOR) * diagonal
    # An article depends on its noun too. Sinkhorn's balancing gives it to the source's article, which has no other.
    for _ in range(_BALANCING_ROUNDS):
        shares /= shares.sum(1, keepdims=True)
        shares /= shares.sum(0)
    for index, row in enumerate(shares):
        if index:
            row += _CARRY_OVER * shares[index - 1]
        row /= row.sum()
    return shares


def align(generator: Generator, drafts: Sequence[Draft], tag: str | None) -> list[np.ndarray]:
    """For each draft, [target words, source words]: the share of each target word that each source word explains."""
    alignments = []
    for first in range(0, len(drafts), _DRAFTS_AT_ONCE):
        batch = drafts[first : first + _DRAFTS_AT_ONCE]
        variants = [draft.source_variants() for draft in batch]
        targets = generator.target.encode([draft.output for draft in batch])
        repeated = targets.take(np.repeat(np.arange(len(batch)), [len(each) for each in variants]))
        scores = iter(score_tokens(generator, [source for each in variants for source in each], repeated, tag))
        for draft, sources, tokens in zip(batch, variants, targets.tolist(), strict=True):
            whole, *reduced = (next(scores)[:-1] for _ in sources)
            drops = np.zeros((len(draft.words), len(reduced)))
            np.add.at(drops, _word_of_each_token(tokens, draft, generator.target), (whole - np.stack(reduced)).T)
            alignments.append(_shares(np.nan_to_num(drops)))
    return alignments
