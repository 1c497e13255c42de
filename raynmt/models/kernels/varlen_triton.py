# mypy: disable-error-code=no-untyped-def
"""The GPU's kernels for `varlen_attention`: FlashAttention-2 (Dao 2023) over tiles that span several sentences.

A program takes one head of `BLOCK` consecutive tokens, and visits only the tiles that their ranges reach. It alone
writes its rows of the result, so there are no atomic additions, and a run repeats itself exactly.

These kernels have run in Triton's interpreter and compile for an H100, but have never run on a GPU. Triton reads a
kernel's annotations, so its pointers and sizes have none.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_LARGEST_TILE_BYTES = 2**14  # So that a program's tiles fit into shared memory.
_NO_ROW = tl.constexpr(2**30)

Triple = tuple[Tensor, Tensor, Tensor]


@triton.jit
def _addresses(base, stride, rows, count, HEAD: tl.constexpr, PADDED_HEAD: tl.constexpr):
    """Pointers to this program's head in these `rows` of [count, heads, HEAD], and which of them exist."""
    columns = tl.arange(0, PADDED_HEAD)
    pointers = base + rows.to(tl.int64)[:, None] * stride + (tl.program_id(1) * HEAD + columns)[None, :]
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
    CAUSAL: tl.constexpr, HEAD: tl.constexpr, PADDED_HEAD: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    rows, heads = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.num_programs(1)
    first, stop = _visible_keys(ranges, rows, queries, CAUSAL)
    q = _load(query, query_stride, rows, queries, HEAD, PADDED_HEAD)
    top = tl.full([BLOCK], -1e30, tl.float32)  # Finite, since a query may see no key of a tile.
    total, mixed = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK, PADDED_HEAD], tl.float32)
    end = tl.max(stop)
    for start in range(tl.min(first), end, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        k = _load(key, key_stride, columns, end, HEAD, PADDED_HEAD)
        visible = _in_ranges(columns, first, stop)
        scores = tl.where(visible, _product(q, tl.trans(k)) * scale, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        total = total * decay + tl.sum(weights, 1)
        mixed = mixed * decay[:, None] + _product(weights, _load(value, key_stride, columns, end, HEAD, PADDED_HEAD))
        top = new_top
    sees_a_key = total > 0
    total = tl.where(sees_a_key, total, 1.0)
    _store(context, heads * HEAD, rows, queries, mixed / total[:, None], HEAD, PADDED_HEAD)
    tl.store(log_sums + rows * heads + tl.program_id(1), tl.where(sees_a_key, top + tl.log(total), 0.0), rows < queries)


@triton.jit(do_not_specialize=["queries"])
def _backward_queries(
    query, key, value, context, log_sums, incoming, deltas, query_gradient, ranges, queries,
    query_stride, key_stride, scale,
    CAUSAL: tl.constexpr, HEAD: tl.constexpr, PADDED_HEAD: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """This also fills `deltas`, each query's product of its context and that context's gradient."""
    rows, heads = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.num_programs(1)
    first, stop = _visible_keys(ranges, rows, queries, CAUSAL)
    q = _load(query, query_stride, rows, queries, HEAD, PADDED_HEAD)
    g = _load(incoming, heads * HEAD, rows, queries, HEAD, PADDED_HEAD)
    mixed = _load(context, heads * HEAD, rows, queries, HEAD, PADDED_HEAD)
    delta = tl.sum(g.to(tl.float32) * mixed.to(tl.float32), 1)
    tl.store(deltas + rows * heads + tl.program_id(1), delta, rows < queries)
    log_sum = tl.load(log_sums + rows * heads + tl.program_id(1), rows < queries, other=0.0)
    gradient = tl.zeros([BLOCK, PADDED_HEAD], tl.float32)
    end = tl.max(stop)
    for start in range(tl.min(first), end, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        k = _load(key, key_stride, columns, end, HEAD, PADDED_HEAD)
        v = _load(value, key_stride, columns, end, HEAD, PADDED_HEAD)
        visible = _in_ranges(columns, first, stop)
        probabilities = tl.exp(tl.where(visible, _product(q, tl.trans(k)) * scale - log_sum[:, None], float("-inf")))
        gradient += _product(probabilities * (_product(g, tl.trans(v)) - delta[:, None]), k)
    _store(query_gradient, query_stride, rows, queries, gradient * scale, HEAD, PADDED_HEAD)


@triton.jit(do_not_specialize=["keys"])
def _backward_keys(
    query, key, value, log_sums, incoming, deltas, key_gradient, value_gradient, ranges, keys,
    query_stride, key_stride, scale,
    CAUSAL: tl.constexpr, HEAD: tl.constexpr, PADDED_HEAD: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Here a tile's rows are keys, and its columns the queries that see them."""
    rows, heads = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.num_programs(1)
    first, stop = _load_ranges(ranges, rows, keys)
    if CAUSAL:
        first = tl.maximum(first, rows)
    k = _load(key, key_stride, rows, keys, HEAD, PADDED_HEAD)
    v = _load(value, key_stride, rows, keys, HEAD, PADDED_HEAD)
    k_gradient, v_gradient = tl.zeros([BLOCK, PADDED_HEAD], tl.float32), tl.zeros([BLOCK, PADDED_HEAD], tl.float32)
    end = tl.max(stop)
    for start in range(tl.min(first), end, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        q = _load(query, query_stride, columns, end, HEAD, PADDED_HEAD)
        g = _load(incoming, heads * HEAD, columns, end, HEAD, PADDED_HEAD)
        log_sum = tl.load(log_sums + columns * heads + tl.program_id(1), columns < end, other=0.0)
        delta = tl.load(deltas + columns * heads + tl.program_id(1), columns < end, other=0.0)
        visible = _in_ranges(columns, first, stop)
        probabilities = tl.exp(tl.where(visible, _product(k, tl.trans(q)) * scale - log_sum[None, :], float("-inf")))
        v_gradient += _product(probabilities, g)
        k_gradient += _product(probabilities * (_product(v, tl.trans(g)) - delta[None, :]), q)
    _store(key_gradient, key_stride, rows, keys, k_gradient * scale, HEAD, PADDED_HEAD)
    _store(value_gradient, key_stride, rows, keys, v_gradient, HEAD, PADDED_HEAD)


def _launch(kernel: triton.JITFunction, inputs: Triple, *tensors: Tensor, causal: bool, scale: float) -> None:
    """Run `kernel` over the rows of the last of `tensors`, which are the ranges."""
    query, key, _ = inputs
    (_, heads, head), count = query.shape, len(tensors[-1])
    padded_head = max(16, triton.next_power_of_2(head))
    block = max(16, min(64, _LARGEST_TILE_BYTES // (padded_head * query.element_size())))
    sizes = {"CAUSAL": causal, "HEAD": head, "PADDED_HEAD": padded_head, "BLOCK": block, "num_stages": 2}
    kernel[triton.cdiv(count, block), heads](*inputs, *tensors, count, query.stride(0), key.stride(0), scale, **sizes)


def forward(inputs: Triple, ranges: Tensor, causal: bool, scale: float, context: Tensor, log_sums: Tensor) -> None:
    """Fill `context` and `log_sums`. The queries, keys, values and context are [tokens, heads, head width]."""
    _launch(_forward, inputs, context, log_sums, ranges, causal=causal, scale=scale)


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
    log_sums, deltas = outputs[1], torch.empty_like(outputs[1])
    _launch(_backward_queries, inputs, *outputs, incoming, deltas, gradients[0], ranges[0], causal=causal, scale=scale)
    _launch(_backward_keys, inputs, log_sums, incoming, deltas, *gradients[1:], ranges[1], causal=causal, scale=scale)
