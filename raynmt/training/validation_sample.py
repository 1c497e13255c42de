"""`train.valid_pairs`: a corpus that shows only a sample of each validation set, to a run and to whatever scores it."""

import dataclasses

from raynmt.data.corpus import PreparedCorpus
from raynmt.data.manifest import Manifest, named_set

PAIRS_PER_SEARCH = 40
"""A direction may need a search of its own, whose steps cost as much as so many more pairs."""

# By default a set's directions share the cost of so many pairs, and each keeps at least the second number.
_PAIRS_OF_ALL_DIRECTIONS, _LEAST_PAIRS_OF_A_DIRECTION = 4000, 20


def evenly_spaced(text: tuple[list[str], list[str]], pairs: int) -> tuple[list[str], list[str]]:
    """At most so many `pairs` of these sources and references."""
    sources, references = text
    size = min(pairs, len(sources))
    rows = [index * len(sources) // size for index in range(size)]
    return [sources[row] for row in rows], [references[row] for row in rows]


class _SampledCorpus(PreparedCorpus):
    """Its manifest has the samples' sizes."""

    def text(self, name: str, direction: int | None = None) -> tuple[list[str], list[str]] | None:
        manifest = self.manifest
        if direction is None and manifest.directions and name in manifest.set_sizes:
            parts = list(filter(None, (self.text(name, index) for index in range(len(manifest.directions)))))
            return [each for part in parts for each in part[0]], [each for part in parts for each in part[1]]
        if (whole := super().text(name, direction)) is None:
            return None
        return evenly_spaced(whole, (manifest if direction is None else manifest.directions[direction]).set_sizes[name])


def _pairs_of_a_direction(pairs: int | None, directions: int) -> int:
    if pairs:
        return max(1, pairs // directions)
    return max(_LEAST_PAIRS_OF_A_DIRECTION, _PAIRS_OF_ALL_DIRECTIONS // directions - PAIRS_PER_SEARCH)


def _sampled_by_direction(manifest: Manifest, pairs: int | None) -> Manifest:
    """A set's directions get equal parts of its `pairs`."""
    stems = [stem for stem in manifest.set_sizes if stem != "test"]
    counts = {stem: sum(stem in each.set_sizes for each in manifest.directions) for stem in stems}
    limits = {stem: _pairs_of_a_direction(pairs, count) for stem, count in counts.items()}
    directions = [
        dataclasses.replace(each, set_sizes={stem: min(n, limits.get(stem, n)) for stem, n in each.set_sizes.items()})
        for each in manifest.directions
    ]

    def total(stem: str) -> int:
        return sum(each.set_sizes.get(stem, 0) for each in directions)

    named = {name: total(named_set(name)) for name in manifest.valid_sets}
    return dataclasses.replace(manifest, directions=directions, valid_pairs=total("valid"), valid_sets=named)


def with_validation_sample(corpus: PreparedCorpus, pairs: int | None) -> PreparedCorpus:
    """Each validation set keeps at most so many evenly spaced `pairs`. The test set stays whole."""
    manifest = corpus.manifest
    if manifest.directions:
        return _SampledCorpus(corpus.folder, _sampled_by_direction(manifest, pairs))
    if pairs is None:
        return corpus
    named = {name: min(pairs, size) for name, size in manifest.valid_sets.items()}
    sampled = dataclasses.replace(manifest, valid_pairs=min(pairs, manifest.valid_pairs), valid_sets=named)
    return _SampledCorpus(corpus.folder, sampled)
