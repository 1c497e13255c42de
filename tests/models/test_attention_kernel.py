import logging
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from raynmt.models import attention_kernel
from raynmt.models.initialization import build, initialize
from raynmt.models.packing import decoder_input, encoder_input
from raynmt.models.spec import ModelSpec
from raynmt.ragged import Ragged

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")


def spans_of(lengths):
    return torch.from_numpy(np.stack([np.cumsum(lengths) - lengths, lengths], axis=1))


def plain(query, key_value, query_lengths, key_lengths, heads, causal):
    outputs = []
    for q, kv in zip(query.split(query_lengths), key_value.split(key_lengths), strict=True):
        q, k, v = (x.unflatten(1, (heads, -1)).transpose(0, 1) for x in (q, *kv.chunk(2, 1)))
        outputs.append(F.scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(0, 1).flatten(1))
    return torch.cat(outputs)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("heads", "head_width", "dtype", "tolerance"),
    [(3, 5, torch.float32, 1e-5), (2, 48, torch.float32, 1e-5), (2, 32, torch.bfloat16, 5e-3)],
)
def test_the_kernel_and_its_gradients_equal_torch(heads, head_width, dtype, tolerance, causal):
    torch.manual_seed(0)
    query_lengths = [1, 16, 70, 3, 17, 33, 2]
    key_lengths, width = query_lengths if causal else [5, 1, 32, 90, 15, 2, 2], heads * head_width
    query = (4 * torch.randn(sum(query_lengths), 2 * width)).to(dtype)[:, width:].requires_grad_()
    key_value = torch.randn(sum(key_lengths), 2 * width).to(dtype).requires_grad_()
    gradient = torch.randn(query.shape).to(dtype)

    assert attention_kernel.supports(query, heads)
    ours = attention_kernel.attend(query, spans_of(query_lengths), key_value, spans_of(key_lengths), heads, causal)
    exact = [x.detach().double().requires_grad_() for x in (query, key_value)]
    theirs = plain(*exact, query_lengths, key_lengths, heads, causal)
    actual = [x.double() for x in (ours, *torch.autograd.grad(ours, (query, key_value), gradient))]
    wanted = [theirs, *torch.autograd.grad(theirs, exact, gradient.double())]
    torch.testing.assert_close(actual, wanted, rtol=tolerance, atol=5e-5)


def test_a_number_that_is_not_finite_shows_in_its_sentence_alone():
    query, spans = torch.ones(7, 64).bfloat16(), spans_of([5, 2])
    query[4] = torch.inf
    outputs = attention_kernel.attend(query, spans, torch.ones(7, 128).bfloat16(), spans, 2, False)
    assert outputs.isnan().all(1).tolist() == [False] * 4 + [True] + [False] * 2


def test_a_model_has_the_same_gradients_without_a_compiler(monkeypatch, caplog):
    ids, cpu = Ragged.of([[4, 5, 6, 7], [8], [9, 4]]), torch.device("cpu")
    initialize(model := build(ModelSpec("transformer", 10, 10, 1, 1, 96, 8, 2, "all")), 1)

    def gradients():
        source = model.pack_source(encoder_input(ids.take(np.array([2, 0, 1])), model.spec), cpu)
        _, y = model(source, model.pack_target(decoder_input(ids, model.spec), cpu), None)
        return [x.to_dense() for x in torch.autograd.grad(y[:10].sin().sum(), list(model.parameters()))]

    compiled = gradients()
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setattr(attention_kernel, "_compile", attention_kernel._compile.__wrapped__)
    with caplog.at_level(logging.INFO):
        torch.testing.assert_close(gradients(), compiled, rtol=1e-4, atol=1e-4)
    assert "faster with a C compiler" in caplog.text
