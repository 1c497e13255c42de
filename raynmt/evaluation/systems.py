"""Scoring several systems on one test set, with sacreBLEU's paired bootstrap (Koehn 2004) against the first."""

from collections.abc import Sequence
from dataclasses import dataclass

from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest, Result

_RESAMPLES, _FEWEST_RESAMPLES = 1000, 100
_MOST_DRAWN_SENTENCES = 10**7  # sacreBLEU holds the counts of all resamples at once, in 72 bytes a sentence.
_SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class System:
    """Only a model has a `perplexity`."""

    name: str
    translations: list[str]
    perplexity: float | None = None


@dataclass(frozen=True)
class SystemScores:
    """An `_interval` is half the width of a 95% interval. A `_p_value` is against the first system, which has none."""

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


def _p_value(result: Result, first: Result) -> float | None:
    if result is first:
        return None
    # sacreBLEU counts the resamples that differ by more than the systems do. For a copy of the first system there are
    # none, so it would call that copy significantly different.
    return 1.0 if result.score == first.score else float(result.p_value or 0)


def compare_systems(bleu: BLEU, systems: Sequence[System], references: Sequence[Sequence[str]]) -> SystemTable:
    """`references` holds one list for each set of them."""
    resamples = min(_RESAMPLES, max(_FEWEST_RESAMPLES, _MOST_DRAWN_SENTENCES // len(references[0])))
    named: list[tuple[str, Sequence[str]]] = [(system.name, system.translations) for system in systems]
    metrics = {"BLEU": bleu, "chrF2": CHRF(lowercase=bleu.lowercase)}
    signatures, results = PairedTest(named, metrics, references, "bs", resamples)()
    bleus, chrfs = ([each for each in results[name] if isinstance(each, Result)] for name in metrics)
    rows = [
        SystemScores(
            name=system.name,
            bleu=own_bleu.score,
            bleu_interval=float(own_bleu.ci or 0),
            bleu_p_value=_p_value(own_bleu, bleus[0]),
            chrf=own_chrf.score,
            chrf_interval=float(own_chrf.ci or 0),
            chrf_p_value=_p_value(own_chrf, chrfs[0]),
            perplexity=system.perplexity,
        )
        for system, own_bleu, own_chrf in zip(systems, bleus, chrfs, strict=True)
    ]
    return SystemTable(rows, str(signatures["BLEU"]), str(signatures["chrF2"]))


def _metric_cells(score: float, interval: float, first_score: float, p_value: float | None) -> list[str]:
    cell = f"{score:.2f} ± {interval:.2f}"
    if p_value is None:
        return [cell, "", ""]
    return [cell, f"{score - first_score:+.2f}", f"{p_value:.3f}" + ("*" if p_value < _SIGNIFICANCE else " ")]


def describe(table: SystemTable) -> str:
    """The table as plain text."""
    first, has_models = table.systems[0], any(each.perplexity is not None for each in table.systems)
    rows = [["System", "BLEU", "change", "p ", "chrF", "change", "p ", "perplexity" if has_models else ""]]
    for each in table.systems:
        bleu = _metric_cells(each.bleu, each.bleu_interval, first.bleu, each.bleu_p_value)
        chrf = _metric_cells(each.chrf, each.chrf_interval, first.chrf, each.chrf_p_value)
        rows.append([each.name, *bleu, *chrf, "" if each.perplexity is None else f"{each.perplexity:.3f}"])
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join([name.ljust(name_width), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in rows]
    lines += [
        "",
        f"± spans a 95% interval. p is from a paired bootstrap against the first system; * marks p < {_SIGNIFICANCE}.",
        f"BLEU  {table.signature}",
        f"chrF  {table.chrf_signature}",
    ]
    return "\n".join(lines)
