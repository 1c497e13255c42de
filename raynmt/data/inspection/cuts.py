"""The pairs at which some values of `quality.keep` would cut a corpus, so that a user can choose one by reading."""

from dataclasses import dataclass

from raynmt.data.corpus import PreparedCorpus
from raynmt.data.inspection.examples import ExamplePair, shown
from raynmt.data.inspection.survey import CorpusSurvey, has_verdict
from raynmt.data.preparation.cleaning import KEPT
from raynmt.data.quality.records import CAUSES

_SHARES = (0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98)
_EXAMPLES = 3
_FEWEST_PAIRS = 200  # With fewer, the cuts would share their examples.


@dataclass(frozen=True)
class Cut:
    """`examples` are the last pairs that `quality.keep` would keep at this `share`."""

    share: float
    examples: list[ExamplePair]


def describe_cuts(prepared: PreparedCorpus, survey: CorpusSurvey) -> list[Cut]:
    """From the sample that is plotted. The corpus must have scores."""
    plotted = survey.plotted
    best_first = plotted.filter(has_verdict(plotted, KEPT, *CAUSES)).sort_by([("score", "descending")])
    if len(best_first) < _FEWEST_PAIRS:
        return []
    cuts = []
    for share in _SHARES:
        rows = best_first.slice(round(share * len(best_first)) - _EXAMPLES, _EXAMPLES).to_pylist()
        texts = prepared.look_up(survey.index, [row["number"] for row in rows])
        examples = [
            ExamplePair(survey.index, row["number"], row["score"], row["verdict"], shown(source), shown(target))
            for row, (source, target) in zip(rows, texts, strict=True)
        ]
        cuts.append(Cut(share, examples))
    return cuts
