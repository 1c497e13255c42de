"""Running a scorer over all training corpora, in resumable stages: fit, score and calibrate, then judge."""

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raynmt.data.parts import Mapper, part_file, read_groups, run_stage, write_groups
from raynmt.data.quality.calibration import Calibration, calibrate
from raynmt.data.quality.classifier import sigmoid
from raynmt.data.quality.decision import decide
from raynmt.data.quality.records import MAX_BLOCKS, Assessment, CorpusAssessment, MisalignedBlock
from raynmt.data.quality.scorer import CalibratedScorer, CalibratedScores, Prior, RawScorer, Scorer, ScoringInput
from raynmt.storage.location import Location

_CALIBRATION_PAIRS, _CALIBRATION_NEGATIVES = 20_000, 2000  # For each corpus.


@dataclass(frozen=True)
class _ScoreSample:
    """The raw scores of a sample of a part's `real` eligible pairs, and of some that were re-paired at random."""

    real: list[float]
    repaired: list[float]


@dataclass(frozen=True)
class _JudgedPart:
    """`expected_bad` is the sum of the `eligible` pairs' probabilities of being bad."""

    eligible: int
    expected_bad: float
    blocks: list[MisalignedBlock]


def _pairings(table: pa.Table, sources: np.ndarray, targets: np.ndarray) -> pa.Table:
    """The rows `sources` of the table, each with the target of the matching row of `targets`."""
    return table.take(sources).set_column(table.column_names.index("target"), "target", table["target"].take(targets))


def _raw_scores(scorer: RawScorer, table: pa.Table, part: int, work: Location) -> np.ndarray:
    return np.asarray(scorer.score(table, part, work), np.float64)


def _score_part(corpora: ScoringInput, scorer: RawScorer, work: Location, part: int) -> _ScoreSample:
    """Store the part's raw scores, and return its portion of the sample that calibrates its corpus."""
    table, origin = corpora.read(part), corpora.parts[part]
    scores = _raw_scores(scorer, table, part, work)
    write_groups(part_file(work / "scored", part), pa.table({"score": scores}))
    fraction = origin.pairs / sum(each.pairs for each in corpora.parts if each.corpus == origin.corpus)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(table["eligible"].to_numpy() & np.isfinite(scores)))
    mispaired, negatives = rows[: math.ceil(fraction * _CALIBRATION_NEGATIVES)], np.zeros(0)
    if len(mispaired) > 1:
        negatives = _raw_scores(scorer, _pairings(table, mispaired, np.roll(mispaired, 1)), part, work)
    sample = scores[rows[: math.ceil(fraction * _CALIBRATION_PAIRS)]]
    return _ScoreSample(sample.tolist(), negatives[np.isfinite(negatives)].tolist())


def _score_and_calibrate(corpora: ScoringInput, scorer: RawScorer, mapper: Mapper, work: Location) -> list[Calibration]:
    """Return each corpus's calibration."""
    task = functools.partial(_score_part, corpora, scorer, work)
    samples = list(run_stage(mapper, task, _ScoreSample, len(corpora.parts), work / "scored"))
    calibrations = []
    for corpus in range(corpora.corpora):
        scores = [score for part in corpora.parts_of(corpus) for score in samples[part].real]
        negatives = [score for part in corpora.parts_of(corpus) for score in samples[part].repaired]
        calibrations.append(calibrate(np.array(scores), np.array(negatives)))
    return calibrations


@dataclass(frozen=True)
class _Judge:
    """The task of the last stage. `calibrations` has one for each corpus, or none if the scorer calibrates itself."""

    corpora: ScoringInput
    scorer: Scorer
    work: Location
    calibrations: list[Calibration]

    def prior(self, corpus: int) -> Prior:
        if isinstance(self.scorer, CalibratedScorer):
            return self.scorer.prior(corpus, self.work)
        return self.calibrations[corpus].prior

    def _calibrated_scores(self, table: pa.Table, part: int, is_whole_part: bool) -> CalibratedScores:
        corpus = self.corpora.parts[part].corpus
        if isinstance(self.scorer, CalibratedScorer):
            return self.scorer.calibrated_scores(table, corpus, self.work)
        if is_whole_part:
            scores = read_groups(part_file(self.work / "scored", part))["score"].to_numpy()
        else:
            scores = _raw_scores(self.scorer, table, part, self.work)
        return CalibratedScores.of(self.calibrations[corpus].apply(scores))

    def judge(self, part: int) -> _JudgedPart:
        table, origin = self.corpora.read(part), self.corpora.parts[part]

        def score_pairings(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
            return self._calibrated_scores(_pairings(table, sources, targets), part, is_whole_part=False).log_ratios

        finds_offsets = not self.calibrations or self.calibrations[origin.corpus].detects_misalignment
        calibrated = self._calibrated_scores(table, part, is_whole_part=True)
        judged, block_rows = decide(calibrated, self.prior(origin.corpus), score_pairings if finds_offsets else None)
        write_groups(part_file(self.work / "judged", part), judged)
        scores, first = judged["score"].to_numpy()[table["eligible"].to_numpy()].astype(np.float64), origin.first_number
        blocks = [MisalignedBlock(origin.corpus, first + b.start, first + b.stop - 1, b.offset) for b in block_rows]
        return _JudgedPart(len(scores), float(sigmoid(-scores).sum()), blocks)


def _merge_adjacent(blocks: list[MisalignedBlock]) -> list[MisalignedBlock]:
    """Join the blocks that the end of a part has cut in two."""
    merged: list[MisalignedBlock] = []
    for block in blocks:
        last = merged[-1] if merged else None
        if last and (last.corpus, last.last + 1, last.offset) == (block.corpus, block.first, block.offset):
            merged[-1] = dataclasses.replace(last, last=block.last)
        else:
            merged.append(block)
    return merged


def assess(corpora: ScoringInput, scorer: Scorer, mapper: Mapper, work: Location) -> Assessment:
    """Score and judge every pair, or resume doing so. `read_scores` then has the result for each pair."""
    scorer.fit(corpora, mapper, work)
    calibrations = [] if isinstance(scorer, CalibratedScorer) else _score_and_calibrate(corpora, scorer, mapper, work)
    judge = _Judge(corpora, scorer, work, calibrations)
    results = list(run_stage(mapper, judge.judge, _JudgedPart, len(corpora.parts), work / "judged"))

    assessed = []
    for corpus in range(corpora.corpora):
        own = [results[part] for part in corpora.parts_of(corpus)]
        pairs, note = sum(result.eligible for result in own), judge.prior(corpus).note
        noise_rate = round(sum(result.expected_bad for result in own) / max(pairs, 1), 4)
        assessed.append(CorpusAssessment(pairs, None, 0.0, note) if note else CorpusAssessment(pairs, 0.0, noise_rate))
    blocks = _merge_adjacent([block for result in results for block in result.blocks])
    longest = set(sorted(blocks, key=lambda block: -block.pairs)[:MAX_BLOCKS])
    return Assessment(scorer.name, assessed, [block for block in blocks if block in longest], len(blocks))


def read_scores(work: Location, part: int) -> pa.Table:
    """A row for each pair of the part, as `decide` gave it.

    `score` is a finite float32, and higher is better. `cause` is one of `records.CAUSES` if the score is negative, and
    null otherwise.
    """
    return read_groups(part_file(work / "judged", part))
