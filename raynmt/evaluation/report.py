"""Rendering a comparison as one self-contained HTML page."""

import base64
import functools
import io
import json
import math
import warnings
from dataclasses import dataclass
from importlib import resources

import jinja2
from matplotlib.figure import Figure

from raynmt.evaluation.arms import Arm, differing_keys, is_curriculum_key
from raynmt.evaluation.comparison import Comparison, speed_up

_MAX_CURVES, _MAX_NAMED_DIRECTIONS = 7, 10
_LABELS = {
    "step": "Updates",
    "seconds": "Seconds of training",
    "loss": "Training loss",
    "valid_bleu": "Validation BLEU",
    "competence": "Competence",
    "kept_share": "Fraction of the pairs that is kept",
    "share": "Share of the pairs",
    "embedding_norm": "Norm of the source embedding",
}
_CHARTS = [("step", "loss"), ("step", "valid_bleu"), ("seconds", "valid_bleu")]
_CURRICULUM_CHARTS = [("step", "competence"), ("step", "embedding_norm")]


@dataclass(frozen=True)
class Chart:
    title: str
    svg_base64: str


def _draw(arms: list[Arm], x: str, y: str) -> Chart:
    """Each arm's mean over seeds, in a band from its lowest seed to its highest. The baseline is first, in black."""
    figure = Figure(figsize=(5.4, 3.6), layout="constrained")
    axes, lines = figure.subplots(), []
    for index, arm in enumerate(arms):
        if arm.is_bare_model:
            continue
        xs, ys = arm.curve(x, y)
        colour = f"C{index - 1}" if index else "black"
        marker = "." if y == "valid_bleu" or len(xs) == 1 else None
        lines += axes.plot(xs, ys.mean(axis=0), color=colour, marker=marker)
        axes.fill_between(xs, ys.min(axis=0), ys.max(axis=0), color=colour, alpha=0.15, linewidth=0)
    axes.set(xlabel=_LABELS[x], ylabel=_LABELS[y])
    axes.grid(alpha=0.25)
    names = [arm.name for arm in arms if not arm.is_bare_model]
    for label in axes.legend(lines, names, fontsize=8).get_texts():
        label.set_parse_math(False)
    return _as_chart(figure, f"{_LABELS[y]} against {_LABELS[x].lower()}")


def _draw_directions(arm: Arm, y: str) -> Chart:
    """A line for each direction, of the mean over seeds. Of many, the first few and the last few are named."""
    figure = Figure(figsize=(5.4, 3.6), layout="constrained")
    axes, named = figure.subplots(), {}
    curve = arm.held_curve if y == "share" else functools.partial(arm.curve, "step")
    drawstyle, marker = ("steps-post", None) if y == "share" else ("default", ".")
    curves = {name: curve(f"{y}/{name}") for name in arm.directions}
    means = {name: (xs, ys.mean(axis=0)) for name, (xs, ys) in curves.items() if len(xs)}
    ranked = sorted(means, key=lambda name: -means[name][1][-1])
    half = _MAX_NAMED_DIRECTIONS // 2
    chosen = ranked if len(ranked) <= _MAX_NAMED_DIRECTIONS else ranked[:half] + ranked[-half:]
    for name in (name for name in means if name not in chosen):
        axes.plot(*means[name], color="0.8", linewidth=0.5, drawstyle=drawstyle, marker=marker, markersize=3)
    for index, name in enumerate(name for name in means if name in chosen):
        # Both directions of one corpus often have the same share, and would hide each other.
        dashes = "--" if index % 2 else "-"
        (named[name],) = axes.plot(*means[name], dashes, color=f"C{index}", drawstyle=drawstyle, marker=marker)
    axes.set(xlabel=_LABELS["step"], ylabel=_LABELS[y])
    axes.set_ylim(0, 1.05 * max((ys.max() for _, ys in means.values()), default=0) or 1)
    axes.set_title(arm.name, fontsize=10, parse_math=False)
    axes.grid(alpha=0.25)
    for label in figure.legend(named.values(), list(named), fontsize=8, loc="outside right center").get_texts():
        label.set_parse_math(False)
    return _as_chart(figure, f"{_LABELS[y]} of each direction, in {arm.name}")


def _as_chart(figure: Figure, title: str) -> Chart:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(image, format="svg", metadata={"Date": None})
    return Chart(title, base64.b64encode(image.getvalue()).decode())


def _charts(arms: list[Arm]) -> list[Chart]:
    wanted = _CHARTS + (_CURRICULUM_CHARTS if any(arm.has_curriculum for arm in arms) else [])
    if any((arm.curve("step", "kept_share")[1] < 1).any() for arm in arms):
        wanted.append(("step", "kept_share"))
    return [_draw(arms, x, y) for x, y in wanted if any(len(arm.curve(x, y)[0]) for arm in arms)]


def _shown_keys(arms: list[Arm]) -> list[str]:
    """The keys that differ, and those of a curriculum that only some arms have."""
    differing, runs = differing_keys(arms), [arm for arm in arms if not arm.is_bare_model]
    return [
        key
        for key in dict.fromkeys(key for arm in arms for key in arm.settings)
        if key in differing or (is_curriculum_key(key) and not all(key in arm.settings for arm in runs))
    ]


def _as_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _describe_speed_up(arm: Arm, baseline: Arm) -> str:
    factor = speed_up(arm, baseline)
    if factor is None:
        return "not reached"
    return "from the start" if math.isinf(factor) else f"{factor:.2f}&times;"


def render(comparison: Comparison, unfinished: list[str]) -> str:
    arms = [result.arm for result in comparison.results]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["as_text"] = _as_text
    template = (resources.files("raynmt.evaluation") / "report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        comparison=comparison,
        arms=arms,
        keys=sorted(_shown_keys(arms)),
        charts=_charts(arms[:_MAX_CURVES]),
        direction_charts=[
            _draw_directions(arm, y) for arm in arms[:_MAX_CURVES] if arm.directions for y in ("share", "valid_bleu")
        ],
        undrawn=len(arms[_MAX_CURVES:]),
        exemplified=[each.arm for each in comparison.results[:_MAX_CURVES] if each.difference],
        unfinished=unfinished,
        repeats=[name for arm in arms for name in arm.repeats],
        describe_speed_up=_describe_speed_up,
    )
