"""The keys of a synthetic corpus, one side of which a model writes: back-translation or distillation."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from raynmt.config.section import Section, Tag


class SyntheticCorpus(Section):
    """One of `source` and `target` is the user's text. `temperature` or `top_k` selects sampling over beam search."""

    source: str | None = None
    target: str | None = None
    translate_with: str | Annotated[tuple[str, ...], Field(min_length=1)]
    beam: PositiveInt | None = None
    length_penalty: NonNegativeFloat | None = None
    temperature: PositiveFloat | None = None
    top_k: PositiveInt | None = None
    seed: NonNegativeInt | None = None
    model_tag: Tag | None = None
    raw: bool = False
    actors: PositiveInt | None = None

    @property
    def given_side(self) -> Literal["source", "target"]:
        return "source" if self.source else "target"

    @property
    def written_side(self) -> Literal["source", "target"]:
        return "target" if self.source else "source"

    @property
    def text(self) -> str:
        return self.source or self.target or ""

    @property
    def models(self) -> tuple[str, ...]:
        return (self.translate_with,) if isinstance(self.translate_with, str) else self.translate_with

    @property
    def is_sampled(self) -> bool:
        return self.temperature is not None or self.top_k is not None

    @property
    def decoding(self) -> dict[str, object]:
        """The keys that are set and that shape the translations, beside the text and the models."""
        return self.model_dump(exclude={"source", "target", "translate_with", "actors"}, exclude_defaults=True)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.source) == bool(self.target):
            raise ValueError("translate_with needs one side: source to distil, or target to back-translate")
        if self.is_sampled and (self.beam is not None or self.length_penalty is not None):
            raise ValueError("temperature and top_k sample, so beam and length_penalty have no effect. Choose one way")
        if self.seed is not None and not self.is_sampled:
            raise ValueError("a beam search has no seed. Remove it, or sample with temperature or top_k")
        return self


def is_synthetic(corpus: object) -> bool:
    """Whether a config's value is meant as a synthetic corpus, even if it is not a valid one."""
    has_its_keys = isinstance(corpus, dict) and not corpus.keys().isdisjoint(["translate_with", "source", "target"])
    return has_its_keys or isinstance(corpus, SyntheticCorpus)
