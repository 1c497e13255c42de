"""The records that describe a prepared corpus and its rankings. See `docs/formats.md`."""

from dataclasses import dataclass, field

from raynmt.records import JsonObject

FORMAT_VERSION = 2
# The config keys that name files.
TEXT_KEYS = ("data.train", "data.valid", "data.test", "data.scores", "data.extra", "data.valid_sets")


def named_set(name: str) -> str:
    """The stem of the file of one of `data.valid_sets`."""
    return f"valid-{name}"


def key_of_set(stem: str) -> str:
    return "data." + stem.replace("valid-", "valid_sets.")


@dataclass(frozen=True)
class CorpusSize:
    """The training pairs that are left of `data.train`, or of one of `data.extra`."""

    pairs: int
    weight: float
    tag: str | None


@dataclass(frozen=True)
class TextPart:
    """One file of `text/`. It holds `pairs` consecutive pairs of one corpus, the first of which has `first_number`."""

    corpus: int
    first_number: int
    pairs: int


@dataclass(frozen=True)
class Manifest:
    """`fingerprint` is a hash of the kept pairs, and `content` one of all that was read.

    `settings` has the config keys that shaped the corpus, and `stamps` the input files' sizes and times.
    Format version 1 has no `text_parts`.
    """

    format_version: int
    pairs_read: int
    pairs_kept: int
    dropped: dict[str, int]
    fingerprint: str
    train_pairs: int
    valid_pairs: int
    test_pairs: int
    target_tokens: int
    corpora: list[CorpusSize]
    parts: int
    vocabularies: list[str]
    has_scores: bool
    settings: JsonObject
    content: str
    stamps: list[object]
    text_parts: list[TextPart] = field(default_factory=list)
    valid_sets: dict[str, int] = field(default_factory=dict)
    """The pairs in each of `data.valid_sets`."""

    @property
    def set_sizes(self) -> dict[str, int]:
        """The pairs in each validation or test set that the corpus has, by the stem of its file's name."""
        sizes = {"valid": self.valid_pairs, "test": self.test_pairs}
        sizes |= {named_set(name): pairs for name, pairs in self.valid_sets.items()}
        return {stem: pairs for stem, pairs in sizes.items() if pairs}


@dataclass(frozen=True)
class RankingIndex:
    """Each quantile shard's `rows` and row `groups`, and what a sample showed of the measure.

    The two correlations are Spearman's, and None where they are not defined.
    """

    rows: list[int]
    groups: list[int]
    easiest: list[str]
    hardest: list[str]
    difficulty_vs_length: float | None = None
    norm_vs_frequency: float | None = None
