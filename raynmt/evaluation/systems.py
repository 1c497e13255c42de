"""Scoring several systems on one test set, with a paired bootstrap against the first."""

from collections.abc import Sequence
from dataclasses import dataclass

from raynmt.evaluation.bootstrap import SIGNIFICANCE
from raynmt.evaluation.metrics import Metrics, TextMetric
from raynmt.evaluation.text_table import aligned_lines
from raynmt.storage import records
from raynmt.storage.records import JsonObject


@dataclass(frozen=True)
class System:
    """Only a model has a `perplexity`."""

    name: str
    translations: list[str]
    perplexity: float | None = None


@dataclass(frozen=True)
class SystemScores:
    """An `_interval` is half the width of a 95% confidence interval. A `_p_value` is against the first system."""

    name: str
    bleu: float
    bleu_interval: float
    bleu_p_value: float | None
    chrf: float
    chrf_interval: float
    chrf_p_value: float | None
    perplexity: float | None


@dataclass(frozen=True)
class SystemTable:
    """`signature` is BLEU's."""

    systems: list[SystemScores]
    signature: str
    chrf_signature: str


def _columns(
    metrics: Metrics, metric: TextMetric, systems: Sequence[System]
) -> list[tuple[float, float, float | None]]:
    """Each system's score, interval and p-value."""
    first, *others = (metrics.resample(metric, [metrics.statistics(metric, each.translations)]) for each in systems)
    tested = [(each.score, each.margin, each.against(first).p_value) for each in others]
    return [(first.score, first.margin, None), *tested]


def compare_systems(metrics: Metrics, systems: Sequence[System]) -> SystemTable:
    columns = zip(systems, _columns(metrics, "bleu", systems), _columns(metrics, "chrf", systems), strict=True)
    rows = [SystemScores(system.name, *bleu, *chrf, system.perplexity) for system, bleu, chrf in columns]
    return SystemTable(rows, metrics.signature("bleu"), metrics.signature("chrf"))


def describe_scores(metrics: Metrics, systems: Sequence[System]) -> JsonObject:
    """The first system's scores, and the table of all if there are several."""
    first = systems[0]
    scores: JsonObject = {
        "bleu": metrics.score("bleu", first.translations),
        "chrf": metrics.score("chrf", first.translations),
        "perplexity": first.perplexity,
        "signature": metrics.signature(),
    }
    if metrics.tokenizer_note:
        scores["tokenizer_note"] = metrics.tokenizer_note
    return scores if len(systems) == 1 else scores | records.to_json(compare_systems(metrics, systems))


def _metric_cells(score: float, interval: float, first_score: float, p_value: float | None) -> list[str]:
    cell = f"{score:.2f} ± {interval:.2f}"
    if p_value is None:
        return [cell, "", ""]
    return [cell, f"{score - first_score:+.2f}", f"{p_value:.3f}" + ("*" if p_value < SIGNIFICANCE else " ")]


def describe(table: SystemTable) -> str:
    """The table as plain text."""
    first, has_models = table.systems[0], any(each.perplexity is not None for each in table.systems)
    rows = [["System", "BLEU", "change", "p ", "chrF", "change", "p ", "perplexity" if has_models else ""]]
    for each in table.systems:
        bleu = _metric_cells(each.bleu, each.bleu_interval, first.bleu, each.bleu_p_value)
        chrf = _metric_cells(each.chrf, each.chrf_interval, first.chrf, each.chrf_p_value)
        rows.append([each.name, *bleu, *chrf, "" if each.perplexity is None else f"{each.perplexity:.3f}"])
    lines = [
        *aligned_lines(rows),
        "",
        f"± spans a 95% interval. p is from a paired bootstrap against the first system; * marks p < {SIGNIFICANCE}.",
        f"BLEU  {table.signature}",
        f"chrF  {table.chrf_signature}",
    ]
    return "\n".join(lines)
