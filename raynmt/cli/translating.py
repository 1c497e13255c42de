"""The commands `translate`, `rescore` and `embed`."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from raynmt.cli.console import displaying
from raynmt.cli.options import (
    Beam,
    Device,
    Input,
    Model,
    Models,
    Penalty,
    Precision,
    Source,
    SourceLanguage,
    Tag,
    TargetLanguage,
)
from raynmt.cli.streams import check_outputs, input_lines, writing
from raynmt.commands import api
from raynmt.devices.allocator import keep_freed_memory
from raynmt.errors import InputError
from raynmt.storage.location import Location
from raynmt.storage.text import without_breaks
from raynmt.translation.streaming import batch_stream
from raynmt.translation.text import documents
from raynmt.translation.text.glossary import glossary_files

if TYPE_CHECKING:
    from raynmt.translation.output import Output, TranslationRequest
    from raynmt.translation.translator import Translator


def translate(
    models: Models,
    input_file: Input = None,
    output: Annotated[str | None, typer.Option(help="Default: standard output.")] = None,
    beam: Beam = None,
    nbest: Annotated[int | None, typer.Option(min=1, help="Write this many hypotheses, in Moses's format.")] = None,
    length_penalty: Penalty = None,
    source_lang: SourceLanguage = None,
    target_lang: TargetLanguage = None,
    tag: Tag = None,
    device: Device = "auto",
    precision: Precision = "auto",
    actors: Annotated[
        int | None, typer.Option(min=0, help="Translate on this many Ray actors; 0 fills the cluster.")
    ] = None,
    glossary: Annotated[
        str | None, typer.Option(help="Source and target terms, in any form that a corpus may have.")
    ] = None,
    memory: Annotated[
        str | None, typer.Option(help="A translation memory, in any form that a corpus may have.")
    ] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Skip pre- and post-processing, such as sentence splitting.")
    ] = False,
    warnings: Annotated[str | None, typer.Option(help="A file for every warning, as JSON lines.")] = None,
    matches: Annotated[
        str | None, typer.Option(help="A file for each line's best match in the memory, as JSON lines.")
    ] = None,
) -> None:
    """Translate text line by line, or a whole file of XLIFF, PO, SRT, WebVTT, HTML or Markdown."""
    from raynmt.commands.translate_file import translate_file  # These import torch.
    from raynmt.documents.files import is_document
    from raynmt.translation.memory.match_log import check_matches_file, reporting_matches
    from raynmt.translation.memory.memory import memory_files
    from raynmt.translation.output import TranslationRequest, reporting

    if warnings == "-" or (warnings and output and Location.of(warnings) == Location.of(output)):
        raise InputError("--warnings needs a file of its own. Name one, such as warnings.jsonl.")
    check_matches_file(matches, memory is not None, [output, warnings])
    check_outputs(input_file, output, warnings, matches, also_read=[*glossary_files(glossary), *memory_files(memory)])
    request = TranslationRequest(nbest, beam, length_penalty, tag, raw, glossary, memory, source_lang, target_lang)
    if input_file and is_document(input_file):
        keep_freed_memory()
        place = None if output == "-" else output
        with displaying(), writing(output) as stream:
            translate_file(
                models, input_file, place, stream.write, request, device, precision, actors, warnings, matches
            )
        return
    documents.check_name(input_file or "")
    lines = documents.plain_lines(map(_as_one_line, input_lines(input_file)), "The input")
    translating: contextlib.AbstractContextManager[Iterable[Output]]
    if actors is None:
        keep_freed_memory()
        translator = request.load(models, device, precision)
        translating = contextlib.closing(_translate_here(translator, request, lines))
    else:
        if output is None:
            raise InputError("--actors writes to a file. Name it with --output.")
        from raynmt.cluster.paths import check_lasting
        from raynmt.cluster.translation import translating_on_actors

        check_lasting(file := Location.of(output))
        translating = translating_on_actors(models, lines, file.parent, actors, device, precision, request, file.name)
    numbers = itertools.count(1)
    with (
        displaying(),
        translating as outputs,
        writing(output) as stream,
        reporting(warnings) as report,
        reporting_matches(memory is not None, matches) as report_match,
    ):
        for part in outputs:
            # A translation from the memory may have line breaks that its source lacks.
            stream.write("".join(f"{without_breaks(line)}\n" for line in part.lines).encode())
            stream.flush()
            report(part.warnings)
            for match in part.matches:
                report_match(next(numbers), match)


def _as_one_line(line: str) -> str:
    """A translation keeps its source's line breaks, but every program must count the same lines in the output."""
    return "" if line.isspace() else without_breaks(line)


def _translate_here(
    translator: Translator, request: TranslationRequest, lines: Iterable[str]
) -> Generator[Output, None, None]:
    request, done = request.checked(translator), 0
    for batch in batch_stream(lines):
        yield request.run(translator, batch, done)
        done += len(batch)


def rescore(
    models: Models,
    source: Source,
    nbest: Annotated[str, typer.Option(help="N-best lists in Moses's format.")],
    weight: Annotated[float, typer.Option(help="The model's interpolation weight; the list's has the rest.")] = 0.5,
    source_lang: SourceLanguage = None,
    target_lang: TargetLanguage = None,
    tag: Tag = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Rerank n-best lists with a model. It prints each list's best hypothesis."""
    with displaying():
        winners = api.rescore(
            models,
            source,
            nbest,
            weight=weight,
            source_lang=source_lang,
            target_lang=target_lang,
            tag=tag,
            device=device,
            precision=precision,
        )
        for winner in winners:
            sys.stdout.buffer.write(f"{winner}\n".encode())


def embed(
    model: Model,
    output: Annotated[str, typer.Option(help="The .npy file to write, with a row for each line.")],
    input_file: Input = None,
    plot: Annotated[str | None, typer.Option(help="An image of the first two principal components.")] = None,
    source_lang: SourceLanguage = None,
    target_lang: TargetLanguage = None,
    tag: Tag = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Write each sentence's embedding."""
    check_outputs(input_file, output, plot)
    with displaying(), writing(output) as stream:
        vectors = api.embed(
            model,
            list(input_lines(input_file)),
            plot=plot,
            source_lang=source_lang,
            target_lang=target_lang,
            tag=tag,
            device=device,
            precision=precision,
        )
        np.save(stream, vectors)
