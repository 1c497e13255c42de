"""Attention over packed sentences against one sentence at a time: in plain torch, and through the Triton kernels."""

import dataclasses
import sys
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from raynmt.models.kernels import varlen_attention
from raynmt.models.packing import VarlenPacked
from raynmt.models.prompt_packing import PromptRows, VarlenPrompts
from raynmt.models.ragged import Ragged
from tests.support.gpu import in_new_process, needs_gpu, needs_triton
from tests.support.model_shapes import LLAMA

HEADS, HEAD_WIDTH, SCALE = 2, 24, 0.3
# Sentences of one token, across a tile's edge, and longer than a tile. Both sides end in tail padding.
QUERY_LENGTHS, KEY_LENGTHS = [1, 40, 30, 131, 3], [5, 1, 70, 20, 66]
KINDS = ["self", "causal", "cross", "shared prefix", "sliding window"]
PREFIX, WINDOW, SOFT_CAP = 37, 50, 2.0


def sentence_by_sentence(projections, key_lengths, causal):
    query, key, value = varlen_attention.split_heads(projections, HEADS, HEADS)
    sides = (query, QUERY_LENGTHS), (key, key_lengths), (value, key_lengths)
    sentences = zip(*(x[: sum(lengths)].transpose(0, 1).split(lengths, 1) for x, lengths in sides), strict=True)
    context = torch.cat([F.scaled_dot_product_attention(*x, is_causal=causal, scale=SCALE) for x in sentences], 1)
    return F.pad(context.transpose(0, 1).flatten(1), (0, 0, 0, len(query) - sum(QUERY_LENGTHS)))


def example_by_example(projected, shared, window):
    """Two heads share each key, and the scores are capped."""
    contexts, first = [], shared
    for length in [PREFIX - shared + each for each in QUERY_LENGTHS]:
        rows = torch.cat([projected[:shared], projected[first : first + length]])
        query, key, value = (x.transpose(0, 1) for x in varlen_attention.split_heads([rows], 2 * HEADS, HEADS))
        scores = SOFT_CAP * torch.tanh(query @ key.repeat_interleave(2, 0).mT * SCALE / SOFT_CAP)
        visible = torch.ones(len(rows), len(rows), dtype=torch.bool).tril().triu(1 - (window or len(rows)))
        context = scores.masked_fill(~visible, -np.inf).softmax(2) @ value.repeat_interleave(2, 0)
        contexts.append(context.transpose(0, 1).flatten(1)[shared if contexts else 0 :])
        first += length
    return F.pad(torch.cat(contexts), (0, 0, 0, len(projected) - first))


def largest_difference(attend, reference, shapes, dtype, device):
    torch.manual_seed(0)
    ours = [torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]
    plain = [x.detach().cpu().double().requires_grad_() for x in ours]
    found, expected = attend(ours), reference(plain)
    incoming = torch.randn(found.shape).to(dtype)
    pairs = zip(
        [found, *torch.autograd.grad(found, ours, incoming.to(device))],
        [expected, *torch.autograd.grad(expected, plain, incoming.double())],
        strict=True,
    )
    return max(float((x.detach().cpu() - y.detach()).abs().nan_to_num(np.inf).max()) for x, y in pairs)


def largest_error_on_prompts(window, dtype, device):
    tokens = dataclasses.replace(LLAMA.tokens, source_prefix=(0,) * PREFIX)
    examples = Ragged.of([[0] * (PREFIX + length) for length in QUERY_LENGTHS])
    rows = PromptRows.of(examples, dataclasses.replace(LLAMA, tokens=tokens, sliding_window=window))
    assert rows.shared == (0 if window else PREFIX) and rows.size > len(rows.ids.values)
    ranges = VarlenPrompts.of(rows, 0, torch.device(device)).local_ranges
    options = varlen_attention.Options(2 * HEADS, HEADS, SCALE, True, rows.shared, SOFT_CAP)
    return largest_difference(
        lambda ours: varlen_attention.attend(ours, ranges, ranges, options),
        lambda plain: example_by_example(plain[0], rows.shared, window),
        [(rows.size, 4 * HEADS * HEAD_WIDTH)],
        dtype,
        device,
    )


def largest_error(kind, dtype, device="cpu"):
    """Of the context and the gradients, against float64."""
    if kind in ("shared prefix", "sliding window"):
        return largest_error_on_prompts(WINDOW if kind == "sliding window" else None, dtype, device)
    key_lengths = KEY_LENGTHS if kind == "cross" else QUERY_LENGTHS
    queries, keys = (Ragged(np.zeros(sum(each), int), np.array(each)) for each in (QUERY_LENGTHS, key_lengths))
    ranges = [VarlenPacked.of(*ids, 0, torch.device(device)).other_ranges for ids in ((queries, keys), (keys, queries))]
    assert len(ranges[0]) > len(queries.values) and len(ranges[1]) > len(keys.values)

    rows, width = len(ranges[0]), HEADS * HEAD_WIDTH
    options = varlen_attention.Options(HEADS, HEADS, SCALE, kind == "causal")
    return largest_difference(
        lambda ours: varlen_attention.attend(ours, *ranges, options),
        lambda plain: sentence_by_sentence(plain, key_lengths, kind == "causal"),
        [(rows, width), (len(ranges[1]), 2 * width)] if kind == "cross" else [(rows, 3 * width)],
        dtype,
        device,
    )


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
