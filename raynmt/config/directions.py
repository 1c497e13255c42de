"""The languages of each corpus. They are the run's, unless the corpus's entry or its tag specifies others."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from raynmt.config.languages import Language, is_language, is_language_code, parse_language

if TYPE_CHECKING:
    from raynmt.config.schema import DataConfig

_MARKED_CODE = re.compile(r"[<>_]*(?:2|to[-_])?(.+?)[<>_]*")  # As in `2de`, `<2de>`, `>>de<<` and `to_de`.
_NAME = re.compile(r"\s*(\w[\w@.-]{0,39}?)\s*-?>\s*(\w[\w@.-]{0,39})\s*")


def language_in_tag(tag: str | None) -> str | None:
    """The language code in a tag, if there is one. This is only a hint: the tag `it` may also name a domain."""
    marked = _MARKED_CODE.fullmatch(tag or "")
    return marked[1] if marked and is_language_code(marked[1]) else None


@dataclass(frozen=True)
class Direction:
    """The languages of a corpus or an evaluation set, and the tag before its sources. None means unspecified."""

    source_lang: str | None = None
    target_lang: str | None = None
    tag: str | None = None

    @classmethod
    def of_run(cls, data: DataConfig) -> Direction:
        return cls(data.source_lang, data.target_lang, data.tag)

    @classmethod
    def parse(cls, name: str) -> Direction:
        """The direction with a name such as `en>de`. Any other text raises a ValueError."""
        if not (languages := _NAME.fullmatch(name)):
            raise ValueError(f"{name[:80]!r} is not a direction. Write two language codes, as in en>de")
        return cls(languages[1], languages[2])

    @property
    def name(self) -> str:
        return f"{self.source_lang}>{self.target_lang}"

    def reversed(self) -> Direction:
        return Direction(self.target_lang, self.source_lang, self.tag)

    def under_tag(self, tag: str | None, known: Mapping[str, Direction] | None = None) -> Direction:
        """The direction of another tag in the same run or model. `known` has the recorded directions, by tag.

        If this direction's own tag is the code of one of its languages, other tags are read as that side's language.
        """
        if known and tag in known:
            return known[str(tag)]
        own, other = language_in_tag(self.tag), language_in_tag(tag)
        if own and other and tag != self.tag:
            if self.target_lang and is_language(self.target_lang, own):
                return Direction(self.source_lang, other, tag)
            if self.source_lang and is_language(self.source_lang, own):
                return Direction(other, self.target_lang, tag)
        return Direction(self.source_lang, self.target_lang, tag)

    def overridden(self, source_lang: str | None, target_lang: str | None) -> Direction:
        return Direction(source_lang or self.source_lang, target_lang or self.target_lang, self.tag)

    def has_languages_of(self, other: Direction) -> bool:
        sides = (self.source_lang, other.source_lang), (self.target_lang, other.target_lang)
        return all(is_language(own, wanted) if own and wanted else own == wanted for own, wanted in sides)

    def applied_to(self, data: DataConfig) -> DataConfig:
        """The `data` section with this direction's languages."""
        return data.model_copy(update={"source_lang": self.source_lang, "target_lang": self.target_lang})


def check_distinct(directions: Sequence[Direction]) -> None:
    """Raise a ValueError unless `data.directions` has each direction once, and spells each language in one way."""
    spellings: dict[Language, str] = {}
    seen: set[Direction] = set()
    for direction in directions:
        for code in (str(direction.source_lang), str(direction.target_lang)):
            if (first := spellings.setdefault(parse_language(code), code)) != code:
                raise ValueError(f"data.directions has both {first} and {code} for one language. Use one of them")
        if direction.source_lang == direction.target_lang:
            raise ValueError(f"data.directions has {direction.name}, but a direction needs two languages")
        if direction in seen:
            raise ValueError(f"data.directions has {direction.name} twice. Remove one")
        seen.add(direction)
