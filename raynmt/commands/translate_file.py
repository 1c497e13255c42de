"""`translate` for a document: read it, translate its lines here or on actors, and write it again."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from raynmt.config.directions import Direction
from raynmt.documents.document import Languages, Written
from raynmt.documents.files import DocumentFile
from raynmt.documents.segments import Result, origin_of
from raynmt.errors import InputError
from raynmt.model_io.languages import ModelLanguages, choose_for_ensemble
from raynmt.model_io.model_folder import ModelFolder
from raynmt.storage.location import Location, PathLike, as_list
from raynmt.translation.memory.match_log import reporting_matches
from raynmt.translation.output import Output, TranslationRequest, reporting
from raynmt.translation.text.checks.checker import TranslationWarning
from raynmt.translation.translator import Models, Translator, as_sentences
from raynmt.translation.warning_log import LineWarning

log = logging.getLogger(__name__)

_LINES_AT_ONCE = 2000


@dataclass(frozen=True)
class FileSummary:
    """Counts of segments. `kept` were translated or locked already, and `untranslated` got no usable translation."""

    translated: int
    from_memory: int
    untranslated: int
    kept: int
    warnings: int

    @classmethod
    def of(cls, written: Written, kept: int) -> "FileSummary":
        used = [each for each in written.translations.values() if not each.is_rejected]
        from_memory = sum(each.origin != "model" for each in used)
        return cls(len(used), from_memory, len(written.translations) - len(used), kept, len(written.warnings))

    def __str__(self) -> str:
        others = {"of them from the memory": self.from_memory, "left untranslated": self.untranslated}
        others["kept as they were"] = self.kept
        return ", ".join(
            [f"{self.translated:,} segments translated", *(f"{n:,} {what}" for what, n in others.items() if n)]
        )


def _direction(models: Models, file: PathLike, request: TranslationRequest) -> tuple[Direction, bool]:
    """The direction to translate in, and whether that is not just the default.

    Where the request leaves a multilingual model a choice, the languages that the file states make it.
    """
    members = [ModelLanguages.of(ModelFolder.open(model)) for model in as_list(models)]
    if not members:
        raise InputError("Name at least one model.")
    asked = Direction(request.source_lang, request.target_lang, request.tag)
    if not (asked.source_lang or asked.target_lang) and all(each.has_default for each in members):
        return members[0].choose(asked), False
    try:
        return choose_for_ensemble(members, asked)[0], True
    except InputError:
        if asked.source_lang and asked.target_lang:
            raise
    stated = DocumentFile.read(file, Languages(asked.source_lang, asked.target_lang)).document.stated
    completed = Direction(stated.source, stated.target, asked.tag).overridden(asked.source_lang, asked.target_lang)
    return choose_for_ensemble(members, completed)[0], True


def _results(outputs: Iterable[Output]) -> list[Result]:
    results: list[Result] = []
    for output in outputs:
        warnings: dict[int, list[TranslationWarning]] = {}
        for warning in output.warnings:
            warnings.setdefault(warning.line, []).append(TranslationWarning(warning.kind, warning.message))
        for text, match in zip(output.lines, output.matches, strict=True):
            results.append(Result(text, tuple(warnings.get(len(results) + 1, ())), origin_of(match)))
    return results


def _translate_here(translator: Translator, request: TranslationRequest, lines: list[str]) -> Iterator[Output]:
    request = request.checked(translator)
    for done in range(0, len(lines), _LINES_AT_ONCE):
        yield request.run(translator, lines[done : done + _LINES_AT_ONCE], done)


def translate_file(
    models: Models,
    file: PathLike,
    output: PathLike | None,
    write: Callable[[bytes], object],
    request: TranslationRequest,
    device: str,
    precision: str,
    actors: int | None,
    warnings: PathLike | None,
    matches: PathLike | None = None,
) -> FileSummary:
    """Pass the translated file to `write`. `output` is where it will be, beside which actors keep their parts."""
    if request.nbest is not None or request.raw:
        option = "--raw" if request.raw else "--nbest"
        raise InputError(f"{option} is for plain text, and cannot take effect on {file}. Leave it out.")
    if actors is not None and output is None:
        raise InputError("--actors writes to a file. Name it with --output.")
    direction, is_chosen = _direction(models, file, request)
    if is_chosen:
        request = replace(request, source_lang=direction.source_lang, target_lang=direction.target_lang)
    source = DocumentFile.read(file, Languages(direction.source_lang, direction.target_lang))
    lines = as_sentences(source.document.lines)
    with contextlib.ExitStack() as stack:
        if actors is None or output is None:
            outputs = _translate_here(request.load(models, device, precision), request, lines)
        else:
            from raynmt.cluster.paths import check_lasting
            from raynmt.cluster.translation import translating_on_actors

            check_lasting(place := Location.of(output))
            outputs = stack.enter_context(
                translating_on_actors(models, lines, place.parent, actors, device, precision, request, place.name)
            )
        report = stack.enter_context(reporting(warnings))
        report_match = stack.enter_context(reporting_matches(request.memory is not None, matches))
        parts = list(outputs)
        written = source.document.write(_results(parts))
        match_of = dict(zip(lines, (match for part in parts for match in part.matches), strict=True))
        for segment in written.translations:
            report_match(segment.line_number, match_of[segment.line])
        report([LineWarning(line, each.kind, each.message) for line, each in written.warnings])
        write(source.encode(written.text))
    log.info("%s: %s.", file, summary := FileSummary.of(written, source.document.kept))
    return summary
