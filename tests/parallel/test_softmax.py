import pytest
import torch
import torch.nn.functional as F

from raynmt.parallel.softmax import ShardedSoftmax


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
