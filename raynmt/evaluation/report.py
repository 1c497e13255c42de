"""A comparison as one HTML page that needs no other file."""

import base64
import io
from importlib import resources

import jinja2
import numpy as np
from matplotlib.figure import Figure

from raynmt.evaluation.comparison import Arm, Comparison

_MOST_CURVES = 7
_AXES = {
    "step": "Updates",
    "seconds": "Seconds of training",
    "valid_bleu": "Validation BLEU",
    "competence": "Competence",
    "embedding_norm": "Norm of the source embedding",
}
_CHARTS = (("step", "valid_bleu"), ("seconds", "valid_bleu"), ("step", "competence"), ("step", "embedding_norm"))


def _chart(arms: list[Arm], x: str, y: str) -> dict[str, str]:
    """Each arm's mean over seeds, in a band from its lowest seed to its highest. The baseline is first, in black."""
    figure = Figure(figsize=(5.4, 3.6), layout="constrained")
    axes, lines = figure.subplots(), []
    for index, arm in enumerate(arms):
        xs, ys = arm.curve(x, y)
        colour = f"C{index - 1}" if index else "black"
        lines += axes.plot(xs, ys.mean(0), color=colour, marker="." if y == "valid_bleu" or len(xs) == 1 else None)
        axes.fill_between(xs, ys.min(0), ys.max(0), color=colour, alpha=0.15, linewidth=0)
    axes.set(xlabel=_AXES[x], ylabel=_AXES[y])
    axes.grid(alpha=0.25)
    for label in axes.legend(lines, [arm.name for arm in arms], fontsize=8).get_texts():
        label.set_parse_math(False)
    figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
    return {"title": f"{_AXES[y]} against {_AXES[x].lower()}", "data": base64.b64encode(image.getvalue()).decode()}


def render(comparison: Comparison, unfinished: list[str]) -> str:
    drawn = [standing.arm for standing in comparison.standings[:_MOST_CURVES]]
    template = (resources.files("raynmt.evaluation") / "report.html").read_text(encoding="utf-8")
    return (
        jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
        .from_string(template)
        .render(
            comparison=comparison,
            charts=[_chart(drawn, x, y) for x, y in _CHARTS],
            undrawn=len(comparison.standings) - len(drawn),
            unfinished=unfinished,
            mean=np.mean,
            spread=lambda values: np.std(values, ddof=1),
        )
    )
