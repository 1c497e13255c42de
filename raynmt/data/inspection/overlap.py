"""The overlap of each validation or test set with the training corpora."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raynmt.data.corpus import PreparedCorpus
from raynmt.data.inspection.examples import ExamplePair, for_display
from raynmt.data.manifest import key_of_set
from raynmt.data.verdicts import HELD_OUT, KEPT, has_verdict

_EXAMPLES = 5


def _fold(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Lower-case the texts, and keep only letters, marks and digits. A text without any of those becomes null."""
    texts = pc.replace_substring_regex(pc.utf8_lower(texts), r"[^\pL\pM\pN]+", "")
    return pc.if_else(pc.equal(texts, ""), pa.scalar(None, pa.string()), texts)


@dataclass(frozen=True)
class NearDuplicate:
    """A source of the set, and a kept pair whose source is nearly the same."""

    source: str
    kept: ExamplePair


class Overlap:
    """Each array is [the set's pairs].

    `same_source` marks the pairs whose source is in a corpus. Those training pairs are dropped, so they do no harm.
    `near_source` and `same_target` mark the pairs that a kept pair resembles, which inflates the set's score.
    """

    def __init__(self, key: str, table: pa.Table, is_held_out: bool) -> None:
        self.key, self.pairs, self.is_held_out = key, len(table), is_held_out
        self._table, self._folded_sources = table, _fold(table["source"])
        self.same_source, self.near_source, self.same_target = np.zeros((3, len(table)), bool)
        self.examples: list[NearDuplicate] = []

    def add(self, sources: pa.ChunkedArray, kept: pa.Table, folded_sources: pa.ChunkedArray) -> None:
        self.same_source |= _is_in(self._table["source"], sources)
        self.same_target |= _is_in(self._table["target"], kept["target"])
        is_near = _is_in(self._folded_sources, folded_sources)
        for row in np.flatnonzero(is_near & ~self.near_source)[: _EXAMPLES - len(self.examples)].tolist():
            example = ExamplePair.at(kept, pc.index(folded_sources, self._folded_sources[row]).as_py())
            self.examples.append(NearDuplicate(for_display(self._table["source"][row].as_py()), example))
        self.near_source |= is_near


def _is_in(few: pa.ChunkedArray, many: pa.ChunkedArray) -> np.ndarray:
    """[few]: whether each is among the many. Only the few are put in a hash table."""
    shared = many.filter(pc.is_in(many, few.combine_chunks(), skip_nulls=True))
    return pc.is_in(few, shared.combine_chunks(), skip_nulls=True).to_numpy()


class Overlaps:
    def __init__(self, corpus: PreparedCorpus) -> None:
        is_held_out = any(HELD_OUT in each.verdicts for each in corpus.manifest.corpora)
        self._bitexts, self.sets = corpus.manifest.bitexts, []
        for stem in corpus.manifest.set_sizes:
            table = pa.table(list(corpus.text(stem) or ()), ["source", "target"])
            self.sets.append(Overlap(key_of_set(stem), table, is_held_out and stem == "valid"))

    def add(self, verdicts: pa.Table, corpus: int) -> None:
        """A bitext is compared in each direction that it serves."""
        for is_backward in self._bitexts[corpus].directions if self._bitexts else [False]:
            table = verdicts.rename_columns({"source": "target", "target": "source"}) if is_backward else verdicts
            kept = table.filter(has_verdict(table, KEPT))
            folded_sources = _fold(kept["source"])
            for each in self.sets:
                each.add(table["source"], kept, folded_sources)
