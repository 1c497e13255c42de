"""The decoder-only model against the plain reference: its prefill, its cache, its kernels and its description."""

import dataclasses

import numpy as np
import pytest
import torch

from raynmt.models.kernels import prompt_attention
from raynmt.models.packing import decoder_input, encoder_input
from raynmt.models.ragged import Ragged
from raynmt.models.spec import RotaryScaling
from tests.support import reference_model
from tests.support.model_shapes import GEMMA, LANGUAGE_MODELS, LLAMA, TRANSFORMER, random_model

CPU = torch.device("cpu")
SOURCES = [[5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16], [], [20], [21, 22, 23]]
TARGETS = [[4, 5], [6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18], [], [30]]
each_model = pytest.mark.parametrize("spec", LANGUAGE_MODELS.values(), ids=LANGUAGE_MODELS)


def expected_logits(model, sources, targets):
    weights = dict(model.named_parameters())
    return [reference_model.logits(model.spec, weights, *pair) for pair in zip(sources, targets, strict=True)]


def prefill(model, sources):
    return model.encode(encoder_input(Ragged.of(sources), model.spec))


def test_the_shared_prefix_has_rows_once_and_the_prompt_has_no_logits():
    model, source, target = random_model(LLAMA), Ragged.of(SOURCES), Ragged.of(TARGETS)
    inputs = model.pack(source, target, CPU)
    assert inputs.packed.spans[:, 1].tolist() == [3, 17, 16, 4, 7]
    assert len(model(inputs, None)) == 20 == len(target.values) + len(target)


@each_model
@torch.no_grad()
def test_scoring_after_a_prefill_leaves_the_state_as_it_was(spec):
    model = random_model(spec).eval()
    state = prefill(model, SOURCES)
    for rows in ([3, 1], [2, 2, 0, 1, 3]):
        targets, chosen = [TARGETS[row] for row in rows], torch.tensor(rows)
        expected = torch.cat(expected_logits(model, [SOURCES[row] for row in rows], targets))
        hidden = model.decode(decoder_input(Ragged.of(targets), spec), state.select(chosen, chosen))
        torch.testing.assert_close(model.logits(hidden)[: len(expected)], expected)


@pytest.mark.parametrize(("beam", "dtype"), [(1, torch.float64), (4, torch.float64), (17, torch.float32)])
@each_model
@torch.no_grad()
def test_beams_that_are_reordered_and_dropped_keep_their_histories(spec, beam, dtype):
    """The search outlasts the window and the cache's spare room. With 17 beams in float32 it uses the C kernel."""
    reference, model, rng = random_model(spec), random_model(spec).to(dtype).eval(), np.random.default_rng(0)
    sources, histories, state = SOURCES, [[] for _ in SOURCES], prefill(model, SOURCES)
    model.decode_step(torch.full((len(SOURCES),), spec.tokens.decoder_start), state)
    for step in range(16):
        kept = np.array([3, 1, 2]) if step == 9 and beam < 17 else np.arange(len(sources))
        width = len(histories) // len(sources)
        parents = (kept[:, None] * width + rng.integers(width, size=(len(kept), beam))).ravel()
        state = state.select(torch.from_numpy(kept) if len(kept) < len(sources) else None, torch.from_numpy(parents))
        tokens = rng.integers(spec.target_vocab, size=len(parents))
        sources = [sources[row] for row in kept]
        histories = [[*histories[parent], int(token)] for parent, token in zip(parents, tokens, strict=True)]
        hidden = model.decode_step(torch.from_numpy(tokens), state)
    expected = torch.stack([each[-1] for each in expected_logits(reference, sources, histories[beam - 1 :: beam])])
    tolerance = 1e-4 if dtype == torch.float32 else 1e-10
    torch.testing.assert_close(model.logits(hidden[beam - 1 :: beam]).double(), expected, rtol=0, atol=tolerance)


@each_model
@torch.no_grad()
def test_a_sentence_has_one_embedding_in_any_batch(spec):
    model = random_model(spec).eval()
    alone = torch.cat([prefill(model, [source]).summary for source in SOURCES])
    torch.testing.assert_close(prefill(model, SOURCES).summary, alone)


@pytest.mark.parametrize(
    "spec",
    [LLAMA, dataclasses.replace(LLAMA, tokens=dataclasses.replace(LLAMA.tokens, source_prefix=())), GEMMA],
    ids=["shared prefix", "no prefix", "norms on heads"],
)
def test_the_cpu_kernels_give_the_gradients_of_float64(spec, monkeypatch):
    spec, calls = dataclasses.replace(spec, attention_soft_cap=None, key_value_heads=2), []
    attend = prompt_attention.attend
    monkeypatch.setattr(prompt_attention, "attend", lambda *given: calls.append(1) or attend(*given))

    def results(model):
        hidden = model(model.pack(Ragged.of(SOURCES), Ragged.of(TARGETS), CPU), None)
        model.logits(hidden).square().mean().backward()
        return [hidden.double(), *(each.grad.to_dense().double() for each in model.parameters())]

    torch.testing.assert_close(results(random_model(spec).float()), results(random_model(spec)), rtol=1e-3, atol=1e-5)
    assert len(calls) == spec.layers - len(spec.local_layers)


@pytest.mark.parametrize(
    ("spec", "changes", "message"),
    [
        (TRANSFORMER, {"key_value_heads": 1}, "with an encoder has no key_value_heads"),
        (LLAMA, {"key_value_heads": 4}, "a multiple of key_value_heads"),
        (LLAMA, {"encoder_layers": 1}, "no encoder_layers"),
        (LLAMA, {"local_layers": (0,)}, "need a sliding_window"),
        (GEMMA, {"local_layers": (3,)}, "layers of the model"),
        (GEMMA, {"logit_soft_cap": 0.0}, "logit_soft_cap must be above 0"),
        (LLAMA, {"rotary_scaling": RotaryScaling("llama3", 8.0, 64, 4.0, 4.0)}, "slow_turns below fast_turns"),
    ],
)
def test_an_impossible_description_is_refused(spec, changes, message):
    spec.check()
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(spec, **changes).check()
