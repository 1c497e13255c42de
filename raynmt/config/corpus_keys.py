"""The sections of the config that shape a corpus: `data`, `quality` and `vocab`."""

from typing import Annotated, Literal, Self

import pydantic
from pydantic import Discriminator, Field, PositiveFloat, PositiveInt, model_validator

from raynmt.config.section import Fraction, Section, Share, Tag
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


Corpus = tuple[str, str] | str | HubCorpus | TableCorpus


TrainingCorpus = Annotated[
    Annotated[Corpus, pydantic.Tag("parallel")] | Annotated[SyntheticCorpus, pydantic.Tag("synthetic")],
    Discriminator(lambda corpus: "synthetic" if is_synthetic(corpus) else "parallel"),
]


class ExtraCorpus(Section):
    corpus: TrainingCorpus
    weight: PositiveFloat = 1.0
    tag: Tag | None = None
    source_lang: str | None = None
    target_lang: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _nest_corpus_keys(cls, item: object) -> object:
        """The keys of a synthetic corpus, a table or a dataset may stand beside `weight` and `tag`."""
        if not isinstance(item, dict) or not isinstance(corpus := item.get("corpus", {}), dict):
            return item
        moved = {key: value for key, value in item.items() if key not in cls.model_fields}
        if not is_synthetic(corpus | moved) and not moved.keys() & {"file", "dataset"}:
            return item
        return {key: value for key, value in item.items() if key not in moved} | {"corpus": corpus | moved}


class ValidationSet(Section):
    """An entry of `data.valid_sets` that has languages or a tag of its own."""

    corpus: Corpus
    tag: Tag | None = None
    source_lang: str | None = None
    target_lang: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _nest_corpus_keys(cls, item: object) -> object:
        """The keys of a table or a dataset may stand beside the languages."""
        if not isinstance(item, dict) or "corpus" in item:
            return item
        own = {key: value for key, value in item.items() if key in cls.model_fields}
        return own | {"corpus": {key: value for key, value in item.items() if key not in own}} if own else item


SetName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,39}$")]


class Rule(Section):
    """Drops the pairs in which the pattern `drop` is found, or writes `by` for each match of the pattern `replace`."""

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
    """Two files, one with both sides, `{dataset, config, split, revision}`, or [synthetic pairs](synthetic.md)."""
    valid: Corpus | None = None
    """The validation set. `null` holds out 5% of `train`, or 2,000 pairs if that is less."""
    valid_sets: dict[SetName, Corpus | ValidationSet] = Field(default={})
    """Sets to watch, by names in lower case: each a corpus, or `{corpus, source_lang, target_lang, tag}`."""
    test: Corpus | None = None
    """A set to score the final model on."""
    extra: tuple[ExtraCorpus, ...] = ()
    """More training corpora, each `{corpus, weight, tag, source_lang, target_lang}`. See [Corpora](corpora.md)."""
    tag: Tag | None = None
    """The tag of `train`, `valid` and `test`, and the model's default tag."""
    source_lang: str | None = None
    """The source's language code, for each corpus that has [none of its own](corpora.md#languages)."""
    target_lang: str | None = None
    """The target's language code, likewise. It also picks BLEU's tokenizer."""
    prepared: str | None = None
    """A folder that `prepare` wrote, in place of the other `data` keys and of `vocab`."""
    encoding: str = "utf-8"
    """The encoding of text files, by Python's name for it."""
    scores: str | None = None
    """A file with a number for each pair of `train`, for `curriculum.difficulty: scores`. Higher is harder."""
    max_length: PositiveInt = 200
    """Training pairs with more tokens on a side are dropped. Longer input is translated in pieces."""
    max_ratio: Annotated[float, Field(gt=1)] | None = 3.0
    """Training pairs whose length ratio is this many times off their corpus's median are dropped."""
    deduplicate: bool = True
    """Whether a pair that a corpus repeats is kept only once."""
    drop_untranslated: bool | Literal["auto"] = "auto"
    """Whether to drop pairs with the same four or more words on both sides. `auto` keeps them within one language."""
    keep_unconfirmed: bool = False
    """Whether to take in the segments that a file marks as fuzzy, rejected, machine-made or unconfirmed."""
    check_text: bool = True
    """Whether to refuse a corpus that is not aligned, is mostly not text, or is in doubt as to its languages."""
    rules: tuple[Rule, ...] = ()
    """[Rules](quality.md#your-own-rules) for training pairs: `{drop: PATTERN}` or `{replace: PATTERN, by: TEXT}`."""

    @property
    def named_rules(self) -> dict[str, Rule]:
        """In order, by the names that verdicts and counts use: `rule:NAME`, or `rule:1` for a first one without."""
        return {f"rule:{rule.name or number}": rule for number, rule in enumerate(self.rules, 1)}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.named_rules) < len(self.rules):
            raise ValueError("two of data.rules have the same name. Rename one")
        return self


SCORING_KEYS = ("quality.scorer", "quality.models", "quality.column", "quality.trusted")
"""The keys of `quality` that shape the prepared corpus. The others shape only the stream."""
NARROWING_KEYS = ("quality.keep", "quality.narrow_from", "quality.narrow_until")


class QualityConfig(Section):
    scorer: Literal["lexical", "cross_entropy", "embedding", "column", "trusted", "none"] = "lexical"
    """What [scores each pair](quality.md). `lexical` learns from the corpus itself. `none` trains on all pairs."""
    models: tuple[str, ...] = ()
    """For `cross_entropy`, a forward and a backward model. For `embedding`, one in place of multilingual MiniLM."""
    column: PositiveInt | str | None = None
    """For `column`, a column of the table in `data.train`, or a file with a number for each pair. Higher is better."""
    trusted: Corpus | None = None
    """For `trusted`, a small corpus of the kind that you want."""
    keep: Share | Literal["auto"] = "auto"
    """The best share of each corpus, which training narrows to. `auto` is the pairs that were judged good."""
    narrow_from: Fraction = 0.0
    """The share of the run until which all pairs are trained on."""
    narrow_until: Fraction = 0.0
    """The share of the run from which only the kept pairs are trained on. 0 is a fixed cut."""

    @property
    def embedding_model(self) -> str:
        return self.models[0] if self.models else _EMBEDDING_MODEL

    @property
    def takes_models(self) -> bool:
        return self.scorer in ("cross_entropy", "embedding")

    def check_scorer(self) -> None:
        """Raise a ValueError if the scorer lacks its input. A prepared corpus needs none any more."""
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
    """SentencePiece subwords with byte fallback, or whole words with an unknown word."""
    size: Annotated[int, Field(ge=8)] = 8000
    """Entries in the joint vocabulary, or in the source's. It adapts to a corpus that it does not fit."""
    target_size: Annotated[int, Field(ge=8)] | None = None
    """Entries in a separate target vocabulary. `null` makes one vocabulary for both sides."""
    sample: PositiveInt = 500_000
    """The most pairs that the vocabulary and the word vectors learn from."""
    add_characters: bool = True
    """Whether an imported model gets tokens for the corpus's characters that it lacks."""
    new_languages: dict[str, str] = Field(default={})
    """Language codes to add to an imported model, each with the related language that it starts from."""
    prune: bool = False
    """Whether an imported model keeps only the tokens that the training and validation text uses."""
