"""The records that describe a prepared corpus and its rankings. See `docs/formats.md`."""

from dataclasses import dataclass, field
from typing import Literal

from raynmt.config.directions import Direction
from raynmt.data.quality.records import CAUSES, Assessment
from raynmt.storage.records import JsonObject

FORMAT_VERSION = 2
READER_VERSION = 2  # It rises when the same files may give other pairs than before.
NOISY_FRACTION = 0.05  # A corpus counts as noisy if this fraction of its training pairs is judged bad.
# The config keys that name files.
TEXT_KEYS: tuple[str, ...] = ("data.train", "data.valid", "data.test", "data.scores", "data.extra", "data.valid_sets")
TEXT_KEYS += ("quality.column", "quality.trusted")
# `Manifest.settings` leaves these keys out where they have these values, which are those of the first release.
IMPLIED_SETTINGS: JsonObject = {"data.rules": [], "quality.scorer": "none", "quality.models": []}
IMPLIED_SETTINGS |= {"data.valid_sets": {}, "data.keep_unconfirmed": False, "data.drop_untranslated": "auto"}


def named_set(name: str) -> str:
    """The stem of the file of one of `data.valid_sets`."""
    return f"valid-{name}"


def key_of_corpus(index: int) -> str:
    return "data.train" if index == 0 else f"data.extra.{index - 1}"


def key_of_set(stem: str) -> str:
    return "data." + stem.replace("valid-", "valid_sets.")


@dataclass(frozen=True)
class CorpusSize:
    """The training pairs that are left of `data.train`, or of one of `data.extra`.

    `bad_pairs` of them were judged bad. `verdicts` counts every pair that was read of this corpus.
    """

    pairs: int
    weight: float
    tag: str | None
    bad_pairs: int = 0
    verdicts: dict[str, int] = field(default_factory=dict)
    synthetic_side: Literal["source", "target"] | None = None
    """The side that a model wrote, if one did."""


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
    rule_matches: dict[str, int] = field(default_factory=dict)
    """The pairs that each of `data.rules` dropped or changed."""
    quality: Assessment | None = None
    """None if the pairs were not scored. Those that were judged bad count as kept, since a run may train on them."""
    bad_target_tokens: int = 0
    bad_fingerprint: str | None = None
    """A hash of the training pairs that were judged bad, if any were."""
    corpus_directions: list[Direction] = field(default_factory=list)
    """The languages and the tag of each of `corpora`. Earlier releases stored none."""
    set_directions: dict[str, Direction] = field(default_factory=dict)
    """Likewise for each validation and test set, by its stem. Use `direction_of`."""
    reader_version: int = 1

    def direction_of(self, stem: str) -> Direction:
        """The languages and the tag of `valid`, `test` or a `named_set`."""
        if stem in self.set_directions:
            return self.set_directions[stem]
        values = (self.settings.get(f"data.{key}") for key in ("source_lang", "target_lang", "tag"))
        return Direction(*(value if isinstance(value, str) else None for value in values))

    @property
    def tag_directions(self) -> dict[str, Direction]:
        """For each tag, the languages of the first training corpus that has it."""
        return {each.tag: each for each in reversed(self.corpus_directions) if each.tag}

    @property
    def has_verdicts(self) -> bool:
        return any(corpus.verdicts for corpus in self.corpora)

    @property
    def bad_pairs(self) -> int:
        return sum(corpus.bad_pairs for corpus in self.corpora)

    @property
    def judged_bad(self) -> dict[str, int]:
        """`bad_pairs`, by cause."""
        counts = {cause: sum(corpus.verdicts.get(cause, 0) for corpus in self.corpora) for cause in CAUSES}
        return {cause: count for cause, count in counts.items() if count}

    @property
    def good_fractions(self) -> list[float]:
        """Of each corpus's training pairs."""
        return [1 - corpus.bad_pairs / max(1, corpus.pairs) for corpus in self.corpora]

    @property
    def is_noisy(self) -> bool:
        """Whether enough pairs are judged bad for data selection to matter."""
        return self.bad_pairs >= NOISY_FRACTION * self.train_pairs

    @property
    def is_synthetic(self) -> bool:
        """Whether a model wrote one side of any corpus."""
        return any(corpus.synthetic_side for corpus in self.corpora)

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
