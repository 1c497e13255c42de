"""Tables for a terminal."""

from collections.abc import Sequence


def aligned_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    """A plain-text table, with the first column aligned left and the others right."""
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(name_width), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in rows]
