"""The directions that a model translates in: choosing one by its languages, and the tokens that ask for it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from raynmt.config.directions import Direction
from raynmt.config.languages import closest_labels, is_language, parse_language
from raynmt.errors import InputError, is_command_line, listed
from raynmt.model_io.families.registry import family_of
from raynmt.model_io.model_folder import DecodingDefaults, ModelFolder
from raynmt.model_io.origin import ModelOrigin
from raynmt.models.spec import SpecialTokens
from raynmt.vocab.language_codes import LanguagePair, check_script, find_code
from raynmt.vocab.prompted import PromptedSource
from raynmt.vocab.published import PublishedVocabulary
from raynmt.vocab.vocabulary import Vocabularies

_SIDES = ("source", "target")
_FEW_DIRECTIONS = 10  # A refusal lists them all.


def _language(direction: Direction, side: str) -> str | None:
    return direction.source_lang if side == "source" else direction.target_lang


def _languages(directions: Iterable[Direction], side: str) -> list[str]:
    return list(dict.fromkeys(filter(None, (_language(each, side) for each in directions))))


def pair_of(direction: Direction) -> LanguagePair:
    return LanguagePair(direction.source_lang, direction.target_lang)


def _described(direction: Direction) -> str:
    return f"{direction.source_lang or 'any language'} to {direction.target_lang or 'any language'}"


def _listed_directions(directions: Iterable[Direction]) -> str:
    return listed(list(dict.fromkeys(map(_described, directions))))


def _option(side: str) -> str:
    return f"--{side}-lang" if is_command_line() else f"{side}_lang"


def _closest(directions: Sequence[Direction], side: str, wanted: str | None) -> list[Direction]:
    """Those that name the `wanted` language most closely on this side, or else those that name none there."""
    if wanted is None:
        return list(directions)
    codes = _languages(directions, side)
    tied, script = [codes[index] for index in closest_labels(codes, wanted)], parse_language(wanted).written_in
    best = [wanted] if wanted in tied else [code for code in tied if parse_language(code).written_in == script] or tied
    return [each for each in directions if (_language(each, side) or "") in (best or [""])]


def _matching(directions: Sequence[Direction], asked: Direction) -> list[Direction]:
    """A direction that fits neither side is left out first, so that a closer code cannot hide one that fits both."""

    def fits(direction: Direction) -> bool:
        sides = ((_language(direction, side), _language(asked, side)) for side in _SIDES)
        return all(is_language(own, wanted) for own, wanted in sides if own and wanted)

    into_target = _closest(list(filter(fits, directions)), "target", asked.target_lang)
    return _closest(into_target, "source", asked.source_lang)


def language_tokens(
    tokens: SpecialTokens, vocabularies: Vocabularies, origin: ModelOrigin | None, languages: LanguagePair
) -> SpecialTokens:
    """The tokens that ask a model for these languages. `tokens` are any that it has, and `origin` is its own."""
    source = vocabularies.source
    if isinstance(source, PromptedSource):
        return source.prompt_for(languages).tokens(source.special_ids.pad)
    if origin:
        return family_of(origin).special_tokens(vocabularies, languages)
    if not source.languages:
        return tokens
    code = find_code(languages.target, source.languages, "target")
    return dataclasses.replace(tokens, source_prefix=(source.languages[code],))


def tokens_of_directions(
    tokens: SpecialTokens, vocabularies: Vocabularies, origin: ModelOrigin | None, directions: Sequence[Direction]
) -> list[SpecialTokens]:
    """`language_tokens` for each direction of a run. A model that cannot be told two of them apart is refused."""
    found = [language_tokens(tokens, vocabularies, origin, pair_of(each)) for each in directions]
    first_with: dict[tuple[str | None, SpecialTokens], Direction] = {}
    for direction, own in zip(directions, found, strict=True):
        if (other := first_with.setdefault((direction.source_lang, own), direction)) != direction:
            raise InputError(
                f"The model cannot be told whether to translate {other.name} or {direction.name}, since it has no code "
                "or prompt that tells those targets apart. Start from a multilingual model, or leave one of them out."
            )
    return found


def shared_language(directions: Sequence[Direction], side: str) -> str | None:
    """The language that all the directions have on the side `source` or `target`, if there is one."""
    languages = _languages(directions, side)
    return languages[0] if len(languages) == 1 else None


@dataclass(frozen=True)
class ModelLanguages:
    """What one model knows of its languages. `tokens` and `vocabularies` are as its folder stores them.

    A model that raynmt trained from scratch has the directions that it states. An imported one also has any other that
    its family can ask for. `is_tuned` says whether training has chosen the stated ones, and not just an import.
    """

    name: str
    tokens: SpecialTokens
    vocabularies: Vocabularies
    defaults: DecodingDefaults
    origin: ModelOrigin | None = None
    is_tuned: bool = True

    @classmethod
    def of(cls, folder: ModelFolder) -> ModelLanguages:
        parts = folder.spec.tokens, folder.vocabularies, folder.defaults, folder.origin
        return cls(str(folder.folder), *parts, is_tuned=bool(folder.trained) or not folder.origin)

    @property
    def has_default(self) -> bool:
        """Whether the model translates without being given a language."""
        return not (self.defaults.directions or self.defaults.needs_languages)

    def stated(self, tag: str | None = None) -> list[Direction]:
        """The directions that the model was trained or imported for, under this tag or any. A default comes first."""
        defaults = self.defaults
        if defaults.directions:
            return [dataclasses.replace(each, tag=tag or defaults.tag) for each in defaults.directions]
        return [defaults.direction(each) for each in ([tag] if tag else [None, *sorted(defaults.tag_directions)])]

    def describe(self) -> str:
        """The stated directions, briefly."""
        return _listed_directions(self.stated())

    def published(self) -> tuple[list[str], list[str]]:
        """The source and the target languages of an import, if its files list them and no training has changed it."""
        if self.origin is None or self.is_tuned:
            return [], []
        return family_of(self.origin).listed_languages(self.vocabularies)

    def choose(self, asked: Direction) -> Direction:
        """The direction that these languages and this tag mean. One that the model lacks is refused."""
        if self.has_default and not (asked.source_lang or asked.target_lang):
            return self.defaults.direction(asked.tag)
        stated = self.stated(asked.tag)
        if self.is_tuned and (found := _matching(stated, asked)):
            chosen = found[0]
            if not (self.has_default and chosen == stated[0]):
                self._check_one_choice(found, asked)
            direction = asked.overridden(chosen.source_lang, chosen.target_lang)
            return dataclasses.replace(direction, tag=chosen.tag)
        if self.origin is None:
            raise self._lacks(asked, stated)
        return self._from_family(self.origin, asked, stated)

    def caveat(self, direction: Direction) -> str | None:
        """Why the model may not write the target language of a result of `choose`, if it may not."""
        stated = self.stated(direction.tag)
        if self.is_tuned and not _matching(stated, direction):
            return (
                f"{self.name} was fine-tuned only on {_listed_directions(stated)}. "
                f"It may have forgotten {_described(direction)}, so check its translations."
            )
        is_unstated = self.has_default and direction.target_lang and not _languages(stated, "target")
        if is_unstated and self.tokens_for(direction) == self.tokens:
            return f"{self.name} does not state its target language, so check that it is {direction.target_lang}."
        return None

    def tokens_for(self, direction: Direction) -> SpecialTokens:
        """The tokens that ask for a result of `choose`. Those of the default are kept as they were stored."""
        if self._is_default(direction):
            return self.tokens
        return language_tokens(self.tokens, self.vocabularies, self.origin, pair_of(direction))

    def vocabularies_for(self, direction: Direction) -> Vocabularies:
        """Only a language model's depend on the direction, since they hold its prompt."""
        if self.origin is None or self._is_default(direction):
            return self.vocabularies
        return family_of(self.origin).for_languages(self.vocabularies, pair_of(direction))

    def _is_default(self, direction: Direction) -> bool:
        """Whether the stored tokens ask for this direction, perhaps with a tag."""
        if not self.has_default or self.origin is None:
            return self.has_default
        default = self.defaults.direction()
        return bool(_matching([default], direction)) if self.is_tuned else pair_of(direction) == pair_of(default)

    def _check_one_choice(self, found: Sequence[Direction], asked: Direction) -> None:
        open_sides = [side for side in _SIDES if len(_languages(found, side)) > 1]
        if len(open_sides) == 2:
            raise InputError(
                f"{self.name} translates {_listed_directions(found)}. "
                f"Choose with {_option('source')} and {_option('target')}."
            )
        for side in open_sides:
            several = f"several codes for {wanted}" if (wanted := _language(asked, side)) else "several languages"
            raise InputError(
                f"{self.name} has {several} as the {side}. Give {_option(side)} one of "
                f"{listed(_languages(found, side))}."
            )

    def _lacks(self, asked: Direction, stated: Sequence[Direction]) -> InputError:
        """The message lists the directions that come nearest to what was asked for."""
        under_tag = f" under the tag {asked.tag}" if asked.tag and not self.defaults.directions else ""
        start = f"{self.name} does not translate from {_described(asked)}{under_tag}."
        if len(stated) > _FEW_DIRECTIONS:
            for side in _SIDES:
                if (wanted := _language(asked, side)) and not _closest(stated, side, wanted):
                    languages = _languages(stated, side)
                    alike = sorted(languages, key=lambda code: code[:1].casefold() != wanted[:1].casefold())
                    return InputError(f"{start} Its {side} languages are {listed(alike)}.")
            stated = _closest(stated, "source", asked.source_lang)
            return InputError(f"{start} From {asked.source_lang} it writes {listed(_languages(stated, 'target'))}.")
        return InputError(f"{start} It translates {_listed_directions(stated)}.")

    def _from_family(self, origin: ModelOrigin, asked: Direction, stated: Sequence[Direction]) -> Direction:
        """A side that is not given is the model's own, if it has one, and the other side is not that language."""
        is_prompted = isinstance(self.vocabularies.source, PromptedSource)
        if is_prompted and self.defaults.needs_languages and not (asked.source_lang or asked.target_lang):
            raise InputError(
                f"The prompt of {self.name} names the languages, and it was imported without them. "
                f"Give {_option('source')} and {_option('target')}."
            )
        wanted = []
        for side, other_side in zip(_SIDES, reversed(_SIDES), strict=True):
            given, own = _language(asked, side), shared_language(stated, side)
            is_usable = own and not is_language(own, _language(asked, other_side) or "")
            if not (given or is_usable) and _languages(stated, side):
                raise InputError(
                    f"{self.name} is set up for {_listed_directions(stated)}. For another direction, give both "
                    f"{_option('source')} and {_option('target')}."
                )
            wanted.append(given or own)
        found = family_of(origin).languages_from_hf(self.vocabularies, LanguagePair(*wanted))
        if isinstance(self.vocabularies.source, PublishedVocabulary):
            check_script(found.target, self.vocabularies.source.record.codes)
        direction = Direction(found.source, found.target, asked.tag)
        self._check_target_is_told(direction, stated)
        return direction

    def _check_target_is_told(self, direction: Direction, stated: Sequence[Direction]) -> None:
        """A model of one pair, or one with a fixed prompt, would write its usual language whatever is asked of it."""
        tokens, language = self.tokens_for(direction), parse_language(direction.target_lang or "").language
        others = (each for each in _languages(stated, "target") if parse_language(each).language != language)
        if (other := next(others, None)) and tokens == self.tokens_for(direction.overridden(None, other)):
            raise self._lacks(direction, stated)


def choose_for_ensemble(members: Sequence[ModelLanguages], asked: Direction) -> list[Direction]:
    """Each member's own spelling of one direction. The first that has a default supplies what is not asked for."""
    lead = next((each for each in members if each.has_default), members[0])
    direction = lead.choose(asked)
    wanted = dataclasses.replace(direction, tag=asked.tag)
    chosen = [direction if each is lead else each.choose(wanted) for each in members]
    for member, own in zip(members, chosen, strict=True):
        if own.tag != direction.tag:
            raise InputError(
                f"{lead.name} and {member.name} need different tags for {_described(direction)}, so they cannot form "
                "an ensemble. Train its members on one prepared corpus."
            )
    return chosen


def for_direction(folder: ModelFolder, direction: Direction) -> ModelFolder:
    """The folder as if its model had only this direction, which is a result of `ModelLanguages.choose`."""
    languages = ModelLanguages.of(folder)
    return dataclasses.replace(
        folder,
        spec=dataclasses.replace(folder.spec, tokens=languages.tokens_for(direction)),
        vocabularies=languages.vocabularies_for(direction),
        defaults=folder.defaults.only(direction),
    )
