"""What the default scorer learns from one corpus, and how it weighs a pair.

Each kind of fault has a `Contrast`, fitted against pairs that are spoilt in that way on purpose. They are fitted in
turn, each on the pairs that those before it passed.
"""

import dataclasses
import random
from dataclasses import dataclass

import numpy as np

from raynmt.corpus.quality.contrast import Contrast, fit_contrast
from raynmt.corpus.quality.evidence import Evidence
from raynmt.corpus.quality.features import Measures
from raynmt.corpus.quality.language import Languages
from raynmt.corpus.quality.pairs import Pairs
from raynmt.corpus.quality.words import mix

_MAX_LINKS = 25_000_000  # In the pairs that are learnt from. It bounds the memory.
_CONTRASTED_PAIRS = 4000

Sentences = tuple[list[str], list[str]]


def _take(sentences: Sentences, rows: np.ndarray) -> Sentences:
    return [sentences[0][row] for row in rows], [sentences[1][row] for row in rows]


def _distinct_rows(pairs: Pairs) -> np.ndarray:
    """One row for each distinct pair with words on both sides, in the order of their hashes, up to `_MAX_LINKS`."""
    _, rows = np.unique(mix(pairs.source.fingerprints()) + pairs.target.fingerprints(), return_index=True)
    rows = rows[pairs.link_counts[rows] > 0]
    return rows[np.cumsum(pairs.link_counts[rows]) <= _MAX_LINKS]


def _partners(pairs: Pairs, places: np.ndarray) -> np.ndarray:
    """[pairs]: the next pair in the file that has the same fold and another source. `places` orders the file.

    A neighbour has the same subject, as a misaligned sentence does. Within a fold, its words are as unseen as the
    pair's own.
    """
    order = np.lexsort((places, pairs.folds))
    firsts = np.flatnonzero(np.diff(pairs.source.fingerprints()[order])) + 1
    partners = np.empty_like(order)
    partners[order] = order[np.append(firsts, 0)[np.searchsorted(firsts, np.arange(len(order)), "right")]]
    return partners


def _halves(sentence: str) -> tuple[str, str]:
    middle = len(sentence) // 2
    space = sentence.find(" ", max(0, middle - 4), middle + 8)
    cut = middle if space < 0 else space
    return sentence[:cut], sentence[cut:]


def _half_replaced(sentences: Sentences, others: Sentences) -> Sentences:
    """In turn, each half of each side is replaced with that of the other pair."""
    spoilt = list(sentences[0]), list(sentences[1])
    for row in range(len(sentences[0])):
        side, half = divmod(row % 4, 2)
        own, other = _halves(sentences[side][row]), _halves(others[side][row])
        spoilt[side][row] = own[0] + other[1] if half else other[0] + own[1]
    return spoilt


def _shuffled(sentences: list[str]) -> list[str]:
    generator = random.Random(0)
    return [" ".join(sorted(sentence.split(), key=lambda _: generator.random())) for sentence in sentences]


@dataclass(frozen=True)
class Model:
    """`vocabulary` has the words' hashes, and `shuffled` a contrast for each side."""

    vocabulary: np.ndarray
    languages: Languages
    measures: Measures
    shuffled: list[Contrast]
    misaligned: Contrast
    half_wrong: Contrast
    distinct_pairs: int

    @classmethod
    def learn(cls, sentences: Sentences, languages: tuple[str | None, str | None]) -> "Model | None":
        """None if there is no pair to learn from."""
        pairs = Pairs.of(*sentences)
        places = _distinct_rows(pairs)
        pairs, sentences = pairs.take(places), _take(sentences, places)
        partners = _partners(pairs, places)
        vocabulary = np.unique(np.append(pairs.source.words.values, pairs.target.words.values))
        pairs, size = pairs.numbered(vocabulary), len(vocabulary) + 1
        identifier = Languages.learn(pairs, sentences, languages, size)
        rows = np.flatnonzero(identifier.log_odds(pairs) > 0)
        if not len(rows):
            return None
        measures, distinct_pairs = Measures.learn(pairs.take(rows), size), len(rows)

        def made(spoilt: Sentences, folds: np.ndarray) -> Pairs:
            return dataclasses.replace(Pairs.of(*spoilt).numbered(vocabulary), folds=folds)

        rows = rows[:_CONTRASTED_PAIRS]
        real, (sources, targets) = pairs.take(rows), _take(sentences, rows)
        spoilt = made((_shuffled(sources), _shuffled(targets)), real.folds)
        orders = [measures.of_order(real, side) for side in (0, 1)]
        shuffled = [fit_contrast(orders[side], measures.of_order(spoilt, side), unsigned=1) for side in (0, 1)]

        rows = rows[(shuffled[0].log_odds(orders[0]) > 0) & (shuffled[1].log_odds(orders[1]) > 0)]
        real = pairs.take(rows)
        meaning = measures.of_meaning(real)
        spoilt = dataclasses.replace(real, target=pairs.target.take(partners[rows]))
        misaligned = fit_contrast(meaning, measures.of_meaning(spoilt), unsigned=1)

        passed = misaligned.log_odds(meaning) > 0
        spoilt = made(
            _half_replaced(_take(sentences, rows[passed]), _take(sentences, partners[rows[passed]])), real.folds[passed]
        )
        half_wrong = fit_contrast(meaning[passed], measures.of_meaning(spoilt), unsigned=1)
        return cls(vocabulary, identifier, measures, shuffled, misaligned, half_wrong, distinct_pairs)

    def weigh(self, sources: list[str], targets: list[str]) -> Evidence:
        pairs = Pairs.of(sources, targets).numbered(self.vocabulary)
        meaning, language = self.measures.of_meaning(pairs), self.languages.log_odds(pairs)
        orders = [contrast.log_odds(self.measures.of_order(pairs, side)) for side, contrast in enumerate(self.shuffled)]
        # The odds of the faults add up. Language and order are only ever held against a pair: among good pairs they
        # would favour stock phrases, and say nothing of the translation.
        faults = [
            self.half_wrong.log_odds(meaning),
            *(np.where(odds < 0, odds, np.inf) for odds in (language, *orders)),
        ]
        return Evidence(
            log_ratios=np.where(pairs.link_counts > 0, self.misaligned.log_ratios(meaning), np.nan),
            other_log_odds=-np.logaddexp.reduce(np.negative(faults)),
            wrong_language=language < 0,
        )
