"""An estimate of the compiled step of `base` on H100s, from its counted kernels, bytes and operations. It needs no GPU.

The compiled regions are counted in Inductor's schedule for a CPU, whose fusion resembles that for a GPU. All else is
counted as torch's operators on the tests' simulated GPU. A kernel is taken to last as long as its arithmetic or its
memory traffic, whichever is longer, at the rates below. It shows what a change would gain where no GPU is at hand.
"""

import argparse
import collections
import contextlib
import dataclasses
import functools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from sympy import sympify
from torch import Tensor
from torch._inductor.virtualized import V
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.engine.__main__ import engine_settings
from benchmarks.engine.scaling import lone_replica
from benchmarks.engine.workloads import H100_TFLOPS, WORKLOADS, make_batches, operations
from raynmt.engine.compilation import inductor
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.step import Engine, EngineSettings
from raynmt.models.base import Compiler
from raynmt.models.kernels import add_norm, add_norm_triton, cross_entropy_triton, muon_triton, relu_feed_forward
from raynmt.models.transformer_layers import Unsummed
from raynmt.training.planning.communication import BACKWARD_FRACTION, WITHIN_NODE, estimate_communication
from tests.support.fake_cuda import GPU, fake_gpu

PRODUCT_RATE = 600e12  # Operations a second: 61% of the peak.
MEMORY_RATE = 2.7e12  # Bytes a second: 80% of the peak.
ATTENTION_PASSES = 1.5  # Its tiles overlap, so it is taken to move its tensors more than once.
SHORTEST_KERNEL = 2e-6

SPEC = WORKLOADS["base"].spec
_DIFFERENTIATED = ("_scale_and_place", "EncoderLayer", "normalized", "DecoderLayer")
REGIONS = [name + side for name in _DIFFERENTIATED for side in ("", " backward")]  # As compiled.
_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm"}


@dataclass(frozen=True)
class Kernel:
    kind: str
    bytes: float
    operations: float = 0

    @property
    def seconds(self) -> float:
        return max(self.operations / PRODUCT_RATE, self.bytes / MEMORY_RATE, SHORTEST_KERNEL)


Region = Callable[[int], list[Kernel]]
"""A compiled graph's kernels for a number of tokens."""


def _moved_bytes(node: Any) -> tuple[int, int]:
    """The bytes of a kernel's buffers of fixed size, and of those of symbolic size, which grow with the tokens."""
    accesses = node.get_read_write_buffer_accesses(include_reads=True, include_writes=True)
    if results := getattr(node.node, "outputs", None):  # Inductor does not always count those of a custom operator.
        accesses = node.get_read_write_buffer_accesses(include_reads=True, include_writes=False)
        for result in tree_leaves(results):
            elements = V.graph.sizevars.optimization_hint(result.get_numel())
            accesses[result.get_name()] = elements * result.get_dtype().itemsize
    growing = sum(size for name, size in accesses.items() if not sympify(V.graph.get_numel(name)).is_number)
    return sum(accesses.values()) - growing, growing


def _region_of(nodes: list[Any], traced_tokens: int) -> Region:
    found = []
    for node in nodes:
        operator = str(getattr(node.node, "op_overload", None)) if node.is_extern() else "fused"
        fixed, growing = _moved_bytes(node)
        if not fixed + growing:
            continue
        if "varlen_attention" in operator:
            found.append(("attention", 0, ATTENTION_PASSES * growing, 0))
        elif "relu_of_product" in operator or "product_where_positive" in operator:
            found.append(("products", fixed, growing, 2 * traced_tokens * SPEC.width * SPEC.inner))
        elif "add_norm" in operator:
            found.append(("norms", fixed, growing, 0))
            found += [("norms", 0, 0, 0)] * ("backward" in operator)  # This one sums the terms of the gain's gradient.
        elif operator.split(".")[-2:-1] in (["mm"], ["addmm"]):
            found.append(("products", fixed, growing, int(node.estimate_flops())))
        elif not node.is_extern():
            found.append(("fused", fixed, growing, 0))

    def kernels(tokens: int) -> list[Kernel]:
        scale = tokens / traced_tokens
        return [Kernel(kind, fixed + scale * growing, scale * work) for kind, fixed, growing, work in found]

    return kernels


def compiled_regions() -> dict[str, Region]:
    """Compile one layer of each kind for a batch whose two sides have the same number of tokens."""
    spec = dataclasses.replace(SPEC, encoder_layers=1, decoder_layers=1)
    (batch,) = make_batches(spec, 200, [20])
    batch = dataclasses.replace(batch, source=batch.target)
    settings = EngineSettings(OptimizerSettings("sgd"), precision="bfloat16")
    engine, regions = Engine(spec, settings, Mesh(Layout(), 0, torch.device("cpu"))), []
    engine.model.use_compiler(inductor)
    tokens = len(engine.model.pack(batch.source, batch.target, torch.device("cpu")).target.tokens)

    def record(nodes: list[Any]) -> list[Any]:
        regions.append(_region_of(nodes, tokens))
        return nodes

    with (
        torch._inductor.config.patch(_post_fusion_custom_pass=record, fx_graph_cache=False),
        mock.patch.object(add_norm, "supports", lambda x: True),
        mock.patch.object(relu_feed_forward, "supports", lambda x, up: True),
        mock.patch.object(torch.cuda, "get_device_capability", lambda device: (0, 0)),
        mock.patch.multiple(add_norm_triton, forward=mock.DEFAULT, backward=mock.DEFAULT),
    ):
        engine.step(batch, 0, 0.0)
    attentions = [sum(kernel.kind == "attention" for kernel in region(1)) for region in regions]
    assert attentions == [0, 0, 1, 1, 0, 0, 2, 2]
    return dict(zip(REGIONS, regions, strict=True))


class Counter(TorchDispatchMode):
    """Counts the operators outside the compiled regions. It skips the arithmetic of matrix products."""

    def __init__(self) -> None:
        super().__init__()
        self.kernels: list[Kernel] = []
        self.kind: str | None = "other"

    @contextlib.contextmanager
    def counting_as(self, kind: str | None) -> Iterator[None]:
        before, self.kind = self.kind, kind
        yield
        self.kind = before

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        name, work = operator.overloadpacket.__name__, 0
        inputs = [x for x in tree_leaves([arguments, keywords]) if isinstance(x, Tensor)]
        if name in (*_PRODUCTS, "addmm_"):
            left, right = [x for x in arguments if isinstance(x, Tensor)][-2:]
            is_in_place = operator._schema.is_mutable
            result = inputs[0] if is_in_place else left.new_zeros(*left.shape[:-1], right.shape[-1])
            work = 2 * left.numel() * right.shape[-1]
        else:
            result = operator(*arguments, **(keywords or {}))
        if self.kind and not operator.is_view and "empty" not in name and name not in ("_unsafe_view", "lift_fresh"):
            outputs = [x for x in tree_leaves(result) if isinstance(x, Tensor)] or inputs  # As `_foreach_mul_` writes.
            moved = sum(x.nbytes for x in (*inputs, *outputs))
            self.kernels.append(Kernel("products" if work and self.kind == "other" else self.kind, moved, work))
        return result


def _stand_in(counter: Counter, regions: dict[str, Region]) -> Compiler:
    """A compiler whose regions only count their kernels, and return tensors of the right shapes."""

    class Counted(torch.autograd.Function):
        """Like a compiled region, this hands a gradient to each of its inputs and parameters."""

        @staticmethod
        def forward(context: Any, name: str, results: int, *inputs: Tensor) -> tuple[Tensor, ...]:
            context.name, context.inputs = name, [x.detach() for x in inputs]
            context.set_materialize_grads(False)
            counter.kernels += regions[name](len(inputs[0]))
            with counter.counting_as(None):
                return tuple(map(torch.zeros_like, inputs[:results]))

        @staticmethod
        def backward(context: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
            counter.kernels += regions[f"{context.name} backward"](len(context.inputs[0]))
            with counter.counting_as(None):
                return None, None, *map(torch.zeros_like, context.inputs)

    def call(function: Callable[..., Any], *arguments: Any) -> object:
        name = function.__name__ if function.__name__ in regions else type(arguments[0]).__name__
        inputs = [x for x in tree_leaves(arguments) if isinstance(x, Tensor) and x.requires_grad]
        inputs += [x for module in arguments if isinstance(module, torch.nn.Module) for x in module.parameters()]
        if name == "_scale_and_place":
            return Counted.apply(name, 1, *inputs)[0]
        return Unsummed(*Counted.apply(name, 2, *inputs))

    return lambda function: functools.partial(call, function)


def count_step(regions: dict[str, Region], replicas: int) -> tuple[list[Kernel], int, list[str]]:
    """The kernels of one replica's step, its useful operations, and the calls in which the host waited."""
    counter, addmm = Counter(), torch.addmm

    def add_into_float32(total: Tensor, left: Tensor, right: Tensor, out_dtype: torch.dtype, **keywords: Any) -> Tensor:
        return addmm(total, left, right, **keywords)  # The fake GPU would cast the factors.

    def logit_gradient(*arguments: Any) -> tuple[Tensor, Tensor]:
        *_, logits, _, scales = arguments
        counter.kernels.append(Kernel("loss", 2 * logits.nbytes))
        return scales, logits

    def nesterov(addresses: Tensor, gate: Tensor, shape: torch.Size, momentum: float, dtype: torch.dtype) -> Tensor:
        counter.kernels.append(Kernel("optimizer", (3 * 4 + 2) * len(addresses) * shape.numel()))
        return gate.new_empty(len(addresses), *shape, dtype=dtype)

    def update(addresses: Tensor, gate: Tensor, updates: Tensor, *_: float) -> None:
        counter.kernels.append(Kernel("optimizer", (2 * 4 + 2) * updates.numel()))

    (batch,) = make_batches(SPEC, WORKLOADS["base"].batch_tokens, [30])
    with fake_gpu() as gpu:
        engine = lone_replica(WORKLOADS["base"], replicas, GPU, compiled=False)
        engine.pipeline.use_compiler(_stand_in(counter, regions))
        step = counter.counting_as("optimizer")(engine.optimizer.step)
        engine.optimizer.fuses_muon = True
        gpu.waits.clear()
        with (
            counter,
            mock.patch.object(engine.optimizer, "step", step),
            mock.patch("torch.addmm", add_into_float32),
            mock.patch.object(cross_entropy_triton, "logit_gradient", logit_gradient),
            mock.patch.multiple(muon_triton, nesterov=nesterov, update=update),
        ):
            engine.start_step(batch, 0, 0.0)
    return counter.kernels, operations(SPEC, [batch]) // replicas, gpu.waits


def milliseconds(kernels: list[Kernel]) -> dict[str, float]:
    totals: dict[str, float] = collections.defaultdict(float)
    for kernel in kernels:
        totals[kernel.kind] += 1000 * kernel.seconds
    return dict(totals)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    regions, settings, one_gpu = compiled_regions(), engine_settings(WORKLOADS["base"], compiled=True), 0.0
    for replicas in (1, 8):
        kernels, useful, waits = count_step(regions, replicas)
        parts = milliseconds(kernels)
        optimizer = parts["optimizer"] / 1000
        backward = BACKWARD_FRACTION * (sum(parts.values()) / 1000 - optimizer)
        communication = estimate_communication(SPEC, settings, replicas, WITHIN_NODE, backward, optimizer)
        parts["communication"] = 1000 * communication.unhidden_seconds
        total = sum(parts.values())
        one_gpu = one_gpu or total
        figures = {
            "gpus": replicas,
            "kernels": len(kernels),
            "kernels_by_kind": collections.Counter(kernel.kind for kernel in kernels),
            "waits": waits,
            "gigabytes": round(sum(kernel.bytes for kernel in kernels) / 1e9, 1),
            "milliseconds": {kind: round(time, 1) for kind, time in (parts | {"total": total}).items()},
            "fraction_of_peak": round(useful / (total / 1000) / (H100_TFLOPS * 1e12), 3),
            "speed_up": round(one_gpu / total, 2),
        }
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
