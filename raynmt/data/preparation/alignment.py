"""Refusing a corpus whose sides are not aligned at all. Finding single misaligned blocks is left to the scorer.

A sentence and its translation have correlated lengths (Gale and Church 1993), in any two scripts. So in an aligned
corpus, a source's length correlates more with that of its own target than with that of a neighbouring target.
"""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raynmt.data.parts import byte_lengths
from raynmt.data.quality.records import NOT_PARALLEL, CorpusAssessment
from raynmt.errors import InputError, shell_override

_MIN_PAIRS = 40
_OFFSETS = [offset for distance in range(1, 11) for offset in (distance, -distance)]
_WINDOW_PAIRS = 100
# This fraction of a shifted corpus's windows may look aligned, where the shift undoes an earlier misalignment.
_MAX_ALIGNED_WINDOWS = 0.02
_WEAK, _STRONG = 0.25, 0.55  # Correlations. That of aligned sentences is about 0.9.
_SENTENCE_BYTES = 25  # Terms and labels are shorter, and their lengths correlate less.
_MIN_DEVIATION = 0.2  # Lengths whose logs have a smaller standard deviation are uninformative.


def _correlation(source: np.ndarray, target: np.ndarray, offset: int) -> float:
    """The correlation between the log lengths of source n and of target n + `offset`."""
    source, target = source[max(-offset, 0) : len(source) - max(offset, 0)], target[max(offset, 0) :]
    target = target[: len(source)]
    both = np.isfinite(source) & np.isfinite(target)
    if both.sum() < _MIN_PAIRS / 2 or not np.ptp(source[both]) or not np.ptp(target[both]):
        return 0.0
    return float(np.corrcoef(source[both], target[both])[0, 1])


@dataclass(frozen=True)
class _LogLengths:
    """[pairs]: the log of each side's bytes, in the files' order. A blank side has NaN."""

    source: np.ndarray
    target: np.ndarray

    @classmethod
    def of(cls, table: pa.Table) -> "_LogLengths":
        return cls(*(np.log(np.where(side > 0, side, np.nan)) for side in byte_lengths(table)))

    @property
    def pairs(self) -> int:
        return int((np.isfinite(self.source) & np.isfinite(self.target)).sum())

    def correlation(self, offset: int = 0) -> float:
        return _correlation(self.source, self.target, offset)

    def excess_correlation(self, offset: int = 0) -> float:
        """The correlation minus that at nearby offsets, which is high too if a corpus is sorted or mixes genres."""
        return self.correlation(offset) - float(np.median([self.correlation(each) for each in _OFFSETS[:6]]))

    def is_aligned_anywhere(self) -> bool:
        if self.excess_correlation() > max(0.05, 3 / math.sqrt(self.pairs)):  # Three standard errors.
            return True
        starts = range(0, len(self.source) - _WINDOW_PAIRS + 1, _WINDOW_PAIRS)
        windows = (slice(start, start + _WINDOW_PAIRS) for start in starts)
        excesses = (_LogLengths(self.source[rows], self.target[rows]).excess_correlation() for rows in windows)
        return sum(excess > _STRONG for excess in excesses) > _MAX_ALIGNED_WINDOWS * len(starts)

    def are_of_sentences(self) -> bool:
        return all(np.nanmean(side) >= math.log(_SENTENCE_BYTES) for side in (self.source, self.target))

    def vary(self) -> bool:
        return all(np.nanstd(side) >= _MIN_DEVIATION for side in (self.source, self.target))


def _sign_of_misalignment(lengths: _LogLengths, assessed: CorpusAssessment | None) -> str | None:
    """A reason to believe that the sides are not aligned, or None."""
    if not lengths.vary():
        return None
    offset = max(_OFFSETS, key=lengths.correlation)
    if lengths.excess_correlation(offset) > np.clip(8 / math.sqrt(lengths.pairs), _WEAK, _STRONG):
        return f"by their lengths, source n belongs with target n {'+' if offset > 0 else '-'} {abs(offset)}"
    # A list of terms gives the scorer nothing to learn, and if it is sorted by length, its lengths are no guide either.
    is_informative = lengths.are_of_sentences() or lengths.correlation() < _STRONG
    if is_informative and assessed and assessed.note == NOT_PARALLEL:
        return "its pairs score no better than wrongly paired ones, and their lengths do not match either"
    has_good_pairs = assessed is not None and assessed.threshold is not None
    if lengths.are_of_sentences() and lengths.correlation() < _WEAK and not has_good_pairs:
        return "the lengths of its sources and of their targets are unrelated"
    return None


def check_aligned(table: pa.Table, key: str, assessed: CorpusAssessment | None = None) -> None:
    """`table` has long runs of pairs in the files' order. `assessed` is what the scorer found, if there was one."""
    lengths = _LogLengths.of(table)
    if lengths.pairs < _MIN_PAIRS:
        return
    if (sign := _sign_of_misalignment(lengths, assessed)) and not lengths.is_aligned_anywhere():
        raise InputError(
            f"The two sides of {key} are not aligned: {sign}. Check that each source is paired with its translation. "
            f"If these are the pairs to learn from, set {shell_override('data.check_text', False)}"
        )
