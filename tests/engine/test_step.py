import dataclasses

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from raynmt.engine.batching import Batch
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.step import Engine, EngineSettings
from raynmt.errors import InputError
from raynmt.models import precision
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec
from tests.support.model_shapes import MARIAN, T5, TRANSFORMER
from tests.support.ranks import on_ranks

BATCH = Batch(Ragged.of([[4, 5, 6], [7], [8, 9]]), Ragged.of([[10], [11, 12, 13], [14, 15]]), np.ones(3))
ALONE = Mesh(Layout(), 0, torch.device("cpu"))


def step_on_mixed_hardware(mesh):
    """Take a step where only rank 0 has bfloat16, and another with a new engine where both have it."""
    results = []
    for ranks_with_bfloat16 in ([0], [0, 1]):
        precision._has_bfloat16 = lambda device, found=mesh.rank in ranks_with_bfloat16: found
        engine = Engine(TRANSFORMER, EngineSettings(OptimizerSettings("muon"), precision="auto"), mesh)
        engine.step(BATCH, 0, 0.02)
        weights = torch.cat([parameter.detach().flatten() for parameter in engine.parameters.values()])
        results.append((weights.tolist(), engine.precision.compute))
    return results


def test_replicas_on_mixed_hardware_share_one_precision_and_stay_equal():
    first, second = on_ranks(Layout(replicas=2), step_on_mixed_hardware)
    assert first == second
    assert [compute for _, compute in first] == [torch.float32, torch.bfloat16]


class HostAccess(TorchFunctionMode):
    """Records the calls that read a tensor's values on the host, or make a tensor from the host's values."""

    NAMES = frozenset(
        {"item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__int__", "__float__", "__index__", "__array__"}
        | {"tensor", "as_tensor", "new_tensor"}
    )

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if function.__name__ in self.NAMES:
            self.calls.append(function.__name__)
        return function(*arguments, **(keywords or {}))


@pytest.mark.parametrize("spec", [MARIAN, T5, ModelSpec("lstm", 37, 37, 2, 2, 6, 0, 0, "all")], ids=lambda s: s.arch)
def test_a_step_touches_only_tensors_between_preparing_and_measuring(spec, monkeypatch):
    settings = EngineSettings(OptimizerSettings("adam"), precision="float64", micro_batch_tokens=8)
    engine = Engine(dataclasses.replace(spec, dropout=0.1), settings, ALONE)
    prepared = engine.prepare(BATCH, 0)
    monkeypatch.delattr(torch, "from_numpy")
    with HostAccess() as access:
        loss = engine.forward_backward(prepared)
        engine.reduce_gradients()
        assert access.calls == []
        assert engine.reduce_loss_and_norm(loss, prepared).gradient_norm > 0
        assert access.calls == ["tolist"]


def test_frozen_weights_have_no_gradient_or_optimizer_state_but_are_saved():
    settings = EngineSettings(OptimizerSettings("muon", average_decay=0.9), precision="float64")
    engine = Engine(dataclasses.replace(TRANSFORMER, frozen=("encoder*",)), settings, ALONE)
    frozen = {name for name in engine.parameters if name.startswith("encoder")}
    assert {name for name, parameter in engine.parameters.items() if parameter.grad is None} == frozen
    assert [slot for slot, tensors in engine.state().items() if frozen & tensors.keys()] == ["weights"]
    assert engine.state()["weights"].keys() == engine.parameters.keys()


@pytest.mark.parametrize(("pattern", "message"), [("encodr*", "matches no parameter"), ("*", "nothing to train")])
def test_a_useless_frozen_pattern_is_refused(pattern, message):
    with pytest.raises(InputError, match=message):
        Engine(dataclasses.replace(TRANSFORMER, frozen=(pattern,)), EngineSettings(OptimizerSettings("sgd")), ALONE)
