"""From any scorer's scores to a verdict on every pair, in stages that run on any node and resume."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raynmt.data.parts import Mapper, part_file, read_groups, run_stage, write_groups
from raynmt.data.quality.calibration import Calibration, calibrate
from raynmt.data.quality.evidence import Evidence, Prior
from raynmt.data.quality.lexical.contrast import sigmoid
from raynmt.data.quality.records import MAX_BLOCKS, Assessment, CorpusAssessment, ShiftedBlock
from raynmt.data.quality.scorer import CalibratedScorer, Scorer
from raynmt.data.quality.text import Text
from raynmt.data.quality.verdicts import judge
from raynmt.storage.location import Location

# The paths of the files that are written under `work`.
WORK_FILES = r"(fit|scored|judged)/[\w.-]+"

_SAMPLE_PAIRS, _REPAIRED_PAIRS = 20_000, 2000  # Of each corpus, for its calibration.


@dataclass(frozen=True)
class Scored:
    """The scores of a sample of a part's eligible pairs, and of one that was re-paired at random."""

    real: list[float]
    repaired: list[float]


@dataclass(frozen=True)
class AssessedPart:
    """`expected_bad` adds up the eligible pairs' chances of being bad."""

    eligible: int
    expected_bad: float
    blocks: list[ShiftedBlock]


def _repaired(table: pa.Table, sources: np.ndarray, targets: np.ndarray) -> pa.Table:
    return table.take(sources).set_column(table.column_names.index("target"), "target", table["target"].take(targets))


@dataclass(frozen=True)
class _Assessor:
    """Each stage's task is a method. `calibrations` has one for each corpus, unless the scorer is calibrated."""

    text: Text
    scorer: Scorer
    work: Location
    calibrations: list[Calibration] | None = None

    def _scores(self, table: pa.Table, part: int) -> np.ndarray:
        return np.asarray(self.scorer.score(table, part, self.work), np.float64)

    def score(self, part: int) -> Scored:
        table, own = self.text.read(part), self.text.parts[part]
        scores = self._scores(table, part)
        write_groups(part_file(self.work / "scored", part), pa.table({"score": scores}))
        share = own.pairs / sum(each.pairs for each in self.text.parts if each.corpus == own.corpus)
        rows = np.random.default_rng(0).permutation(np.flatnonzero(table["eligible"].to_numpy() & np.isfinite(scores)))
        some = rows[: math.ceil(share * _REPAIRED_PAIRS)]
        repaired = self._scores(_repaired(table, some, np.roll(some, 1)), part) if len(some) > 1 else np.zeros(0)
        real = scores[rows[: math.ceil(share * _SAMPLE_PAIRS)]]
        return Scored(real.tolist(), repaired[np.isfinite(repaired)].tolist())

    def calibrated(self, mapper: Mapper) -> "_Assessor":
        real: list[list[float]] = [[] for _ in range(self.text.corpora)]
        repaired: list[list[float]] = [[] for _ in range(self.text.corpora)]
        results = run_stage(mapper, self.score, Scored, len(self.text.parts), self.work / "scored")
        for part, scored in zip(self.text.parts, results, strict=True):
            real[part.corpus] += scored.real
            repaired[part.corpus] += scored.repaired
        calibrations = [calibrate(np.array(a), np.array(b)) for a, b in zip(real, repaired, strict=True)]
        return dataclasses.replace(self, calibrations=calibrations)

    def prior(self, corpus: int) -> Prior:
        if isinstance(self.scorer, CalibratedScorer):
            return self.scorer.prior(corpus, self.work)
        assert self.calibrations
        return self.calibrations[corpus].prior

    def _weigh(self, table: pa.Table, part: int, is_whole: bool) -> Evidence:
        corpus = self.text.parts[part].corpus
        if isinstance(self.scorer, CalibratedScorer):
            return self.scorer.weigh(table, corpus, self.work)
        assert self.calibrations
        stored = part_file(self.work / "scored", part)
        scores = read_groups(stored)["score"].to_numpy() if is_whole else self._scores(table, part)
        return Evidence.of(self.calibrations[corpus].apply(scores))

    def judge(self, part: int) -> AssessedPart:
        table, own = self.text.read(part), self.text.parts[part]

        def weigh_repaired(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
            return self._weigh(_repaired(table, sources, targets), part, is_whole=False).log_ratios

        sees_alignment = self.calibrations is None or self.calibrations[own.corpus].sees_alignment
        evidence = self._weigh(table, part, is_whole=True)
        verdicts = judge(evidence, self.prior(own.corpus), weigh_repaired if sees_alignment else None)
        write_groups(part_file(self.work / "judged", part), verdicts.table)
        scores = verdicts.table["score"].to_numpy()[table["eligible"].to_numpy()].astype(np.float64)
        blocks = [
            ShiftedBlock(own.corpus, own.first_number + run.start, own.first_number + run.stop - 1, run.offset)
            for run in verdicts.runs
        ]
        return AssessedPart(len(scores), float(sigmoid(-scores).sum()), blocks)


def _joined(blocks: list[ShiftedBlock]) -> list[ShiftedBlock]:
    """Join the blocks that the end of a part has cut in two."""
    joined: list[ShiftedBlock] = []
    for block in blocks:
        last = joined[-1] if joined else None
        if last and (last.corpus, last.last + 1, last.offset) == (block.corpus, block.first, block.offset):
            joined[-1] = dataclasses.replace(last, last=block.last)
        else:
            joined.append(block)
    return joined


def assess(text: Text, scorer: Scorer, mapper: Mapper, work: Location) -> Assessment:
    """Score and judge every pair, or go on doing so. `read_scores` then has the result for each."""
    scorer.fit(text, mapper, work)
    assessor = _Assessor(text, scorer, work)
    if not isinstance(scorer, CalibratedScorer):
        assessor = assessor.calibrated(mapper)
    results = list(run_stage(mapper, assessor.judge, AssessedPart, len(text.parts), work / "judged"))

    corpora = []
    for corpus in range(text.corpora):
        own = [result for result, part in zip(results, text.parts, strict=True) if part.corpus == corpus]
        pairs, note = sum(result.eligible for result in own), assessor.prior(corpus).note
        bad_share = round(sum(result.expected_bad for result in own) / max(pairs, 1), 4)
        corpora.append(CorpusAssessment(pairs, None, 0.0, note) if note else CorpusAssessment(pairs, 0.0, bad_share))
    blocks = _joined([block for result in results for block in result.blocks])
    longest = set(sorted(blocks, key=lambda block: -block.pairs)[:MAX_BLOCKS])
    return Assessment(scorer.name, corpora, [block for block in blocks if block in longest], len(blocks))


def read_scores(work: Location, part: int) -> pa.Table:
    """A row for each of the part's: `score`, a finite float32 for which higher is better, and `cause`.

    The score is that of `verdicts.judge`. `cause` is one of `records.CAUSES` if it is negative, or null.
    """
    return read_groups(part_file(work / "judged", part))
