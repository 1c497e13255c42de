"""The scorers that `quality.scorer` names. `corpus.quality` has the default one, and turns scores into verdicts."""

from raynmt.config.schema import Config
from raynmt.data.quality.scorer import LexicalScorer, Scorer

__all__ = ["make_scorer"]


def make_scorer(config: Config) -> Scorer | None:
    """The config's scorer, or None for `none`. Settings that cannot work are refused here, before any pair is scored.

    Each scorer is imported only if it is named, since some bring torch.
    """
    quality = config.quality
    match quality.scorer:
        case "none":
            return None
        case "lexical":
            return LexicalScorer()
        case "column":
            from raynmt.data.quality.scorers.column import ColumnScorer

            return ColumnScorer()
        case "cross_entropy":
            from raynmt.data.quality.scorers.cross_entropy import CrossEntropyScorer

            return CrossEntropyScorer.open(*quality.models, data=config.data)
        case "embedding":
            from raynmt.data.quality.scorers.embedding import EmbeddingScorer

            return EmbeddingScorer.open(quality.embedding_model)
        case "trusted":
            from raynmt.data.quality.scorers.trusted import TrustedScorer

            assert quality.trusted is not None
            return TrustedScorer.open(quality.trusted, config.data)
