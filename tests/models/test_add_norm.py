"""The GPU's fused dropout, sum and norm against torch's own operators, on a GPU or in Triton's interpreter."""

import pytest
import torch
from torch import nn

from raynmt.models.kernels import add_norm
from raynmt.models.layers import Dropout
from tests.support.gpu import in_new_process, needs_gpu, needs_triton

RATE = 0.3


def dropout_of(rate, device):
    dropout = Dropout(rate)
    dropout.rate_tensor = torch.tensor(rate, device=device)
    return dropout


def mask_of(seed, shape, rate, device):
    """What the kernel multiplies the branch by, under this seed."""
    torch.manual_seed(seed)
    zeros, norm = torch.zeros(shape, device=device), nn.RMSNorm(shape[1], 1e-5, device=device)
    return add_norm.add_and_normalize(zeros, zeros + 1, dropout_of(rate, device), norm)[0].detach()


def largest_error(kind, rate, shape, dtype, device):
    """Of both results and all gradients, relative to float64."""
    torch.manual_seed(0)
    norm, plain_norm = kind(shape[1], 1e-5), kind(shape[1], 1e-5, dtype=torch.float64)
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    plain_norm.load_state_dict(norm.state_dict())
    ours = [(torch.randn(shape) + 1).to(device, each).requires_grad_() for each in (torch.float32, dtype)]
    x, branch = plain = [each.detach().cpu().double().requires_grad_() for each in ours]
    incoming = [torch.randn(shape).to(each) for each in (torch.float32, dtype)]

    total = x + branch * mask_of(1, shape, rate, device).cpu()
    expected = [total, plain_norm(total)]
    expected += torch.autograd.grad(expected, [*plain, *plain_norm.parameters()], [each.double() for each in incoming])
    torch.manual_seed(1)
    found = list(add_norm.add_and_normalize(*ours, dropout_of(rate, device), norm.to(device)))
    found += torch.autograd.grad(found, [*ours, *norm.parameters()], [each.to(device) for each in incoming])
    pairs = zip(found, expected, strict=True)
    return max(float(((a.cpu() - b).norm() / b.norm()).detach().nan_to_num(torch.inf)) for a, b in pairs)


def check_the_masks(shape, device):
    masks = [mask_of(seed, shape, RATE, device) for seed in (1, 2)]
    assert masks[0].unique().tolist() == pytest.approx([0, 1 / (1 - RATE)])
    kept, other_seed = (mask.bool().double() - (1 - RATE) for mask in masks)
    noise = 4 * kept.numel() ** -0.5
    assert abs(kept.mean()) < noise * kept.std()
    for other in (other_seed, kept.roll(1, 0), kept.roll(1, 1), kept.roll(2, 1)):
        assert abs((kept * other).mean()) < noise * kept.var()


@needs_gpu
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.005)])
@pytest.mark.parametrize(
    ("kind", "rate", "shape"),
    [(nn.LayerNorm, RATE, (9001, 512)), (nn.LayerNorm, 0.0, (3, 100)), (nn.RMSNorm, RATE, (700, 5120))],
)
def test_the_kernels_on_cuda(kind, rate, shape, dtype, tolerance):
    assert largest_error(kind, rate, shape, dtype, "cuda") < tolerance
    check_the_masks((4096, 512), "cuda")


def check_on_a_cpu():
    assert largest_error(nn.LayerNorm, RATE, (37, 100), torch.float32, "cpu") < 1e-5
    assert largest_error(nn.RMSNorm, 0.0, (37, 100), torch.float32, "cpu") < 1e-5
    check_the_masks((128, 256), "cpu")


@needs_triton
def test_the_kernels_in_the_interpreter():
    in_new_process(check_on_a_cpu, interpret=True)
