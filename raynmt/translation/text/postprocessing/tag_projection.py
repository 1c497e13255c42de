"""Tag projection: placing inline elements in a translation by word alignment, so that tags stay well nested.

An alignment is an array [target words, source words], each of whose rows sums to 1.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from raynmt.translation.text.sentence import InlineElement
from raynmt.translation.text.words import APOSTROPHES, CLAUSE_ENDS, UNSPACED, is_punctuation

_OPENERS = {")": "(", "]": "[", "»": "«", "”": "“", '"': '"'}
_LONGEST_FUNCTION_WORD = 3

ALIGNED = 0.4
"""A target word counts as aligned to some source words if they have this fraction of its alignment weight."""
_MIN_CONFIDENT_WEIGHT = 0.15
_DEEPEST = 50  # The depth of nested pairs. Deeper tags are projected one by one, in their order.


def _is_function_word(word: str) -> bool:
    return word in APOSTROPHES or (word.islower() and word.isalpha() and len(word) <= _LONGEST_FUNCTION_WORD)


@dataclass(frozen=True)
class PhraseBoundaries:
    """Rules for where a phrase may start and end in the target, since alignment is least sure of function words.

    `source` and `target` are the two sentences' words. `spaces` has the whitespace before each target word.
    """

    source: Sequence[str]
    target: Sequence[str]
    spaces: Sequence[str]

    @property
    def split_points(self) -> np.ndarray:
        """[target words + 1]: whether something may be inserted before each word. Not inside `l'eau` or `3.5`."""
        allowed = np.ones(len(self.target) + 1, bool)
        for index, (word, after) in enumerate(itertools.pairwise([*self.target[1:], ""]), 1):
            allowed[index] = (
                self.spaces[index] != "" or bool(UNSPACED.match(word)) or (word in CLAUSE_ENDS and not after.isdigit())
            )
        return allowed

    def without_punctuation(self, weights: np.ndarray, words: range, enclosed: range) -> np.ndarray:
        """`weights` [target words], with punctuation zeroed if the `enclosed` words would align only to that."""
        has_words = not all(map(is_punctuation, self.source[enclosed.start : enclosed.stop]))
        if has_words and all(map(is_punctuation, self.target[words.start : words.stop])):
            return np.where([is_punctuation(word) for word in self.target], 0, weights)
        return weights

    def fitted(self, words: range, enclosed: range, free: range) -> range:
        """Adjust the target's `words`, within `free`, to start and end as the source's `enclosed` words do."""
        first, last, start, stop = self.source[enclosed[0]], self.source[enclosed[-1]], words.start, words.stop
        while stop - start > 1 and is_punctuation(self.target[stop - 1]) and last not in CLAUSE_ENDS:
            if is_punctuation(last) and self.target[stop - 1] not in CLAUSE_ENDS:
                break
            if self.target[stop - 1] in APOSTROPHES or self._closes_a_pair(start, stop - 1):
                break
            stop -= 1
        while stop - start > 1 and is_punctuation(self.target[start]) and not is_punctuation(first):
            if self._opens_a_pair(start, stop):
                break
            start += 1
        # The label `Save` is `Enregistrer`, and not `sur Enregistrer`.
        while first[0].isupper() and len(first) > 1 and stop - start > 1 and _is_function_word(self.target[start]):
            start += 1
        # `Customer Service` does not end in the middle of `service à la clientèle`.
        if len(last) > _LONGEST_FUNCTION_WORD and stop - start > 1:
            ends = (end for end in range(stop, free.stop + 1) if not _is_function_word(self.target[end - 1]))
            end = next(ends, stop)
            is_unfinished = self.target[stop - 1] in APOSTROPHES or stop - start > 2
            stop = end if is_unfinished and not is_punctuation(self.target[end - 1]) else stop
        return range(start, stop)

    def _closes_a_pair(self, start: int, position: int) -> bool:
        return _OPENERS.get(self.target[position]) in self.target[start:position]

    def _opens_a_pair(self, position: int, stop: int) -> bool:
        return any(_OPENERS.get(word) == self.target[position] for word in self.target[position + 1 : stop])


@dataclass(frozen=True)
class ProjectedElement:
    """An inline element in the target. `position` is the number of target words before it."""

    inline: InlineElement
    position: int
    is_confident: bool = True


@dataclass
class _Node:
    """A pair of tags with its content, or a single element: a point, or a tag whose partner is in another sentence."""

    first: InlineElement
    last: InlineElement | None = None
    children: list[_Node] = field(default_factory=list)


def _parse(inlines: Sequence[InlineElement]) -> list[_Node]:
    nodes: list[_Node] = []
    unclosed: list[int] = []  # Indices into `nodes`.
    for inline in inlines:
        partners = [index for index in unclosed if nodes[index].first.name == inline.name]
        if inline.role == "close" and partners:
            index = partners[-1]
            nodes[index:] = [_Node(nodes[index].first, inline, nodes[index + 1 :])]
            unclosed = unclosed[: unclosed.index(index)]
            continue
        if inline.role == "open" and len(unclosed) < _DEEPEST:
            unclosed.append(len(nodes))
        nodes.append(_Node(inline))
    return nodes


def enclosed_words(inlines: Sequence[InlineElement]) -> Iterator[range]:
    """For each pair of tags, the source words between them. For a single element, the empty range at its position."""
    nodes = _parse(inlines)
    while nodes:
        node = nodes.pop()
        nodes += node.children
        yield range(node.first.position, (node.last or node.first).position)


def best_range(weights: np.ndarray, allowed: Sequence[range]) -> range | None:
    """The run of target words, inside one of `allowed`, with the largest sum of `weights - ALIGNED`."""
    best, best_sum = None, -np.inf
    for region in allowed:
        start, total = region.start, 0.0
        for index in region:  # Kadane's algorithm.
            if total <= 0:
                start, total = index, 0.0
            total += weights[index] - ALIGNED
            if total > best_sum:
                best, best_sum = range(start, index + 1), total
    return best


def best_split(alignment: np.ndarray, source_position: int, region: range, allowed: np.ndarray) -> int:
    """The position in `region` that best separates the translations of the words before and after `source_position`.

    `allowed` [target words + 1] says which positions lie between words, and not inside one.
    """
    before = alignment[region.start : region.stop, :source_position].sum(1)
    scores = np.append(0, np.cumsum(before - 0.5))
    return region.start + int(np.where(allowed[region.start : region.stop + 1], scores, -np.inf).argmax())


def without(regions: Sequence[range], taken: range) -> list[range]:
    parts = ((range(r.start, min(r.stop, taken.start)), range(max(r.start, taken.stop), r.stop)) for r in regions)
    return [part for both in parts for part in both if part]


@dataclass(frozen=True)
class TagProjector:
    """`edges` maps the source positions that need no alignment, such as the sentence's end, to target positions."""

    alignment: np.ndarray
    edges: dict[int, int]
    phrases: PhraseBoundaries

    def project(self, inlines: Sequence[InlineElement]) -> list[ProjectedElement]:
        """The inline elements with their target positions, in target order."""
        targets, sources = self.alignment.shape
        return self._project(_parse(inlines), range(sources), range(targets))

    def _edge(self, position: int, source: range, target: range) -> int | None:
        known = self.edges | {source.stop: target.stop, source.start: target.start}
        return min(max(known[position], target.start), target.stop) if position in known else None

    def _project(self, nodes: list[_Node], source: range, target: range) -> list[ProjectedElement]:
        """Single elements keep their order. Between two of them, pairs of tags may be reordered with their words."""
        projected: list[ProjectedElement] = []
        pairs: list[_Node] = []
        start = target.start
        for node in nodes:
            if node.children or (node.last and node.last.position > node.first.position):
                pairs.append(node)
                continue
            split = self._edge(node.first.position, source, target)
            if split is None:
                split = best_split(
                    self.alignment, node.first.position, range(start, target.stop), self.phrases.split_points
                )
            split = max(split, start)
            projected += self._project_pairs(pairs, source, target, range(start, split))
            projected += [ProjectedElement(inline, split) for inline in (node.first, node.last) if inline]
            pairs, start = [], split
        return projected + self._project_pairs(pairs, source, target, range(start, target.stop))

    def _project_pairs(self, pairs: list[_Node], source: range, target: range, region: range) -> list[ProjectedElement]:
        free, groups = [region], []
        for pair in pairs:
            assert pair.last is not None
            enclosed = range(pair.first.position, pair.last.position)
            weights = self.alignment[:, enclosed.start : enclosed.stop].sum(1)
            start, stop = self._edge(enclosed.start, source, target), self._edge(enclosed.stop, source, target)
            if start is not None and stop is not None and any(r.start <= start <= stop <= r.stop for r in free):
                words, is_confident = range(start, stop), True
            else:
                weights = self.phrases.without_punctuation(weights, best_range(weights, free) or range(0), enclosed)
                words = best_range(weights, free) or range(region.stop, region.stop)
                is_confident = bool(words) and weights[words.start : words.stop].max() >= _MIN_CONFIDENT_WEIGHT
                if words and enclosed:
                    words = self.phrases.fitted(words, enclosed, next(each for each in free if words.start in each))
            free = without(free, words)
            inner = self._project(pair.children, enclosed, words)
            groups.append(
                [
                    ProjectedElement(pair.first, words.start, is_confident),
                    *inner,
                    ProjectedElement(pair.last, words.stop),
                ]
            )
        groups.sort(key=lambda group: (group[0].position, group[-1].position))
        return [each for group in groups for each in group]
