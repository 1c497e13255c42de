"""The sections of the config that shape a corpus: `data`, `quality` and `vocab`."""

from typing import Annotated, Literal, Self

import pydantic
from pydantic import Discriminator, Field, PositiveFloat, PositiveInt, field_validator, model_validator

from raynmt.config.directions import Direction, check_distinct
from raynmt.config.section import Fraction, PositiveFraction, Section, Tag
from raynmt.config.synthetic_keys import SyntheticCorpus, is_synthetic

_EMBEDDING_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

Pattern = Annotated[str, Field(min_length=1)]


class HubCorpus(Section):
    dataset: str
    config: str | None = None
    split: str | None = None
    revision: str | None = None


class TableCorpus(Section):
    file: str
    columns: tuple[PositiveInt | str, PositiveInt | str] | None = None
    header: bool | None = None
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    quoted: bool | None = None
    sheet: str | None = None
    keep_unconfirmed: bool | None = None


class AlignedCorpus(Section):
    """Line-aligned files in any number of languages: a path or a glob for each language's code."""

    files: Annotated[dict[str, str], Field(min_length=2)]


Corpus = tuple[str, str] | str | HubCorpus | TableCorpus | AlignedCorpus


CORPUS_FORMS = (
    "[source file, target file], one file, {file, columns}, {files: {en: file, de: file}} "
    "or {dataset, config, split, revision}"
)
CORPUS_KEYS = {*HubCorpus.model_fields, *TableCorpus.model_fields, *AlignedCorpus.model_fields}
TrainingCorpus = Annotated[
    Annotated[Corpus, pydantic.Tag("parallel")] | Annotated[SyntheticCorpus, pydantic.Tag("synthetic")],
    Discriminator(lambda corpus: "synthetic" if is_synthetic(corpus) else "parallel"),
]


class _CorpusEntry(Section):
    """A corpus with a tag or languages of its own."""

    corpus: object
    tag: Tag | None = None
    source_lang: str | None = None
    target_lang: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _nest_corpus_keys(cls, entry: object) -> object:
        """The keys of a table, a dataset or a synthetic corpus may stand beside the entry's own, without `corpus`."""
        if not isinstance(entry, dict) or not isinstance(corpus := entry.get("corpus", {}), dict):
            return entry
        moved = {key: value for key, value in entry.items() if key not in cls.model_fields}
        if not is_synthetic(corpus | moved) and not moved.keys() & {"file", "files", "dataset"}:
            return entry
        return {key: value for key, value in entry.items() if key not in moved} | {"corpus": corpus | moved}


class ExtraCorpus(_CorpusEntry):
    """An entry of `data.extra`."""

    corpus: TrainingCorpus
    weight: PositiveFloat = 1.0


class ValidationSet(_CorpusEntry):
    """An entry of `data.valid_sets` that is more than a bare corpus."""

    corpus: Corpus


SetName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,39}$")]
# `{file: F}` alone would also make a valid `ValidationSet`, but it stays a bare corpus.
_CorpusOrSet = Annotated[Corpus | ValidationSet, Field(union_mode="left_to_right")]


class Rule(Section):
    """Drops the pairs that match the regular expression `drop`, or substitutes `by` for each match of `replace`."""

    name: Annotated[str, Field(pattern=r"^\w[\w-]{0,39}$")] | None = None
    side: Literal["source", "target", "both"] = "both"
    drop: Pattern | None = None
    replace: Pattern | None = None
    by: str = ""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.drop is None) == (self.replace is None) or (self.drop and self.by):
            raise ValueError("each of data.rules is either {drop: PATTERN} or {replace: PATTERN, by: TEXT}")
        import pyarrow as pa  # Only a config with rules pays for this import.
        import pyarrow.compute as pc

        try:
            pc.replace_substring_regex(pa.array(["text"]), self.pattern, self.by)
        except (pa.ArrowInvalid, UnicodeError) as error:
            raise ValueError(
                f"data.rules cannot use the pattern {self.pattern} ({error}). "
                "Patterns have RE2's syntax, which has no look-ahead, look-behind or back-reference"
            ) from error
        return self

    @property
    def pattern(self) -> str:
        return self.drop or self.replace or ""

    @property
    def sides(self) -> tuple[str, ...]:
        return ("source", "target") if self.side == "both" else (self.side,)


class DataConfig(Section):
    train: TrainingCorpus | None = None
    """Two aligned files, one with both sides, a Hub dataset, or [synthetic data](corpora.md#synthetic-data)."""
    valid: Corpus | None = None
    """The validation set. `null` holds out 5% of `train`, or 2,000 pairs if that is less."""
    valid_sets: dict[SetName, _CorpusOrSet] = Field(default={})
    """More validation sets, by lower-case name: each a corpus, or `{corpus, source_lang, target_lang, tag}`."""
    test: Corpus | None = None
    """The test set, on which the best model is scored."""
    extra: tuple[ExtraCorpus, ...] = ()
    """More training corpora, each `{corpus, weight, tag, source_lang, target_lang}`. See [Corpora](corpora.md)."""
    tag: Tag | None = None
    """A token put before the sources of `train`, `valid` and `test`. It is the model's default tag."""
    source_lang: str | None = None
    """The source's language code, for each corpus that has [none of its own](corpora.md#languages)."""
    target_lang: str | None = None
    """The target's language code. It also picks sacreBLEU's tokenizer."""
    directions: Annotated[tuple[str, ...], Field(min_length=1)] | Literal["both", "all"] | None = None
    """The [directions](multilingual.md) of a multilingual model: a list such as `[en>de, de>en]`, `both` or `all`."""
    prepared: str | None = None
    """A folder that `prepare` wrote, in place of the other `data` keys and of `vocab`."""
    encoding: str = "utf-8"
    """The encoding of text files, by Python's name for it."""
    scores: str | None = None
    """A file with each training pair's difficulty, for `curriculum.difficulty: scores`. Higher is harder."""
    max_length: PositiveInt = 200
    """Training pairs with more tokens on a side are dropped. Longer input is split for translation."""
    max_ratio: Annotated[float, Field(gt=1)] | None = 3.0
    """Training pairs are dropped if their length ratio differs from the corpus's median by this factor."""
    deduplicate: bool = True
    """Whether to drop a corpus's duplicate pairs."""
    drop_untranslated: bool | Literal["auto"] = "auto"
    """Whether to drop copies of four or more words. `auto` keeps them if both sides are in one language."""
    keep_unconfirmed: bool = False
    """Whether to keep segments marked as fuzzy, rejected, machine-translated or unconfirmed."""
    check_text: bool = True
    """Whether to refuse a corpus that is misaligned, is mostly not text, or seems to be in other languages."""
    rules: tuple[Rule, ...] = ()
    """[Rules](corpora.md#your-own-rules) for training pairs: `{drop: PATTERN}` or `{replace: PATTERN, by: TEXT}`."""

    @property
    def named_rules(self) -> dict[str, Rule]:
        """The rules in order, under the names that reports use: `rule:NAME`, or `rule:NUMBER` if one has no name."""
        return {f"rule:{rule.name or number}": rule for number, rule in enumerate(self.rules, 1)}

    @field_validator("directions", mode="before")
    @classmethod
    def _parse_directions(cls, value: object) -> object:
        if value is None or value in ("both", "all"):
            return value
        if not isinstance(value, list | tuple) or not value:
            raise ValueError("data.directions must be both, all, or a list in quotes: 'data.directions=[en>de,de>en]'")
        directions = [Direction.parse(str(name)) for name in value]
        check_distinct(directions)
        return tuple(each.name for each in directions)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.named_rules) < len(self.rules):
            raise ValueError("two of data.rules have the same name. Rename one")
        return self


SCORING_KEYS = ("quality.scorer", "quality.models", "quality.column", "quality.trusted")
"""The keys of `quality` that shape the prepared corpus. The others affect only training."""
SELECTION_KEYS = ("quality.keep", "quality.narrow_from", "quality.narrow_until")
"""The keys of data selection, which restricts training to the best-scored pairs."""


class QualityConfig(Section):
    scorer: Literal["lexical", "cross_entropy", "embedding", "column", "trusted", "none"] = "lexical"
    """The [quality scorer](quality.md). `lexical` learns from the corpus itself. `none` trains on all pairs."""
    models: tuple[str, ...] = ()
    """For `cross_entropy`, a forward and a backward model. For `embedding`, one in place of multilingual MiniLM."""
    column: PositiveInt | str | None = None
    """For `column`, a column of the table in `data.train`, or a file with a number for each pair. Higher is better."""
    trusted: Corpus | None = None
    """For `trusted`, a small clean in-domain corpus."""
    keep: PositiveFraction | Literal["auto"] = "auto"
    """The top fraction of each corpus that [data selection](quality.md#data-selection) keeps. `auto` drops noise."""
    narrow_from: Fraction = 0.0
    """The fraction of the run at which data selection starts to drop pairs."""
    narrow_until: Fraction = 0.0
    """The fraction of the run from which only the kept pairs remain. 0 filters from the start."""

    @property
    def embedding_model(self) -> str:
        return self.models[0] if self.models else _EMBEDDING_MODEL

    @property
    def takes_models(self) -> bool:
        return self.scorer in ("cross_entropy", "embedding")

    def check_scorer(self) -> None:
        """Raise a ValueError if the scorer lacks its input. Do not call this for a corpus that is already scored."""
        if self.scorer == "cross_entropy" and len(self.models) != 2:
            raise ValueError("quality.scorer=cross_entropy needs two models, as in 'quality.models=[en-fr,fr-en]'")
        if self.scorer == "embedding" and len(self.models) > 1:
            raise ValueError("quality.scorer=embedding takes one model. Name only one in quality.models")
        if self.scorer == "column" and not self.column:
            raise ValueError("quality.scorer=column needs your scores, as in quality.column=scores.txt")
        if self.scorer == "trusted" and not self.trusted:
            raise ValueError("quality.scorer=trusted needs a corpus, as in 'quality.trusted=[good.en,good.fr]'")


class VocabConfig(Section):
    type: Literal["bpe", "unigram", "word"] = "bpe"
    """SentencePiece subwords with byte fallback, or whole words with `<unk>`."""
    size: Annotated[int, Field(ge=8)] = 8000
    """The size of the joint vocabulary, or the source's. It is adjusted if the corpus needs that."""
    target_size: Annotated[int, Field(ge=8)] | None = None
    """The size of a separate target vocabulary. `null` makes a joint one."""
    sample: PositiveInt = 500_000
    """The number of pairs sampled to learn the vocabulary and the word vectors."""
    temperature: Annotated[float, Field(ge=1)] = 5.0
    """Under `data.directions`, a language's share of that sample follows its size to the power of 1 over this."""
    max_repeats: Annotated[float, Field(ge=1)] = 10.0
    """A language's share of that sample is at most so many times its share of the corpus."""
    add_characters: bool = True
    """Whether an imported model gets tokens for the corpus's characters that it lacks."""
    new_languages: dict[str, str] = Field(default={})
    """Language codes to add to an imported model, each with a related language that initialises it."""
    prune: bool = False
    """Whether an imported model keeps only the tokens that the training and validation text uses."""
