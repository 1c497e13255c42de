"""From any scorer's scores to a verdict on every pair."""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raynmt.corpus.parts import Mapper, part_file, read_groups, run_stage, write_groups
from raynmt.corpus.quality.records import LOW_SCORE, Assessment, CorpusAssessment
from raynmt.corpus.quality.scorer import Scorer
from raynmt.corpus.quality.text import Text
from raynmt.storage import Location

# The paths of the files that are written under `work`.
WORK_FILES = r"(fit|scored|judged)/[\w.-]+"


@dataclass(frozen=True)
class Judged:
    eligible: int
    bad: int


def _judge(text: Text, scorer: Scorer, work: Location, part: int) -> Judged:
    table = text.read(part)
    scores = np.nan_to_num(scorer.score(table, part, work)).astype(np.float32)
    eligible = table["eligible"].to_numpy()
    bad = scores < -1
    causes = pa.array(np.where(bad, LOW_SCORE, None), pa.string())
    write_groups(part_file(work / "judged", part), pa.table({"score": scores, "cause": causes}))
    return Judged(int(eligible.sum()), int((bad & eligible).sum()))


def assess(text: Text, scorer: Scorer, mapper: Mapper, work: Location) -> Assessment:
    """Score and judge every pair, or go on doing so. `read_scores` then has the result for each."""
    scorer.fit(text, mapper, work)
    task = functools.partial(_judge, text, scorer, work)
    results = list(run_stage(mapper, task, Judged, len(text.parts), work / "judged"))
    corpora = []
    for corpus in range(max(part.corpus for part in text.parts) + 1):
        own = [result for result, part in zip(results, text.parts, strict=True) if part.corpus == corpus]
        pairs = sum(result.eligible for result in own)
        corpora.append(CorpusAssessment(pairs, -1.0, sum(result.bad for result in own) / max(pairs, 1)))
    return Assessment(scorer.name, corpora)


def read_scores(work: Location, part: int) -> pa.Table:
    """A row for each of the part's: `score`, a finite float32 for which higher is better, and `cause`.

    `cause` is null for a good pair, or else one of `records.CAUSES`.
    """
    return read_groups(part_file(work / "judged", part))
