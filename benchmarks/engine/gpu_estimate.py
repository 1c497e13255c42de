"""An estimate of the compiled step of `base` on H100s, from its counted kernels, bytes and operations. It needs no GPU.

The compiled regions are counted in Inductor's schedule for a CPU, whose fusion resembles that for a GPU. All else is
counted as torch's operators on the tests' simulated GPU. A kernel is taken to last as long as its arithmetic or its
memory traffic, whichever is longer, at the rates below. Those rates are assumptions, and nothing here is a measurement.
"""

import argparse
import collections
import contextlib
import dataclasses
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

from benchmarks.engine.__main__ import H100_TFLOPS, WORKLOADS, make_batches, operations
from raynmt.config.loading import load_config
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.step import Engine, EngineSettings
from tests.support.fake_cuda import GPU, fake_gpu

PRODUCT_RATE = 600e12  # Operations a second: 61% of the peak.
MEMORY_RATE = 2.7e12  # Bytes a second: 80% of the peak.
ATTENTION_PASSES = 2  # Its tiles overlap, so it is taken to move its tensors twice.
SHORTEST_KERNEL = 2e-6
NVLINK_RATE = 350e9  # The bus bandwidth of a collective within a node, in bytes a second.

SPEC = WORKLOADS["base"].spec
REGIONS = ("encoder", "encoder backward", "decoder", "decoder backward", "softmax", "differentiate")  # As compiled.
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


def _region_of(nodes: list[Any], traced_tokens: int) -> Region:
    """A buffer whose size is symbolic grows with the tokens."""
    found = []
    for node in nodes:
        accesses = node.get_read_write_buffer_accesses(include_reads=True, include_writes=True)
        growing = sum(size for name, size in accesses.items() if not sympify(V.graph.get_numel(name)).is_number)
        operator = str(getattr(node.node, "op_overload", None)) if node.is_extern() else "fused"
        if "varlen_attention" in operator and accesses:
            count = 2 if "backward" in operator else 1
            found += [("attention", 0, ATTENTION_PASSES * sum(accesses.values()) / count, 0)] * count
        elif operator.split(".")[-2:-1] in (["mm"], ["addmm"]):
            found.append(("products", sum(accesses.values()) - growing, growing, int(node.estimate_flops())))
        elif not node.is_extern() and accesses:
            found.append(("fused", sum(accesses.values()) - growing, growing, 0))

    def kernels(tokens: int) -> list[Kernel]:
        scale = tokens / traced_tokens
        return [Kernel(kind, fixed + scale * growing, scale * work) for kind, fixed, growing, work in found]

    return kernels


def compiled_regions() -> dict[str, Region]:
    """Compile one layer of each kind for a batch whose two sides have the same number of tokens."""
    spec = dataclasses.replace(SPEC, encoder_layers=1, decoder_layers=1)
    (batch,) = make_batches(spec, 200, [20])
    batch = dataclasses.replace(batch, source=batch.target)
    settings = EngineSettings(OptimizerSettings("sgd"), precision="bfloat16", compile=True)
    engine, regions = Engine(spec, settings, Mesh(Layout(), 0, torch.device("cpu"))), []
    tokens = len(engine.model.pack(batch.source, batch.target, torch.device("cpu")).target.tokens)

    def record(nodes: list[Any]) -> list[Any]:
        regions.append(_region_of(nodes, tokens))
        return nodes

    with torch._inductor.config.patch(_post_fusion_custom_pass=record, fx_graph_cache=False):
        engine.step(batch, 0, 0.0)
    assert engine.model.is_compiled
    assert [sum(kernel.kind == "attention" for kernel in region(1)) for region in regions] == [1, 2, 2, 4, 0, 0]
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
        if name in _PRODUCTS:
            left, right = inputs[-2:]
            result = left.new_zeros(*left.shape[:-1], right.shape[-1])
            work = 2 * left.numel() * right.shape[-1]
        else:
            result = operator(*arguments, **(keywords or {}))
        if self.kind and not operator.is_view and "empty" not in name and name not in ("_unsafe_view", "lift_fresh"):
            outputs = [x for x in tree_leaves(result) if isinstance(x, Tensor)] or inputs  # As `_foreach_mul_` writes.
            moved = sum(x.nbytes for x in (*inputs, *outputs))
            self.kernels.append(Kernel("products" if work and self.kind == "other" else self.kind, moved, work))
        return result


def count_step(regions: dict[str, Region], tokens: int, micro_batch_tokens: int) -> tuple[list[Kernel], int, list[str]]:
    """The kernels of one GPU's step, its useful operations, and the calls in which the host waited."""
    counter = Counter()

    class Layer(torch.autograd.Function):
        """Stands for a compiled layer, and like it hands a gradient to each of its inputs and parameters."""

        @staticmethod
        def forward(context: Any, name: str, *inputs: Tensor) -> Tensor:
            context.name, context.inputs = name, [x.detach() for x in inputs]
            counter.kernels += regions[name](len(inputs[0]))
            with counter.counting_as(None):
                return inputs[0].clone()

        @staticmethod
        def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
            counter.kernels += regions[f"{context.name} backward"](len(gradient))
            with counter.counting_as(None):
                return None, *map(torch.zeros_like, context.inputs)

    def layer_compiler(_: object) -> Callable[..., Tensor]:
        def call(layer: torch.nn.Module, *arguments: object) -> Tensor:
            states = [x for x in arguments if isinstance(x, Tensor)]
            return Layer.apply("encoder" if len(states) == 1 else "decoder", *states, *layer.parameters())

        return call

    def loss_compiler(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(states: Tensor, *arguments: object) -> object:
            counter.kernels += regions[function.__name__.lstrip("_")](len(states))
            with counter.counting_as(None):
                return function(states, *arguments)

        return call

    (batch,) = make_batches(SPEC, tokens, [30])
    settings = EngineSettings(OptimizerSettings("muon", weight_decay=0.1), micro_batch_tokens=micro_batch_tokens)
    with fake_gpu() as gpu:
        engine = Engine(SPEC, settings, Mesh(Layout(), 0, GPU))
        engine.pipeline.use_compiler(layer_compiler, loss_compiler, cuda_graphs=False)
        step = counter.counting_as("optimizer")(engine.optimizer.step)
        gpu.waits.clear()
        with counter, mock.patch.object(engine.optimizer, "step", step):
            engine.start_step(batch, 0, 0.0)
    return counter.kernels, operations(SPEC, batch), gpu.waits


def milliseconds(kernels: list[Kernel]) -> dict[str, float]:
    totals: dict[str, float] = collections.defaultdict(float)
    for kernel in kernels:
        totals[kernel.kind] += 1000 * kernel.seconds
    return dict(totals)


def communication_milliseconds(replicas: int) -> float:
    """What the backward pass does not hide: the embedding's all-reduce, and the broadcast of the new weights."""
    embedding = 4 * SPEC.source_vocab * SPEC.width
    weights = embedding + 4 * sum(SPEC.layer_work)
    return 1000 * (2 * embedding * (replicas - 1) / replicas + weights) / NVLINK_RATE


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    train, regions, one_gpu = load_config("base").train, compiled_regions(), 0.0
    for replicas, limit in ((1, train.micro_batch_tokens), (1, 2 * train.batch_tokens), (8, train.micro_batch_tokens)):
        kernels, useful, waits = count_step(regions, train.batch_tokens // replicas, limit)
        parts = milliseconds(kernels)
        if replicas > 1:
            parts |= {"optimizer": parts["optimizer"] / replicas, "communication": communication_milliseconds(replicas)}
        total = sum(parts.values())
        one_gpu = total if replicas == 1 else one_gpu
        figures = {
            "gpus": replicas,
            "micro_batch_tokens": limit,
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
