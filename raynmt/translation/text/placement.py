"""Placing tags and other marks in a translation by word alignment, so that tags stay well nested.

An alignment is an array [target words, source words], each of whose rows sums to 1.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from raynmt.translation.text.marks import Mark
from raynmt.translation.text.phrases import Phrases

INSIDE = 0.4
"""A target word belongs to some source words if this share of its alignment is with them."""
_UNSURE = 0.15
_DEEPEST = 50  # Pairs inside pairs. Deeper tags are placed one by one, in their order.


@dataclass(frozen=True)
class Placed:
    """`position` counts the target words before the mark."""

    mark: Mark
    position: int
    is_sure: bool = True


@dataclass
class _Node:
    """A pair of tags with what it holds, or a mark alone: a point, or a tag whose partner is in another sentence."""

    first: Mark
    last: Mark | None = None
    children: list[_Node] = field(default_factory=list)


def _parse(marks: Sequence[Mark]) -> list[_Node]:
    nodes: list[_Node] = []
    unclosed: list[int] = []  # Indices into `nodes`.
    for mark in marks:
        partners = [index for index in unclosed if nodes[index].first.name == mark.name]
        if mark.role == "close" and partners:
            index = partners[-1]
            nodes[index:] = [_Node(nodes[index].first, mark, nodes[index + 1 :])]
            unclosed = unclosed[: unclosed.index(index)]
            continue
        if mark.role == "open" and len(unclosed) < _DEEPEST:
            unclosed.append(len(nodes))
        nodes.append(_Node(mark))
    return nodes


def held_words(marks: Sequence[Mark]) -> Iterator[range]:
    """For each pair of tags, the source words between them. For a mark alone, the empty range at its place."""
    nodes = _parse(marks)
    while nodes:
        node = nodes.pop()
        nodes += node.children
        yield range(node.first.position, (node.last or node.first).position)


def best_range(shares: np.ndarray, allowed: Sequence[range]) -> range | None:
    """The run of target words, inside one of `allowed`, whose `shares` [target words] most exceed `INSIDE` in sum."""
    best, best_sum = None, -np.inf
    for region in allowed:
        start, total = region.start, 0.0
        for index in region:  # Kadane's algorithm.
            if total <= 0:
                start, total = index, 0.0
            total += shares[index] - INSIDE
            if total > best_sum:
                best, best_sum = range(start, index + 1), total
    return best


def best_cut(alignment: np.ndarray, source_position: int, region: range, allowed: np.ndarray) -> int:
    """The place in `region` that best parts the translations of the words before and after `source_position`.

    `allowed` [target words + 1] says which places are between words, and not inside one.
    """
    before = alignment[region.start : region.stop, :source_position].sum(1)
    scores = np.append(0, np.cumsum(before - 0.5))
    return region.start + int(np.where(allowed[region.start : region.stop + 1], scores, -np.inf).argmax())


def without(regions: Sequence[range], taken: range) -> list[range]:
    parts = ((range(r.start, min(r.stop, taken.start)), range(max(r.start, taken.stop), r.stop)) for r in regions)
    return [part for both in parts for part in both if part]


@dataclass(frozen=True)
class Placer:
    """`edges` maps the source positions that need no alignment, such as a sentence's end, to the target's."""

    alignment: np.ndarray
    edges: dict[int, int]
    phrases: Phrases

    def place(self, marks: Sequence[Mark]) -> list[Placed]:
        """The marks in the order in which they are written."""
        targets, sources = self.alignment.shape
        return self._place(_parse(marks), range(sources), range(targets))

    def _edge(self, position: int, source: range, target: range) -> int | None:
        known = self.edges | {source.stop: target.stop, source.start: target.start}
        return min(max(known[position], target.start), target.stop) if position in known else None

    def _place(self, nodes: list[_Node], source: range, target: range) -> list[Placed]:
        """Lone marks keep their order. Between two of them, pairs may change places, as their words do."""
        placed: list[Placed] = []
        pairs: list[_Node] = []
        start = target.start
        for node in nodes:
            if node.children or (node.last and node.last.position > node.first.position):
                pairs.append(node)
                continue
            cut = self._edge(node.first.position, source, target)
            if cut is None:
                cut = best_cut(
                    self.alignment, node.first.position, range(start, target.stop), self.phrases.places_to_cut
                )
            cut = max(cut, start)
            placed += self._place_pairs(pairs, source, target, range(start, cut))
            placed += [Placed(mark, cut) for mark in (node.first, node.last) if mark]
            pairs, start = [], cut
        return placed + self._place_pairs(pairs, source, target, range(start, target.stop))

    def _place_pairs(self, pairs: list[_Node], source: range, target: range, region: range) -> list[Placed]:
        free, groups = [region], []
        for pair in pairs:
            assert pair.last is not None
            held = range(pair.first.position, pair.last.position)
            shares = self.alignment[:, held.start : held.stop].sum(1)
            start, stop = self._edge(held.start, source, target), self._edge(held.stop, source, target)
            if start is not None and stop is not None and any(r.start <= start <= stop <= r.stop for r in free):
                words, is_sure = range(start, stop), True
            else:
                shares = self.phrases.without_punctuation(shares, best_range(shares, free) or range(0), held)
                words = best_range(shares, free) or range(region.stop, region.stop)
                is_sure = bool(words) and shares[words.start : words.stop].max() >= _UNSURE
                if words and held:
                    words = self.phrases.fitted(words, held, next(each for each in free if words.start in each))
            free = without(free, words)
            inner = self._place(pair.children, held, words)
            groups.append([Placed(pair.first, words.start, is_sure), *inner, Placed(pair.last, words.stop)])
        groups.sort(key=lambda group: (group[0].position, group[-1].position))
        return [each for group in groups for each in group]
