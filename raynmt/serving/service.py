"""Translating a request's texts, whichever protocol brought them: the queue, the choice of a model, and the jobs."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from raynmt.config.languages import is_language
from raynmt.serving.detection import Detection, detect
from raynmt.serving.glossaries import GlossaryStore
from raynmt.serving.jobs import Backend, Job, Options, Refusal, Result, Route
from raynmt.serving.routing import Router, closest, language_name
from raynmt.serving.segments import Markup, assemble, concatenate, paragraphs
from raynmt.storage import records

MAX_TEXTS = 1000  # In a request.
_JOB_CHARACTERS = 4000  # A longer request is divided, so that it cannot hold up the short ones.


@dataclass(frozen=True)
class Order:
    """What a client asks for. Without a `source`, each text's language is detected."""

    texts: Sequence[str]
    source: str | None
    target: str
    markup: Markup | None = None
    alternatives: int = 0
    glossary_ids: Sequence[str] = ()


@dataclass(frozen=True)
class Answer:
    """A text's result, and the language that it was taken to be in."""

    result: Result
    source: Detection

    def annotations(self) -> records.JsonObject:
        """The keys that raynmt adds to either protocol."""
        warnings = [records.to_json(each) for each in self.result.warnings]
        if self.source.other is not None:
            likely, chosen = language_name(self.source.other), language_name(self.source.language)
            warnings.append({"kind": "language", "message": f"the text seems to be {likely}, but was read as {chosen}"})
        return {"warnings": warnings, "match": self.result.match and records.to_json(self.result.match)}


def _parts(texts: Sequence[str]) -> Iterator[tuple[str, ...]]:
    part: list[str] = []
    characters = 0
    for text in texts:
        if part and characters + len(text) > _JOB_CHARACTERS:
            yield tuple(part)
            part, characters = [], 0
        part.append(text)
        characters += len(text)
    if part:
        yield tuple(part)


class Service:
    """`queued` counts the requests that wait or run, and `characters` those translated since the start."""

    def __init__(self, router: Router, backend: Backend, glossaries: GlossaryStore, max_queue: int) -> None:
        self.router, self.glossaries, self.characters = router, glossaries, 0
        self._backend, self._max_queue, self.queued = backend, max_queue, 0

    @contextlib.contextmanager
    def _place_in_queue(self, texts: Sequence[str]) -> Iterator[None]:
        if len(texts) > MAX_TEXTS:
            raise Refusal(413, f"The request has {len(texts):,} texts. Send at most {MAX_TEXTS:,} at a time.")
        if self.queued >= self._max_queue:
            raise Refusal(429, f"The queue is full, with {self._max_queue:,} requests. Try again later.")
        self.queued += 1
        try:
            yield
        finally:
            self.queued -= 1

    async def detect(self, text: str) -> Detection:
        """The likeliest of the languages that are served."""
        with self._place_in_queue([text]):
            return await asyncio.to_thread(detect, text, self.router.languages)

    async def translate(self, order: Order) -> list[Answer]:
        with self._place_in_queue(order.texts):
            sources = await self._sources(order)
            routes = {code: self._route(code, order.target) for code in {each.language for each in sources}}
            results = [Result(text) for text in order.texts]  # A text that is in the target language stays as it is.
            for code, route in routes.items():
                if route is not None:
                    places = [place for place, source in enumerate(sources) if source.language == code]
                    found = await self._translate_texts(order, route, [order.texts[place] for place in places])
                    for place, result in zip(places, found, strict=True):
                        results[place] = result
        self.characters += sum(map(len, order.texts))
        return [Answer(result, source) for result, source in zip(results, sources, strict=True)]

    async def _sources(self, order: Order) -> list[Detection]:
        if order.source is not None:
            return [Detection(order.source, 100.0)] * len(order.texts)
        candidates = [route.source for route in self.router.into(order.target)]
        if not candidates:
            raise self._not_served("any language", order.target)

        def source_of(text: str) -> Detection:
            found = detect(text, candidates, order.markup is not None)
            is_in_target = found.other is not None and is_language(found.other, order.target)
            return Detection(closest(self.router.targets, order.target) or "", 100.0) if is_in_target else found

        return await asyncio.to_thread(lambda: [source_of(text) for text in order.texts])

    def _route(self, source: str, target: str) -> Route | None:
        """None if the text needs no translation."""
        route = self.router.find(source, target)
        is_same = is_language(source, target) and is_language(target, source)
        if route is None and not (is_same and closest(self.router.languages, target)):
            raise self._not_served(source, target)
        return route

    def _not_served(self, source: str, target: str) -> Refusal:
        return Refusal(400, f"No model translates from {source} to {target}. There are: {self.router.describe()}.")

    async def _translate_texts(self, order: Order, route: Route, texts: list[str]) -> list[Result]:
        terms = self.glossaries.terms(order.glossary_ids, route)
        if (markup := order.markup) is None:
            divided = [paragraphs(text, _JOB_CHARACTERS) for text in texts]
            pieces = [piece for each in divided for piece in each]
            found = iter(await self._run(route, Options(order.alternatives, terms), pieces))
            return [concatenate([next(found) for _ in each]) for each in divided]
        fragments = await asyncio.to_thread(lambda: [markup.parse(text) for text in texts])
        found = iter(await self._run(route, Options(0, terms), [line for each in fragments for line in each.lines]))
        return await asyncio.to_thread(
            lambda: [assemble(each, [next(found) for _ in each.lines]) for each in fragments]
        )

    async def _run(self, route: Route, options: Options, texts: Sequence[str]) -> list[Result]:
        jobs = [Job(route, options, part, number) for number, part in enumerate(_parts(texts))]
        tasks = [asyncio.ensure_future(self._backend(job)) for job in jobs]
        try:
            return [result for results in await asyncio.gather(*tasks) for result in results]
        finally:
            for task in tasks:  # If one part has failed, nobody waits for the others.
                task.cancel()
