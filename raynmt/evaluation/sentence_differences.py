"""The sentences on which two systems differ most, and the words in which they do."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from raynmt.evaluation.metrics import Metrics

_EXAMPLES = 5  # Of gains, and as many of losses.
# A character of a script without spaces, a word, or any other character.
_TOKEN = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]|[^\W\u3040-\u9fff]+\s*|.\s*", re.DOTALL)


@dataclass(frozen=True)
class DiffSpan:
    text: str
    differs: bool


@dataclass(frozen=True)
class SentenceDifference:
    """`gain` is the challenger's chrF minus the baseline's. `line` counts from 1."""

    line: int
    source: str
    reference: str
    baseline: list[DiffSpan]
    challenger: list[DiffSpan]
    gain: float


def mark_differences(first: str, second: str) -> tuple[list[DiffSpan], list[DiffSpan]]:
    """Each text as a list of spans, each of which says whether the other text lacks it."""
    ours, theirs = _TOKEN.findall(first), _TOKEN.findall(second)
    stripped = [[token.rstrip() for token in tokens] for tokens in (ours, theirs)]
    edits = difflib.SequenceMatcher(None, stripped[0], stripped[1], autojunk=False).get_opcodes()
    return (
        [DiffSpan("".join(ours[start:end]), edit != "equal") for edit, start, end, _, _ in edits if start < end],
        [DiffSpan("".join(theirs[start:end]), edit != "equal") for edit, _, _, start, end in edits if start < end],
    )


def most_different(
    metrics: Metrics,
    sources: Sequence[str],
    references: Sequence[str],
    baseline: Sequence[str],
    challenger: Sequence[str],
) -> list[SentenceDifference]:
    """The sentences where the challenger gains most by chrF, and then those where it loses most."""
    before, after = (metrics.statistics("chrf", translations) for translations in (baseline, challenger))
    gains = {
        row: metrics.score_of("chrf", after[row]) - metrics.score_of("chrf", before[row])
        for row in range(len(references))
        if baseline[row] != challenger[row]
    }
    rows = sorted(gains, key=lambda row: -gains[row])
    return [
        SentenceDifference(
            row + 1, sources[row], references[row], *mark_differences(baseline[row], challenger[row]), gains[row]
        )
        for row in rows[:_EXAMPLES] + rows[_EXAMPLES:][-_EXAMPLES:]
    ]
