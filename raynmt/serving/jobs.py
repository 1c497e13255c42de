"""What the front end asks of the back end, and what it gets back. With `--actors`, these records pass through Ray."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from raynmt.config.directions import Direction
from raynmt.translation.memory.match import Match
from raynmt.translation.text.checks.checker import TranslationWarning


@dataclass(frozen=True)
class Route:
    """A language pair that is served. `source` and `target` are BCP 47 codes, and `model` is a model folder.

    `direction` has the languages as the model spells them, and the tag that selects them.
    """

    source: str
    target: str
    model: str
    direction: Direction


@dataclass(frozen=True)
class Options:
    """How a text is translated. Only jobs with equal routes and options can share a batch."""

    alternatives: int = 0
    terms: str = ""
    """The client's glossary, with a source, a tab and a target on each line."""


@dataclass(frozen=True)
class Job:
    """Some of a request's texts. `part` counts from 0 among that request's jobs."""

    route: Route
    options: Options
    texts: tuple[str, ...]
    part: int = 0

    @property
    def characters(self) -> int:
        return sum(map(len, self.texts))


@dataclass(frozen=True)
class Result:
    """The translation of one text."""

    text: str
    warnings: tuple[TranslationWarning, ...] = ()
    match: Match | None = None
    alternatives: tuple[str, ...] = ()


class Refusal(Exception):
    """A request that gets an HTTP error. The message is for its client alone, so it may quote the request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status, self.message = status, message


Backend = Callable[[Job], Awaitable[list[Result]]]
"""Gives a result for each of a job's texts, or raises `Refusal`."""
