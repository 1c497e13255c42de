"""The scorers, and the registry of the names that `quality.scorer` may have.

To add one, implement a protocol of `raynmt.data.quality.scorer` in a new module here, enter it in `SCORERS`, and add
its name to `QualityConfig.scorer`. `domain` and `character_lm` serve `trusted`, and `chunks` serves several scorers.
"""

from collections.abc import Callable

from raynmt.config.schema import Config
from raynmt.data.quality.scorer import Scorer
from raynmt.data.quality.scorers.column import ColumnScorer
from raynmt.data.quality.scorers.embedding import EmbeddingScorer
from raynmt.data.quality.scorers.lexical.scorer import LexicalScorer
from raynmt.data.quality.scorers.trusted import TrustedScorer


def _cross_entropy(config: Config) -> Scorer:
    from raynmt.data.quality.scorers.cross_entropy import CrossEntropyScorer  # This imports torch.

    return CrossEntropyScorer.from_config(config)


SCORERS: dict[str, Callable[[Config], Scorer]] = {
    "lexical": lambda _: LexicalScorer(),
    "column": lambda _: ColumnScorer(),
    "trusted": TrustedScorer.from_config,
    "cross_entropy": _cross_entropy,
    "embedding": EmbeddingScorer.from_config,
}


def make_scorer(config: Config) -> Scorer | None:
    """The config's scorer, or None for `none`. Settings that cannot work are refused now, before any pair is scored."""
    return None if config.quality.scorer == "none" else SCORERS[config.quality.scorer](config)
