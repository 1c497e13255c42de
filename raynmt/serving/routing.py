"""Which language pairs are served, and which model translates each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from babel import Locale

from raynmt.config.directions import Direction
from raynmt.config.languages import base_language, closest_labels, is_language, parse_language
from raynmt.documents.document import language_tag
from raynmt.errors import InputError, listed
from raynmt.model_io.languages import ModelLanguages
from raynmt.model_io.model_folder import ModelFolder
from raynmt.serving.jobs import Route
from raynmt.vocab.language_codes import MissingLanguage

_LONGEST_CODE = 3  # Letters.


def language_name(code: str) -> str:
    """`pt-BR` -> `Portuguese (Brazil)`."""
    parsed, english = parse_language(code), Locale("en")
    qualifiers = [english.scripts.get(parsed.script or ""), english.territories.get(parsed.region or "")]
    name, qualified = english.languages.get(parsed.language, code), ", ".join(filter(None, qualifiers))
    return f"{name} ({qualified})" if qualified else str(name)


def closest(codes: Iterable[str], wanted: str) -> str | None:
    """The code that names the `wanted` language most closely. Of `zh-Hans` and `zh-Hant`, `zh` gets the usual one."""
    codes = list(dict.fromkeys(codes))
    tied, script = [codes[index] for index in closest_labels(codes, wanted)], parse_language(wanted).written_in
    return min(tied, key=lambda code: parse_language(code).written_in != script, default=None)


def _route(folder: ModelFolder, source: str, target: str, tag: str | None) -> Route:
    return Route(language_tag(source), language_tag(target), str(folder.folder), Direction(source, target, tag))


def _routes_of(folder: ModelFolder, wanted: Direction) -> list[Route]:
    """`wanted` supplies the languages that the model does not state, and selects among those that it does."""
    languages = ModelLanguages.of(folder)
    if folder.origin and wanted.source_lang and wanted.target_lang:
        chosen = languages.choose(wanted)
        return [_route(folder, chosen.source_lang or "", chosen.target_lang or "", chosen.tag)]
    routes: list[Route] = []
    for direction in languages.stated(wanted.tag):
        source, target = direction.source_lang or wanted.source_lang, direction.target_lang or wanted.target_lang
        if not source or not target:
            if routes:
                continue
            raise MissingLanguage(
                f"{folder.folder} does not state its languages, by which clients choose a model. "
                "Give them with --source-lang and --target-lang."
            )
        if is_language(source, wanted.source_lang or source) and is_language(target, wanted.target_lang or target):
            routes.append(_route(folder, source, target, direction.tag))
    return routes


@dataclass(frozen=True)
class PublishedPairs:
    """An imported model's pairs: each source with each other target. NLLB has 40,000, so they are not spelt out.

    `sources` and `targets` map a BCP 47 code to the model's own.
    """

    model: str
    sources: dict[str, str]
    targets: dict[str, str]

    @classmethod
    def of(cls, folder: ModelFolder, wanted: Direction) -> "PublishedPairs":
        def by_tag(codes: Sequence[str], only: str | None) -> dict[str, str]:
            tags: dict[str, str] = {}
            for code in codes:  # MADLAD also has codes for tasks, such as `translate`.
                if len(base_language(code)) <= _LONGEST_CODE and is_language(code, only or code):
                    tags.setdefault(language_tag(code), code)
            return tags

        sources, targets = ModelLanguages.of(folder).published()
        return cls(str(folder.folder), by_tag(sources, wanted.source_lang), by_tag(targets, wanted.target_lang))

    def find(self, source: str, target: str) -> Route | None:
        return self._route(closest(self.sources, source), closest(self.targets, target))

    def into(self, target: str) -> list[Route]:
        closest_target = closest(self.targets, target)
        return [route for source in self.sources if (route := self._route(source, closest_target))]

    def _route(self, source: str | None, target: str | None) -> Route | None:
        if source is None or target is None or source == target:
            return None
        return Route(source, target, self.model, Direction(self.sources[source], self.targets[target]))

    @property
    def example(self) -> Route | None:
        """None if there is no pair."""
        any_pair = (self._route(source, target) for source in self.sources for target in self.targets)
        return self.find("en", "fr") or next(filter(None, any_pair), None)


class Router:
    """`stated` has one route for each pair that a model was trained or imported for. They come before the `published`.

    `routes` has the stated ones, and an example of each model that has none.
    """

    def __init__(self, stated: Sequence[Route], published: Sequence[PublishedPairs] = ()) -> None:
        self._stated, self._published = list(stated), list(published)
        self._targets: dict[str, dict[str, Route]] = {}
        for route in stated:
            self._targets.setdefault(route.source, {})[route.target] = route
        examples = (each.example for each in published if all(route.model != each.model for route in stated))
        self.routes = [*stated, *filter(None, examples)]
        self.sources = list(dict.fromkeys([*self._targets, *(code for each in published for code in each.sources)]))
        targets = [*(route.target for route in stated), *(code for each in published for code in each.targets)]
        self.targets = list(dict.fromkeys(targets))
        self.languages = list(dict.fromkeys([*self.sources, *self.targets]))

    @classmethod
    def of_models(cls, folders: Sequence[ModelFolder], wanted: Direction, with_published: bool = True) -> "Router":
        """Where several models or tags have a language pair, the first serves it."""
        if not folders:
            raise InputError("Name at least one model.")
        routes: dict[tuple[str, str], Route] = {}
        published = []
        for folder in folders:
            pairs = PublishedPairs.of(folder, wanted)
            is_open = with_published and not (wanted.source_lang and wanted.target_lang) and pairs.example
            if is_open:
                published.append(pairs)
            try:
                own, before = _routes_of(folder, wanted), len(routes)
            except MissingLanguage:
                if is_open:
                    continue
                raise
            if not own and not is_open:
                pair = " to ".join(side or "any language" for side in (wanted.source_lang, wanted.target_lang))
                raise InputError(f"{folder.folder} does not translate from {pair}. Leave out the model or the option.")
            for route in own:
                routes.setdefault((route.source, route.target), route)
            if own and len(routes) == before:
                taken = routes[own[0].source, own[0].target]
                raise InputError(
                    f"{folder.folder} would never be used, since {taken.model} translates from {taken.source} to "
                    f"{taken.target} already. Name one model for each language pair."
                )
        return cls(list(routes.values()), published)

    def targets_of(self, source: str) -> list[str]:
        """`source` is one of `languages`."""
        published = (code for each in self._published if source in each.sources for code in each.targets)
        return list(dict.fromkeys([*self._targets.get(source, ()), *(code for code in published if code != source)]))

    def into(self, target: str) -> list[Route]:
        """For each source language, the route whose target is closest to `target`.

        Where there are stated ones, no others are given, since a short text's language is hard to tell among hundreds.
        """
        stated = self._stated_into(target, self._targets)
        return stated or [route for each in self._published for route in each.into(target)]

    def _stated_into(self, target: str, sources: Iterable[str]) -> list[Route]:
        return [self._targets[each][code] for each in sources if (code := closest(self._targets[each], target))]

    def find(self, source: str, target: str) -> Route | None:
        sources = (code for code in self._targets if is_language(code, source))
        routes = {route.source: route for route in self._stated_into(target, sources)}
        published = (each.find(source, target) for each in self._published)
        return routes.get(closest(routes, source) or "") or next(filter(None, published), None)

    def describe(self) -> str:
        stated = [listed([f"{route.source} to {route.target}" for route in self._stated])] if self._stated else []
        published = (
            f"any of {listed(list(each.sources))} to any of {listed(list(each.targets))}" for each in self._published
        )
        return "; ".join([*stated, *published])
