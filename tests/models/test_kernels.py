"""The C kernels for a CPU, each against torch in float64."""

import dataclasses
import logging
import math
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.step import Engine, EngineSettings
from raynmt.models.initialization import build, initialize
from raynmt.models.kernels import (
    attention,
    beam_attention,
    compiler,
    gated,
    mixed_product,
    next_token,
    product,
    recurrence,
    residual,
    softmax,
)
from raynmt.models.packing import LengthSorted, decoder_input, encoder_input
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec
from raynmt.translation.search.beam import beam_search
from raynmt.translation.search.ensemble import Ensemble
from tests.engine.test_equality import GUIDED, load_random, make_batches

CPU = torch.device("cpu")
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
def test_attention_and_its_gradients_equal_torch(heads, head_width, dtype, tolerance, causal):
    torch.manual_seed(0)
    query_lengths = [1, 16, 70, 3, 17, 33, 2]
    key_lengths, width = query_lengths if causal else [5, 1, 32, 90, 15, 2, 2], heads * head_width
    query = (4 * torch.randn(sum(query_lengths), 2 * width)).to(dtype)[:, width:].requires_grad_()
    key_value = torch.randn(sum(key_lengths), 2 * width).to(dtype).requires_grad_()
    gradient = torch.randn(query.shape).to(dtype)

    assert attention.supports(query, heads)
    if causal:
        ours = attention.attend_to_self(torch.cat([query, key_value], 1), spans_of(query_lengths), heads, causal)
    else:
        ours = attention.attend(query, spans_of(query_lengths), key_value, spans_of(key_lengths), heads)
    exact = [x.detach().double().requires_grad_() for x in (query, key_value)]
    theirs = plain(*exact, query_lengths, key_lengths, heads, causal)
    actual = [x.double() for x in (ours, *torch.autograd.grad(ours, (query, key_value), gradient))]
    wanted = [theirs, *torch.autograd.grad(theirs, exact, gradient.double())]
    torch.testing.assert_close(actual, wanted, rtol=tolerance, atol=5e-5)


def test_a_number_that_is_not_finite_shows_in_its_sentence_alone():
    query, spans = torch.ones(7, 64).bfloat16(), spans_of([5, 2])
    query[4] = torch.inf
    outputs = attention.attend(query, spans, torch.ones(7, 128).bfloat16(), spans, 2)
    assert outputs.isnan().all(1).tolist() == [False] * 4 + [True] + [False] * 2


@pytest.mark.parametrize(("width", "dtype", "tolerance"), [(37, torch.float32, 1e-5), (128, torch.bfloat16, 5e-3)])
def test_a_residual_branch_and_its_gradients_equal_torch(width, dtype, tolerance):
    torch.manual_seed(0)
    x, gradient, norm = (
        (3 + torch.randn(150, width)).requires_grad_(),
        torch.randn(150, width),
        torch.nn.LayerNorm(width),
    )
    for parameter in norm.parameters():
        parameter.data.normal_()
    torch.manual_seed(1)
    mask = residual.add_dropped(torch.zeros_like(x), torch.ones_like(x, dtype=dtype), 0.25)

    torch.manual_seed(1)
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        assert residual.supports(x)
        passed, normed = residual.normalize(x, norm)
    ours = residual.add_dropped(passed, 2 * normed, 0.25)
    exact = [each.detach().double().requires_grad_() for each in (x, norm.weight, norm.bias)]
    theirs = exact[0] + mask * 2 * F.layer_norm(exact[0], [width], *exact[1:])
    actual = [ours, *torch.autograd.grad(ours, [x, *norm.parameters()], gradient)]
    wanted = [theirs, *torch.autograd.grad(theirs, exact, gradient.double())]
    assert normed.dtype == dtype
    for result, expected in zip(actual, wanted, strict=True):
        assert (result - expected).norm() < tolerance * expected.norm()


def test_rope_guidance_and_sandwich_norms_in_the_kernels_give_torchs_gradients():
    def gradients(precision):
        settings = EngineSettings(OptimizerSettings("sgd"), precision=precision)
        engine = Engine(GUIDED, settings, Mesh(Layout(), 0, CPU), load=load_random)
        engine.compute_gradients(dataclasses.replace(make_batches(GUIDED)[0], candidates=None), 0)
        return [parameter.grad.double() for parameter in engine.parameters.values()]

    for ours, exact in zip(gradients("float32"), gradients("float64"), strict=True):
        assert (ours - exact).norm() < 1e-5 * exact.norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_in_a_sandwich_has_the_same_mask_in_both_passes(dtype):
    torch.manual_seed(0)
    branch, gradient = torch.randn(70, 128).to(dtype).requires_grad_(), torch.randn(70, 128)
    norm = torch.nn.RMSNorm(128, 1e-5)
    ours = residual.add_dropped(torch.zeros_like(gradient), branch, 0.25, norm)
    theirs = norm(branch.float()) * (ours != 0) / 0.75
    assert (ours == 0).double().mean() == pytest.approx(0.25, abs=0.03)
    actual, wanted = ([x, *torch.autograd.grad(x, [branch, norm.weight], gradient)] for x in (ours, theirs))
    torch.testing.assert_close(actual, wanted)


def test_dropout_has_its_rate_in_every_row_and_column_and_a_new_mask_each_time():
    torch.manual_seed(0)
    first, second = (residual.add_dropped(torch.zeros(2000, 128), torch.ones(2000, 128), 0.2) for _ in range(2))
    assert first.unique().tolist() == [0, 1.25]
    dropped = (first == 0).double()
    assert dropped.mean() == pytest.approx(0.2, abs=0.003)
    for axis in (0, 1):  # The spread of independent draws.
        assert dropped.mean(axis).std() == pytest.approx(math.sqrt(0.2 * 0.8 / dropped.shape[axis]), rel=0.2)
    for other in (second == 0, dropped.roll(1, 0), dropped.roll(1, 1)):
        assert (dropped * other).mean() == pytest.approx(0.2**2, abs=0.002)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 4e-3)])
def test_the_softmax_without_labels_equals_torch(dtype, tolerance):
    torch.manual_seed(0)
    logits, labels = (10 * torch.randn(4, 37)).to(dtype), torch.tensor([0, 36, -1, 5])
    logits[3, 9] = math.inf
    masked = logits.double()
    masked[0, 0] = masked[1, 36] = -math.inf
    expected_label_logits = [logits[0, 0].item(), logits[1, 36].item(), 0]
    label_logits, log_sums = softmax.softmax_without_labels(logits, labels)
    assert label_logits[:3].tolist() == expected_label_logits
    torch.testing.assert_close(log_sums[:3].double(), masked[:3].logsumexp(1), rtol=1e-6, atol=1e-5)
    torch.testing.assert_close(logits[:3].double(), masked[:3].softmax(1), rtol=tolerance, atol=1e-20)
    assert not log_sums[3].isfinite()


@pytest.mark.parametrize("mask_beams", [None, 1, 5])
@pytest.mark.parametrize(("heads", "head_width"), [(3, 5), (2, 40)])
def test_attention_from_beams_equals_torch(heads, head_width, mask_beams):
    torch.manual_seed(0)
    query = 4 * torch.randn(20 * 5, 3 * heads * head_width)[:, : heads * head_width]
    keys_values, mask = torch.randn(20, 48, 2, heads, head_width)[:, :37], None
    if mask_beams:
        mask = torch.rand(20, 1, mask_beams, 37) < torch.linspace(0, 1, 20).view(-1, 1, 1, 1)
        mask[..., 9] = True
    assert beam_attention.supports(query, keys_values, mask)
    q, k, v = (x.double().transpose(1, 2) for x in (query.view(20, 5, heads, -1), *keys_values.unbind(2)))
    wanted = F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).reshape(query.shape)
    torch.testing.assert_close(beam_attention.attend(query, keys_values, mask).double(), wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("columns", "k"), [(1, 1), (5, 5), (133, 32), (4003, 5)])
def test_the_best_next_tokens_equal_torchs(columns, k):
    torch.manual_seed(0)
    logits = 10 * torch.randn(64, columns)
    logits[0], logits[1, 3:], logits[2, -1] = torch.arange(columns), -math.inf, 100
    assert next_token.supports(logits)
    scores = next_token.log_softmax_(logits.clone())
    torch.testing.assert_close(scores.double(), logits.double().log_softmax(1), rtol=1e-6, atol=1e-5)
    best, found = next_token.top_k(scores, k)
    assert torch.equal(best, scores.topk(k).values)
    assert torch.equal(scores.gather(1, found), best)
    assert all(len(set(row)) == k for row in found.tolist())

    logits[0, -1], logits[1, 0] = math.nan, math.inf
    assert next_token.log_softmax_(logits).isnan().all(1).tolist() == [True] * 2 + [False] * 62


@pytest.mark.parametrize(("columns", "k"), [(5, 5), (4003, 5)])
def test_the_likeliest_tokens_leave_out_eos_and_the_suppressed_ones(columns, k):
    torch.manual_seed(0)
    logits, suppressed, eos = 10 * torch.randn(64, columns), torch.tensor([0, 4]), 2
    logits[0, 4], logits[1, eos] = 50, 50
    expected = logits.double().log_softmax(1).float()
    best, found, endings = next_token.likeliest(logits, suppressed, eos, k)
    torch.testing.assert_close(endings, expected[:, eos])
    expected[:, [0, eos, 4]] = -math.inf
    torch.testing.assert_close(best, expected.topk(k).values)
    torch.testing.assert_close(best, expected.gather(1, found))


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs", "has_bias"), [(64, 1, 1, True), (71, 37, 101, True), (96, 8, 64, False)]
)
@torch.no_grad()
def test_a_packed_linear_layer_equals_torchs_and_lasts_only_for_its_block(monkeypatch, rows, inputs, outputs, has_bias):
    monkeypatch.setattr(product, "_beats_torch", lambda: True)
    torch.manual_seed(0)
    x, weight, bias = torch.randn(inputs, rows).T, torch.randn(outputs, inputs), torch.randn(outputs)
    for _ in range(2):
        expected = (x.double() @ weight.double().T + has_bias * bias).float()
        with product.packing_weights():
            assert product.supports(x, weight)
            found = product.linear(x, weight, bias if has_bias else None)
            torch.testing.assert_close(found, expected)
            assert torch.equal(product.linear(x[-1:], weight, bias if has_bias else None), found[-1:])
        assert not product.supports(x, weight)
        weight += 1


@pytest.mark.parametrize("positions", ["fairseq", "rotary"])
def test_many_sentences_are_searched_with_the_kernels_as_each_is_alone_without(monkeypatch, positions):
    initialize(model := build(ModelSpec("transformer", 50, 50, 1, 2, 80, 8, 2, "none", positions=positions)).eval(), 1)
    rng, loaded, load = np.random.default_rng(0), set(), compiler.load
    sources = Ragged.of([rng.integers(4, 50, rng.integers(1, 6)).tolist() for _ in range(24)])
    monkeypatch.setattr(compiler, "load", lambda name, *rest, **sizes: loaded.add(name) or load(name, *rest, **sizes))
    monkeypatch.setattr(product, "_beats_torch", lambda: True)

    def search(rows):
        return [best for best, *_ in beam_search(Ensemble([model]), [sources.take(np.array(rows))], 4, 1.0, [0])]

    alone = [search([row])[0] for row in range(24)]
    assert not loaded
    together = search(range(24))
    assert loaded == {"beam_attention", "next_token", "product"}
    assert [each.tokens for each in together] == [each.tokens for each in alone]
    assert [each.score for each in together] == pytest.approx([each.score for each in alone], abs=1e-5)


def test_a_model_has_the_same_gradients_without_a_compiler(monkeypatch, caplog):
    ids, cpu = Ragged.of([[4, 5, 6, 7], [8], [9, 4]]), torch.device("cpu")
    initialize(model := build(ModelSpec("transformer", 10, 10, 1, 1, 96, 8, 2, "all")), 1)

    def gradients():
        source = model.pack_source(encoder_input(ids.take(np.array([2, 0, 1])), model.spec), cpu)
        _, y = model.run_layers(source, model.pack_target(decoder_input(ids, model.spec), cpu), None, None)
        return [x.to_dense() for x in torch.autograd.grad(y[:10].sin().sum(), list(model.parameters()))]

    compiled = gradients()
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setattr(compiler, "load", compiler.load.__wrapped__)
    compiler._advise_a_compiler.cache_clear()
    with caplog.at_level(logging.INFO):
        torch.testing.assert_close(gradients(), compiled, rtol=1e-4, atol=1e-4)
    assert caplog.text.count("faster with a C compiler") == 1


@pytest.mark.parametrize("starts_at_zero", [False, True])
@pytest.mark.parametrize(("width", "scale"), [(3, 1), (21, 1), (32, 1), (32, 300)])
def test_the_lstm_and_its_gradients_equal_torch_on_each_sentence_alone(width, scale, starts_at_zero):
    torch.manual_seed(0)
    lengths = [2, 7, 1, 4, 7]
    packed = LengthSorted.of(Ragged.of([[5] * n for n in lengths]), 1, torch.device("cpu"))
    lstm, x = torch.nn.LSTM(width, width, batch_first=True), scale * torch.randn(len(packed.tokens), width)
    first = torch.randn(2, 1, len(lengths), width) * (not starts_at_zero)
    gradients = [torch.randn_like(each) for each in (x, *first)]
    assert len(x) > sum(lengths) and recurrence.supports(x)

    def with_kernel(lstm, x, first):
        outputs, final = recurrence.run_packed(lstm, x, packed, None if starts_at_zero else tuple(first))
        return outputs, *final

    def alone(lstm, x, first):
        sentences = x[: sum(lengths)].split(lengths)
        outputs, finals = zip(*map(lstm, sentences, map(tuple, first.unbind(2))), strict=True)
        tail = torch.zeros_like(x[sum(lengths) :])
        return torch.cat([*outputs, tail]), *(torch.stack(each, 1) for each in zip(*finals, strict=True))

    def results(run, dtype):
        inputs = [each.to(dtype, copy=True).requires_grad_() for each in (x, first)]
        outputs = run(lstm.to(dtype), *inputs)
        leaves = [*inputs[: 1 if starts_at_zero else 2], *lstm.parameters()]
        found = torch.autograd.grad(outputs, leaves, [each.to(dtype) for each in gradients])
        return [each.double() for each in (*outputs, *found)]

    actual, wanted = results(with_kernel, torch.float32), results(alone, torch.float64)
    torch.testing.assert_close(actual, wanted, rtol=1e-5 * scale, atol=5e-6 * scale)


def test_a_faint_lstm_state_keeps_its_digits_and_a_nan_shows():
    torch.manual_seed(0)
    packed = LengthSorted.of(Ragged.of([[5, 5], [5, 5]]), 1, torch.device("cpu"))
    lstm, x = torch.nn.LSTM(16, 16, batch_first=True), 1e-6 * torch.randn(4, 16)
    torch.nn.init.zeros_(lstm.bias_ih_l0), torch.nn.init.zeros_(lstm.bias_hh_l0)
    x[2, 0] = math.nan
    outputs, _ = recurrence.run_packed(lstm, x, packed)
    wanted, _ = lstm.double()(x[:2].double())
    torch.testing.assert_close(outputs[:2].double(), wanted, rtol=1e-4, atol=1e-12)
    assert outputs[2:].isnan().all()


def test_a_compiled_kernel_is_cached_between_runs_unless_it_is_damaged(tmp_path, monkeypatch):
    def load_anew(width=8):
        """Whether the compiler had to build the library."""
        with mock.patch.object(compiler, "_run_compiler", wraps=compiler._run_compiler) as run:
            assert compiler.load.__wrapped__("recurrence", torch.float32, width=width)
        return any("-o" in call.args for call in run.call_args_list)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert [load_anew(), load_anew()] == [True, False]
    (library,) = (tmp_path / "raynmt/kernels").iterdir()
    start = library.read_bytes()[:1000]
    library.unlink()
    library.write_bytes(start)
    assert [load_anew(), load_anew(), load_anew(width=16)] == [True, False, True]
    monkeypatch.setattr(compiler, "_predefined_macros", lambda _: b"another CPU")
    assert load_anew()
    monkeypatch.setenv("XDG_CACHE_HOME", str(library))  # No folder can be made there.
    assert load_anew()


@pytest.mark.parametrize("transposes", [False, True])
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 96, 700), (7, 301, 333), (401, 1000, 130)])
def test_a_product_with_a_bfloat16_matrix_is_exact_whatever_the_rows_and_threads(rows, inputs, outputs, transposes):
    torch.manual_seed(0)
    x = torch.randn(rows, inputs + 3)[:, 3:]
    weight = torch.randn((outputs, inputs) if transposes else (inputs, outputs)).bfloat16()
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("the kernel is for x86")
    assert mixed_product.supports(x, weight)
    found = mixed_product.multiply(x, weight, transposes)
    torch.testing.assert_close(
        found, (x.double() @ (weight.T if transposes else weight).double()).float(), rtol=0, atol=1e-4
    )
    with mock.patch.object(torch, "get_num_threads", return_value=3):
        assert torch.equal(mixed_product.multiply(x[rows // 3 :], weight, transposes), found[rows // 3 :])


@pytest.mark.parametrize(
    ("activation", "dtype", "tolerance"),
    [("swish", torch.float32, 1e-5), ("gelu_tanh", torch.float32, 1e-5), ("swish", torch.bfloat16, 1e-2)],
)
def test_the_gated_activation_and_its_gradients_equal_torch(activation, dtype, tolerance):
    torch.manual_seed(0)
    gate, up, incoming = (torch.randn(3, 37, 11) * 4).to(dtype)
    gate[0, :4] = torch.tensor([-1e4, 1e4, 0, -90])
    ours, exact = ([x.to(each).requires_grad_() for x in (gate.clone(), up.clone())] for each in (dtype, torch.float64))
    assert gated.supports(ours[0], activation)
    found = gated.apply(*ours, activation)
    wanted = (F.silu(exact[0]) if activation == "swish" else F.gelu(exact[0], approximate="tanh")) * exact[1]
    torch.testing.assert_close(
        [x.double() for x in (found, *torch.autograd.grad(found, ours, incoming))],
        [wanted, *torch.autograd.grad(wanted, exact, incoming.double())],
        rtol=tolerance,
        atol=1e-4,
    )
