"""The keys and values of the tokens that a decoder has read, for all beams of a search."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import torch
import torch.nn.functional as F
from torch import Tensor

_WIDEST_GROUP = 16  # Attention's work grows with the square of this, so wider beams get a copy of the cache each.
_FIRST_STEPS = 16  # That the cache has room for. It doubles when it is full.


@dataclass
class KeyValueCache:
    """A sentence's beams form a *group*, which shares one list of entries. Each step appends an entry for every beam.

    `visible` [groups, beams in a group, entries] says which entries are a beam's own history. So when the search
    reorders its beams, only that mask changes, and no key is copied.
    """

    visible: Tensor
    entry_steps: Tensor
    """[entries]: the step that wrote each."""
    steps: int = 0
    layers: dict[int, Tensor] = field(default_factory=dict)
    """For each layer, [groups, 2, heads, `entries` or more, head width]."""

    @staticmethod
    def empty(sentences: int, device: torch.device) -> KeyValueCache:
        visible = torch.empty(sentences, 1, 0, dtype=torch.bool, device=device)
        return KeyValueCache(visible, torch.empty(0, dtype=torch.long, device=device))

    def begin_step(self, position_bias: Tensor | None) -> Tensor | None:
        """Add an entry for each beam, and return the mask for the step's attention, if it needs one.

        `position_bias` is [1, heads, 1, steps], with this step. The mask broadcasts to [groups, heads, beams, entries].
        """
        groups, beams, _ = self.visible.shape
        own_entry = torch.eye(beams, dtype=torch.bool, device=self.visible.device)
        self.visible = torch.cat([self.visible, own_entry.expand(groups, -1, -1)], dim=2)
        self.entry_steps = F.pad(self.entry_steps, (0, beams), value=self.steps)
        self.steps += 1
        if len(self.entry_steps) == self.steps:  # Every group has always been one beam, which sees all of it.
            return position_bias
        if position_bias is None:
            return self.visible[:, None]
        return torch.where(self.visible[:, None], position_bias[..., self.entry_steps], -math.inf)

    def write(self, layer: int, key_value: Tensor) -> tuple[Tensor, Tensor]:
        """Store this step's `key_value` [all beams, 2, heads, head width].

        Returns all the layer's keys and values, each [groups, entries, heads, head width].
        """
        groups, beams, entries = self.visible.shape
        earlier, stored = entries - beams, self.layers.get(layer)
        if stored is None or stored.shape[3] < entries:
            _, _, heads, head_width = key_value.shape
            larger = key_value.new_empty(groups, 2, heads, max(2 * entries, _FIRST_STEPS * beams), head_width)
            if stored is not None:
                larger[:, :, :, :earlier] = stored[:, :, :, :earlier]
            self.layers[layer] = stored = larger
        stored[:, :, :, earlier:entries] = key_value.unflatten(0, (groups, beams)).permute(0, 2, 3, 1, 4)
        keys, values = stored[:, :, :, :entries].transpose(2, 3).unbind(1)
        return keys, values

    def select(self, parents: Tensor, sentences: int, same_sentences: bool) -> KeyValueCache:
        """The cache of the beams that continue these `parents` [sentences x beams]. This one must not be used again."""
        groups, old_beams, entries = self.visible.shape
        beams = len(parents) // sentences
        if beams > _WIDEST_GROUP:
            beams, same_sentences = 1, False
        visible = self.visible.flatten(0, 1)[parents].unflatten(0, (-1, beams))
        if not self.layers or (same_sentences and len(visible) == groups):
            return replace(self, visible=visible, layers=dict(self.layers))
        old_groups = parents[::beams] // old_beams
        if len(old_groups) > groups:
            return replace(self, visible=visible, layers={index: x[old_groups] for index, x in self.layers.items()})
        moved = (old_groups != torch.arange(len(old_groups), device=parents.device)).nonzero()[:, 0]
        for stored in self.layers.values():
            stored[moved, :, :, :entries] = stored[old_groups[moved], :, :, :entries]
        return replace(self, visible=visible, layers={index: x[: len(visible)] for index, x in self.layers.items()})
