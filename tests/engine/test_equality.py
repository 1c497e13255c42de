"""Every layout must give the loss, gradients and weights of the plain reference, in float64."""

import dataclasses
import math
from unittest import mock

import numpy as np
import pytest
import torch

from raynmt.engine import buckets, parts, tied_weights
from raynmt.engine.batching import Batch, Candidates
from raynmt.engine.layout import Layout
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.step import Engine, EngineSettings
from raynmt.models.alignment import Alignment
from raynmt.models.initialization import build, initialize, whole_shapes
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec
from tests.support import reference_model
from tests.support.gpu import needs_gpu
from tests.support.model_shapes import (
    GEMMA,
    HUNYUAN,
    LLAMA,
    MADLAD,
    MARIAN,
    NLLB,
    T5,
    T5GEMMA,
    TRANSFORMER,
    random_model,
)
from tests.support.ranks import on_ranks

PAPER = dataclasses.replace(TRANSFORMER, source_vocab=29, tie="target", norm="post", activation="swish")
# More rows than one block of the initialisation, cut inside the blocks.
UNTIED = dataclasses.replace(TRANSFORMER, target_vocab=1031, tie="none")
LSTM = ModelSpec("lstm", 41, 37, 4, 4, 6, 0, 0, "none", reverse_source=True, init_range=0.5)
# With three stages of 1, 2 and 1 layers, the first has nothing to train, and a tied copy of each kind is frozen.
FROZEN = dataclasses.replace(T5, output_bias=True, frozen=("source_embedding", "encoder.0.*", "encoder_position_bias"))
# The batches of these have alignments, and candidates for a sampled softmax.
GUIDED = dataclasses.replace(T5GEMMA, heads=4, head_width=4)
GUIDED_BACKWARDS = dataclasses.replace(NLLB, reverse_source=True, output_bias=True)
RATE = 0.02
SHORT_MUON = OptimizerSettings("muon", weight_decay=0.1, muon_momentum=0.9, muon_iterations=3)

CASES = {
    "one actor": (Layout(), TRANSFORMER, "muon"),
    "tied across stages": (Layout(1, 2, 0), TRANSFORMER, "adam"),
    "tied across stages and uneven shards": (Layout(1, 2, 2), TRANSFORMER, "muon"),
    "more replicas than sentences": (Layout(3, 1, 0), TRANSFORMER, "muon"),
    "replicas of pipelines": (Layout(2, 2, 1), PAPER, "adam"),
    "stages that cut encoder and decoder": (Layout(1, 3, 3, (1, 2, 1)), UNTIED, "muon"),
    "lstm on one actor": (Layout(), dataclasses.replace(LSTM, source_vocab=37, tie="all"), "muon"),
    "lstm as in the paper": (Layout(1, 4, 4), LSTM, "sgd"),
    "marian, with its output bias on shards": (Layout(1, 1, 2), MARIAN, "muon"),
    "nllb, with its forced prefix": (Layout(1, 2, 1), NLLB, "muon"),
    "t5, with copies of both position biases": (Layout(1, 3, 0, (1, 2, 1)), T5, "muon"),
    "madlad": (Layout(), MADLAD, "adam"),
    "t5gemma, guided and sampled, on stages and shards": (Layout(1, 2, 2, (3, 1)), GUIDED, "muon"),
    "guided and sampled, with prefixes and a reversed source": (Layout(), GUIDED_BACKWARDS, "adam"),
    "a shorter Muon, on replicas of pipelines": (Layout(2, 2, 0), TRANSFORMER, "short muon"),
    "a language model with a shared prefix": (Layout(), LLAMA, "muon"),
    "a language model with a norm after RoPE": (Layout(), HUNYUAN, "adam"),
    "a language model with a window and soft caps, on stages and shards": (Layout(1, 2, 2), GEMMA, "adam"),
    "frozen parameters": (Layout(1, 3, 0, (1, 2, 1)), FROZEN, "muon"),
}
# Over NCCL, replicas reduce-scatter. The fake GPU then puts NaN wherever a rank must not read.
NCCL_CASES = {
    "idle replicas and an untied output": (Layout(3, 1, 0), dataclasses.replace(MARIAN, tie="none"), "muon"),
    "replicas of lstms": (Layout(2, 1, 0), dataclasses.replace(LSTM, encoder_layers=2, decoder_layers=2), "muon"),
    "replicas with frozen parameters and tied copies": (Layout(2, 2, 0, (1, 3)), FROZEN, "muon"),
}


def make_batches(spec):
    rng = np.random.default_rng(0)

    def side(count, vocabulary):
        return Ragged.of([rng.integers(4, vocabulary, rng.integers(1, 8)).tolist() for _ in range(count)])

    def completed(batch):
        lengths = batch.target.lengths + 1
        places = rng.integers(np.repeat(batch.source.lengths + 1, lengths)[:, None], size=(lengths.sum(), 2))
        alignment = Alignment(Ragged(places, lengths), Ragged(rng.random(places.shape), lengths))
        target = batch.target
        if len(batch) == 1:  # The second of two shards then has no candidate.
            target = Ragged(target.values % 10, target.lengths)
        labels = np.append(target.values, spec.tokens.eos)
        ids = np.union1d(labels, [0, 3, 11, 12])
        candidates = Candidates(ids, rng.random(len(ids)) * ~np.isin(ids, labels))
        return Batch(batch.source, target, batch.weights, alignment, candidates)

    batches = [
        Batch(side(n, spec.source_vocab), side(n, spec.target_vocab), rng.uniform(0.2, 1, n)) for n in (9, 1, 2, 13)
    ]
    return [*map(completed, batches[:3]), batches[3]] if spec in (GUIDED, GUIDED_BACKWARDS) else batches


@torch.no_grad()
def load_random(part):
    model = random_model(part.spec)
    for name, parameter in part.owned_parameters().items():
        parameter.copy_(model.get_parameter(name).narrow(0, part.row_offset(name), len(parameter)))


def starts_loaded(spec):
    """Whether the test loads random weights. A new model's biases are 0 and its gains 1, which would hide mistakes."""
    return spec.linear_bias or spec.output_bias or spec.norm_kind == "rms"


# These cut the tiny models into several buckets and blocks, as large ones are.
@mock.patch.object(buckets, "BUCKET_ELEMENTS", 250)
@mock.patch.object(tied_weights, "TRANSFER_ELEMENTS", 100)
def take_steps(mesh, spec, settings, rate=RATE):
    engine, steps = Engine(spec, settings, mesh, load=load_random if starts_loaded(spec) else None), []
    engine.pipeline.loss.softmax = dataclasses.replace(engine.pipeline.loss.softmax, chunk_tokens=5)

    def whole(named):
        blocks = [block.flatten() for block in parts.stream_to_first_stage(spec, named, mesh)]
        if not blocks:
            return None
        shapes = whole_shapes(spec)
        tensors = torch.cat(blocks).split([math.prod(shape) for shape in shapes.values()])
        return {name: x.view(shapes[name]).cpu().numpy() for name, x in zip(shapes, tensors, strict=True)}

    for step, batch in enumerate(make_batches(spec)):
        result = engine.step(batch, step, rate)
        for values in engine.gradients.by_bucket if engine.sharding.is_sharded else []:
            mesh.start_all_gather_replicas(values)()  # Each replica has only its own segment's gradients.
        gradients = whole({name: x.grad if x.requires_grad else 0 * x for name, x in engine.parameters.items()})
        steps.append((result.loss, result.gradient_norm, gradients, whole(engine.parameters)))
    return steps


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=needs_gpu)])
@pytest.mark.parametrize("case", CASES)
def test_a_layout_equals_the_plain_reference(case, device):
    assert_equal_to_the_reference(*CASES[case], device)


@pytest.mark.parametrize("case", NCCL_CASES)
def test_replicas_that_reduce_scatter_equal_the_plain_reference(case):
    assert_equal_to_the_reference(*NCCL_CASES[case], "fake")


def assert_equal_to_the_reference(layout, spec, kind, device):
    settings = EngineSettings(
        SHORT_MUON if kind == "short muon" else OptimizerSettings(kind, weight_decay=0.1),
        precision="float64",
        micro_batch_tokens=24,
        clip_norm=0.08 if spec.arch == "lstm" else 0.5,
        normalize_by="sentences" if kind == "sgd" else "tokens",
    )
    if starts_loaded(spec):
        model = random_model(spec)
    else:
        model = build(spec)
        initialize(model, settings.seed)
    expected = list(
        reference_model.train(spec, settings, dict(model.double().named_parameters()), make_batches(spec), RATE)
    )
    assert max(norm for _, norm, _, _ in expected) > settings.clip_norm

    results = on_ranks(layout, take_steps, spec, settings, device=device)
    for first_stage in results[:: layout.ranks_per_replica]:
        for ours, (loss, norm, gradients, weights) in zip(first_stage, expected, strict=True):
            assert ours[:2] == pytest.approx((loss, norm), rel=1e-8)
            for actual, wanted in ((ours[2], gradients), (ours[3], weights)):
                assert actual.keys() == wanted.keys()
                for name in wanted:
                    np.testing.assert_allclose(actual[name], wanted[name], rtol=0, atol=1e-7, err_msg=name)


def test_the_padding_row_stays_zero():
    settings = EngineSettings(OptimizerSettings("adam"), precision="float64")
    *_, weights = on_ranks(Layout(), take_steps, MARIAN, settings)[0][-1]
    assert np.flatnonzero(~weights["source_embedding"].any(axis=1)).tolist() == [MARIAN.tokens.pad]


def test_training_in_bfloat16_follows_training_in_float32():
    start = build(TRANSFORMER)
    initialize(start, seed=1)

    def train(precision, rate):
        """The losses, and how far each weight has moved."""
        settings = EngineSettings(OptimizerSettings("muon"), precision=precision)
        (steps,) = on_ranks(Layout(), take_steps, TRANSFORMER, settings, rate)
        weights = steps[-1][3]
        moves = [(weights[name] - x.detach().numpy()).ravel() for name, x in start.named_parameters()]
        return np.array([step[0] for step in steps]), np.concatenate(moves)

    def errors(precision, rate):
        losses, moves = train(precision, rate)
        return max(abs(losses / exact_losses - 1)), np.linalg.norm(moves - exact_moves) / np.linalg.norm(exact_moves)

    exact_losses, exact_moves = train("float32", RATE)
    loss_tolerance, move_tolerance = 0.003, 0.3
    loss_error, move_error = errors("bfloat16", RATE)
    assert 0 < loss_error < loss_tolerance
    assert move_error < move_tolerance

    # With a rate of zero the optimizer does nothing, and each of the two bounds must notice.
    loss_error, move_error = errors("bfloat16", 0)
    assert loss_error > 3 * loss_tolerance
    assert move_error > 3 * move_tolerance
