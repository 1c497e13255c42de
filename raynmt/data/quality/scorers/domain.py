"""Domain relevance: the bilingual cross-entropy difference between the trusted pairs and the general corpus."""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raynmt.data.hashing import text_hashes
from raynmt.data.parts import SIDES, read_groups, write_groups
from raynmt.data.quality.scorers.character_lm import CharacterModel, CharacterNGrams
from raynmt.data.quality.scorers.chunks import score_in_chunks
from raynmt.storage.location import Location

MAX_CHARACTERS = 1000  # The start of a longer line shows its domain well enough.


def truncated(table: pa.Table) -> pa.Table:
    return pa.table({side: pc.utf8_slice_codeunits(table[side], 0, MAX_CHARACTERS) for side in SIDES})


def _folds(sources: list[str]) -> np.ndarray:
    """[pairs]: the fold of each pair, 0 or 1. Pairs with the same source are in the same fold."""
    return (text_hashes(sources) % 2).astype(np.int64)


def write_samples(file: Location, trusted: pa.Table, general: pa.Table) -> None:
    """Store the language models' training text: the trusted pairs, and two folds of a sample of the general corpus.

    A model overrates its own training text, so each pair is scored by the model of the other fold.
    """
    trusted, general = truncated(trusted), truncated(general)
    folds = _folds(general["source"].to_pylist())
    tables = [trusted, general.filter(folds == 0), general.filter(folds == 1)]
    write_groups(file, pa.concat_tables(tables), np.cumsum([0, *map(len, tables)]).tolist())


@dataclass(frozen=True)
class _SideModels:
    trusted: CharacterModel
    first_fold: CharacterModel
    second_fold: CharacterModel

    def relevance(self, sentences: list[str], folds: np.ndarray) -> np.ndarray:
        """[sentences]: the cross-entropy difference of Moore and Lewis 2010, negated so that higher is better."""
        ngrams = CharacterNGrams.of(sentences)
        first, second = self.first_fold.cross_entropies(ngrams), self.second_fold.cross_entropies(ngrams)
        return np.where(folds == 0, second, first) - self.trusted.cross_entropies(ngrams)


@functools.lru_cache(maxsize=1)
def _learn(samples: Location, written_at: int) -> list[_SideModels]:
    """A worker caches the models between tasks. `written_at` is in the key, since a new corpus may reuse the path."""
    tables = [read_groups(samples, [group]) for group in range(3)]
    return [_SideModels(*(CharacterModel.learn(table[side].to_pylist()) for table in tables)) for side in SIDES]


def relevance(table: pa.Table, samples: Location) -> np.ndarray:
    """[rows]: nats per character, summed over both sides as in Axelrod et al. 2011. NaN for a blank side."""
    source_models, target_models = _learn(samples, samples.info().mtime_ns)

    def both_sides(sources: list[str], targets: list[str]) -> np.ndarray:
        folds = _folds(sources)
        return source_models.relevance(sources, folds) + target_models.relevance(targets, folds)

    return score_in_chunks(truncated(table), both_sides)
