# mypy: disable-error-code=no-untyped-def
"""The GPU's kernels for `varlen_attention`: FlashAttention-2 (Dao 2023) over tiles that span several sentences.

A program takes one head of `ROWS` consecutive tokens, and visits only the tiles that their ranges reach. It alone
writes its rows of the result, so there are no atomic additions, and a run repeats itself exactly.

Triton reads a kernel's annotations, so its pointers and sizes have none.
"""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

_LARGEST_TILE_BYTES = 2**13  # So that a program's tiles fit into shared memory.
_NO_ROW = tl.constexpr(2**30)

Triple = tuple[Tensor, Tensor, Tensor]


@triton.jit
def _addresses(base, stride, rows, count, HEAD: tl.constexpr, PADDED_HEAD: tl.constexpr):
    """Pointers to this program's head in these `rows` of [count, heads, HEAD], and which of them exist."""
    columns = tl.arange(0, PADDED_HEAD)
    pointers = base + rows.to(tl.int64)[:, None] * stride + (tl.program_id(0) * HEAD + columns)[None, :]
    return pointers, (rows < count)[:, None] & (columns < HEAD)[None, :]


@triton.jit
def _load(base, stride, rows, count, HEAD: tl.constexpr, PADDED_HEAD: tl.constexpr):
    pointers, exists = _addresses(base, stride, rows, count, HEAD, PADDED_HEAD)
    return tl.load(pointers, exists, other=0.0)


@triton.jit
def _store(base, stride, rows, count, tile, HEAD: tl.constexpr, PADDED_HEAD: tl.constexpr):
    pointers, exists = _addresses(base, stride, rows, count, HEAD, PADDED_HEAD)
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


@triton.jit(do_not_specialize=["queries"])
def _forward(
    query, key, value, context, log_sums, ranges, queries, query_stride, key_stride, scale,
    CAUSAL: tl.constexpr, HEAD: tl.constexpr, PADDED_HEAD: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    rows, heads = tl.program_id(1) * ROWS + tl.arange(0, ROWS), tl.num_programs(0)
    first, stop = _visible_keys(ranges, rows, queries, CAUSAL)
    q = _load(query, query_stride, rows, queries, HEAD, PADDED_HEAD)
    top = tl.full([ROWS], -1e30, tl.float32)  # Finite, since a query may see no key of a tile.
    total, mixed = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS, PADDED_HEAD], tl.float32)
    end = tl.max(stop)
    for start in range(tl.min(first), end, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        k = _load(key, key_stride, columns, end, HEAD, PADDED_HEAD)
        v = _load(value, key_stride, columns, end, HEAD, PADDED_HEAD)
        scores = tl.where(_in_ranges(columns, first, stop), _product(q, tl.trans(k)) * scale, float("-inf"))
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
def _probabilities(left, right, scale, log_sums, visible):
    return tl.exp(tl.where(visible, _product(left, tl.trans(right)) * scale - log_sums, float("-inf")))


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
    query, key, value, context, log_sums, incoming, query_gradient, key_gradient, value_gradient,
    query_ranges, key_ranges, queries, keys, query_stride, key_stride, scale,
    CAUSAL: tl.constexpr, HEAD: tl.constexpr, PADDED_HEAD: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """A program takes the same rows of the queries and of the keys, so its second half finds them in the cache."""
    rows = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    first, stop = _visible_keys(query_ranges, rows, queries, CAUSAL)
    own_q = _load(query, query_stride, rows, queries, HEAD, PADDED_HEAD)
    own_g, own_delta, own_log_sum = _load_incoming(incoming, context, log_sums, rows, queries, HEAD, PADDED_HEAD)
    q_gradient, end = tl.zeros([ROWS, PADDED_HEAD], tl.float32), tl.max(stop)
    for start in range(tl.min(first), end, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        k = _load(key, key_stride, columns, end, HEAD, PADDED_HEAD)
        v = _load(value, key_stride, columns, end, HEAD, PADDED_HEAD)
        probabilities = _probabilities(own_q, k, scale, own_log_sum[:, None], _in_ranges(columns, first, stop))
        q_gradient += _product(probabilities * (_product(own_g, tl.trans(v)) - own_delta[:, None]), k)
    _store(query_gradient, query_stride, rows, queries, q_gradient * scale, HEAD, PADDED_HEAD)

    # From here on a tile's rows are keys, and its columns the queries that see them.
    first, stop = _load_ranges(key_ranges, rows, keys)
    if CAUSAL:
        first = tl.maximum(first, rows)
    own_k = _load(key, key_stride, rows, keys, HEAD, PADDED_HEAD)
    own_v = _load(value, key_stride, rows, keys, HEAD, PADDED_HEAD)
    k_gradient, v_gradient = tl.zeros([ROWS, PADDED_HEAD], tl.float32), tl.zeros([ROWS, PADDED_HEAD], tl.float32)
    end = tl.max(stop)
    for start in range(tl.min(first), end, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        q = _load(query, query_stride, columns, end, HEAD, PADDED_HEAD)
        g, delta, log_sum = _load_incoming(incoming, context, log_sums, columns, end, HEAD, PADDED_HEAD)
        probabilities = _probabilities(own_k, q, scale, log_sum[None, :], _in_ranges(columns, first, stop))
        v_gradient += _product(probabilities, g)
        k_gradient += _product(probabilities * (_product(own_v, tl.trans(g)) - delta[None, :]), q)
    _store(key_gradient, key_stride, rows, keys, k_gradient * scale, HEAD, PADDED_HEAD)
    _store(value_gradient, key_stride, rows, keys, v_gradient, HEAD, PADDED_HEAD)


def _tiling(head: int, element_bytes: int) -> dict[str, int]:
    """For heads of 64 in 16 bits, these were the quickest on an H100."""
    padded_head = max(16, triton.next_power_of_2(head))
    rows = max(16, min(64, _LARGEST_TILE_BYTES // (padded_head * element_bytes)))
    return {"HEAD": head, "PADDED_HEAD": padded_head, "ROWS": rows, "COLUMNS": max(16, rows // 2), "num_stages": 3}


def _launch(
    kernel: triton.JITFunction, inputs: Triple, *tensors: Tensor, ranges: Sequence[Tensor], causal: bool, scale: float
) -> None:
    """Heads are the grid's first axis, so that programs which run together read whole rows."""
    query, key, _ = inputs
    (_, heads, head), counts = query.shape, list(map(len, ranges))
    sizes, strides = _tiling(head, query.element_size()), (query.stride(0), key.stride(0))
    grid = heads, triton.cdiv(max(counts), sizes["ROWS"])
    kernel[grid](*inputs, *tensors, *ranges, *counts, *strides, scale, causal, **sizes)


def forward(inputs: Triple, ranges: Tensor, causal: bool, scale: float, context: Tensor, log_sums: Tensor) -> None:
    """Fill `context` and `log_sums`. The queries, keys, values and context are [tokens, heads, head width]."""
    _launch(_forward, inputs, context, log_sums, ranges=[ranges], causal=causal, scale=scale)


def backward(
    inputs: Triple,
    ranges: tuple[Tensor, Tensor],
    causal: bool,
    scale: float,
    outputs: tuple[Tensor, Tensor],
    incoming: Tensor,
    gradients: Triple,
) -> None:
    """Fill the `gradients` of the `inputs`, which have the same strides, from `incoming`, the context's gradient."""
    _launch(_backward, inputs, *outputs, incoming, *gradients, ranges=ranges, causal=causal, scale=scale)
