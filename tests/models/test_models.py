import numpy as np
import pytest
import torch

from raynmt.models.initialization import build, initialize
from raynmt.models.layers import Dropout
from raynmt.models.lstm import read_gated, read_packed
from raynmt.models.packing import Packed
from raynmt.models.spec import ModelSpec
from raynmt.ragged import Ragged


@pytest.mark.parametrize("read", [read_gated, read_packed])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_padding_never_reaches_the_final_state(read, dtype):
    torch.manual_seed(0)
    lengths = [2, 7, 1, 4]
    lstm, x = torch.nn.LSTM(8, 8, batch_first=True).to(dtype), torch.randn(16, 8, dtype=dtype)
    source = Packed.source(Ragged.of([[5] * (n - 1) for n in lengths]), False, torch.device("cpu"))
    outputs, (hidden, cell) = read(lstm, x, source)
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
