"""Translating lines with a memory."""

from collections.abc import Sequence
from dataclasses import replace

from raynmt.translation.memory.index import Index
from raynmt.translation.memory.match import EXACT, Match
from raynmt.translation.pipeline import TextPipeline
from raynmt.translation.search.generator import Hypothesis, SearchSettings
from raynmt.translation.text.glossary import Glossary


def search_with_memory(
    pipeline: TextPipeline, lines: Sequence[str], settings: SearchSettings, glossary: Glossary | None, index: Index
) -> list[list[Hypothesis]]:
    results = {}
    for line in lines:
        for unit in index.exact(line)[:1]:
            results[line] = [Hypothesis(unit.target, 0.0, 0.0, match=Match(EXACT, unit.source, unit.target, True))]
    others = [line for line in lines if line not in results]
    for line, hypotheses in zip(others, pipeline.search(others, settings, glossary), strict=True):
        match = next(iter(index.nearest(line, 1)), None)
        results[line] = [replace(each, match=match) for each in hypotheses]
    return [results[line] for line in lines]
