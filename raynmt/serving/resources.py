"""The server's own `--memory` and `--glossary`. One file may hold several of the language pairs that are served."""

import contextlib
import itertools
import logging
from collections.abc import Mapping, Sequence

import pydantic

from raynmt.config.languages import base_language
from raynmt.data.formats import notes, read_pairs
from raynmt.data.formats.corpus_file import Pair
from raynmt.data.formats.glossaries import read_terms
from raynmt.data.formats.memories import MemoryFiles
from raynmt.data.formats.options import Flag, ReadOptions, parse_named_corpus
from raynmt.data.paths import with_absolute_paths
from raynmt.errors import InputError
from raynmt.serving.jobs import Route
from raynmt.storage.location import PathLike
from raynmt.translation.memory.memory import Memory, as_memory
from raynmt.translation.text.glossary import Glossary, as_glossary

log = logging.getLogger(__name__)

Units = Mapping[str, str] | PathLike | Sequence[PathLike]
"""A memory or a glossary: a corpus, or the pairs themselves."""
_COMPARED_PAIRS = 100


def _languages(route: Route) -> tuple[str | None, str | None]:
    return route.direction.source_lang, route.direction.target_lang


def _first_pairs(given: Units, route: Route, kind: str) -> tuple[Pair, ...]:
    if isinstance(given, Mapping):
        return tuple(itertools.islice(given.items(), _COMPARED_PAIRS))
    options = ReadOptions(Flag(f"--{kind}"), *_languages(route), is_glossary=kind == "glossary")
    with notes.silenced():
        pairs = read_pairs(parse_named_corpus(given, f"The {kind}"), options)
        return tuple(itertools.islice(filter(all, pairs), _COMPARED_PAIRS))


def covered_routes(given: Units, routes: Sequence[Route], kind: str) -> list[Route]:
    """The routes for which a `memory` or a `glossary` has pairs. If it has none for any, the first gets the error.

    A file that states no languages reads alike for every route, and would put French into German translations.
    """
    if len(routes) == 1:
        return list(routes)
    covered: list[Route] = []
    first_with: dict[tuple[Pair, ...], Route] = {}
    for route in routes:
        try:
            pairs = _first_pairs(given, route, kind)
        except InputError:
            continue
        if not pairs:
            continue
        other = first_with.setdefault(pairs, route)
        sides = (route.source, other.source), (route.target, other.target)
        is_copied = all(source == target for source, target in pairs)  # Names, which read alike in both directions.
        if not is_copied and any(base_language(own) != base_language(others) for own, others in sides):
            raise InputError(
                f"The {kind} does not say whether it is from {other.source} to {other.target} or from {route.source} "
                f"to {route.target}. Give a file that names its languages, such as a TMX, or a table with a header."
            )
        covered.append(route)
    if covered and (others := [f"{each.source} to {each.target}" for each in routes if each not in covered]):
        log.warning("The %s has nothing that can be read for %s.", kind, ", ".join(others))
    return covered or [routes[0]]


def read_glossary(given: Units, routes: Sequence[Route]) -> dict[Route, list[Pair]]:
    covered = covered_routes(given, routes, "glossary")
    if isinstance(given, Mapping):
        as_glossary(given, None, None)  # This refuses a mapping that is not of text.
        return {route: list(given.items()) for route in covered}
    terms = {route: read_terms(given, *_languages(route)) for route in covered}
    for pairs in terms.values():
        Glossary(pairs)  # A term that the translator would refuse is refused now.
    return terms


def from_any_folder(memory: Units) -> Units:
    """The same memory, named so that a process with another working folder finds it."""
    if isinstance(memory, Mapping):
        return dict(memory)
    corpus = with_absolute_paths(parse_named_corpus(memory, "The memory"))
    return corpus.model_dump_json(exclude_unset=True) if isinstance(corpus, pydantic.BaseModel) else corpus


class Memories:
    """Each route's part of the memory. It follows the files, even if they had nothing for the route at first."""

    def __init__(self, given: Units, covered: Sequence[Route]) -> None:
        self._given = given
        self._files = None if isinstance(given, Mapping) else MemoryFiles(given, None, None)
        self._first_stamps = self._files and self._files.stamps()
        self._memories = {route: as_memory(given, *_languages(route)) for route in covered}
        self._stamps_tried: dict[Route, object] = {}

    def of(self, route: Route) -> Memory | None:
        if route not in self._memories and self._files is not None:
            stamps = self._files.stamps()
            if stamps != self._stamps_tried.get(route, self._first_stamps):
                self._stamps_tried[route] = stamps
                with contextlib.suppress(InputError, OSError):
                    if route in covered_routes(self._given, [*self._memories, route], "memory"):
                        self._memories[route] = as_memory(self._given, *_languages(route))
        return self._memories.get(route)
