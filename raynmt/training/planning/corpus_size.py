"""An estimate of the training corpus's size, which can be made before there is a vocabulary."""

import itertools
import logging
from dataclasses import dataclass

from raynmt.config.schema import DataConfig
from raynmt.data.manifest import Manifest
from raynmt.data.preparation.readers import training_targets

MAX_PAIRS = 1_000_000  # No setting depends on how many more there are.
_BYTES_PER_TOKEN = 4.3  # UTF-8 bytes in a subword of a small vocabulary. It holds roughly for most scripts.


@dataclass(frozen=True)
class TextSize:
    """`tokens` are the target's. Unless it `is_whole`, the corpus is larger than this.

    A pair counts once for each direction that it serves.
    """

    pairs: int
    tokens: int
    is_whole: bool = True

    @property
    def sentence_tokens(self) -> int:
        return max(1, round(self.tokens / self.pairs))

    @staticmethod
    def of_prepared(manifest: Manifest) -> "TextSize":
        if manifest.directions:
            return TextSize(sum(each.pairs for each in manifest.directions), manifest.epoch_tokens)
        return TextSize(manifest.train_pairs - manifest.bad_pairs, manifest.target_tokens - manifest.bad_target_tokens)

    @staticmethod
    def of_files(data: DataConfig) -> "TextSize":
        """The readers' warnings are silenced, since preparing the corpus reads the files again and gives them."""
        readers_log, pairs, size = logging.getLogger("raynmt.data"), 0, 0
        level = readers_log.level
        readers_log.setLevel(logging.ERROR)
        try:
            for target in itertools.islice(training_targets(data), MAX_PAIRS):
                pairs, size = pairs + 1, size + len(target.encode())
        finally:
            readers_log.setLevel(level)
        return TextSize(max(1, pairs), max(1, pairs + round(size / _BYTES_PER_TOKEN)), is_whole=pairs < MAX_PAIRS)
