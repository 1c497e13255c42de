"""The `trusted` scorer: the lexical scorer, combined with domain relevance to a small in-domain corpus.

Relevance looks at each side alone, so by itself it would rank a misaligned in-domain pair first. Here a pair is good if
the lexical scorer says so and it is in the domain, much as Junczys-Dowmunt 2018 multiplies adequacy by a domain score.
"""

import dataclasses
import functools
import logging
import random
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from raynmt.config.schema import Config, Corpus, DataConfig
from raynmt.data import formats
from raynmt.data.parts import Mapper
from raynmt.data.quality.calibration import calibrate
from raynmt.data.quality.scorer import CalibratedScores, Prior, ScoringInput, shuffled_eligible_rows
from raynmt.data.quality.scorers import domain
from raynmt.data.quality.scorers.lexical.scorer import LexicalScorer
from raynmt.errors import InputError
from raynmt.storage import records
from raynmt.storage.location import Location

log = logging.getLogger(__name__)
_MIN_TRUSTED_PAIRS, _MAX_TRUSTED_PAIRS = 10, 20_000
_PAIRS_FOR_THRESHOLD = 10_000
_PAIRS_FOR_LEXICON, _MIN_PAIRS_PER_PART = 160_000, 10_000  # At least as many as the lexical scorer samples.
_MIN_IN_DOMAIN_LOG_ODDS = 1.0  # In a corpus that has only one domain.
_SAMPLES, _THRESHOLDS = "fit/domain.parquet", "fit/domain.json"


@dataclass(frozen=True)
class _DomainThresholds:
    """For each corpus, the relevance at the valley between two domains, or None if it has only one domain."""

    of_corpus: list[float | None]


def _read_trusted(corpus: Corpus, data: DataConfig) -> pa.Table:
    """The pairs, or a reservoir sample of them if there are many."""
    sample: list[dict[str, str]] = []
    generator, count = random.Random(0), 0
    pairs = formats.read_pairs(corpus, formats.ReadOptions.from_config(data, "quality.trusted"))
    for count, (source, target) in enumerate(filter(all, pairs), 1):
        pair = {"source": source[: domain.MAX_CHARACTERS], "target": target[: domain.MAX_CHARACTERS]}
        if count <= _MAX_TRUSTED_PAIRS:
            sample.append(pair)
        elif (slot := generator.randrange(count)) < _MAX_TRUSTED_PAIRS:
            sample[slot] = pair
    if count < _MIN_TRUSTED_PAIRS:
        raise InputError(
            f"quality.trusted has too few pairs to learn from: {count}. "
            f"Give at least {_MIN_TRUSTED_PAIRS}, and some hundreds if you can."
        )
    if count > len(sample):
        log.info("quality.trusted: learning from a sample of %s of its %s pairs", f"{len(sample):,}", f"{count:,}")
    return pa.Table.from_pylist(sample)


def _sample(corpora: ScoringInput, wanted: int, corpus: int | None = None) -> pa.Table:
    """About `wanted` distinct eligible pairs of one corpus, or of all."""
    parts = range(len(corpora.parts)) if corpus is None else corpora.parts_of(corpus)
    generator, probability = np.random.default_rng(0), wanted / sum(corpora.parts[part].pairs for part in parts)
    tables = []
    for part in parts:
        table = corpora.read(part)
        is_drawn = table["eligible"].to_numpy() & (generator.random(len(table)) < probability)
        tables.append(domain.truncated(table.filter(is_drawn)))
    return pa.concat_tables(tables).group_by(["source", "target"], use_threads=False).aggregate([])


def _read_by_relevance(corpora: ScoringInput, work: Location, part: int) -> pa.Table:
    """A sample of the part's eligible pairs, sorted by relevance.

    The lexical scorer makes its negative examples by giving sources their neighbours' targets. If the neighbours were
    of other domains, it would learn that any two sentences of one domain are a translation.
    """
    table, parts_of_corpus = corpora.read(part), len(corpora.parts_of(corpora.parts[part].corpus))
    table = table.take(shuffled_eligible_rows(table)[: max(_PAIRS_FOR_LEXICON // parts_of_corpus, _MIN_PAIRS_PER_PART)])
    return table.take(np.argsort(domain.relevance(table, work / _SAMPLES), kind="stable"))


def _find_threshold(relevance: np.ndarray) -> float | None:
    calibration = calibrate(relevance, negatives=np.zeros(0))
    if calibration.prior.note:
        return None
    return float(np.interp(-calibration.prior.log_odds, calibration.log_ratios, calibration.scores))


@dataclass(frozen=True)
class TrustedScorer:
    """A `CalibratedScorer`. It finds misaligned blocks and wrong languages just as the lexical scorer does."""

    trusted: pa.Table
    lexical: LexicalScorer = field(default_factory=LexicalScorer)
    name: str = "trusted"

    @classmethod
    def from_config(cls, config: Config) -> Self:
        assert config.quality.trusted is not None
        return cls(_read_trusted(config.quality.trusted, config.data))

    def fit(self, corpora: ScoringInput, mapper: Mapper, work: Location) -> None:
        if not (work / _THRESHOLDS).exists():
            mapper(functools.partial(self._fit_domain, corpora, work), [0])
        by_domain = dataclasses.replace(corpora, read=functools.partial(_read_by_relevance, corpora, work))
        self.lexical.fit(by_domain, mapper, work)

    def _fit_domain(self, corpora: ScoringInput, work: Location, _: int) -> None:
        # Each fold is as large as the trusted corpus, so that the three language models' entropies are comparable.
        domain.write_samples(work / _SAMPLES, self.trusted, _sample(corpora, 2 * len(self.trusted)))
        samples = (_sample(corpora, _PAIRS_FOR_THRESHOLD, corpus) for corpus in range(corpora.corpora))
        thresholds = [_find_threshold(domain.relevance(sample, work / _SAMPLES)) for sample in samples]
        (work / _THRESHOLDS).write_json(records.to_json(_DomainThresholds(thresholds)))

    def prior(self, corpus: int, work: Location) -> Prior:
        return self.lexical.prior(corpus, work)

    def calibrated_scores(self, table: pa.Table, corpus: int, work: Location) -> CalibratedScores:
        scores = self.lexical.calibrated_scores(table, corpus, work)
        relevance = np.nan_to_num(domain.relevance(table, work / _SAMPLES))
        threshold = (work / _THRESHOLDS).read_record(_DomainThresholds).of_corpus[corpus]
        # Without a threshold the log odds stay positive, so relevance ranks the good pairs and makes none of them bad.
        in_domain = _MIN_IN_DOMAIN_LOG_ODDS + np.logaddexp(0, relevance) if threshold is None else relevance - threshold
        return dataclasses.replace(
            scores,
            other_log_odds=-np.logaddexp(-scores.other_log_odds, -in_domain),
            is_suspect=scores.is_suspect | (in_domain < 0),
        )
