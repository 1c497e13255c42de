"""Attention over packed sentences against one sentence at a time: in plain torch, and through the Triton kernels."""

import sys
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from raynmt.models.kernels import varlen_attention
from raynmt.models.packing import VarlenPacked
from raynmt.models.ragged import Ragged
from tests.support.gpu import in_new_process, needs_gpu, needs_triton

HEADS, HEAD_WIDTH, SCALE = 2, 24, 0.3
# Sentences of one token, across a tile's edge, and longer than a tile. Both sides end in tail padding.
QUERY_LENGTHS, KEY_LENGTHS = [1, 40, 30, 131, 3], [5, 1, 70, 20, 66]
KINDS = ["self", "causal", "cross"]


def sentence_by_sentence(projections, key_lengths, causal):
    query, key, value = varlen_attention.split_heads(projections, HEADS)
    sides = (query, QUERY_LENGTHS), (key, key_lengths), (value, key_lengths)
    sentences = zip(*(x[: sum(lengths)].transpose(0, 1).split(lengths, 1) for x, lengths in sides), strict=True)
    context = torch.cat([F.scaled_dot_product_attention(*x, is_causal=causal, scale=SCALE) for x in sentences], 1)
    return F.pad(context.transpose(0, 1).flatten(1), (0, 0, 0, len(query) - sum(QUERY_LENGTHS)))


def largest_error(kind, dtype, device="cpu"):
    """Of the context and the gradients, against float64."""
    key_lengths = KEY_LENGTHS if kind == "cross" else QUERY_LENGTHS
    queries, keys = (Ragged(np.zeros(sum(each), int), np.array(each)) for each in (QUERY_LENGTHS, key_lengths))
    ranges = [VarlenPacked.of(*ids, 0, torch.device(device)).other_ranges for ids in ((queries, keys), (keys, queries))]
    assert len(ranges[0]) > len(queries.values) and len(ranges[1]) > len(keys.values)

    torch.manual_seed(0)
    rows, width = len(ranges[0]), HEADS * HEAD_WIDTH
    shapes = [(rows, width), (len(ranges[1]), 2 * width)] if kind == "cross" else [(rows, 3 * width)]
    ours = [torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]
    plain = [x.detach().cpu().double().requires_grad_() for x in ours]
    incoming = torch.randn(rows, width).to(dtype)

    found = varlen_attention.attend(ours, *ranges, HEADS, kind == "causal", SCALE)
    expected = sentence_by_sentence(plain, key_lengths, kind == "causal")
    pairs = zip(
        [found, *torch.autograd.grad(found, ours, incoming.to(device))],
        [expected, *torch.autograd.grad(expected, plain, incoming.double())],
        strict=True,
    )
    return max(float((x.detach().cpu() - y.detach()).abs().nan_to_num(np.inf).max()) for x, y in pairs)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.bfloat16, 0.05)])
@pytest.mark.parametrize("kind", KINDS)
def test_the_plain_implementation(kind, dtype, tolerance):
    assert largest_error(kind, dtype) < tolerance


@needs_gpu
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.08)])
@pytest.mark.parametrize("kind", KINDS)
def test_the_kernels_on_cuda(kind, dtype, tolerance):
    assert largest_error(kind, dtype, "cuda") < tolerance


def check_on_a_cpu():
    with mock.patch.object(varlen_attention, "_uses_triton", return_value=True):
        assert max(largest_error(kind, torch.float32) for kind in KINDS) < 1e-4
    assert "raynmt.models.kernels.varlen_triton" in sys.modules


@needs_triton
def test_the_kernels_in_the_interpreter():
    in_new_process(check_on_a_cpu, interpret=True)
