"""`train.valid_pairs`: a corpus that shows only a sample of each validation set, to a run and to whatever scores it."""

import dataclasses

from raynmt.data.corpus import PreparedCorpus


class _SampledCorpus(PreparedCorpus):
    """Its manifest has the samples' sizes."""

    def text(self, name: str) -> tuple[list[str], list[str]] | None:
        if (whole := super().text(name)) is None:
            return None
        (sources, references), size = whole, self.manifest.set_sizes[name]
        rows = [index * len(sources) // size for index in range(size)]
        return [sources[row] for row in rows], [references[row] for row in rows]


def with_validation_sample(corpus: PreparedCorpus, pairs: int | None) -> PreparedCorpus:
    """Each validation set keeps at most so many evenly spaced `pairs`. The test set stays whole."""
    if pairs is None:
        return corpus
    manifest = corpus.manifest
    named = {name: min(pairs, size) for name, size in manifest.valid_sets.items()}
    sampled = dataclasses.replace(manifest, valid_pairs=min(pairs, manifest.valid_pairs), valid_sets=named)
    return _SampledCorpus(corpus.folder, sampled)
