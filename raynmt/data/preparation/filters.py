"""The rule-based filters, which judge each pair alone. Tables here have `source` and `target` columns of text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raynmt.config.directions import Direction
from raynmt.config.languages import parse_language
from raynmt.config.schema import DataConfig
from raynmt.data import inputs
from raynmt.data.folder import TEXT, WORK
from raynmt.data.manifest import TextPart
from raynmt.data.parts import SIDES, byte_lengths, part_file, read_groups
from raynmt.data.preparation.rules import apply_rules
from raynmt.data.quality.scorer import ScoringInput
from raynmt.data.verdicts import EMPTY, LENGTH_RATIO, SOURCE_IN_TEST, SOURCE_IN_VALID, UNTRANSLATED, RowFilter
from raynmt.storage.location import Location

RATIO_BINS = 129
_BINS_PER_DOUBLING = 8
_SMOOTHING_BYTES = 15  # Added to both lengths, so that "Hi." may become "Bonjour à tous."
_MIN_UNTRANSLATED_WORDS = 4  # A shorter copy of the source may be a name or a number, which is a correct translation.


def ratio_histogram(table: pa.Table) -> np.ndarray:
    """[RATIO_BINS]: the pairs by the log of their length ratio. The parts' histograms add up, as medians would not."""
    source, target = byte_lengths(table)
    not_empty = (source > 0) & (target > 0)
    bins = np.rint(np.log2(target[not_empty] / source[not_empty]) * _BINS_PER_DOUBLING).astype(int) + RATIO_BINS // 2
    return np.bincount(bins.clip(0, RATIO_BINS - 1), minlength=RATIO_BINS)


def median_ratio(histogram: np.ndarray) -> float:
    """The median of target bytes over source bytes. Ratios are relative to it, so that one limit suits every script."""
    middle = int(np.searchsorted(histogram.cumsum(), histogram.sum() / 2))
    return float(2 ** ((middle - RATIO_BINS // 2) / _BINS_PER_DOUBLING))


def _drops_untranslated(data: DataConfig, direction: Direction) -> bool:
    """Between two varieties of one language, such as en-US and en-GB, most correct translations are copies."""
    if data.drop_untranslated != "auto":
        return data.drop_untranslated
    if not direction.source_lang or not direction.target_lang:
        return True
    source, target = parse_language(direction.source_lang), parse_language(direction.target_lang)
    return (source.language, source.written_in) != (target.language, target.written_in)


def filter_pairs(
    table: pa.Table, row_filter: RowFilter, median: float, max_ratio: float | None, drop_untranslated: bool = True
) -> None:
    """Drop empty pairs, untranslated ones, and those whose length ratio is far from the corpus's `median`."""
    source, target = byte_lengths(table)
    row_filter.drop(EMPTY, (source == 0) | (target == 0))
    if drop_untranslated:
        several_words = pc.count_substring(table["source"], " ").to_numpy() >= _MIN_UNTRANSLATED_WORDS - 1
        row_filter.drop(UNTRANSLATED, pc.equal(table["source"], table["target"]).to_numpy() & several_words)
    if max_ratio:
        # Both lengths are scaled halfway towards each other, so that the median pair has a ratio of 1.
        ratio = (target / median**0.5 + _SMOOTHING_BYTES) / (source * median**0.5 + _SMOOTHING_BYTES)
        row_filter.drop(LENGTH_RATIO, (ratio > max_ratio) | (ratio < 1 / max_ratio))


@dataclass(frozen=True)
class FilteredPart:
    """`table` has every row of a part, as `data.rules` rewrote it. `rule_matches` counts each rule's pairs."""

    table: pa.Table
    row_filter: RowFilter
    rule_matches: dict[str, int]


@dataclass(frozen=True)
class PairFilters:
    """Filters the `parts` of `text/` in a corpus `folder`. `length_ratios` has a median for each of `corpora`."""

    data: DataConfig
    corpora: Sequence[inputs.TrainingCorpus]
    folder: Location
    parts: Sequence[TextPart]
    length_ratios: Sequence[float]

    def apply(self, part: int) -> FilteredPart:
        """Apply the user's rules, then `filter_pairs`, and then drop what overlaps a validation or test set."""
        original, corpus = read_groups(part_file(self.folder / TEXT, part)), self.parts[part].corpus
        ruled, row_filter = apply_rules(original, self.data), RowFilter(len(original))
        for name, rule in self.data.named_rules.items():
            if rule.drop:
                row_filter.drop(name, ruled.matches[name])
        drop_untranslated = _drops_untranslated(self.data, self.corpora[corpus].direction)
        filter_pairs(ruled.table, row_filter, self.length_ratios[corpus], self.data.max_ratio, drop_untranslated)
        self._drop_overlaps(corpus, original, ruled.table, row_filter)
        return FilteredPart(ruled.table, row_filter, {name: int(rows.sum()) for name, rows in ruled.matches.items()})

    def _drop_overlaps(self, corpus: int, original: pa.Table, rewritten: pa.Table, row_filter: RowFilter) -> None:
        # A model wrote the source of a back-translation, so only its target shows that it is in one of these sets.
        compared_sides = SIDES if corpus in inputs.back_translated_corpora(self.data) else ("source",)
        for stem in inputs.evaluation_sets(self.data):
            evaluation_set = read_groups(self.folder / WORK / f"{stem}.parquet")
            for side in compared_sides:
                # Rules do not rewrite these sets, so a sentence may match as it was read, or as it was rewritten.
                for table in (original, rewritten) if self.data.rules else (original,):
                    is_in_set = pc.is_in(table[side], evaluation_set[side].combine_chunks()).to_numpy()
                    row_filter.drop(SOURCE_IN_TEST if stem == "test" else SOURCE_IN_VALID, is_in_set)

    def _read_for_scorer(self, part: int) -> pa.Table:
        filtered = self.apply(part)
        table = filtered.table
        users_scores = table["quality"] if "quality" in table.column_names else np.full(len(table), np.nan)
        sides = {side: table[side] for side in SIDES}
        return pa.table(sides | {"score": users_scores, "eligible": filtered.row_filter.kept})

    def scoring_input(self) -> ScoringInput:
        return ScoringInput(self.parts, self._read_for_scorer, [each.direction for each in self.corpora])
