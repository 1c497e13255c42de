"""The records that describe a prepared corpus and its rankings. See `docs/formats.md`."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from raynmt.config.directions import Direction
from raynmt.data.quality.records import CAUSES, Assessment
from raynmt.storage.records import JsonObject

FORMAT_VERSION = 3
ONE_DIRECTION_VERSION = 2  # A corpus without `directions` is still written in it, so that earlier releases read it.
READER_VERSION = 2  # Increase it when a change to the readers may make the same files give different pairs.
NOISY_FRACTION = 0.05  # A corpus counts as noisy if this fraction of its training pairs is judged bad.
# The config keys that name files.
TEXT_KEYS: tuple[str, ...] = ("data.train", "data.valid", "data.test", "data.scores", "data.extra", "data.valid_sets")
TEXT_KEYS += ("quality.column", "quality.trusted")
# The value of a key that `Manifest.settings` lacks. These values are never written, so that a new key does not change
# the identity of a corpus that does not use it. They are part of the format, and do not follow the config's defaults.
IMPLIED_SETTINGS: JsonObject = {"data.rules": [], "quality.scorer": "none", "quality.models": []}
IMPLIED_SETTINGS |= {"data.valid_sets": {}, "data.keep_unconfirmed": False, "data.drop_untranslated": "auto"}
IMPLIED_SETTINGS |= {"data.directions": None}


def named_set(name: str) -> str:
    """The stem of the file name of one of `data.valid_sets`. The other sets have the stems `valid` and `test`."""
    return f"valid-{name}"


def key_of_corpus(index: int) -> str:
    """The config key of an entry: `data.train` is number 0, and those of `data.extra` follow."""
    return "data.train" if index == 0 else f"data.extra.{index - 1}"


def key_of_set(stem: str) -> str:
    return "data." + stem.replace("valid-", "valid_sets.")


@dataclass(frozen=True)
class Bitext:
    """Under `data.directions`, the pairs that one `entry` of the config has in two languages. They are stored once.

    The languages are those of the stored sides. The pairs serve the direction from source to target if `forward`, and
    the opposite one if `backward`.
    """

    entry: int
    source_lang: str
    target_lang: str
    forward: bool
    backward: bool

    @property
    def name(self) -> str:
        return f"{key_of_corpus(self.entry)} ({self.source_lang}-{self.target_lang})"

    @property
    def directions(self) -> dict[bool, Direction]:
        """The directions that it serves, by whether they read it backwards."""
        stored = Direction(self.source_lang, self.target_lang)
        return ({False: stored} if self.forward else {}) | ({True: stored.reversed()} if self.backward else {})


@dataclass(frozen=True)
class TrainedDirection:
    """One of `data.directions`. `pairs` and `target_tokens` count its training pairs that were not judged bad."""

    source_lang: str
    target_lang: str
    pairs: int
    target_tokens: int
    set_sizes: dict[str, int] = field(default_factory=dict)
    """Its number of pairs in each validation or test set that has any, by the set's stem."""
    set_tags: dict[str, str] = field(default_factory=dict)
    """Likewise the tag before its sources, if there is one."""

    @property
    def direction(self) -> Direction:
        return Direction(self.source_lang, self.target_lang)

    @property
    def name(self) -> str:
        return self.direction.name


@dataclass(frozen=True)
class CorpusSize:
    """The training pairs of `data.train`, or of one of `data.extra`, that are left after filtering.

    `bad_pairs` of them were judged bad. `verdicts` counts every pair of this corpus that was read.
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
    """`manifest.json`. `fingerprint` is a hash of the kept pairs, and `content` a hash of all text that was read.

    `settings` has the config keys on which the corpus depends, and `stamps` the input files' sizes and times.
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
    """The number of files in `pairs/`."""
    vocabularies: list[str]
    has_scores: bool
    """Whether every pair has a difficulty from `data.scores`. Quality scores are described by `quality`."""
    settings: JsonObject
    content: str
    stamps: list[object]
    text_parts: list[TextPart] = field(default_factory=list)
    valid_sets: dict[str, int] = field(default_factory=dict)
    """The number of pairs in each of `data.valid_sets`."""
    rule_matches: dict[str, int] = field(default_factory=dict)
    """The number of pairs that each of `data.rules` dropped or changed."""
    quality: Assessment | None = None
    """None if the pairs were not scored. Pairs that were judged bad count as kept, since a run may train on them."""
    bad_target_tokens: int = 0
    bad_fingerprint: str | None = None
    """A hash of the training pairs that were judged bad, if any were."""
    corpus_directions: list[Direction] = field(default_factory=list)
    """The languages and the tag of each of `corpora`. An older manifest may have none."""
    set_directions: dict[str, Direction] = field(default_factory=dict)
    """Likewise for each validation and test set, by its stem. Use `direction_of`."""
    reader_version: int = 1
    directions: list[TrainedDirection] = field(default_factory=list)
    """Empty without `data.directions`. The sets' sizes count a pair in each direction, and all else counts it once."""
    bitexts: list[Bitext] = field(default_factory=list)
    """Under `data.directions`, what each of `corpora` is. One entry of the config may then give many."""

    def name_of_corpus(self, index: int) -> str:
        """How messages refer to one of `corpora`."""
        return self.bitexts[index].name if self.bitexts else key_of_corpus(index)

    @property
    def direction_indices(self) -> np.ndarray:
        """[bitexts, 2]: the index of the direction that each serves forwards and backwards, or -1 for none."""
        indices = {each.direction: index for index, each in enumerate(self.directions)}
        served = [each.directions for each in self.bitexts]
        return np.array(
            [[indices[own[way]] if way in own else -1 for way in (False, True)] for own in served], np.int32
        )

    def sum_by_direction(self, values: np.ndarray) -> np.ndarray:
        """[directions]: for each, the sum of the `values` [bitexts] of the bitexts that serve it."""
        indices = self.direction_indices
        return np.bincount(indices[indices >= 0], values[np.nonzero(indices >= 0)[0]], len(self.directions))

    @property
    def epoch_tokens(self) -> int:
        """The target tokens of one pass over the corpus, in all its directions."""
        return sum(each.target_tokens for each in self.directions) or self.target_tokens

    def direction_of(self, stem: str, index: int | None = None) -> Direction:
        """The languages and the tag of `valid`, `test` or a `named_set`, or of its part in one of `directions`."""
        if index is not None:
            trained = self.directions[index]
            return Direction(trained.source_lang, trained.target_lang, trained.set_tags.get(stem))
        if stem in self.set_directions:
            return self.set_directions[stem]
        values = (self.settings.get(f"data.{key}") for key in ("source_lang", "target_lang", "tag"))
        return Direction(*(value if isinstance(value, str) else None for value in values))

    @property
    def tag_directions(self) -> dict[str, Direction]:
        """For each tag, the languages of the first training corpus that has it. Under `directions`, tags have none."""
        if self.directions:
            return {}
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
        """The fraction of each corpus's training pairs that was judged good."""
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
        """The number of pairs in each validation or test set that the corpus has, by its stem."""
        sizes = {"valid": self.valid_pairs, "test": self.test_pairs}
        sizes |= {named_set(name): pairs for name, pairs in self.valid_sets.items()}
        return {stem: pairs for stem, pairs in sizes.items() if pairs}


@dataclass(frozen=True)
class RankingIndex:
    """A ranking's `index.json`: each quantile shard's `rows` and row `groups`, and statistics from a sample.

    The two correlations are Spearman's, and None where they are not defined.
    """

    rows: list[int]
    groups: list[int]
    easiest: list[str]
    hardest: list[str]
    difficulty_vs_length: float | None = None
    norm_vs_frequency: float | None = None
