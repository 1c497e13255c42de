"""The report's plots. None contains any of the user's text, so matplotlib's own font has every glyph."""

import base64
import io
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, PercentFormatter, StrMethodFormatter

from raynmt.data.inspection.statistics import CorpusStatistics
from raynmt.data.parts import SIDES
from raynmt.data.quality.records import CAUSES, LOW_SCORE, SHIFTED, WRONG_LANGUAGE, MisalignedBlock
from raynmt.data.verdicts import KEPT, LENGTH_RATIO, USED, has_verdict

# From the palette of Okabe and Ito, which readers who are colour-blind can tell apart.
_BLUE, _GREY = "#0072b2", "#9a9a9a"
_CAUSE_COLOURS = {LOW_SCORE: "#d55e00", SHIFTED: "#e69f00", WRONG_LANGUAGE: "#cc79a7"}
_WHOLE_NUMBERS = StrMethodFormatter("{x:,.0f}")
_WIDTH = 11.0  # In inches.


def colour_of(verdict: str) -> str:
    return _BLUE if verdict in USED else _CAUSE_COLOURS.get(verdict, _GREY)


def _as_uri(figure: Figure) -> str:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    image = io.BytesIO()
    figure.savefig(image, format="svg", dpi=150, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def _legend_above(axes: Axes) -> None:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=6, frameon=False, borderaxespad=0.2, markerscale=2)


def _scored_groups(plotted: pa.Table) -> dict[str, pa.Table]:
    """The pairs that no filter dropped, by verdict. Held-out pairs count as kept."""
    groups = {KEPT: plotted.filter(has_verdict(plotted, *USED))}
    groups |= {cause: plotted.filter(has_verdict(plotted, cause)) for cause in CAUSES}
    return {verdict: table for verdict, table in groups.items() if len(table)}


def _score_range(groups: dict[str, pa.Table], threshold: float | None) -> tuple[float, float]:
    """The range of the axis. Outliers are clipped to its ends, so that they do not squeeze the rest together."""
    scores = np.concatenate([np.zeros(0), *(table["score"].to_numpy() for table in groups.values())])
    ends = [*(np.quantile(scores, [0.002, 0.998]) if len(scores) else [0]), *([] if threshold is None else [threshold])]
    margin = 0.02 * (max(ends) - min(ends)) or 1
    return min(ends) - margin, max(ends) + margin


def score_histogram(stats: CorpusStatistics, threshold: float | None) -> str:
    groups = _scored_groups(stats.plotted)
    low, high = _score_range(groups, threshold)
    width = (high - low) / int(np.clip(stats.pairs**0.5, 10, 80))
    anchor = low if threshold is None else threshold  # No bar straddles the threshold.
    edges = anchor + width * np.arange(np.floor((low - anchor) / width), np.ceil((high - anchor) / width) + 1)

    figure = Figure(figsize=(_WIDTH, 2.8), layout="constrained")
    axes, below = figure.subplots(), np.zeros(len(edges) - 1)
    for verdict, table in groups.items():
        counts = np.histogram(table["score"].to_numpy().clip(low, high), edges)[0] * stats.pairs / len(stats.plotted)
        axes.stairs(below + counts, edges, baseline=below, fill=True, color=colour_of(verdict), label=verdict)
        below = below + counts
    if threshold is not None:
        axes.axvline(threshold, color="black", linestyle="--", linewidth=1, label="threshold")
    axes.set(xlabel="Score", ylabel="Pairs")
    axes.yaxis.set(major_formatter=_WHOLE_NUMBERS, major_locator=MaxNLocator(5, integer=True))
    _legend_above(axes)
    return _as_uri(figure)


def _draw_scores(
    axes: Axes, stats: CorpusStatistics, threshold: float | None, blocks: Sequence[MisalignedBlock]
) -> None:
    groups = _scored_groups(stats.plotted)
    limits = _score_range(groups, threshold)
    size, alpha = (6, 0.7) if stats.pairs < 5000 else (2, 0.35)
    for verdict, table in groups.items():
        points = table["number"].to_numpy(), table["score"].to_numpy().clip(*limits)
        axes.scatter(*points, s=size, color=colour_of(verdict), alpha=alpha, linewidths=0, rasterized=True)
        axes.scatter([], [], s=8, color=colour_of(verdict), label=verdict)
    if threshold is not None:
        axes.axhline(threshold, color="black", linestyle="--", linewidth=1, label="threshold")
    for index, block in enumerate(blocks):
        label = None if index else "misaligned block"
        axes.axvspan(block.first - 0.5, block.last + 0.5, color="#f0e442", alpha=0.3, zorder=0, label=label)
    axes.set(ylabel="Score")
    _legend_above(axes)


def _draw_left_out(axes: Axes, stats: CorpusStatistics) -> None:
    sizes = np.diff(stats.bin_edges)
    others = [verdict for verdict in stats.counts_by_bin if verdict not in (*USED, *CAUSES)]
    groups = {cause: [cause] for cause in CAUSES if cause in stats.counts_by_bin} | {"filters": others}
    below = np.zeros(len(sizes))
    for label, verdicts in groups.items():
        top = below + sum(stats.counts_by_bin[verdict] for verdict in verdicts) / sizes
        axes.stairs(top, stats.bin_edges, baseline=below, fill=True, color=colour_of(label), label=label)
        below = top
    axes.set(xlabel="Pair number", ylabel="Left out", xlim=(0.5, stats.pairs + 0.5))
    axes.set_ylim(0, min(1, max(0.1, 1.1 * below.max())))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.xaxis.set(major_formatter=_WHOLE_NUMBERS, major_locator=MaxNLocator(integer=True))
    _legend_above(axes)


def by_position(
    stats: CorpusStatistics, is_scored: bool, threshold: float | None, blocks: Sequence[MisalignedBlock]
) -> str:
    """Each pair's score by its position in the corpus, and below that the local fraction of pairs that is left out."""
    figure = Figure(figsize=(_WIDTH, 4.8 if is_scored else 2.2), layout="constrained")
    if is_scored:
        above, below = figure.subplots(2, sharex=True, height_ratios=[5, 2])
        _draw_scores(above, stats, threshold, blocks)
    else:
        below = figure.subplots()
    _draw_left_out(below, stats)
    return _as_uri(figure)


def lengths(stats: CorpusStatistics) -> str:
    """A histogram of each side's length, and the two against each other."""
    plotted = stats.plotted
    sides = {side: plotted[side].to_numpy() for side in SIDES}
    figure = Figure(figsize=(_WIDTH, 3.4), layout="constrained")
    histogram, scatter = figure.subplots(1, 2)

    longest = max(10, int(np.quantile(np.maximum(*sides.values()), 0.995)))
    step = -(-longest // 50)
    edges = np.arange(0, longest + 2 * step, step) - 0.5
    for (side, characters), colour in zip(sides.items(), ("black", "#009e73"), strict=True):
        counts = np.histogram(characters.clip(0, longest), edges)[0] * stats.pairs / len(plotted)
        histogram.stairs(counts, edges, color=colour, linewidth=1.5, label=side)
    histogram.set(xlabel="Length in characters", ylabel="Sentences")
    histogram.yaxis.set(major_formatter=_WHOLE_NUMBERS, major_locator=MaxNLocator(5, integer=True))
    _legend_above(histogram)

    is_used, is_bad = has_verdict(plotted, *USED), has_verdict(plotted, *CAUSES)
    groups = [(KEPT, is_used, _BLUE), ("judged bad", is_bad, _CAUSE_COLOURS[LOW_SCORE])]
    groups.append((LENGTH_RATIO, has_verdict(plotted, LENGTH_RATIO), "black"))
    size, alpha = (8, 0.6) if stats.pairs < 5000 else (3, 0.35)
    for label, rows, colour in groups:
        if rows.any():
            points = (np.maximum(characters[rows], 1) for characters in sides.values())
            scatter.scatter(*points, s=size, color=colour, alpha=alpha, linewidths=0, rasterized=True)
            scatter.scatter([], [], s=8, color=colour, label=label)
    scatter.set(xlabel="Source length in characters", ylabel="Target length in characters")
    if scatter.collections:
        scatter.set(xscale="log", yscale="log")
        for axis in (scatter.xaxis, scatter.yaxis):
            axis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter=_WHOLE_NUMBERS)
            axis.set_minor_locator(NullLocator())
        _legend_above(scatter)
    return _as_uri(figure)
