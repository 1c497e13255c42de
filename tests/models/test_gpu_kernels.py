"""The GPU's kernels for the loss, the ReLU and Muon against torch, on a GPU or in Triton's interpreter."""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F

from raynmt.engine.optimizers import Optimizer, OptimizerSettings
from raynmt.models.kernels import relu_feed_forward, varlen_attention
from raynmt.models.layers import Linear
from tests.support.gpu import in_new_process, needs_gpu, needs_triton


def error(found, expected):
    return float(((found.cpu() - expected.cpu()).norm() / expected.cpu().norm()).detach().nan_to_num(torch.inf))


def check_cross_entropy(sizes, dtype, tolerance, device):
    """`sizes` are the shards' rows. The first token's label has nearly all the probability."""
    from raynmt.models.kernels import cross_entropy_triton

    torch.manual_seed(0)
    vocabulary, labels, scales = sum(sizes), torch.tensor([2, sum(sizes) - 1, 0]), torch.rand(3)
    logits = 3 * torch.randn(3, vocabulary)
    logits[0, 2] = 30
    logits = logits.to(dtype).double().requires_grad_()
    expected = scales * F.cross_entropy(logits, labels, label_smoothing=0.1, reduction="none")
    expected.sum().backward()

    def on_all_shards(all_gather):
        for shard, own in enumerate(logits.detach().split(sizes, 1)):
            own_labels = labels - sum(sizes[:shard])
            own_labels[(own_labels < 0) | (own_labels >= sizes[shard])] = -1
            tensors = F.pad(own, (0, 5)).to(device, dtype), own_labels.to(device), scales.to(device)
            yield cross_entropy_triton.logit_gradient(sizes[shard], vocabulary, 0.1, all_gather, *tensors)

    statistics = []  # The shards run in turn, so a first round collects what they would send each other.
    list(on_all_shards(lambda own: statistics.append(own.clone()) or own[None]))
    losses, gradients = zip(*on_all_shards(lambda own: torch.stack(statistics)), strict=True)
    assert error(sum(losses), expected) < 1e-5
    assert not any(gradient[:, -5:].any() for gradient in gradients)
    assert error(torch.cat([gradient[:, :-5] for gradient in gradients], 1), logits.grad) < tolerance


def check_muon(iterations, device):
    def train(is_fused):
        torch.manual_seed(0)
        shapes = {"tall": (80, 36), "as tall": (80, 36), "wide": (12, 20)}
        parameters = {name: torch.nn.Parameter(torch.randn(shape).to(device)) for name, shape in shapes.items()}
        settings = OptimizerSettings("muon", weight_decay=0.3, muon_iterations=iterations)
        optimizer = Optimizer(parameters, settings, torch.float32)
        optimizer.fuses_muon = is_fused
        for step, gate in enumerate([1.0, 0.0, 1.0]):
            for parameter in parameters.values():
                parameter.grad = gate * torch.randn(parameter.shape).to(device)
            optimizer.step(0.5, step, torch.tensor(gate, device=device))
        return parameters, optimizer.slots["momentum"]

    torch.testing.assert_close(train(is_fused=True), train(is_fused=False), rtol=0, atol=1e-4)


@needs_gpu
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.004)])
@pytest.mark.parametrize("sizes", [[32_003], [5000, 4999, 1]], ids=["whole", "shards"])
def test_cross_entropy_on_cuda(sizes, dtype, tolerance):
    check_cross_entropy(sizes, dtype, tolerance, "cuda")


@needs_gpu
@pytest.mark.parametrize("iterations", [3, 5])
def test_muon_on_cuda(iterations):
    check_muon(iterations, "cuda")


@needs_gpu
@pytest.mark.parametrize(("tokens", "width", "inner"), [(1000, 512, 2048), (4, 24, 200)])
def test_the_relu_feed_forward_on_cuda(tokens, width, inner):
    torch.manual_seed(0)
    up, down = Linear(width, inner, bias=False).cuda(), Linear(inner, width, bias=False).cuda()
    weights = [torch.nn.init.normal_(layer.weight, std=0.05) for layer in (up, down)]
    x, incoming = (torch.randn(tokens, width, device="cuda").bfloat16().requires_grad_() for _ in range(2))
    assert relu_feed_forward.supports(x, up)
    plain = F.relu(x.double() @ up.weight.bfloat16().double().T) @ down.weight.double().T
    found, expected = (
        [y, *torch.autograd.grad(y, [x, *weights], incoming.to(y.dtype))]
        for y in (relu_feed_forward.feed_forward(x, up, down), plain)
    )
    assert max(map(error, found, expected)) < 0.01


def check_on_a_cpu():
    from raynmt.models.kernels import relu_triton

    for sizes in ([5000], [30, 29, 1]):
        check_cross_entropy(sizes, torch.float32, 1e-5, "cpu")
    check_muon(3, "cpu")
    left, right, inner = torch.randn(130, 72), torch.randn(72, 136), torch.randn(130, 136)
    assert error(relu_triton.product_where_positive(left, right, inner), left @ right * (inner > 0)) < 1e-5


@needs_triton
def test_the_kernels_in_the_interpreter():
    in_new_process(check_on_a_cpu, interpret=True)


def compile_for_an_h100():
    """The interpreter accepts code that the compiler refuses. Here each launch only compiles its kernel."""
    import triton
    from triton.backends.compiler import GPUTarget

    from raynmt.models.kernels import add_norm_triton, cross_entropy_triton, muon_triton, relu_triton, varlen_triton

    driver = {"get_current_target": lambda: GPUTarget("cuda", 90, 32), "get_current_device": lambda: 0}
    triton.runtime.driver.set_active(mock.Mock(**driver))
    run, kernels = triton.JITFunction.run, []
    triton.JITFunction.run = lambda *given, **named: kernels.append(run(*given, **named | {"warmup": True}))

    wide, narrow, integers = torch.zeros(64, 512), torch.zeros(64, 512).bfloat16(), torch.zeros(2, dtype=torch.long)
    ranges = integers.int()
    for options in varlen_attention.Options(8, 8, 0.1, True), varlen_attention.Options(8, 2, 0.1, True, 38, 50.0):
        heads = varlen_attention.split_heads([narrow.new_zeros(64, 512 + 128 * options.key_heads)], *options[:2])
        varlen_triton.forward(heads, ranges, options, narrow, wide)
        varlen_triton.backward(heads, (ranges, ranges), options, (narrow, wide), narrow, heads)
    assert all(kernel.metadata.shared <= 2**16 for kernel in kernels)  # What a T4 has.
    relu_triton.product_where_positive(narrow, narrow.repeat(8, 1), narrow)
    assert all("wgmma" in kernel.asm["ptx"] for kernel in kernels)  # The tensor cores' instruction.
    add_norm_triton.forward(wide, narrow, wide, wide, (integers, wide), 1e-5, (wide, narrow, wide))
    add_norm_triton.backward(wide, wide, wide, (integers, wide), True, (wide, narrow), (wide, narrow, wide[:2]))
    cross_entropy_triton.logit_gradient(500, 500, 0.1, None, narrow, integers, wide)
    muon_triton.update(integers, wide, muon_triton.nesterov(integers, wide, wide.shape, 0.9, narrow.dtype), 0.1, 0.1)
    assert len(kernels) == 11


@needs_triton
def test_all_kernels_compile_without_a_gpu():
    in_new_process(compile_for_an_h100, interpret=False)
