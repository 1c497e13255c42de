"""A part of `text/` after the checks that need only the pair itself: the user's rules, and then the simple ones."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raynmt.config.schema import DataConfig
from raynmt.data import inputs
from raynmt.data.folder import TEXT, WORK
from raynmt.data.parts import part_file, read_groups
from raynmt.data.preparation import cleaning
from raynmt.data.preparation.reading import Intake
from raynmt.data.preparation.rules import apply_rules
from raynmt.data.quality.text import Text
from raynmt.storage.location import Location


@dataclass(frozen=True)
class Screened:
    """`table` has every row of the part, mended. `rule_matches` counts the pairs that each rule dropped or changed."""

    table: pa.Table
    row_filter: cleaning.RowFilter
    rule_matches: dict[str, int]


@dataclass(frozen=True)
class Screening:
    data: DataConfig
    folder: Location
    read: Intake

    def screen(self, index: int) -> Screened:
        as_read = read_groups(part_file(self.folder / TEXT, index))
        applied, row_filter = apply_rules(as_read, self.data), cleaning.RowFilter(len(as_read))
        for name, rule in self.data.named_rules.items():
            if rule.drop:
                row_filter.drop(name, applied.touched[name])
        corpus = self.read.parts[index].corpus
        drops_untranslated = cleaning.drops_untranslated(
            self.data, inputs.training_corpora(self.data)[corpus].direction
        )
        usual_ratio = self.read.length_ratios[corpus]
        cleaning.filter_pairs(applied.table, row_filter, usual_ratio, self.data.max_ratio, drops_untranslated)
        # A model rewords the source of a back-translation, so only its target shows that it is in one of these sets.
        is_back_translated = corpus in inputs.back_translated_corpora(self.data)
        for stem in inputs.evaluation_sets(self.data):
            evaluation_set = read_groups(self.folder / WORK / f"{stem}.parquet")
            for side in ("source", "target") if is_back_translated else ("source",):
                # Rules do not mend these sets, so a sentence may be in one as it was read, or as it is now.
                for table in (as_read, applied.table) if self.data.rules else (as_read,):
                    is_in_set = pc.is_in(table[side], evaluation_set[side].combine_chunks()).to_numpy()
                    row_filter.drop("source_in_test" if stem == "test" else "source_in_valid", is_in_set)
        return Screened(applied.table, row_filter, {name: int(rows.sum()) for name, rows in applied.touched.items()})

    def _read_for_scorer(self, index: int) -> pa.Table:
        screened = self.screen(index)
        table = screened.table
        users_scores = table["quality"] if "quality" in table.column_names else np.full(len(table), np.nan)
        sides = {side: table[side] for side in ("source", "target")}
        return pa.table(sides | {"score": users_scores, "eligible": screened.row_filter.kept})

    def text_to_score(self) -> Text:
        directions = [each.direction for each in inputs.training_corpora(self.data)]
        return Text(self.read.parts, self._read_for_scorer, directions)
