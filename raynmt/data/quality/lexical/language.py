"""Whether each side is in its own language, by naive Bayes over the corpus's own words.

A side's rivals are the other side's language, and any third language that many of its sentences are in. py3langid
only proposes those. It rejects many sound sentences and knows few languages, so it never judges a pair.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raynmt.config.languages import base_language
from raynmt.data.quality.evidence import STRONG_EVIDENCE
from raynmt.data.quality.lexical.pairs import Side, WordPairs
from raynmt.data.quality.lexical.words import Kind, mix

_PRIOR_LOG_ODDS = 7.0
_MOST_PER_WORD = 3.0
_ROUNDS = 3
_IDENTIFIED_SENTENCES, _IDENTIFIED_CHARACTERS, _LEAST_WORDS = 600, 120, 5
_LEAST_GROUP = 5  # Sentences among the identified.
_LEAST_DECLARED_SHARE = 0.1
_MOST_UNDECLARED_SHARE = 0.25  # Unless a language is declared, a larger group is taken to be meant.
_COMMON_WORDS = 30


def _counts(side: Side, rows: np.ndarray, size: int) -> np.ndarray:
    """[size]: the lettered words of the sentences at which `rows` is true."""
    return np.bincount(side.words.values[np.repeat(rows, side.words.lengths) & side.is_lettered], minlength=size)


def _commonest(counts: np.ndarray) -> np.ndarray:
    return np.argsort(-counts, kind="stable")[:_COMMON_WORDS]


def _likeness(side: Side, group: np.ndarray, rest: np.ndarray, size: int) -> float:
    """How often `group` uses the commonest words of `rest`. It is near 1 within a language."""
    in_group, in_rest = _counts(side, group, size), _counts(side, rest, size)
    common = _commonest(in_rest)
    return float(
        (in_group[common].sum() + 1) / (in_group.sum() + 1) * (in_rest.sum() + 1) / (in_rest[common].sum() + 1)
    )


def _may_be_mixed(side: Side, size: int) -> bool:
    """Whether the sentences that lack the usual words have usual words of their own. It spares loading py3langid."""
    words, lengths = side.words, side.words.sums(side.is_lettered)
    commonest = _counts(side, lengths > 0, size).argmax()
    anchors = words.sums(words.values == commonest) > 0  # These are in one language, even in an even mix.
    is_usual = np.isin(words.values, _commonest(_counts(side, anchors, size)))
    shares = words.sums(is_usual) / lengths.clip(1)
    suspects = (lengths >= _LEAST_WORDS) & (shares < shares[anchors].mean() / 3)
    among_suspects, elsewhere = _counts(side, suspects, size), _counts(side, ~suspects, size)
    common = _commonest(among_suspects)[: _COMMON_WORDS // 3]
    expected = elsewhere[common] * among_suspects.sum() / (elsewhere.sum() + 1)
    return bool((among_suspects[common] >= _LEAST_GROUP * (expected + 1)).sum() >= len(common) / 2)


def _foreign_groups(
    side: Side, other: Side, sentences: Sequence[str], language: str | None, size: int
) -> list[np.ndarray]:
    """For each third language, a mask of some sentences that are in it."""
    rows = np.flatnonzero(side.words.sums(side.is_lettered) >= _LEAST_WORDS)[:_IDENTIFIED_SENTENCES]
    if len(rows) * _MOST_UNDECLARED_SHARE < _LEAST_GROUP or not _may_be_mixed(side, size):
        return []
    import py3langid  # Its model takes a second to load.

    guesses = [py3langid.classify(sentences[row][:_IDENTIFIED_CHARACTERS])[0] for row in rows]
    labels = np.full(len(sentences), "", object)
    labels[rows] = guesses
    declared = base_language(language) if language else None
    is_recognised = guesses.count(declared or "") >= _LEAST_DECLARED_SHARE * len(rows)
    groups = []
    for label, count in sorted(Counter(guesses).items()):
        if label == declared or count < _LEAST_GROUP:
            continue
        if not is_recognised and count > _MOST_UNDECLARED_SHARE * len(rows):
            continue
        group = labels == label
        rest = labels == declared if is_recognised else ~group
        # Lists of names or terms lack the common words too, but on both sides.
        if _likeness(side, group, rest, size) < 0.5 * min(1, _likeness(other, group, rest, size)):
            groups.append(group)
    return groups


def _log_ratios(own: np.ndarray, rival: np.ndarray) -> np.ndarray:
    """[size]: log(p(word | own) / p(word | rival)), from counts. It is near 0 for a word that is rare in both."""
    own_total, rival_total = own.sum() + 1, rival.sum() + 1
    floor = 1 / min(own_total, rival_total)
    ratios = np.log((own / own_total + floor) / (rival / rival_total + floor))
    return ratios.clip(-_MOST_PER_WORD, _MOST_PER_WORD).astype(np.float32)


def _by_rival(side: Side, weights: np.ndarray, counted: np.ndarray | bool = True) -> np.ndarray:
    """[rivals, sentences]: the log odds that a sentence is in its own language and not in the rival."""
    return np.array([side.words.sums(row[side.words.values] * counted) for row in weights]) + _PRIOR_LOG_ODDS


def _side_log_odds(side: Side, other: Side, weights: np.ndarray) -> np.ndarray:
    """[sentences]: that the side is in its own language.

    Markup, placeholders and names are rightly copied from the other side. They count against a sentence only if its
    other words do not speak for its language, and an identifier or a URL then counts as one word.
    """
    own, others = (
        mix(each.words.rows().astype(np.uint64)) + each.words.values.astype(np.uint64) for each in (side, other)
    )
    by_all, by_uncopied = (_by_rival(side, weights, counted).min(0) for counted in (True, ~np.isin(own, others)))
    written_words = side.spaced_words + side.words.sums(side.kinds >= Kind.SYLLABLE.value)
    by_all = np.maximum(by_all, _PRIOR_LOG_ODDS - _MOST_PER_WORD * written_words)
    return np.where(by_uncopied >= _PRIOR_LOG_ODDS + STRONG_EVIDENCE, np.maximum(by_all, by_uncopied), by_all)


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
        """[pairs]: that both sides are in their languages."""
        sides = pairs.sides
        return np.asarray(np.minimum(*(_side_log_odds(sides[s], sides[1 - s], self.weights[s]) for s in (0, 1))))
