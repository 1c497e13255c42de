"""What `translate` writes for a batch of lines, in this process or on an actor."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from raynmt.storage import records
from raynmt.storage.location import Location, PathLike
from raynmt.storage.text import without_breaks
from raynmt.translation.memory.match import Match
from raynmt.translation.memory.memory import MemoryLike
from raynmt.translation.nbest import format_entry
from raynmt.translation.text.glossary import GlossaryLike
from raynmt.translation.translator import Models, Translator
from raynmt.translation.warning_log import LineWarning, WarningLog, line_warnings


@dataclass(frozen=True)
class Output:
    lines: list[str]
    warnings: list[LineWarning]
    matches: list[Match | None] = field(default_factory=list)
    """The memory's best unit for each line of the input."""


@dataclass(frozen=True)
class TranslationRequest:
    """The options of `translate`. With `nbest`, the output is in Moses's format, which has no line breaks."""

    nbest: int | None = None
    beam: int | None = None
    length_penalty: float | None = None
    tag: str | None = None
    raw: bool = False
    glossary: GlossaryLike | None = None
    memory: MemoryLike | None = None
    source_lang: str | None = None
    target_lang: str | None = None

    def load(self, models: Models, device: str, precision: str, weights: bool = True) -> Translator:
        """The models in the request's direction, as `checked` and `run` need them."""
        source, target = self.source_lang, self.target_lang
        return Translator.load(
            models, device, precision, source_lang=source, target_lang=target, tag=self.tag, weights=weights
        )

    def checked(self, translator: Translator) -> "TranslationRequest":
        """The same request with its glossary and memory read. A wrong option raises here, before any input is read."""
        glossary = None if self.glossary is None else translator.read_glossary(self.glossary, self.tag)
        memory = None if self.memory is None else translator.read_memory(self.memory, self.tag)
        request = replace(self, glossary=glossary, memory=memory)
        request.run(translator, [], 0)
        return request

    def run(self, translator: Translator, lines: list[str], lines_before: int) -> Output:
        nbest = 1 if self.nbest is None else self.nbest
        results = translator.search(
            lines,
            nbest,
            self.beam,
            self.length_penalty,
            self.tag,
            raw=self.raw,
            glossary=self.glossary,
            memory=self.memory,
        )
        written = [
            format_entry(number, replace(each, text=without_breaks(each.text).strip())) if self.nbest else each.text
            for number, hypotheses in enumerate(results, lines_before)
            for each in hypotheses
        ]
        return Output(written, line_warnings(results, lines_before + 1), [best.match for best, *_ in results])


@contextlib.contextmanager
def reporting(file: PathLike | None) -> Iterator[Callable[[list[LineWarning]], None]]:
    """Yield a function that logs warnings, and writes all of them to `file` as JSON lines."""
    log = WarningLog()
    with contextlib.ExitStack() as stack:
        stream = None
        if file is not None:
            draft = stack.enter_context(Location.of(file).writing())
            stream = stack.enter_context(draft.open("w", encoding="utf-8", newline="\n"))

        def report(warnings: list[LineWarning]) -> None:
            log.add(warnings)
            if stream is not None:
                stream.writelines(json.dumps(records.to_json(each), ensure_ascii=False) + "\n" for each in warnings)

        yield report
    log.close()
