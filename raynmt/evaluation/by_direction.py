"""Showing a score for each of many directions as text, in at most a screenful."""

from collections.abc import Mapping, Sequence

from raynmt.evaluation.text_table import aligned_lines

_ON_ONE_LINE, _IN_A_TABLE = 8, 20


def _ends(scores: Mapping[str, float], count: int) -> tuple[list[str], list[str]]:
    """The names of so many with the highest scores, and of as many with the lowest."""
    ranked = sorted(scores, key=lambda name: -scores[name])
    return ranked[:count], ranked[-count:]


def on_one_line(scores: Mapping[str, float]) -> str:
    """As in `en>de 31.2, de>en 35.0`. Of many directions, only the best and the worst are named."""

    def listed(names: Sequence[str]) -> str:
        return ", ".join(f"{name} {scores[name]:.1f}" for name in names)

    if len(scores) <= _ON_ONE_LINE:
        return listed(list(scores))
    best, worst = _ends(scores, 3)
    return f"{listed(best)}, {len(scores) - 6} others, {listed(worst)}"


def in_a_table(columns: Mapping[str, Mapping[str, float | None]], rest: str) -> list[str]:
    """A row for each direction of the first column. If they are too many, `rest` says where to find the others."""
    first = {name: score or 0.0 for name, score in next(iter(columns.values())).items()}
    shown = {title: scores for title, scores in columns.items() if any(each is not None for each in scores.values())}

    def row(name: str) -> list[str]:
        scores = (column.get(name) for column in shown.values())
        return [name, *("" if score is None else f"{score:.2f}" for score in scores)]

    if len(first) <= _IN_A_TABLE:
        return aligned_lines([["Direction", *shown], *map(row, first)])
    best, worst = _ends(first, _IN_A_TABLE // 2)
    lines = aligned_lines([["Direction", *shown], *map(row, best + worst)])
    lines.insert(1 + len(best), f"({len(first) - _IN_A_TABLE} others are in {rest})")
    return lines
