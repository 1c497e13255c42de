"""Cutting a large tensor into blocks, and gathering small ones into groups, so that moving them takes little memory."""

import math
from collections.abc import Mapping

BLOCK_ELEMENTS = 2**20


def row_blocks(shape: tuple[int, ...], elements: int = BLOCK_ELEMENTS) -> list[slice]:
    """The rows of a tensor in blocks of at most so many `elements`. Only a block of one row may have more."""
    rows = max(1, elements // max(1, math.prod(shape[1:])))
    return [slice(start, min(start + rows, shape[0])) for start in range(0, shape[0], rows)]


def group_by_size(sizes: Mapping[str, int], limit: int) -> list[list[str]]:
    """Consecutive names, in groups whose sizes add up to `limit` at most. Only a group of one may exceed it."""
    groups: list[list[str]] = []
    total = 0
    for name, size in sizes.items():
        if not groups or total + size > limit:
            groups.append([])
            total = 0
        groups[-1].append(name)
        total += size
    return groups
