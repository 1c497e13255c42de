"""The pairs that are to be scored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from raynmt.config.directions import Direction
from raynmt.data.manifest import TextPart


@dataclass(frozen=True)
class Text:
    """Every training corpus, in parts. It can be sent to another node.

    `read` gives the part with an index, in the order of the user's file. Its columns are `source`, `target`,
    `score` (the user's, or NaN) and `eligible`, which says that the pair passed the simple rules.
    `directions` has each corpus's languages.
    """

    parts: Sequence[TextPart]
    read: Callable[[int], pa.Table]
    directions: Sequence[Direction]

    @property
    def pairs(self) -> int:
        return sum(part.pairs for part in self.parts)

    @property
    def corpora(self) -> int:
        return max(part.corpus for part in self.parts) + 1
