"""Nearness to a small corpus of the wanted kind, on top of the default scorer.

Nearness looks at each side alone, so by itself it would rank a misaligned pair of the right domain first. Here a pair
is good if the default scorer says so and it is in the domain, much as Junczys-Dowmunt 2018 multiplies his two scores.
"""

from __future__ import annotations

import dataclasses
import functools
import logging
import random
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from raynmt.config.schema import Corpus, DataConfig
from raynmt.data import formats
from raynmt.data.parts import Mapper
from raynmt.data.quality.calibration import calibrate
from raynmt.data.quality.evidence import Evidence, Prior
from raynmt.data.quality.scorer import LexicalScorer
from raynmt.data.quality.scorers import domain
from raynmt.data.quality.text import Text
from raynmt.errors import InputError
from raynmt.storage import records
from raynmt.storage.location import Location

log = logging.getLogger(__name__)
_FEWEST_PAIRS, _MOST_PAIRS = 10, 20_000  # Of the trusted corpus.
_PAIRS_FOR_CUT = 10_000
_PAIRS_FOR_LEXICON, _FEWEST_OF_A_PART = 160_000, 10_000  # No fewer than the default scorer takes.
_LEAST_LOG_ODDS = 1.0  # That a pair is in the domain, in a corpus without a cut.
_SAMPLES, _CUTS = "fit/domain.parquet", "fit/domain.json"


@dataclass(frozen=True)
class _Cuts:
    """Each corpus's nearness at the valley between two domains, or None if it has none. And each part's corpus."""

    of_corpus: list[float | None]
    corpus_of_part: list[int]


def _read_trusted(corpus: Corpus, data: DataConfig) -> pa.Table:
    """The pairs, or a reservoir sample of them if they are many."""
    sample: list[dict[str, str]] = []
    generator, count = random.Random(0), 0
    pairs = formats.read_pairs(corpus, formats.ReadOptions.from_config(data, "quality.trusted"))
    for count, (source, target) in enumerate(filter(all, pairs), 1):
        pair = {"source": source[: domain.LONGEST_TEXT], "target": target[: domain.LONGEST_TEXT]}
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
    return pa.Table.from_pylist(sample)


def _sample(text: Text, wanted: int, corpus: int | None = None) -> pa.Table:
    """About `wanted` distinct eligible pairs of one corpus, or of all."""
    parts = [index for index, part in enumerate(text.parts) if corpus in (None, part.corpus)]
    generator, chance = np.random.default_rng(0), wanted / sum(text.parts[part].pairs for part in parts)
    tables = []
    for part in parts:
        table = text.read(part)
        is_drawn = table["eligible"].to_numpy() & (generator.random(len(table)) < chance)
        tables.append(domain.shortened(table.filter(is_drawn)))
    return pa.concat_tables(tables).group_by(["source", "target"], use_threads=False).aggregate([])


def _read_by_nearness(text: Text, work: Location, part: int) -> pa.Table:
    """A sample of the part's eligible pairs, in order of nearness.

    The default scorer learns what is misaligned by giving sources their neighbours' targets. If the neighbours were of
    other domains, any two sentences of one domain would pass for a translation.
    """
    table = text.read(part)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(table["eligible"].to_numpy()))
    parts_of_corpus = sum(each.corpus == text.parts[part].corpus for each in text.parts)
    table = table.take(rows[: max(_PAIRS_FOR_LEXICON // parts_of_corpus, _FEWEST_OF_A_PART)])
    return table.take(np.argsort(domain.nearness(table, work / _SAMPLES), kind="stable"))


def _find_cut(nearness: np.ndarray) -> float | None:
    calibration = calibrate(nearness, repaired=np.zeros(0))
    if calibration.prior.note:
        return None
    return float(np.interp(-calibration.prior.log_odds, calibration.log_ratios, calibration.scores))


@dataclass(frozen=True)
class TrustedScorer:
    """A `CalibratedScorer`, so that blocks and wrong languages are found as they are by default."""

    trusted: pa.Table
    lexical: LexicalScorer = field(default_factory=LexicalScorer)
    name: str = "trusted"

    @classmethod
    def open(cls, corpus: Corpus, data: DataConfig) -> TrustedScorer:
        return cls(_read_trusted(corpus, data))

    def fit(self, text: Text, mapper: Mapper, work: Location) -> None:
        if not (work / _CUTS).exists():
            mapper(functools.partial(self._fit_domain, text, work), [0])
        by_domain = dataclasses.replace(text, read=functools.partial(_read_by_nearness, text, work))
        self.lexical.fit(by_domain, mapper, work)

    def _fit_domain(self, text: Text, work: Location, _: int) -> None:
        # Each half is as large as the trusted corpus, so that all three models are equally sure of themselves.
        domain.write_samples(work / _SAMPLES, self.trusted, _sample(text, 2 * len(self.trusted)))
        samples = (_sample(text, _PAIRS_FOR_CUT, corpus) for corpus in range(text.corpora))
        cuts = [_find_cut(domain.nearness(sample, work / _SAMPLES)) for sample in samples]
        (work / _CUTS).write_json(records.to_json(_Cuts(cuts, [part.corpus for part in text.parts])))

    def prior(self, corpus: int, work: Location) -> Prior:
        return self.lexical.prior(corpus, work)

    def weigh(self, table: pa.Table, corpus: int, work: Location) -> Evidence:
        evidence = self.lexical.weigh(table, corpus, work)
        nearness = np.nan_to_num(domain.nearness(table, work / _SAMPLES))
        cut = (work / _CUTS).read_record(_Cuts).of_corpus[corpus]
        # Without a cut the odds stay well above even, so nearness orders the good pairs and condemns none of them.
        in_domain = _LEAST_LOG_ODDS + np.logaddexp(0, nearness) if cut is None else nearness - cut
        return dataclasses.replace(
            evidence,
            other_log_odds=-np.logaddexp(-evidence.other_log_odds, -in_domain),
            is_suspect=evidence.is_suspect | (in_domain < 0),
        )

    def score(self, table: pa.Table, part: int, work: Location) -> np.ndarray:
        corpus = (work / _CUTS).read_record(_Cuts).corpus_of_part[part]
        return self.weigh(table, corpus, work).log_odds(self.prior(corpus, work).log_odds)
