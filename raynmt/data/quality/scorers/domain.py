"""How much more a pair is like the trusted pairs than like its corpus: the bilingual cross-entropy difference."""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raynmt.data.parts import read_groups, write_groups
from raynmt.data.preparation import cleaning
from raynmt.data.quality.scorers.chunks import score_in_chunks
from raynmt.data.quality.scorers.ngrams import CharacterModel, NGrams
from raynmt.storage.location import Location

LONGEST_TEXT = 1000  # In characters. So many show a line's domain as well as all of them.
_SIDES = ("source", "target")


def shortened(table: pa.Table) -> pa.Table:
    return pa.table({side: pc.utf8_slice_codeunits(table[side], 0, LONGEST_TEXT) for side in _SIDES})


def _halves(sources: list[str]) -> np.ndarray:
    """[pairs]: 0 or 1. All pairs that have one source are in one half."""
    return (cleaning.hashes(sources) % 2).astype(np.int64)


def write_samples(file: Location, trusted: pa.Table, general: pa.Table) -> None:
    """Store what the language models learn from: the trusted pairs, and each half of a sample of the corpus.

    A model finds its own text likely, so a pair is scored by the model of the half that it is not in.
    """
    trusted, general = shortened(trusted), shortened(general)
    halves = _halves(general["source"].to_pylist())
    tables = [trusted, general.filter(halves == 0), general.filter(halves == 1)]
    write_groups(file, pa.concat_tables(tables), np.cumsum([0, *map(len, tables)]).tolist())


@dataclass(frozen=True)
class _SideModels:
    trusted: CharacterModel
    first_half: CharacterModel
    second_half: CharacterModel

    def nearness(self, sentences: list[str], halves: np.ndarray) -> np.ndarray:
        """[sentences]: the cross-entropy difference of Moore and Lewis 2010, with its sign turned."""
        ngrams = NGrams.of(sentences)
        first, second = self.first_half.cross_entropies(ngrams), self.second_half.cross_entropies(ngrams)
        return np.where(halves == 0, second, first) - self.trusted.cross_entropies(ngrams)


@functools.lru_cache(maxsize=1)
def _learn(samples: Location, written_at: int) -> list[_SideModels]:
    """A worker keeps the models from one task to the next. `written_at` tells them from those of an earlier corpus."""
    tables = [read_groups(samples, [group]) for group in range(3)]
    return [_SideModels(*(CharacterModel.learn(table[side].to_pylist()) for table in tables)) for side in _SIDES]


def nearness(table: pa.Table, samples: Location) -> np.ndarray:
    """[rows]: nats for each character, summed over both sides as in Axelrod et al. 2011. NaN for a blank side."""
    source_models, target_models = _learn(samples, samples.info().mtime_ns)

    def both_sides(sources: list[str], targets: list[str]) -> np.ndarray:
        halves = _halves(sources)
        return source_models.nearness(sources, halves) + target_models.nearness(targets, halves)

    return score_in_chunks(shortened(table), both_sides)
