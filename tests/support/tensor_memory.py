"""Counts the bytes that tensors hold. Unlike a process's memory, that is exact and the same on every machine."""

import contextlib

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode


class LiveBytes(TorchFunctionMode):
    """`peak` is the most bytes that tensors have held at once, of those that torch's functions returned."""

    def __init__(self):
        super().__init__()
        self.peak, self._sizes = 0, {}

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **(keywords or {}))
        if isinstance(result, torch.Tensor) and not result.is_meta and not result.is_sparse:
            storage = result.untyped_storage()
            self._sizes[StorageWeakRef(storage)] = storage.nbytes()
            if sum(self._sizes.values()) > self.peak:
                self._sizes = {each: size for each, size in self._sizes.items() if not each.expired()}
                self.peak = max(self.peak, sum(self._sizes.values()))
        return result


@contextlib.contextmanager
def saved_for_backward(model):
    """Yields a list that gains the bytes of each storage that autograd saves, other than the model's weights."""
    seen, sizes = {StorageWeakRef(parameter.untyped_storage()) for parameter in model.parameters()}, []

    def note(tensor):
        if (storage := StorageWeakRef(tensor.untyped_storage())) not in seen:
            seen.add(storage)
            sizes.append(tensor.untyped_storage().nbytes())
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        yield sizes
