"""Cutting a large tensor into blocks of rows, so that moving it needs little more memory."""

import math

BLOCK_NUMBERS = 2**20


def row_blocks(shape: tuple[int, ...], numbers: int | None = None) -> list[slice]:
    """The rows of a tensor in blocks of at most so many `numbers`. Only a block of one row may have more."""
    rows = max(1, (numbers or BLOCK_NUMBERS) // max(1, math.prod(shape[1:])))
    return [slice(start, min(start + rows, shape[0])) for start in range(0, shape[0], rows)]
