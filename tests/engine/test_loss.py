import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from raynmt.engine.layout import Layout
from raynmt.engine.loss import ShardedSoftmax
from tests.support.ranks import on_ranks


@pytest.mark.parametrize("sharpness", [0.1, 3, 10])
def test_the_loss_in_bfloat16_is_close_to_torchs_in_float64(sharpness):
    torch.manual_seed(0)
    hidden, weight = torch.randn(300, 64), torch.randn(2000, 64) * sharpness / 8
    labels, scales = (hidden @ weight.T + torch.randn(300, 2000)).argmax(1), torch.rand(300) / 150
    weight.grad = torch.zeros_like(weight)
    softmax = ShardedSoftmax(range(2000), 2000, 0.1, torch.bfloat16, 128, lambda row: row[None])
    loss, gradient = softmax(hidden, weight, labels, scales)

    states, rows = (x.double().requires_grad_() for x in (hidden, weight))
    expected = scales.double() @ F.cross_entropy(states @ rows.T, labels, label_smoothing=0.1, reduction="none")
    expected.backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-3)
    for ours, theirs in ((gradient, states.grad), (weight.grad, rows.grad)):
        assert (ours - theirs).norm() < 0.04 * theirs.norm()


def confident_problem(p):
    """Tokens whose labels have the probability `p`. The numbers are exact in bfloat16, so only the softmax rounds."""
    generator = torch.Generator().manual_seed(0)
    logits, labels = torch.randn(64, 96, generator=generator), torch.randperm(96, generator=generator)[:64, None]
    others = logits.scatter(1, labels, -math.inf).logsumexp(1, keepdim=True)
    logits.scatter_(1, labels, others + math.log(p / (1 - p)))
    return logits.bfloat16().float(), torch.eye(96), labels[:, 0], torch.rand(64, generator=generator)


def solve_confident_problems(mesh, probabilities):
    rows, results = mesh.layout.output_rows(mesh.rank, 96), []
    if not rows:
        return None
    for p in probabilities:
        hidden, weight, labels, scales = confident_problem(p)
        weight = weight[rows.start : rows.stop].clone()
        weight.grad = torch.zeros_like(weight)
        softmax = ShardedSoftmax(rows, 96, 0.0, torch.bfloat16, 48, mesh.all_gather_shards)
        loss, gradient = softmax(hidden, weight, labels, scales)
        results.append((loss.item(), gradient.numpy(), weight.grad.numpy()))
    return results


def torchs_answer(p, dtype, mixed_precision):
    hidden, weight, labels, scales = confident_problem(p)
    hidden, weight = hidden.to(dtype).requires_grad_(), weight.to(dtype).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16, enabled=mixed_precision):
        losses = F.cross_entropy(hidden @ weight.T, labels, reduction="none")
    loss = scales.to(dtype) @ losses
    loss.backward()
    return loss.item(), hidden.grad.numpy(), weight.grad.numpy()


@pytest.mark.parametrize("layout", [Layout(), Layout(softmax_shards=2)], ids=str)
def test_a_confident_label_keeps_its_loss_and_gradient_in_bfloat16(layout):
    probabilities = [0.5, 0.998, 0.99999]
    shards = [result for result in on_ranks(layout, solve_confident_problems, probabilities) if result]
    for index, p in enumerate(probabilities):
        losses, hidden_gradients, weight_gradients = zip(*(shard[index] for shard in shards), strict=True)
        ours = sum(losses), sum(hidden_gradients), np.concatenate(weight_gradients)
        exact, mixed = torchs_answer(p, torch.float64, False), torchs_answer(p, torch.float32, True)
        errors = [
            [np.linalg.norm(actual - wanted) / np.linalg.norm(wanted) for actual, wanted in zip(x, exact, strict=True)]
            for x in (ours, mixed)
        ]
        assert max(errors[0]) < 0.005
        assert max(errors[0]) < 2 * max(errors[1])


def test_a_shard_may_hold_nothing_but_the_label():
    hidden, weight = torch.ones(2, 3), torch.ones(1, 3)
    weight.grad = torch.zeros_like(weight)
    softmax = ShardedSoftmax(range(1), 1, 0.0, torch.float32, 8, lambda row: row[None])
    loss, gradient = softmax(hidden, weight, torch.zeros(2, dtype=torch.long), torch.ones(2))
    assert loss == 0 and not gradient.any() and not weight.grad.any()
