# mypy: disable-error-code=no-untyped-def
"""The GPU's kernels for `varlen_attention`: FlashAttention-2 (Dao 2023) over tiles that span several sentences.

A program takes one head of `ROWS` consecutive tokens, and visits only the tiles that their ranges reach. It alone
writes its rows of the result, so there are no atomic additions, and a run repeats itself exactly.

Triton reads a kernel's annotations, so its pointers and sizes have none.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from raynmt.models.kernels.varlen_attention import Options

_LARGEST_TILE_BYTES = 2**13  # So that a program's tiles fit into shared memory.
_NO_ROW = tl.constexpr(2**30)

Triple = tuple[Tensor, Tensor, Tensor]


@triton.jit
def _addresses(base, stride, rows, count, head, HEAD: tl.constexpr, PADDED_HEAD: tl.constexpr):
    """Pointers to this `head` in these `rows` of [count, heads, HEAD], and which of them exist."""
    columns = tl.arange(0, PADDED_HEAD)
    pointers = base + rows.to(tl.int64)[:, None] * stride + (head * HEAD + columns)[None, :]
    return pointers, (rows < count)[:, None] & (columns < HEAD)[None, :]


@triton.jit
def _load(base, stride, rows, count, HEAD: tl.constexpr, PADDED_HEAD: tl.constexpr, GROUP: tl.constexpr = 1):
    """Read this program's head, which `GROUP` programs share."""
    pointers, exists = _addresses(base, stride, rows, count, tl.program_id(0) // GROUP, HEAD, PADDED_HEAD)
    return tl.load(pointers, exists, other=0.0)


@triton.jit
def _store(base, stride, rows, count, tile, HEAD: tl.constexpr, PADDED_HEAD: tl.constexpr):
    pointers, exists = _addresses(base, stride, rows, count, tl.program_id(0), HEAD, PADDED_HEAD)
    tl.store(pointers, tile.to(base.dtype.element_ty), exists)


@triton.jit
def _load_ranges(ranges, rows, count):
    first = tl.load(ranges + 2 * rows, rows < count, other=_NO_ROW)
    return first, tl.load(ranges + 2 * rows + 1, rows < count, other=0)


@triton.jit
def _visible_keys(ranges, rows, queries, CAUSAL: tl.constexpr):
    """The first key that each of these queries sees, and the key after its last."""
    first, stop = _load_ranges(ranges, rows, queries)
    if CAUSAL:
        stop = tl.minimum(stop, rows + 1)
    return first, stop


@triton.jit
def _in_ranges(columns, first, stop):
    """[rows, columns]: whether each column lies in each row's range."""
    return (columns[None, :] >= first[:, None]) & (columns[None, :] < stop[:, None])


@triton.jit
def _product(left, right):
    return tl.dot(left.to(right.dtype), right, input_precision="ieee")


@triton.jit
def _key_tile(start, lowest, first, stop, SHARED: tl.constexpr, COLUMNS: tl.constexpr):
    """The keys from `start` on, and [rows, columns] which of them each query sees.

    A loop begins `_prefix_room` keys before the `lowest` of the ranges, and takes the shared prefix there instead.
    """
    columns = start + tl.arange(0, COLUMNS)
    visible = _in_ranges(columns, first, stop)
    if SHARED > 0:
        in_prefix = columns - lowest + _prefix_room(SHARED, COLUMNS)
        sees_prefix = (first >= SHARED) & (first < stop)
        visible = visible | (((start < lowest) & (in_prefix < SHARED))[None, :] & sees_prefix[:, None])
        columns = tl.where(start < lowest, in_prefix, columns)
    return columns, visible


@triton.jit
def _prefix_room(SHARED: tl.constexpr, COLUMNS: tl.constexpr):
    return (SHARED + COLUMNS - 1) // COLUMNS * COLUMNS


@triton.jit
def _scores(left, right, scale, CAP: tl.constexpr):
    scores = _product(left, tl.trans(right)) * scale
    if CAP > 0:
        scores = CAP * (2 * tl.sigmoid(scores * (2 / CAP)) - 1)  # That is CAP * tanh(scores / CAP).
    return scores


@triton.jit(do_not_specialize=["queries"])
def _forward(
    query, key, value, context, log_sums, ranges, queries, query_stride, key_stride, scale,
    CAUSAL: tl.constexpr, GROUP: tl.constexpr, SHARED: tl.constexpr, CAP: tl.constexpr,
    HEAD: tl.constexpr, PADDED_HEAD: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    rows, heads = tl.program_id(1) * ROWS + tl.arange(0, ROWS), tl.num_programs(0)
    first, stop = _visible_keys(ranges, rows, queries, CAUSAL)
    q = _load(query, query_stride, rows, queries, HEAD, PADDED_HEAD)
    top = tl.full([ROWS], -1e30, tl.float32)  # Finite, since a query may see no key of a tile.
    total, mixed = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS, PADDED_HEAD], tl.float32)
    lowest, end = tl.min(first), tl.max(stop)
    for start in range(lowest - _prefix_room(SHARED, COLUMNS), end, COLUMNS):
        columns, visible = _key_tile(start, lowest, first, stop, SHARED, COLUMNS)
        k = _load(key, key_stride, columns, end, HEAD, PADDED_HEAD, GROUP)
        v = _load(value, key_stride, columns, end, HEAD, PADDED_HEAD, GROUP)
        scores = tl.where(visible, _scores(q, k, scale, CAP), float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        total = total * decay + tl.sum(weights, 1)
        mixed = mixed * decay[:, None] + _product(weights, v)
        top = new_top
    sees_a_key = total > 0
    total = tl.where(sees_a_key, total, 1.0)
    _store(context, heads * HEAD, rows, queries, mixed * (1 / total)[:, None], HEAD, PADDED_HEAD)
    tl.store(log_sums + rows * heads + tl.program_id(0), tl.where(sees_a_key, top + tl.log(total), 0.0), rows < queries)


@triton.jit
def _probabilities(left, right, scale, log_sums, visible, CAP: tl.constexpr):
    """The probabilities, and their products with the soft cap's slope."""
    scores = _scores(left, right, scale, CAP)
    probabilities = tl.exp(tl.where(visible, scores - log_sums, float("-inf")))
    sloped = probabilities
    if CAP > 0:
        sloped = probabilities * (1 - scores * scores / (CAP * CAP))
    return probabilities, sloped


@triton.jit
def _load_incoming(incoming, context, log_sums, rows, count, HEAD: tl.constexpr, PADDED_HEAD: tl.constexpr):
    """These queries' gradient of the context, its product with the context, and their scores' log-sum-exp."""
    heads = tl.num_programs(0)
    g = _load(incoming, heads * HEAD, rows, count, HEAD, PADDED_HEAD)
    mixed = _load(context, heads * HEAD, rows, count, HEAD, PADDED_HEAD)
    log_sum = tl.load(log_sums + rows * heads + tl.program_id(0), rows < count, other=0.0)
    return g, tl.sum(g.to(tl.float32) * mixed.to(tl.float32), 1), log_sum


@triton.jit(do_not_specialize=["queries", "keys"])
def _backward(
    query, key, value, context, log_sums, incoming, query_gradient, key_gradient, value_gradient, key_gradient_stride,
    query_ranges, key_ranges, queries, keys, query_stride, key_stride, scale,
    CAUSAL: tl.constexpr, GROUP: tl.constexpr, SHARED: tl.constexpr, CAP: tl.constexpr,
    HEAD: tl.constexpr, PADDED_HEAD: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """A program takes the same rows of the queries and of the keys, so its second half finds them in the cache."""
    rows = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    first, stop = _visible_keys(query_ranges, rows, queries, CAUSAL)
    own_q = _load(query, query_stride, rows, queries, HEAD, PADDED_HEAD)
    own_g, own_delta, own_log_sum = _load_incoming(incoming, context, log_sums, rows, queries, HEAD, PADDED_HEAD)
    q_gradient, lowest, end = tl.zeros([ROWS, PADDED_HEAD], tl.float32), tl.min(first), tl.max(stop)
    for start in range(lowest - _prefix_room(SHARED, COLUMNS), end, COLUMNS):
        columns, visible = _key_tile(start, lowest, first, stop, SHARED, COLUMNS)
        k = _load(key, key_stride, columns, end, HEAD, PADDED_HEAD, GROUP)
        v = _load(value, key_stride, columns, end, HEAD, PADDED_HEAD, GROUP)
        _, sloped = _probabilities(own_q, k, scale, own_log_sum[:, None], visible, CAP)
        q_gradient += _product(sloped * (_product(own_g, tl.trans(v)) - own_delta[:, None]), k)
    _store(query_gradient, query_stride, rows, queries, q_gradient * scale, HEAD, PADDED_HEAD)

    # From here on a tile's rows are keys, and its columns the queries that see them.
    first, stop = _load_ranges(key_ranges, rows, keys)
    if CAUSAL:
        first = tl.maximum(first, rows)
    own_k = _load(key, key_stride, rows, keys, HEAD, PADDED_HEAD, GROUP)
    own_v = _load(value, key_stride, rows, keys, HEAD, PADDED_HEAD, GROUP)
    k_gradient, v_gradient = tl.zeros([ROWS, PADDED_HEAD], tl.float32), tl.zeros([ROWS, PADDED_HEAD], tl.float32)
    end = tl.max(stop)
    for start in range(tl.min(first), end, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        q = _load(query, query_stride, columns, end, HEAD, PADDED_HEAD)
        g, delta, log_sum = _load_incoming(incoming, context, log_sums, columns, end, HEAD, PADDED_HEAD)
        probabilities, sloped = _probabilities(own_k, q, scale, log_sum[None, :], _in_ranges(columns, first, stop), CAP)
        v_gradient += _product(probabilities, g)
        k_gradient += _product(sloped * (_product(own_v, tl.trans(g)) - delta[None, :]), q)
    _store(key_gradient, key_gradient_stride, rows, keys, k_gradient * scale, HEAD, PADDED_HEAD)
    _store(value_gradient, key_gradient_stride, rows, keys, v_gradient, HEAD, PADDED_HEAD)


def _tiling(head: int, element_bytes: int) -> dict[str, int]:
    """For heads of 64 in 16 bits, these were the quickest on an H100."""
    padded_head = max(16, triton.next_power_of_2(head))
    rows = max(16, min(64, _LARGEST_TILE_BYTES // (padded_head * element_bytes)))
    return {"HEAD": head, "PADDED_HEAD": padded_head, "ROWS": rows, "COLUMNS": max(16, rows // 2), "num_stages": 3}


def _launch(
    kernel: triton.JITFunction, inputs: Triple, *arguments: Tensor | int, ranges: Sequence[Tensor], options: Options
) -> None:
    """Heads are the grid's first axis, so that programs which run together read whole rows."""
    query, key, _ = inputs
    (_, heads, head), counts = query.shape, list(map(len, ranges))
    sizes, strides = _tiling(head, query.element_size()), (query.stride(0), key.stride(0))
    grid = heads, triton.cdiv(max(counts), sizes["ROWS"])
    variant = options.causal, heads // options.key_heads, options.shared, options.soft_cap
    kernel[grid](*inputs, *arguments, *ranges, *counts, *strides, options.scale, *variant, **sizes)


def forward(inputs: Triple, ranges: Tensor, options: Options, context: Tensor, log_sums: Tensor) -> None:
    """Fill `context` and `log_sums`. The queries, keys, values and context are [tokens, their heads, head width]."""
    _launch(_forward, inputs, context, log_sums, ranges=[ranges], options=options)


def backward(
    inputs: Triple,
    ranges: tuple[Tensor, Tensor],
    options: Options,
    outputs: tuple[Tensor, Tensor],
    incoming: Tensor,
    gradients: Triple,
) -> None:
    """Fill the `gradients` of the `inputs`, which have the same strides, from `incoming`, the context's gradient."""
    query_gradient, *terms = gradients
    if is_grouped := options.key_heads < options.heads:  # Each head writes its own term of a shared key's gradient.
        terms = [x.new_empty(len(x), options.heads, x.shape[2]) for x in terms]
    results, stride = [query_gradient, *terms], terms[0].stride(0)
    _launch(_backward, inputs, *outputs, incoming, *results, stride, ranges=ranges, options=options)
    if is_grouped:
        for gradient, by_head in zip(gradients[1:], terms, strict=True):
            torch.sum(by_head.unflatten(1, (options.key_heads, -1)), dim=2, out=gradient)
