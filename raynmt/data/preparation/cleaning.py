"""Which training pairs are dropped, and why. Tables here have `source` and `target` columns of text."""

import hashlib
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raynmt.config.directions import Direction
from raynmt.config.languages import parse_language
from raynmt.config.schema import DataConfig

KEPT = "kept"  # The verdict on a pair that is trained on.
RATIO_BINS = 129
_BINS_PER_DOUBLING = 8
_SMOOTHING_BYTES = 15  # Added to both lengths, so that "Hi." may become "Bonjour à tous."
_UNTRANSLATED_WORDS = 4  # Names and numbers rightly stay as they are.


def hashes(texts: list[str]) -> np.ndarray:
    """[texts]: a 64-bit hash of each, which is the same on every machine."""
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def _byte_lengths(table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    return pc.binary_length(table["source"]).to_numpy(), pc.binary_length(table["target"]).to_numpy()


def ratio_histogram(table: pa.Table) -> np.ndarray:
    """[RATIO_BINS]: the pairs by the log of their length ratio. Histograms add up, so a median needs no sorting."""
    source, target = _byte_lengths(table)
    not_empty = (source > 0) & (target > 0)
    bins = np.rint(np.log2(target[not_empty] / source[not_empty]) * _BINS_PER_DOUBLING).astype(int) + RATIO_BINS // 2
    return np.bincount(bins.clip(0, RATIO_BINS - 1), minlength=RATIO_BINS)


def median_ratio(histogram: np.ndarray) -> float:
    """The median of target bytes over source bytes. Measuring pairs against it treats every script alike."""
    middle = int(np.searchsorted(histogram.cumsum(), histogram.sum() / 2))
    return float(2 ** ((middle - RATIO_BINS // 2) / _BINS_PER_DOUBLING))


class RowFilter:
    """Marks rows to drop, and counts each under the first reason that applies."""

    def __init__(self, rows: int) -> None:
        self.dropped: Counter[str] = Counter()
        self._verdicts = [KEPT]
        self._verdict_of_row = np.zeros(rows, np.int32)

    @property
    def kept(self) -> np.ndarray:
        """[rows]."""
        return np.asarray(self._verdict_of_row == 0)

    def drop(self, reason: str, rows: np.ndarray) -> None:
        rows = rows & self.kept
        if count := int(rows.sum()):
            self.dropped[reason] += count
            self._verdict_of_row[rows] = len(self._verdicts)
            self._verdicts.append(reason)

    def verdicts(self) -> pa.Array:
        """[rows]: `KEPT`, or the reason."""
        return pa.array(self._verdicts).take(self._verdict_of_row)


def drops_untranslated(data: DataConfig, direction: Direction) -> bool:
    """Between two varieties of one language, such as en-US and en-GB, most sentences rightly stay as they are."""
    if data.drop_untranslated != "auto":
        return data.drop_untranslated
    if not direction.source_lang or not direction.target_lang:
        return True
    source, target = parse_language(direction.source_lang), parse_language(direction.target_lang)
    return (source.language, source.written_in) != (target.language, target.written_in)


def filter_pairs(
    table: pa.Table, row_filter: RowFilter, usual_ratio: float, max_ratio: float | None, drop_untranslated: bool = True
) -> None:
    """Apply the rules that look at one pair alone. `usual_ratio` is the corpus's `median_ratio`."""
    source, target = _byte_lengths(table)
    row_filter.drop("empty", (source == 0) | (target == 0))
    if drop_untranslated:
        several_words = pc.count_substring(table["source"], " ").to_numpy() >= _UNTRANSLATED_WORDS - 1
        row_filter.drop("untranslated", pc.equal(table["source"], table["target"]).to_numpy() & several_words)
    if max_ratio:
        # Both lengths are scaled halfway towards each other, so that a usual pair has a ratio of 1.
        ratio = (target / usual_ratio**0.5 + _SMOOTHING_BYTES) / (source * usual_ratio**0.5 + _SMOOTHING_BYTES)
        row_filter.drop("length_ratio", (ratio > max_ratio) | (ratio < 1 / max_ratio))
