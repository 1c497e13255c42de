"""The layer with frozen weights and LoRA's factors, against the formula under plain autograd."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F

from raynmt.models import frozen_linear
from raynmt.models.initialization import build, initialize
from raynmt.models.layers import Linear, LowRankUpdate, linear
from raynmt.models.lora_spec import LoraSpec
from tests.support.model_shapes import LLAMA

LORA = LoraSpec(rank=3, alpha=5.0)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setitem(frozen_linear.CONVERTED_ELEMENTS, "cpu", 40)


def fused_layer(lora, dtype=torch.float64):
    """Queries of 12 rows, and keys and values of 4, in bfloat16."""
    torch.manual_seed(0)
    layer = Linear(8, 20, bias=True).requires_grad_(False)
    layer.is_base = True
    if parts := lora.parts("attention.query_key_value", 20, 12):
        layer.lora = LowRankUpdate(lora, 8, parts)
    for name, parameter in layer.named_parameters():
        parameter.data = torch.randn(parameter.shape).to(torch.bfloat16 if name == "weight" else dtype)
    return layer


def plain(layer, lora, x):
    dropped = layer.lora.dropout(x) if layer.lora else x
    pieces, first = list(F.linear(x, layer.weight.to(x.dtype), layer.bias).split([12, 4, 4], dim=1)), 0
    adapted = [index for index, name in enumerate(["query", "key", "value"]) if name in lora.targets]
    for number, index in enumerate(adapted):
        rows = pieces[index].shape[1]
        a, b = layer.lora.a[3 * number : 3 * number + 3], layer.lora.b[first : first + rows]
        pieces[index], first = pieces[index] + dropped @ a.T @ b.T * 5 / 3, first + rows
    return torch.cat(pieces, dim=1)


def results(function, layer, x):
    torch.manual_seed(1)
    y = function(x)
    inputs = [each for each in (x, *layer.parameters()) if each.requires_grad]
    return y, *torch.autograd.grad(y.sin().sum(), inputs)


@pytest.mark.parametrize("dropout", [0.0, 0.5])
@pytest.mark.parametrize("targets", [LORA.targets, ("query", "value"), ("key",), ("up",)])
def test_the_output_and_the_gradients_follow_the_formula(targets, dropout):
    lora = dataclasses.replace(LORA, targets=targets, dropout=dropout)
    layer, x = fused_layer(lora), torch.randn(7, 8, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(results(layer, layer, x), results(lambda x: plain(layer, lora, x), layer, x))
    with torch.no_grad():
        torch.testing.assert_close(layer.eval()(x), plain(layer, lora, x))


def test_mixed_precision_gives_wide_gradients_to_the_factors():
    layer, x = fused_layer(LORA, torch.float32), torch.randn(7, 8)
    with torch.autocast("cpu", torch.bfloat16):
        y = layer(x)
    found, expected = (torch.autograd.grad(each.sum(), layer.lora.a)[0] for each in (y, plain(layer, LORA, x)))
    assert (y.dtype, found.dtype) == (torch.bfloat16, torch.float32)
    assert (found - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("is_compiled", [False, True])
def test_no_converted_copy_of_the_matrix_is_kept_for_the_backward_pass(is_compiled):
    layer, x, saved = fused_layer(LORA), torch.randn(7, 8, dtype=torch.float64, requires_grad=True), []
    function = torch.compile(layer, backend="aot_eager", fullgraph=True) if is_compiled else layer
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
        found = results(function, layer, x)
    assert [each.dtype for each in saved if each.numel() == layer.weight.numel()] == [torch.bfloat16]
    torch.testing.assert_close(found, results(lambda x: plain(layer, LORA, x), layer, x))


@torch.no_grad()
def test_a_narrow_output_matrix_gives_wide_logits():
    weight, bias, x = torch.randn(23, 8).bfloat16(), torch.randn(23), torch.randn(5, 8)
    torch.testing.assert_close(linear(x, weight, bias), F.linear(x, weight.float(), bias))


def test_only_the_factors_train_and_they_start_as_no_update_in_any_part():
    spec = dataclasses.replace(LLAMA, lora=LORA)
    whole, part = build(spec), build(spec, range(2, 3), range(0))
    for model in (whole, part):
        initialize(model, seed=4)
    trained = {name: each for name, each in whole.named_parameters() if each.requires_grad}
    assert len(trained) == 3 * 5 * 2
    for name, factor in trained.items():
        assert (0 < factor.abs().max() <= factor.shape[1] ** -0.5) if name.endswith(".lora.a") else not factor.any()
    assert torch.equal(part.decoder["2"].down.lora.a, whole.decoder["2"].down.lora.a)
    assert not torch.equal(whole.decoder["1"].down.lora.a, whole.decoder["2"].down.lora.a)
