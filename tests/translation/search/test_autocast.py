import contextlib

import pytest
import torch

from raynmt.engine.decoding import whole_model
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.precision import Precision
from raynmt.models.ragged import Ragged
from raynmt.translation.search.beam import beam_search
from raynmt.translation.search.ensemble import Ensemble
from tests.support.gpu import needs_gpu


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=needs_gpu)])
@pytest.mark.parametrize("use", ["translating", "validating a frozen model"])
def test_a_search_casts_a_weight_once_and_plans_no_attention(transformer, use, device):
    device = torch.device(device)
    model = ModelFolder.open(transformer).load(device, torch.float32)
    if use != "translating":
        model.decoder.requires_grad_(False)
    validating = whole_model(model, Mesh(Layout(), 0, device), Precision.named("bfloat16", device))
    with (
        contextlib.nullcontext() if use == "translating" else validating,
        torch.no_grad(),
        torch.autocast(device.type, torch.bfloat16),
        torch.profiler.profile(record_shapes=True) as profiler,
    ):
        (hypotheses,) = beam_search(Ensemble([model]), [Ragged.of([[5, 6, 7, 8]])], 2, 1.0, [])
    assert len(hypotheses[0].tokens) > 1

    shape = list(model.decoder["0"].down.weight.shape)
    casts = [event for event in profiler.events() if event.name == "aten::_to_copy" and event.input_shapes[0] == shape]
    assert len(casts) == model.spec.layers
    assert not [event.name for event in profiler.events() if "cudnn" in event.name]
