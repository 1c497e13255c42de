"""A fake GPU, on which raynmt's CUDA branches run with real values under a CPU build of torch.

A tensor "on the GPU" is a CPU tensor whose storage is marked. One mode answers Python's questions about devices, and
another follows every operator, also those of a backward pass. What a GPU would refuse raises an error. What it would do
slowly or nondeterministically is recorded in the `Gpu`. No CUDA kernel runs, so this says nothing of their results or
speed.
"""

import contextlib
import math
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest import mock

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

GPU, CPU = torch.device("cuda:0"), torch.device("cpu")
_READ_VALUES = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "unique_dim", "equal", "bincount"}
_ADD_IN_ANY_ORDER = {"index_add", "index_add_", "scatter_add", "scatter_add_"}
_INDEX = {"index", "index_put", "index_put_", "_index_put_impl_"}
_PRODUCTS = {"mm", "addmm", "addmm_"}
_ATTRIBUTES = {Tensor.device.__get__: GPU, Tensor.is_cuda.__get__: True, Tensor.is_cpu.__get__: False}


@dataclass
class Gpu:
    waits: list[str] = field(default_factory=list)
    """The calls in which the host synchronized with the GPU."""
    unordered_sums: set[str] = field(default_factory=set)
    planned_shapes: set[tuple] = field(default_factory=set)
    """The shapes for which a library would choose or build a kernel: matrix products, and cuDNN's attention."""
    nccl_groups: set[str] = field(default_factory=set)
    making_on_gpu: bool = False  # Whether the call in progress makes its new tensors there.
    in_fused_kernel: bool = False  # Whether it is one kernel on a GPU, whatever it is made of on a CPU.
    recording: "_Graph | None" = None


def _tensors(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _has_mark(tensor, mark):
    with torch._C.DisableTorchFunction():
        return getattr((tensor._values() if tensor.is_sparse else tensor).untyped_storage(), mark, False)


def _marked(tensor, mark, value=True):
    with torch._C.DisableTorchFunction():
        setattr((tensor._values() if tensor.is_sparse else tensor).untyped_storage(), mark, value)
    return tensor


def is_on_gpu(tensor):
    return _has_mark(tensor, "is_on_gpu")


class _Graph:
    """A CUDA graph. Recording changes no tensor, and a replay runs the same operators on the same memory."""

    def __init__(self, gpu):
        self._gpu, self._calls = gpu, []

    def capture_begin(self, pool, capture_error_mode):
        self._gpu.recording, self._random_state = self, torch.get_rng_state()

    def capture_end(self):
        self._gpu.recording = None
        torch.set_rng_state(self._random_state)

    def record(self, operator, arguments, keywords):
        if operator.namespace == "c10d" or operator.overloadpacket.__name__ in _READ_VALUES:
            raise RuntimeError(f"{operator} is not permitted while a stream is capturing")
        is_in_place = operator._schema.is_mutable and torch.Tag.inplace_view not in operator.tags
        result = keywords.get("out", arguments[0]) if is_in_place else operator(*arguments, **keywords)
        if is_in_place or not (operator.is_view or operator._schema.is_mutable):
            self._calls.append((operator, arguments, keywords, [] if is_in_place else list(_tensors([result]))))
        return result

    @torch.no_grad()
    def replay(self):
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            for operator, arguments, keywords, outputs in self._calls:
                for output, value in zip(outputs, _tensors([operator(*arguments, **keywords)]), strict=False):
                    output.copy_(value)


class _Operators(TorchDispatchMode):
    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # Skipping it would import it, which takes seconds.

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        keywords = keywords or {}
        with torch._C.DisableTorchFunction():
            inputs = list(_tensors([*arguments, *keywords.values()]))
            on_gpu = any(map(is_on_gpu, inputs))
            if operator.namespace == "c10d" and not self._gpu.recording:
                self._check_collective(operator, arguments, inputs)
                return operator(*arguments, **keywords)
            if on_gpu and not self._gpu.in_fused_kernel:
                self._check(operator.overloadpacket.__name__, arguments, inputs)
            graph = self._gpu.recording
            result = graph.record(operator, arguments, keywords) if graph else operator(*arguments, **keywords)
            if on_gpu or (self._gpu.making_on_gpu and not inputs):
                for output in _tensors([result]):
                    if not any(output is each for each in inputs):
                        _marked(output, "is_on_gpu")
            return result

    def _check_collective(self, operator, arguments, inputs):
        group = dist.ProcessGroup.unbox(next(x for x in arguments if isinstance(x, torch.ScriptObject)))
        is_nccl = group.group_name in self._gpu.nccl_groups
        if any(is_on_gpu(tensor) != is_nccl for tensor in inputs):
            raise RuntimeError(f"{operator} got a {'CPU tensor over NCCL' if is_nccl else 'GPU tensor over gloo'}")

    def _check(self, name, arguments, inputs):
        gpu, on_host = self._gpu, [tensor for tensor in inputs if tensor.dim() and not is_on_gpu(tensor)]
        if name in _INDEX and is_on_gpu(arguments[0]):
            indices = list(_tensors(arguments[1]))
            if any(index.dtype == torch.bool or not is_on_gpu(index) for index in indices):
                gpu.waits.append(name)
            on_host = [tensor for tensor in on_host if not any(tensor is index for index in indices)]
        if name in _READ_VALUES or (name == "copy_" and on_host):
            gpu.waits.append(name)
        elif on_host:
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got cuda:0 and cpu")
        adds_to_a_row_twice = name in _ADD_IN_ANY_ORDER and len(arguments[2].unique()) < arguments[2].numel()
        if adds_to_a_row_twice or (name in ("add", "add_") and any(tensor.is_sparse for tensor in inputs)):
            gpu.unordered_sums.add(name)
        if name in _PRODUCTS:
            gpu.planned_shapes.add((name, *(tuple(tensor.shape) for tensor in inputs)))


class _Functions(TorchFunctionMode):
    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = dict(keywords or {})
        if function in _ATTRIBUTES and is_on_gpu(arguments[0]):
            return _ATTRIBUTES[function]
        if function in (Tensor.to, Tensor.cpu):
            return self._move(*arguments, **keywords) if function is Tensor.to else self._move(arguments[0], CPU)
        if function is torch.addmm and (wide := keywords.pop("out_dtype", None)):  # Only a GPU has this form.
            arguments = [tensor.to(wide) for tensor in arguments]
        if function is Tensor.pin_memory:
            return _marked(arguments[0].clone(), "is_pinned")
        on_gpu = any(map(is_on_gpu, _tensors(arguments)))
        if on_gpu and function in (Tensor.numpy, Tensor.__array__):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if on_gpu and function is Tensor.tolist:
            self._gpu.waits.append("tolist")

        device = keywords.get("device")
        if device is None and function in _device._device_constructors():
            device = _device.CURRENT_DEVICE  # That of `with device:`.
        if device is None:
            return self._call(function, arguments, keywords, on_gpu)
        on_gpu = torch.device(device).type == "cuda"
        if on_gpu and function in (torch.tensor, torch.as_tensor):
            self._gpu.waits.append("tensor")
        result = self._call(function, arguments, keywords | {"device": CPU if on_gpu else device}, on_gpu)
        return _marked(result, "is_on_gpu", on_gpu) if isinstance(result, Tensor) else result

    def _move(self, tensor, *arguments, copy=False, **keywords):
        if arguments and isinstance(arguments[0], Tensor):
            arguments = GPU if is_on_gpu(arguments[0]) else CPU, arguments[0].dtype
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*arguments, **keywords)
        to_gpu = is_on_gpu(tensor) if device is None else device.type == "cuda"
        if to_gpu == is_on_gpu(tensor):
            return tensor.to(CPU if to_gpu else device, dtype, copy=copy)
        if not (non_blocking and (not to_gpu or _has_mark(tensor, "is_pinned"))):  # torch pins a copy to the host.
            self._gpu.waits.append("to")
        return _marked(tensor.to(CPU, dtype, copy=True), "is_on_gpu", to_gpu)

    def _call(self, function, arguments, keywords, on_gpu):
        gpu, autocasts = self._gpu, on_gpu and torch.is_autocast_enabled("cuda")
        if on_gpu and function is F.scaled_dot_product_attention and torch.backends.cuda.cudnn_sdp_enabled():
            gpu.planned_shapes.add(("cuDNN's attention", *(tuple(x.shape) for x in arguments[:2])))
        if autocasts and function is torch.lstm:
            raise RuntimeError("Autocast would run cuDNN's LSTM in float16")
        before = gpu.making_on_gpu, gpu.in_fused_kernel
        gpu.making_on_gpu, gpu.in_fused_kernel = on_gpu, function is torch._fused_adamw_
        try:
            if not autocasts:
                return function(*arguments, **keywords)
            with torch.autocast("cpu", torch.get_autocast_dtype("cuda")):
                return function(*arguments, **keywords)
        finally:
            gpu.making_on_gpu, gpu.in_fused_kernel = before


def _undefined_until_wait(collective, gpu):
    """A reduce-scatter or an all-gather that leaves NaN wherever NCCL promises no value, before the wait and after."""

    def start(output, given, group=None, async_op=False):
        result, sent, waits = torch.empty_like(output), given.clone(), len(gpu.waits)
        collective(result, sent, group=group)
        del gpu.waits[waits:]  # gloo copies from buffers of its own.
        output.fill_(math.nan)
        if len(given) > len(output):
            given.fill_(math.nan)
        else:  # An all-gather in place does not write the rank's own segment.
            given.copy_(sent)
        request = SimpleNamespace(wait=lambda: output.copy_(result))
        return request if async_op else request.wait()

    return start


@contextlib.contextmanager
def fake_gpu():
    """Inside the block, `cuda:0` works, and groups for NCCL can be made. They are gloo's underneath."""
    gpu, new_group, run_backward = Gpu(), dist.new_group, torch.autograd._engine_run_backward
    functions = _Functions(gpu)

    def new_fake_group(ranks=None, timeout=None, backend=None):
        group = new_group(ranks, timeout, "gloo")
        if backend == "nccl" and isinstance(group, dist.ProcessGroup):
            gpu.nccl_groups.add(group.group_name)
        return group

    def run_backward_on_gpu(*arguments, **keywords):
        with functions:  # A mode is off while it handles a call, but hooks and recomputed layers must see the GPU.
            return run_backward(*arguments, **keywords)

    cuda = {
        "is_available": lambda: True,
        "is_bf16_supported": lambda including_emulation=True: True,
        "default_generators": (torch.default_generator,),
        "get_rng_state": lambda device="cuda": torch.get_rng_state(),
        "set_rng_state": lambda state, device="cuda": torch.set_rng_state(state),
        "device": lambda device: contextlib.nullcontext(),
        "CUDAGraph": lambda: _Graph(gpu),
        "mem_get_info": lambda device: (2**30, 2**30),
        **dict.fromkeys(["memory_allocated", "max_memory_allocated"], lambda device: 0),
        **dict.fromkeys(["Stream", "current_stream", "stream", "graph_pool_handle"], mock.MagicMock()),
        **dict.fromkeys(["reset_peak_memory_stats", "empty_cache"], mock.Mock()),
        "Event": lambda: SimpleNamespace(record=lambda: None, synchronize=lambda: gpu.waits.append("event")),
    }
    with (
        mock.patch.multiple(torch.cuda, **cuda),
        mock.patch.object(torch.backends.cudnn, "is_acceptable", lambda tensor: False),
        mock.patch.object(dist, "new_group", new_fake_group),
        mock.patch.object(dist, "reduce_scatter_single", _undefined_until_wait(dist.reduce_scatter_single, gpu)),
        mock.patch.object(dist, "all_gather_single", _undefined_until_wait(dist.all_gather_single, gpu)),
        mock.patch.object(torch.autograd, "_engine_run_backward", run_backward_on_gpu),
        functions,
        _Operators(gpu),
    ):
        yield gpu
