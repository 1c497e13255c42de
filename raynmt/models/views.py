"""A model that reads and writes under other special tokens, such as another direction's, with the same weights."""

import copy
import dataclasses

from raynmt.models.base import InferenceModel, Model
from raynmt.models.spec import SpecialTokens


class _View:
    """It passes every call on, for a model with state of its own, such as one that is spread over several ranks."""

    def __init__(self, model: InferenceModel, tokens: SpecialTokens) -> None:
        self.spec = dataclasses.replace(model.spec, tokens=tokens)
        self.is_local, self.device, self.dtype = model.is_local, model.device, model.dtype
        self.encode, self.decode, self.decode_step = model.encode, model.decode, model.decode_step
        self.logits = model.logits


def with_tokens(model: InferenceModel, tokens: SpecialTokens) -> InferenceModel:
    """A view of the model whose spec has these tokens. It is valid as long as the model is not changed."""
    if tokens == model.spec.tokens:
        return model
    if isinstance(model, Model):  # A language model's own methods read the length of its prompt's start.
        view = copy.copy(model)
        view.spec = dataclasses.replace(model.spec, tokens=tokens)
        return view
    shared = model.spec.tokens.source_prefix
    assert tokens.source_prefix[: len(shared)] == shared, "the other ranks still take this to start every source"
    return _View(model, tokens)
