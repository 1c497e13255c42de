"""The KV cache: the keys and values of the tokens that a decoder has read, for all beams of a search."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import torch
import torch.nn.functional as F
from torch import Tensor

WIDEST_GROUP = 16  # Attention's work grows with the square of this, so wider beams get a copy of the cache each.
SPARE_ENTRIES = 48  # A group has room for this many more after the cache has been compacted.


@dataclass
class KeyValueCache:
    """A sentence's beams form a *group*, which shares one list of entries. Each step appends an entry for every beam.

    `visible` [groups, beams in a group, entries] says which entries are a beam's own history. So when the search
    reorders its beams, only that mask changes, and no key is copied.
    """

    visible: Tensor
    entry_steps: Tensor
    """[groups, entries]: the step that wrote each."""
    steps: int = 0
    prompt_steps: int = 0
    """How many of the `steps` are a language model's prompts, which are padded on the left to one length."""
    capacity: int = SPARE_ENTRIES
    layers: dict[int, Tensor] = field(default_factory=dict)
    """For each layer, [groups, capacity, 2, heads, head width]."""

    @staticmethod
    def empty(sentences: int, device: torch.device) -> KeyValueCache:
        visible = torch.empty(sentences, 1, 0, dtype=torch.bool, device=device)
        return KeyValueCache(visible, torch.empty(sentences, 0, dtype=torch.long, device=device))

    @staticmethod
    def for_prompts(is_token: Tensor) -> KeyValueCache:
        """`is_token` [sentences, longest] is false at the prompts' padding. `write_prompts` fills each layer."""
        sentences, longest = is_token.shape
        entry_steps = torch.arange(longest, device=is_token.device).expand(sentences, -1)
        return KeyValueCache(is_token[:, None], entry_steps, longest, longest, longest + SPARE_ENTRIES)

    def write_prompts(self, layer: int, keys_values: Tensor) -> None:
        """`keys_values` is [sentences, longest, 2, heads, head width]."""
        self.layers[layer] = F.pad(keys_values, (0, 0, 0, 0, 0, 0, 0, SPARE_ENTRIES))

    def _compact(self) -> None:
        """Make room, and drop the entries that no beam descends from. Beams soon share most of their history."""
        is_used = self.visible.any(1)
        groups, count = len(is_used), int(is_used.sum(1).max())
        kept = is_used.byte().argsort(dim=1, descending=True, stable=True)[:, :count]
        self.visible = self.visible.take_along_dim(kept[:, None], dim=2)
        self.entry_steps = self.entry_steps.take_along_dim(kept, dim=1)
        first_rows = self.capacity * torch.arange(groups, device=kept.device)[:, None]
        rows = (first_rows + F.pad(kept, (0, SPARE_ENTRIES))).flatten()  # The spare ones are overwritten before use.
        self.capacity = count + SPARE_ENTRIES
        for index, stored in self.layers.items():
            self.layers[index] = stored.flatten(0, 1).index_select(0, rows).unflatten(0, (groups, self.capacity))

    def begin_step(self, position_bias: Tensor | None) -> Tensor | None:
        """Add an entry for each beam, and return the mask for the step's attention, if it needs one.

        `position_bias` is [1, heads, 1, steps], with this step. The mask broadcasts to [groups, heads, beams, entries].
        """
        groups, beams, entries = self.visible.shape
        if entries + beams > self.capacity:
            self._compact()
        own_entry = torch.eye(beams, dtype=torch.bool, device=self.visible.device)
        self.visible = torch.cat([self.visible, own_entry.expand(groups, -1, -1)], dim=2)
        self.entry_steps = F.pad(self.entry_steps, (0, beams), value=self.steps)
        self.steps += 1
        # With one entry for each step and no padding, a group is one beam that sees them all.
        if self.visible.shape[2] == self.steps and not self.prompt_steps:
            return position_bias
        if position_bias is None:
            return self.visible[:, None]
        bias = position_bias[0, :, 0, self.entry_steps].transpose(0, 1)[:, :, None]
        return torch.where(self.visible[:, None], bias, -math.inf)

    def write(self, layer: int, key_value: Tensor) -> Tensor:
        """Store this step's `key_value` [all beams, 2, heads, head width].

        Returns all the layer's keys and values, as [groups, entries, 2, heads, head width].
        """
        groups, beams, entries = self.visible.shape
        if layer not in self.layers:
            self.layers[layer] = key_value.new_empty(groups, self.capacity, *key_value.shape[1:])
        in_use = self.layers[layer][:, :entries]
        in_use[:, -beams:] = key_value.unflatten(0, (groups, beams))
        return in_use

    def select(self, parents: Tensor, sentences: int, same_sentences: bool) -> KeyValueCache:
        """The cache of the beams that continue these `parents` [sentences x beams].

        It may reuse this one's memory, once a step has been taken.
        """
        groups, old_beams, entries = self.visible.shape
        beams = len(parents) // sentences
        if beams > WIDEST_GROUP:
            beams, same_sentences = 1, False
        visible = self.visible.flatten(0, 1)[parents].unflatten(0, (-1, beams))
        has_stepped = self.steps > self.prompt_steps
        if same_sentences and has_stepped:
            return replace(self, visible=visible, layers=dict(self.layers))

        old_groups = parents[::beams] // old_beams
        # On a GPU, finding the few groups that move would wait for it.
        if len(old_groups) > groups or not parents.is_cpu or not has_stepped:
            layers = {index: stored[old_groups] for index, stored in self.layers.items()}
        else:
            moved = (old_groups != torch.arange(len(old_groups), device=parents.device)).nonzero()[:, 0]
            for stored in self.layers.values():
                stored[moved, :entries] = stored[old_groups[moved], :entries]
            layers = {index: stored[: len(old_groups)] for index, stored in self.layers.items()}
        return replace(self, visible=visible, entry_steps=self.entry_steps[old_groups], layers=layers)
