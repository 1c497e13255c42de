"""Nearness to a small corpus of the wanted kind, among the pairs whose sides translate each other."""

from __future__ import annotations

import functools
import logging
import random
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from raynmt.config.schema import Corpus, DataConfig
from raynmt.corpus import cleaning, readers
from raynmt.corpus.parts import Mapper, read_groups, write_groups
from raynmt.corpus.quality.scorer import LexicalScorer
from raynmt.corpus.quality.text import Text
from raynmt.errors import InputError
from raynmt.scorers.chunks import score_in_chunks
from raynmt.scorers.ngrams import CharacterModel, NGrams
from raynmt.storage import Location

log = logging.getLogger(__name__)
_SIDES = ("source", "target")
_FEWEST_PAIRS, _MOST_PAIRS = 10, 20_000
_LONGEST_TEXT = 1000  # In characters. So many show a line's domain as well as all of them.
_SAMPLES = "fit/domain-samples.parquet"  # Three row groups: the trusted pairs, and one from each half of the corpus.


def _as_table(pairs: list[tuple[str, str]]) -> pa.Table:
    return pa.table(
        {side: pa.array([pair[n][:_LONGEST_TEXT] for pair in pairs], pa.string()) for n, side in enumerate(_SIDES)}
    )


def _read_trusted(corpus: Corpus, data: DataConfig) -> pa.Table:
    """The pairs, or a reservoir sample of them if they are many."""
    sample: list[tuple[str, str]] = []
    generator, count = random.Random(0), 0
    for count, pair in enumerate(filter(all, readers.read_pairs(corpus, data, "quality.trusted")), 1):
        if count <= _MOST_PAIRS:
            sample.append(pair)
        elif (place := generator.randrange(count)) < _MOST_PAIRS:
            sample[place] = pair
    if count < _FEWEST_PAIRS:
        raise InputError(
            f"quality.trusted has too few pairs to learn from: {count}. "
            f"Give at least {_FEWEST_PAIRS}, and some hundreds if you can."
        )
    if count > _MOST_PAIRS:
        log.info("quality.trusted: learning from a sample of %s of its %s pairs", f"{_MOST_PAIRS:,}", f"{count:,}")
    return _as_table(sample)


def _halves(sources: list[str]) -> np.ndarray:
    """[pairs]: 0 or 1. All pairs that have one source are in one half."""
    return (cleaning.hashes(sources) % 2).astype(np.int64)


def _sample_corpus(text: Text, wanted: int) -> list[pa.Table]:
    """About `wanted` pairs from each half of the corpus."""
    generator, chance = np.random.default_rng(0), 2 * wanted / text.pairs
    pairs: list[tuple[str, str]] = []
    for part in range(len(text.parts)):
        table = text.read(part)
        table = table.filter(table["eligible"].to_numpy() & (generator.random(len(table)) < chance))
        pairs += zip(table["source"].to_pylist(), table["target"].to_pylist(), strict=True)
    halves = _halves([source for source, _ in pairs])
    return [_as_table(pairs).filter(halves == half) for half in (0, 1)]


@dataclass(frozen=True)
class _Domains:
    """One side's language models. A pair is compared with the half of the corpus that it is not in."""

    trusted: CharacterModel
    halves: tuple[CharacterModel, CharacterModel]

    def nearness(self, sentences: list[str], halves: np.ndarray) -> np.ndarray:
        """[sentences]: the cross-entropy difference of Moore and Lewis 2010, with its sign turned."""
        ngrams = NGrams.of([sentence[:_LONGEST_TEXT] for sentence in sentences])
        first, second = (model.cross_entropies(ngrams) for model in self.halves)
        return np.where(halves == 0, second, first) - self.trusted.cross_entropies(ngrams)


@functools.lru_cache(maxsize=1)
def _learn(samples: Location, written_at: int) -> list[_Domains]:
    """A worker keeps the models from one task to the next. `written_at` tells them from those of an earlier corpus."""
    tables = [read_groups(samples, [group]) for group in range(3)]
    models = [[CharacterModel.learn(table[side].to_pylist()) for table in tables] for side in _SIDES]
    return [_Domains(trusted, (first, second)) for trusted, first, second in models]


@dataclass(frozen=True)
class TrustedScorer:
    trusted: pa.Table
    lexical: LexicalScorer = field(default_factory=LexicalScorer)
    name: str = "trusted"

    @classmethod
    def open(cls, corpus: Corpus, data: DataConfig) -> TrustedScorer:
        return cls(_read_trusted(corpus, data))

    def fit(self, text: Text, mapper: Mapper, work: Location) -> None:
        self.lexical.fit(text, mapper, work)
        if not (work / _SAMPLES).exists():
            # Models that learnt from equally many pairs are equally sure of themselves.
            tables = [self.trusted, *_sample_corpus(text, len(self.trusted))]
            write_groups(work / _SAMPLES, pa.concat_tables(tables), np.cumsum([0, *map(len, tables)]).tolist())

    def nearness(self, table: pa.Table, work: Location) -> np.ndarray:
        """[rows]: the sum over both sides (Axelrod et al. 2011). Above 0, a pair is more like the trusted ones."""
        source_models, target_models = _learn(work / _SAMPLES, (work / _SAMPLES).info().mtime_ns)

        def both_sides(sources: list[str], targets: list[str]) -> np.ndarray:
            halves = _halves(sources)
            return source_models.nearness(sources, halves) + target_models.nearness(targets, halves)

        return score_in_chunks(table, both_sides)

    def score(self, table: pa.Table, part: int, work: Location) -> np.ndarray:
        return self.nearness(table, work) + np.nan_to_num(self.lexical.score(table, part, work))
