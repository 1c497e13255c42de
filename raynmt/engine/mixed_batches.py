"""Batches of mixed directions, in which each pair has the language codes or the prompt of its own direction.

The model's spec holds the tokens that all directions share, so that a language model still computes the start of its
prompt only once. The rest goes into the rows, and the model then reads exactly what it reads when it translates.
"""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from raynmt.engine.batching import Batch
from raynmt.models.alignment import Alignment
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec, SpecialTokens


def _common_start(rows: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    columns = itertools.takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False))
    return tuple(column[0] for column in columns)


def shared_tokens(tokens: Sequence[SpecialTokens]) -> SpecialTokens:
    """The tokens of a model that trains on all these directions. Its decoder's prefix only gives that one's length."""
    prefix = _common_start([each.source_prefix for each in tokens])
    suffix = _common_start([each.source_suffix[::-1] for each in tokens])[::-1]
    return dataclasses.replace(tokens[0], source_prefix=prefix, source_suffix=suffix)


class DirectionTokens:
    """What each direction adds to `shared_tokens`, which `spec` must have."""

    def __init__(self, tokens: Sequence[SpecialTokens], spec: ModelSpec) -> None:
        shared, self._is_reversed = spec.tokens, spec.reverse_source
        before = Ragged.of([each.source_prefix[len(shared.source_prefix) :] for each in tokens])
        after = Ragged.of(
            [each.source_suffix[: len(each.source_suffix) - len(shared.source_suffix)] for each in tokens]
        )
        # A model that reverses the source reverses these with it.
        self._before, self._after = (after.reversed(), before.reversed()) if self._is_reversed else (before, after)
        self._decoder_prefixes = np.array([each.decoder_prefix for each in tokens], np.int32)

    def around(self, source: Ragged, directions: np.ndarray) -> Ragged:
        """Each source with its direction's own tokens. `directions` index the tokens that this was built from."""
        return self._before.take(directions).followed_by(source).followed_by(self._after.take(directions))

    def added_to(self, batch: Batch) -> Batch:
        """The batch with the tokens of its `directions` on both sides. An alignment moves with its source."""
        assert batch.directions is not None
        before, after = self._before.take(batch.directions), self._after.take(batch.directions)
        return dataclasses.replace(
            batch,
            source=self.around(batch.source, batch.directions),
            alignment=batch.alignment and self._moved(batch.alignment, batch.source, before, after),
            decoder_prefixes=self._decoder_prefixes[batch.directions],
        )

    def _moved(self, alignment: Alignment, source: Ragged, before: Ragged, after: Ragged) -> Alignment:
        sentences, places = alignment.places.rows()[:, None], alignment.places.values
        moved = places + before.lengths[sentences]
        if self._is_reversed:  # The place of the source's end is not reversed, and so must stay the last.
            moved += (places >= source.lengths[sentences]) * after.lengths[sentences]
        return dataclasses.replace(alignment, places=Ragged(moved.astype(places.dtype), alignment.places.lengths))
