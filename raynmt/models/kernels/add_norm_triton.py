# mypy: disable-error-code=no-untyped-def
"""The GPU's kernels for `add_norm`. Each reads and writes every tensor once."""

import triton
import triton.language as tl
from torch import Tensor

_TILE_ELEMENTS = 2048
_BACKWARD_PROGRAMS = 396  # As many as run at once on an H100: three on each multiprocessor.
_SUMMED_COLUMNS = 8

DropoutState = tuple[Tensor | None, Tensor | None]
"""Two random integers, and the rate. Without the integers, nothing is dropped."""


@triton.jit
def _dropped(x, offsets, seed, rate):
    """The mask is a hash of the seed and of each element's offset, so the backward pass can compute it again."""
    if seed is not None:
        # This is MurmurHash3's finaliser, with a round before it.
        bits = (offsets.to(tl.uint32) ^ tl.load(seed).to(tl.uint32)) * 0x9E3779B1
        bits = (bits ^ (bits >> 16) ^ tl.load(seed + 1).to(tl.uint32)) * 0x85EBCA6B
        bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
        fraction = tl.load(rate)
        x = tl.where((bits >> 8).to(tl.int32) >= (fraction * 2**24).to(tl.int32), x * (1 / (1 - fraction)), 0.0)
    return x


@triton.jit
def _load(pointers, exists):
    return tl.load(pointers, exists, other=0.0).to(tl.float32)


@triton.jit
def _row_means(x, WIDTH: tl.constexpr):
    return tl.sum(x, 1, keep_dims=True) / WIDTH


@triton.jit(do_not_specialize=["tokens"])
def _forward(
    x, branch, gain, bias, seed, rate, total, normed, statistics, tokens, epsilon,
    WIDTH: tl.constexpr, PADDED_WIDTH: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, PADDED_WIDTH)[None, :]
    offsets, exists = rows.to(tl.int64) * WIDTH + columns, (rows < tokens) & (columns < WIDTH)
    states = _load(x + offsets, exists) + _dropped(_load(branch + offsets, exists), offsets, seed, rate)
    tl.store(total + offsets, states, exists)
    if bias is not None:
        mean = _row_means(states, WIDTH)
        states = tl.where(columns < WIDTH, states - mean, 0.0)
        tl.store(statistics + 2 * rows, mean, rows < tokens)
    inverse_deviation = tl.rsqrt(_row_means(states * states, WIDTH) + epsilon)
    tl.store(statistics + 2 * rows + 1, inverse_deviation, rows < tokens)
    states = states * inverse_deviation * _load(gain + columns, columns < WIDTH)
    if bias is not None:
        states += _load(bias + columns, columns < WIDTH)
    tl.store(normed + offsets, states, exists)


@triton.jit(do_not_specialize=["tokens"])
def _backward(
    total, statistics, gain, seed, rate, total_gradient, normed_gradient, x_gradient, branch_gradient, terms, tokens,
    CENTRED: tl.constexpr, WIDTH: tl.constexpr, PADDED_WIDTH: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """A program takes many tiles, and writes its own `terms` [2, WIDTH] of the gain's and the bias's gradients."""
    columns = tl.arange(0, PADDED_WIDTH)[None, :]
    gains = _load(gain + columns, columns < WIDTH)
    gain_terms, bias_terms = tl.zeros([ROWS, PADDED_WIDTH], tl.float32), tl.zeros([ROWS, PADDED_WIDTH], tl.float32)
    for start in range(tl.program_id(0) * ROWS, tokens, tl.num_programs(0) * ROWS):
        rows = start + tl.arange(0, ROWS)[:, None]
        offsets, exists = rows.to(tl.int64) * WIDTH + columns, (rows < tokens) & (columns < WIDTH)
        states, incoming = _load(total + offsets, exists), _load(normed_gradient + offsets, exists)
        passing = _load(total_gradient + offsets, exists)
        inverse_deviation = _load(statistics + 2 * rows + 1, rows < tokens)
        if CENTRED:
            states -= _load(statistics + 2 * rows, rows < tokens)
            bias_terms += incoming
        states *= inverse_deviation
        gain_terms += incoming * states
        incoming *= gains
        gradient = incoming - states * _row_means(incoming * states, WIDTH)
        if CENTRED:
            gradient -= _row_means(incoming, WIDTH)
        gradient = passing + gradient * inverse_deviation
        tl.store(x_gradient + offsets, gradient, exists)
        tl.store(branch_gradient + offsets, _dropped(gradient, offsets, seed, rate), exists)
    own_terms = terms + tl.program_id(0) * 2 * WIDTH + columns
    tl.store(own_terms, tl.sum(gain_terms, 0, keep_dims=True), columns < WIDTH)
    tl.store(own_terms + WIDTH, tl.sum(bias_terms, 0, keep_dims=True), columns < WIDTH)


@triton.jit(do_not_specialize=["count"])
def _sum_terms(terms, sums, count, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """[count, WIDTH] -> [WIDTH]. torch's own sum takes three times as long for so small a tensor."""
    rows, columns = tl.arange(0, ROWS)[:, None], tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    tile = _load(terms + rows * WIDTH + columns[None, :], (rows < count) & (columns[None, :] < WIDTH))
    tl.store(sums + columns, tl.sum(tile, 0), columns < WIDTH)


def _sizes(width: int) -> dict[str, int]:
    padded = triton.next_power_of_2(width)
    return {
        "WIDTH": width,
        "PADDED_WIDTH": padded,
        "ROWS": max(1, _TILE_ELEMENTS // padded),
        "num_warps": max(4, padded // 1024),
    }


def forward(
    x: Tensor,
    branch: Tensor,
    gain: Tensor,
    bias: Tensor | None,
    dropout: DropoutState,
    epsilon: float,
    outputs: tuple[Tensor, Tensor, Tensor],
) -> None:
    """Fill the `outputs`: the sum, its norm, and the statistics [tokens, 2]."""
    sizes = _sizes(x.shape[1])
    _forward[(triton.cdiv(len(x), sizes["ROWS"]),)](x, branch, gain, bias, *dropout, *outputs, len(x), epsilon, **sizes)


def backward(
    total: Tensor,
    statistics: Tensor,
    gain: Tensor,
    dropout: DropoutState,
    is_centred: bool,
    incoming: tuple[Tensor, Tensor],
    gradients: tuple[Tensor, Tensor, Tensor],
) -> None:
    """Fill the `gradients` of `x`, of the branch and of the parameters, from those of the sum and of its norm."""
    sizes = _sizes(total.shape[1])
    programs = min(_BACKWARD_PROGRAMS, triton.cdiv(len(total), sizes["ROWS"]))
    terms = gradients[2].new_empty(programs, *gradients[2].shape)
    _backward[(programs,)](
        total, statistics, gain, *dropout, *incoming, *gradients[:2], terms, len(total), is_centred, **sizes
    )
    columns, padded_programs = gradients[2].numel(), triton.next_power_of_2(_BACKWARD_PROGRAMS)
    _sum_terms[(triton.cdiv(columns, _SUMMED_COLUMNS),)](
        terms, gradients[2], programs, columns, padded_programs, _SUMMED_COLUMNS
    )
