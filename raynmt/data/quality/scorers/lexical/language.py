"""Language identification for each side, by a naive Bayes classifier that is self-trained on the corpus's own words.

A side's *rivals* are the other side's language, and any third language that many of its sentences are in. py3langid
only proposes third languages. It rejects many clean sentences and knows few languages, so it never judges a pair.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import py3langid

from raynmt.config.languages import base_language
from raynmt.data.quality.scorer import DECISIVE_LOG_RATIO
from raynmt.data.quality.scorers.lexical.pairs import SideWords, WordPairs
from raynmt.data.quality.scorers.lexical.words import CharacterClass

_PRIOR_LOG_ODDS = 7.0
_MAX_WORD_LOG_RATIO = 3.0
_ROUNDS = 3
_IDENTIFIED_SENTENCES, _IDENTIFIED_CHARACTERS, _MIN_WORDS = 600, 120, 5
_MIN_GROUP = 5  # Of the identified sentences, so many must be in a third language.
_MIN_DECLARED_FRACTION = 0.1  # py3langid knows the declared language if it finds this fraction to be in it.
_MAX_UNDECLARED_FRACTION = 0.25  # Unless a language is declared, a larger group is taken to be intended.
_FREQUENT_WORDS = 30


def _counts(side: SideWords, rows: np.ndarray, size: int) -> np.ndarray:
    """[vocabulary]: the counts of the alphabetic words in the sentences where the mask `rows` is true."""
    return np.bincount(side.words.values[np.repeat(rows, side.words.lengths) & side.is_alphabetic], minlength=size)


def _most_frequent(counts: np.ndarray) -> np.ndarray:
    return np.argsort(-counts, kind="stable")[:_FREQUENT_WORDS]


def _similarity(side: SideWords, group: np.ndarray, rest: np.ndarray, size: int) -> float:
    """How often `group` uses the most frequent words of `rest`, relative to `rest`. It is near 1 within a language."""
    in_group, in_rest = _counts(side, group, size), _counts(side, rest, size)
    common = _most_frequent(in_rest)
    return float(
        (in_group[common].sum() + 1) / (in_group.sum() + 1) * (in_rest.sum() + 1) / (in_rest[common].sum() + 1)
    )


def _may_be_mixed(side: SideWords, size: int) -> bool:
    """A cheap test before py3langid: do the sentences that lack the frequent words have frequent words of their own?"""
    words, lengths = side.words, side.words.sums(side.is_alphabetic)
    top_word = _counts(side, lengths > 0, size).argmax()
    anchors = words.sums(words.values == top_word) > 0  # These are in one language, however mixed the side is.
    is_frequent = np.isin(words.values, _most_frequent(_counts(side, anchors, size)))
    fractions = words.sums(is_frequent) / lengths.clip(1)
    suspects = (lengths >= _MIN_WORDS) & (fractions < fractions[anchors].mean() / 3)
    among_suspects, elsewhere = _counts(side, suspects, size), _counts(side, ~suspects, size)
    common = _most_frequent(among_suspects)[: _FREQUENT_WORDS // 3]
    expected = elsewhere[common] * among_suspects.sum() / (elsewhere.sum() + 1)
    return bool((among_suspects[common] >= _MIN_GROUP * (expected + 1)).sum() >= len(common) / 2)


def _foreign_groups(
    side: SideWords, other: SideWords, sentences: Sequence[str], language: str | None, size: int
) -> list[np.ndarray]:
    """For each third language, a mask of some sentences that are in it."""
    rows = np.flatnonzero(side.words.sums(side.is_alphabetic) >= _MIN_WORDS)[:_IDENTIFIED_SENTENCES]
    if len(rows) * _MAX_UNDECLARED_FRACTION < _MIN_GROUP or not _may_be_mixed(side, size):
        return []
    guesses = [py3langid.classify(sentences[row][:_IDENTIFIED_CHARACTERS])[0] for row in rows]
    labels = np.full(len(sentences), "", object)
    labels[rows] = guesses
    declared = base_language(language) if language else None
    is_recognised = guesses.count(declared or "") >= _MIN_DECLARED_FRACTION * len(rows)
    groups = []
    for label, count in sorted(Counter(guesses).items()):
        if label == declared or count < _MIN_GROUP:
            continue
        if not is_recognised and count > _MAX_UNDECLARED_FRACTION * len(rows):
            continue
        group = labels == label
        rest = labels == declared if is_recognised else ~group
        # Lists of names or terms lack the common words too, but on both sides.
        if _similarity(side, group, rest, size) < 0.5 * min(1, _similarity(other, group, rest, size)):
            groups.append(group)
    return groups


def _log_ratios(own: np.ndarray, rival: np.ndarray) -> np.ndarray:
    """[vocabulary]: log(p(word | own) / p(word | rival)), from counts. It is near 0 for a word that is rare in both."""
    own_total, rival_total = own.sum() + 1, rival.sum() + 1
    floor = 1 / min(own_total, rival_total)
    ratios = np.log((own / own_total + floor) / (rival / rival_total + floor))
    return ratios.clip(-_MAX_WORD_LOG_RATIO, _MAX_WORD_LOG_RATIO).astype(np.float32)


def _by_rival(side: SideWords, weights: np.ndarray, counted: np.ndarray | bool = True) -> np.ndarray:
    """[rivals, sentences]: the log odds that a sentence is in its own language and not in the rival."""
    return np.array([side.words.sums(row[side.words.values] * counted) for row in weights]) + _PRIOR_LOG_ODDS


def _are_copied(side: SideWords, other: SideWords) -> np.ndarray:
    """[words]: whether the pair's `other` side has the word too. `np.isin` would take ten times as long."""
    own, others = (each.words.rows() << 32 | each.words.values for each in (side, other))
    others = np.sort(np.append(others, np.iinfo(np.int64).max))
    return np.asarray(others[np.searchsorted(others, own)] == own)


def _side_log_odds(side: SideWords, other: SideWords, weights: np.ndarray) -> np.ndarray:
    """[sentences]: the log odds that the side is in its own language.

    A good translation copies markup, placeholders and names from the other side. They count against a sentence only if
    its other words are not clearly in its language, and an identifier or a URL then counts as one word.
    """
    by_all, by_uncopied = (_by_rival(side, weights, counted).min(0) for counted in (True, ~_are_copied(side, other)))
    written_words = side.spaced_words + side.words.sums(side.classes >= CharacterClass.SYLLABLE.value)
    by_all = np.maximum(by_all, _PRIOR_LOG_ODDS - _MAX_WORD_LOG_RATIO * written_words)
    return np.where(by_uncopied >= _PRIOR_LOG_ODDS + DECISIVE_LOG_RATIO, np.maximum(by_all, by_uncopied), by_all)


@dataclass(frozen=True)
class LanguageClassifier:
    """`weights` has [rivals, vocabulary] for each side. The first rival is the other side's language."""

    weights: list[np.ndarray]

    @classmethod
    def learn(
        cls, pairs: WordPairs, sentences: Sequence[Sequence[str]], languages: Sequence[str | None], size: int
    ) -> "LanguageClassifier":
        """`sentences` and `languages` have the source's and the target's. The pairs must be in a random order."""
        sides = pairs.sides
        groups = [_foreign_groups(sides[s], sides[1 - s], sentences[s], languages[s], size) for s in (0, 1)]
        own = [~np.any([np.zeros(len(pairs), bool), *each], axis=0) for each in groups]
        for s in (0, 1):
            if groups[s]:  # The sentences after the last that was identified may be in any of the languages.
                own[s][np.flatnonzero(~own[s])[-1] :] = False
        for _ in range(_ROUNDS):
            counts = [_counts(side, rows, size) for side, rows in zip(sides, own, strict=True)]
            weights = []
            for s, side in enumerate(sides):
                rivals = [counts[1 - s], *(_counts(side, group, size) for group in groups[s])]
                weights.append(np.array([_log_ratios(counts[s], rival) for rival in rivals]))
                log_odds = _by_rival(side, weights[s])
                own[s] = log_odds.min(0) > _PRIOR_LOG_ODDS / 2
                groups[s] = [~own[s] & (log_odds.argmin(0) == rival) for rival in range(1, len(rivals))]
        return cls(weights)

    def log_odds(self, pairs: WordPairs) -> np.ndarray:
        """[pairs]: the log odds that both sides are in their own languages."""
        sides = pairs.sides
        return np.asarray(np.minimum(*(_side_log_odds(sides[s], sides[1 - s], self.weights[s]) for s in (0, 1))))
