"""Which language pairs are served, and which model translates each."""

from collections.abc import Iterable, Sequence

from babel import Locale

from raynmt.config.directions import Direction
from raynmt.config.languages import closest_labels, is_language, parse_language
from raynmt.documents.document import language_tag
from raynmt.errors import InputError
from raynmt.model_io.model_folder import DecodingDefaults, ModelFolder
from raynmt.serving.jobs import Route


def directions_of(defaults: DecodingDefaults) -> list[Direction]:
    """Every direction that a model translates in, its default one first. Nothing else asks a model for them."""
    return [defaults.direction(tag) for tag in (None, *sorted(defaults.tag_directions))]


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


def _routes_of(folder: ModelFolder, wanted: Direction) -> list[Route]:
    """`wanted` supplies the languages that the model does not state, and selects among those that it does."""
    routes: list[Route] = []
    for direction in [folder.defaults.direction(wanted.tag)] if wanted.tag else directions_of(folder.defaults):
        source, target = direction.source_lang or wanted.source_lang, direction.target_lang or wanted.target_lang
        if not source or not target:
            if routes:
                continue
            raise InputError(
                f"{folder.folder} does not state its languages, by which clients choose a model. "
                "Give them with --source-lang and --target-lang."
            )
        if is_language(source, wanted.source_lang or source) and is_language(target, wanted.target_lang or target):
            stated = Direction(source, target, direction.tag)
            routes.append(Route(language_tag(source), language_tag(target), str(folder.folder), stated))
    return routes


class Router:
    """`routes` has one route for each language pair."""

    def __init__(self, routes: Sequence[Route]) -> None:
        self.routes = list(routes)
        self._by_source: dict[str, dict[str, Route]] = {}
        for route in routes:
            self._by_source.setdefault(route.source, {})[route.target] = route
        self.sources = list(self._by_source)
        self.targets = list(dict.fromkeys(route.target for route in routes))
        self.languages = list(dict.fromkeys([*self.sources, *self.targets]))

    @classmethod
    def of_models(cls, folders: Sequence[ModelFolder], wanted: Direction) -> "Router":
        """Where several models or tags have a language pair, the first serves it."""
        if not folders:
            raise InputError("Name at least one model.")
        routes: dict[tuple[str, str], Route] = {}
        for folder in folders:
            own, before = _routes_of(folder, wanted), len(routes)
            if not own:
                pair = " to ".join(side or "any language" for side in (wanted.source_lang, wanted.target_lang))
                raise InputError(f"{folder.folder} does not translate from {pair}. Leave out the model or the option.")
            for route in own:
                routes.setdefault((route.source, route.target), route)
            if len(routes) == before:
                taken = routes[own[0].source, own[0].target]
                raise InputError(
                    f"{folder.folder} would never be used, since {taken.model} translates from {taken.source} to "
                    f"{taken.target} already. Name one model for each language pair."
                )
        return cls(list(routes.values()))

    def into(self, target: str) -> list[Route]:
        """For each source language, the route whose target is closest to `target`."""
        return [route for source in self.sources if (route := self._from(source, target))]

    def _from(self, source: str, target: str) -> Route | None:
        routes = self._by_source[source]
        return routes.get(closest(routes, target) or "")

    def find(self, source: str, target: str) -> Route | None:
        routes = {
            code: route for code in self.sources if is_language(code, source) and (route := self._from(code, target))
        }
        return routes.get(closest(routes, source) or "")

    def describe(self) -> str:
        return ", ".join(f"{route.source} to {route.target}" for route in self.routes)
