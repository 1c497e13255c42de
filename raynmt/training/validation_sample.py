"""`train.valid_pairs`: a corpus that shows only a sample of each validation set, to a run and to whatever scores it."""

import dataclasses

from raynmt.data.corpus import PreparedCorpus
from raynmt.data.manifest import named_set


class _SampledCorpus(PreparedCorpus):
    """Its manifest has the samples' sizes."""

    def text(self, name: str, direction: int | None = None) -> tuple[list[str], list[str]] | None:
        directions = self.manifest.directions
        if direction is None and directions and name in self.manifest.set_sizes:
            samples = [sample for index in range(len(directions)) if (sample := self.text(name, index))]
            return [line for each in samples for line in each[0]], [line for each in samples for line in each[1]]
        if (whole := super().text(name, direction)) is None:
            return None
        sources, references = whole
        size = (self.manifest if direction is None else directions[direction]).set_sizes[name]
        rows = [index * len(sources) // size for index in range(size)]
        return [sources[row] for row in rows], [references[row] for row in rows]


def with_validation_sample(corpus: PreparedCorpus, pairs: int | None) -> PreparedCorpus:
    """Each validation set keeps at most so many evenly spaced `pairs` in each direction. The test set stays whole."""
    if pairs is None:
        return corpus
    manifest = corpus.manifest

    def limited(sizes: dict[str, int]) -> dict[str, int]:
        return {stem: size if stem == "test" else min(pairs, size) for stem, size in sizes.items()}

    directions = [dataclasses.replace(each, set_sizes=limited(each.set_sizes)) for each in manifest.directions]
    by_direction = [each.set_sizes for each in directions] or [limited(manifest.set_sizes)]

    def total(stem: str) -> int:
        return sum(sizes.get(stem, 0) for sizes in by_direction)

    named = {name: total(named_set(name)) for name in manifest.valid_sets}
    sampled = dataclasses.replace(manifest, valid_pairs=total("valid"), valid_sets=named, directions=directions)
    return _SampledCorpus(corpus.folder, sampled)
