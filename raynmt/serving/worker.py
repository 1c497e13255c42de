"""The loaded models, which translate one batch at a time."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from raynmt.data.formats.corpus_file import Pair
from raynmt.serving.glossaries import parse_terms
from raynmt.serving.jobs import Job, Options, Result, Route
from raynmt.serving.privacy import NO_TEXT_IN_LOGS
from raynmt.serving.resources import Memories, Units
from raynmt.translation.search.generator import Hypothesis
from raynmt.translation.text.glossary import Glossary
from raynmt.translation.text.words import fold
from raynmt.translation.translator import Translator

_CACHED_GLOSSARIES = 16


@dataclass(frozen=True)
class WorkerSettings:
    """`terms` is the server's own glossary, and `memory_routes` are those for which `memory` has units."""

    routes: Sequence[Route]
    device: str
    precision: str
    beam: int | None
    length_penalty: float | None
    terms: Mapping[Route, Sequence[Pair]]
    memory: Units | None
    memory_routes: Sequence[Route]

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(route.model for route in self.routes))


def _result(hypotheses: Sequence[Hypothesis]) -> Result:
    best, *others = hypotheses
    alternatives = dict.fromkeys(each.text for each in others if each.text != best.text)
    return Result(best.text, best.warnings, best.match, tuple(alternatives))


class Worker:
    """A mistake in the settings raises `InputError` on construction, even without the `weights` to translate with."""

    def __init__(self, settings: WorkerSettings, weights: bool = True) -> None:
        self._settings = settings
        self._memories = None if settings.memory is None else Memories(settings.memory, settings.memory_routes)
        self._glossary = functools.lru_cache(_CACHED_GLOSSARIES)(self._build_glossary)
        self._translators = {
            model: Translator.load(model, settings.device, settings.precision, weights=weights)
            for model in settings.models
        }
        self._try_each_model(())

    def _try_each_model(self, texts: tuple[str, ...]) -> None:
        for route in {route.model: route for route in reversed(self._settings.routes)}.values():
            self.translate([Job(route, Options(), texts)])

    def warm_up(self) -> None:
        """A model's first search compiles kernels and packs weights, for which some clients would not wait."""
        self._try_each_model(("Hello.",))

    def _build_glossary(self, route: Route, clients_terms: str) -> Glossary | None:
        """A client's term replaces the server's own for the same source."""
        terms = parse_terms(clients_terms)
        replaced = set(map(fold, terms))
        own = [pair for pair in self._settings.terms.get(route, ()) if fold(pair[0]) not in replaced]
        return Glossary([*terms.items(), *own]) if terms or own else None

    def translate(self, jobs: Sequence[Job]) -> list[list[Result]]:
        """Each job's results. The jobs have one route and the same options."""
        route, options, settings = jobs[0].route, jobs[0].options, self._settings
        nbest = 1 + options.alternatives
        with NO_TEXT_IN_LOGS:
            found = self._translators[route.model].search(
                [text for job in jobs for text in job.texts],
                nbest,
                None if settings.beam is None else max(settings.beam, nbest),
                settings.length_penalty,
                route.direction.tag,
                source_lang=route.direction.source_lang,
                target_lang=route.direction.target_lang,
                glossary=self._glossary(route, options.terms),
                memory=self._memories.of(route) if self._memories else None,
            )
        results = map(_result, found)
        return [[next(results) for _ in job.texts] for job in jobs]
