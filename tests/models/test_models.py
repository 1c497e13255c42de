import dataclasses
from functools import partial

import numpy as np
import pytest
import torch

from raynmt.models import layers
from raynmt.models.initialization import build, initialize
from raynmt.models.layers import Dropout
from raynmt.models.lstm import pack_time_major, run_left_padded, run_time_major
from raynmt.models.packing import Packed
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec
from raynmt.translation.search.ensemble import Ensemble
from tests.support import reference_model
from tests.support.model_shapes import MARIAN, NLLB, PUBLISHED, T5, TRANSFORMER, random_model


@pytest.mark.parametrize(
    ("pack", "run"), [(partial(Packed.of, left_pad=True), run_left_padded), (pack_time_major, run_time_major)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_padding_never_reaches_the_final_state(pack, run, dtype):
    torch.manual_seed(0)
    lengths = [2, 7, 1, 4]
    lstm, x = torch.nn.LSTM(8, 8, batch_first=True).to(dtype), torch.randn(16, 8, dtype=dtype)
    source = pack(Ragged.of([[5] * n for n in lengths]), 1, torch.device("cpu"))
    outputs, (hidden, cell) = run(lstm, x, source)
    alone = [lstm(sentence) for sentence in x[:14].split(lengths)]
    torch.testing.assert_close(outputs[:14], torch.cat([each[0] for each in alone]))
    torch.testing.assert_close(hidden[0], torch.cat([each[1][0] for each in alone]))
    torch.testing.assert_close(cell[0], torch.cat([each[1][1] for each in alone]))
    gradients = torch.autograd.grad(cell.sum() + outputs.sum(), list(lstm.parameters()))
    wanted = torch.autograd.grad(sum(each[1][1].sum() + each[0].sum() for each in alone), list(lstm.parameters()))
    torch.testing.assert_close(gradients, wanted)


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.3)(torch.ones(999, 333))
    assert (dropped == 0).double().mean() == pytest.approx(0.3, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.01)
    assert Dropout(0.3).eval()(torch.ones(5)).tolist() == [1] * 5


def test_the_embedding_starts_with_the_norm_that_the_curriculum_expects():
    initialize(model := build(ModelSpec("transformer", 4000, 4000, 1, 1, 128, 8, 4, "all")), seed=1)
    assert model.source_embedding.norm(dim=1).sum().item() == pytest.approx(4000 * np.sqrt(256 / 4128), rel=0.005)


def test_the_papers_range_covers_every_weight_and_bias():
    initialize(model := build(ModelSpec("lstm", 50, 60, 2, 2, 32, 0, 0, "none", init_range=0.08)), seed=1)
    assert all(0.07 < parameter.abs().max() <= 0.08 for parameter in model.parameters())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("family", PUBLISHED)
@torch.no_grad()
def test_a_published_shape_decodes_and_scores_as_the_plain_reference(family, dtype):
    spec, tolerance = PUBLISHED[family], 1e-4 if dtype == torch.float32 else 1e-10
    sources, targets = [[4, 5, 6, 7, 8, 9, 10], [11]], [list(range(12, 21)), list(range(30, 21, -1))]
    weights = dict(random_model(spec).named_parameters())
    expected = [
        reference_model.logits(spec, weights, *pair).log_softmax(1) for pair in zip(sources, targets, strict=True)
    ]

    ensemble = Ensemble([random_model(spec).to(dtype).eval()])
    states = ensemble.encode([Ragged.of(sources)])
    steps = [ensemble.decode_prefix(states)]
    steps += [ensemble.decode_step(tokens, states) for tokens in torch.tensor(targets).T]
    torch.testing.assert_close(torch.stack(steps, dim=1).double(), torch.stack(expected), rtol=0, atol=tolerance)

    shortened = [targets[0][:3], targets[1]]
    labels = [[*target, spec.tokens.eos] for target in shortened]
    sums = [rows[range(len(ids)), ids].sum().item() for rows, ids in zip(expected, labels, strict=True)]
    scores = ensemble.score(ensemble.encode([Ragged.of(sources)]), Ragged.of(shortened))
    assert scores == pytest.approx(sums, abs=tolerance)


@pytest.mark.parametrize(
    ("spec", "change", "message"),
    [
        (TRANSFORMER, {"heads": 3}, "whole numbers"),
        (TRANSFORMER, {"source_vocab": 30}, "to be equal"),
        (MARIAN, {"source_vocab": 36, "target_vocab": 36}, "outside the vocabulary"),
        (NLLB, {"arch": "lstm"}, "an LSTM has no linear_bias"),
        (T5, {"relative_max_distance": 4}, "relative_buckets"),
    ],
)
def test_a_spec_that_describes_no_model_is_refused(spec, change, message):
    spec.check()
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(spec, **change).check()


def test_sentences_are_surrounded_even_when_empty():
    assert Ragged.of([[], [4, 5], []]).surround([7, 8], [9]).tolist() == [[7, 8, 9], [7, 8, 4, 5, 9], [7, 8, 9]]


@torch.no_grad()
def test_onednns_product_equals_torchs(monkeypatch):
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(layers, "_smallest_for_onednn", lambda: 0)
    x, weight, bias = torch.randn(5, 16), torch.randn(7, 16), torch.randn(7)
    torch.testing.assert_close(layers.linear(x, weight, bias), x @ weight.T + bias)
