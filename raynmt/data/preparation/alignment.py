"""Refusing a corpus whose sides are not aligned at all. Blocks of misaligned pairs are the scorer's to find.

A sentence and its translation have like lengths (Gale and Church 1993), in any two scripts. So in an aligned corpus the
lengths of a source and of its own target correlate more than those of a source and of a neighbour's target.
"""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raynmt.data.quality.records import NO_TRANSLATIONS, CorpusAssessment
from raynmt.errors import InputError, shell_override

_FEWEST_PAIRS = 40
_OFFSETS = [offset for distance in range(1, 11) for offset in (distance, -distance)]
_WINDOW_PAIRS = 100
_FEW_WINDOWS = 0.02  # In so many, a shift may undo one that a noisy corpus had already.
_WEAK, _STRONG = 0.25, 0.55  # Correlations. That of aligned sentences is about 0.9.
_SENTENCE_BYTES = 25  # Terms and labels are shorter, and their lengths say less.
_LEAST_SPREAD = 0.2  # The standard deviation of the log of the lengths, under which they say nothing.


def _correlation(source: np.ndarray, target: np.ndarray, offset: int) -> float:
    """Of the lengths of each source n and of target n + `offset`."""
    source, target = source[max(-offset, 0) : len(source) - max(offset, 0)], target[max(offset, 0) :]
    target = target[: len(source)]
    both = np.isfinite(source) & np.isfinite(target)
    if both.sum() < _FEWEST_PAIRS / 2 or not np.ptp(source[both]) or not np.ptp(target[both]):
        return 0.0
    return float(np.corrcoef(source[both], target[both])[0, 1])


@dataclass(frozen=True)
class _Lengths:
    """[pairs]: the log of each side's bytes, in the files' order. A blank side has NaN."""

    source: np.ndarray
    target: np.ndarray

    @classmethod
    def of(cls, table: pa.Table) -> "_Lengths":
        lengths = (pc.binary_length(table[side]).to_numpy() for side in ("source", "target"))
        return cls(*(np.log(np.where(side > 0, side, np.nan)) for side in lengths))

    @property
    def pairs(self) -> int:
        return int((np.isfinite(self.source) & np.isfinite(self.target)).sum())

    def correlation(self, offset: int = 0) -> float:
        return _correlation(self.source, self.target, offset)

    def advantage(self, offset: int = 0) -> float:
        """Over wrong pairings, which correlate too where a corpus is sorted or has documents of different kinds."""
        return self.correlation(offset) - float(np.median([self.correlation(each) for each in _OFFSETS[:6]]))

    def is_aligned_anywhere(self) -> bool:
        if self.advantage() > max(0.05, 3 / math.sqrt(self.pairs)):  # Three standard errors.
            return True
        starts = range(0, len(self.source) - _WINDOW_PAIRS + 1, _WINDOW_PAIRS)
        windows = (slice(start, start + _WINDOW_PAIRS) for start in starts)
        aligned = sum(_Lengths(self.source[rows], self.target[rows]).advantage() > _STRONG for rows in windows)
        return aligned > _FEW_WINDOWS * len(starts)

    def are_of_sentences(self) -> bool:
        return all(np.nanmean(side) >= math.log(_SENTENCE_BYTES) for side in (self.source, self.target))

    def vary(self) -> bool:
        return all(np.nanstd(side) >= _LEAST_SPREAD for side in (self.source, self.target))


def _evidence(lengths: _Lengths, assessed: CorpusAssessment | None) -> str | None:
    """What shows that the sides are not aligned, if anything does."""
    if not lengths.vary():
        return None
    offset = max(_OFFSETS, key=lengths.correlation)
    if lengths.advantage(offset) > np.clip(8 / math.sqrt(lengths.pairs), _WEAK, _STRONG):
        return f"by their lengths, source n belongs with target n {'+' if offset > 0 else '-'} {abs(offset)}"
    # A list of terms gives the scorer nothing to learn, and if it is sorted by length, its lengths say nothing either.
    is_telling = lengths.are_of_sentences() or lengths.correlation() < _STRONG
    if is_telling and assessed and assessed.note == NO_TRANSLATIONS:
        return "its pairs score no better than wrongly paired ones, and their lengths do not match either"
    has_good_pairs = assessed is not None and assessed.threshold is not None
    if lengths.are_of_sentences() and lengths.correlation() < _WEAK and not has_good_pairs:
        return "the lengths of its sources and of their targets are unrelated"
    return None


def check_aligned(table: pa.Table, key: str, assessed: CorpusAssessment | None = None) -> None:
    """`table` has long runs of pairs in the files' order. `assessed` is what the scorer found, if there was one."""
    lengths = _Lengths.of(table)
    if lengths.pairs < _FEWEST_PAIRS:
        return
    if (evidence := _evidence(lengths, assessed)) and not lengths.is_aligned_anywhere():
        raise InputError(
            f"The two sides of {key} are not aligned: {evidence}. Check that each line faces its translation. "
            f"If these are the pairs to learn from, set {shell_override('data.check_text', False)}"
        )
