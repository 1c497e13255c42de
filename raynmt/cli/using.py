"""The commands that run a trained model."""

import contextlib
import functools
import json
import sys
from collections.abc import Iterator
from typing import IO, Annotated

import typer

from raynmt import api
from raynmt.advice import command
from raynmt.allocator import keep_freed_memory
from raynmt.cli.console import displaying
from raynmt.errors import InputError
from raynmt.ownership import check_named_output
from raynmt.storage import Location
from raynmt.text import decode_lines, read_lines

Models = Annotated[
    list[str], typer.Argument(metavar="MODEL...", help="Model or run folders. Several form an ensemble.")
]
Model = Annotated[str, typer.Argument(metavar="MODEL", help="A model folder or a run folder.")]
Source = Annotated[str, typer.Option(help="The source text.")]
Input = Annotated[str | None, typer.Option("--input", help="A sentence on each line. Default: standard input.")]
Beam = Annotated[int | None, typer.Option(min=1, help="The beam's size. Default: the model's.")]
Penalty = Annotated[float | None, typer.Option(min=0, help="Scores are divided by the length to this power.")]
Tag = Annotated[str | None, typer.Option(help="A tag that the model was trained with.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[str, typer.Option(help="auto (float32 on a CPU), bfloat16, float32 or float64.")]


def _lines(file: str | None) -> Iterator[str]:
    # Unbuffered: a thread that waits inside a buffered reader would abort the interpreter's exit.
    stdin = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer) if file in (None, "-") else None
    return decode_lines(stdin, "Standard input") if stdin else read_lines(str(file))


def _check_outputs(input_file: str | None, *outputs: str | None) -> None:
    inputs = ["/dev/stdin" if input_file in (None, "-") else str(input_file)]
    for output in outputs:
        if output not in (None, "-"):
            check_named_output(Location.of(str(output)), inputs)
            inputs.append(str(output))


@contextlib.contextmanager
def _writing(file: str | None) -> Iterator[IO[bytes]]:
    """A file is replaced only when it is complete."""
    if file in (None, "-"):
        yield sys.stdout.buffer
        return
    with Location.of(str(file)).writing() as path, path.open("wb") as stream:
        yield stream


def translate(
    models: Models,
    input_file: Input = None,
    output: Annotated[str | None, typer.Option(help="Default: standard output.")] = None,
    beam: Beam = None,
    nbest: Annotated[int | None, typer.Option(min=1, help="Write this many hypotheses, in Moses's format.")] = None,
    length_penalty: Penalty = None,
    tag: Tag = None,
    device: Device = "auto",
    precision: Precision = "auto",
    actors: Annotated[
        int | None, typer.Option(min=0, help="Translate on this many Ray actors; 0 fills the cluster.")
    ] = None,
) -> None:
    """Translate text: one line out for each line in."""
    from raynmt.decoding.nbest import output_lines
    from raynmt.decoding.streaming import batch_stream

    _check_outputs(input_file, output)
    render = functools.partial(output_lines, nbest=nbest, beam=beam, length_penalty=length_penalty, tag=tag)
    if actors is not None:
        if output is None:
            raise InputError("--actors writes to a file. Name it with --output.")
        from raynmt.cluster.paths import check_lasting
        from raynmt.cluster.translation import translate_on_actors

        check_lasting(file := Location.of(output))
        with displaying(), _writing(output) as stream:
            for part in translate_on_actors(models, _lines(input_file), file.parent, actors, device, precision, render):
                stream.write(part.encode())
        return
    keep_freed_memory()
    translator, done = api.load(models, device=device, precision=precision), 0
    with displaying(), _writing(output) as stream:
        for batch in batch_stream(_lines(input_file)):
            stream.write("".join(f"{line}\n" for line in render(translator, batch, done)).encode())
            stream.flush()
            done += len(batch)


def evaluate(
    models: Models,
    source: Source,
    reference: Annotated[list[str], typer.Option(help="One or more files of reference translations.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    beam: Beam = None,
    length_penalty: Penalty = None,
    tag: Tag = None,
    tokenize: Annotated[
        str | None, typer.Option(help="sacreBLEU's tokenizer. Default: by the target language.")
    ] = None,
    lowercase: Annotated[bool, typer.Option("--lowercase", help="Ignore case.")] = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Translate a test set, and score it with sacreBLEU."""
    with displaying():
        scores = api.evaluate(
            models,
            source,
            reference,
            beam=beam,
            length_penalty=length_penalty,
            tag=tag,
            tokenize=tokenize,
            lowercase=lowercase,
            device=device,
            precision=precision,
        )
    plain = "BLEU {bleu:.2f}  chrF {chrf:.2f}  perplexity {perplexity:.3f}\n{signature}"
    print(json.dumps(scores) if as_json else plain.format(**scores))


def rescore(
    models: Models,
    source: Source,
    nbest: Annotated[str, typer.Option(help="N-best lists in Moses's format.")],
    weight: Annotated[float, typer.Option(help="The model's share of the score; the list's own has the rest.")] = 0.5,
    tag: Tag = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Print the winner of each sentence's n-best list."""
    with displaying():
        for winner in api.rescore(models, source, nbest, weight=weight, tag=tag, device=device, precision=precision):
            sys.stdout.buffer.write(f"{winner}\n".encode())


def embed(
    model: Model,
    output: Annotated[str, typer.Option(help="The .npy file to write, with a row for each line.")],
    input_file: Input = None,
    plot: Annotated[str | None, typer.Option(help="A picture of the first two principal components.")] = None,
    tag: Tag = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Write each sentence's vector."""
    import numpy as np

    _check_outputs(input_file, output, plot)
    with displaying(), _writing(output) as stream:
        vectors = api.embed(model, list(_lines(input_file)), plot=plot, tag=tag, device=device, precision=precision)
        np.save(stream, vectors)


def import_model(
    name_or_folder: Annotated[
        str, typer.Argument(metavar="NAME_OR_FOLDER", help="A name on the Hugging Face Hub, or a saved model's folder.")
    ],
    out: Annotated[str, typer.Option(help="A new folder.")],
    source_lang: Annotated[str | None, typer.Option(help="Such as en. Default: the model's, if it has one.")] = None,
    target_lang: Annotated[str | None, typer.Option(help="Such as fr. Default: the model's, if it has one.")] = None,
    revision: Annotated[str | None, typer.Option(help="A branch, tag or commit on the Hub.")] = None,
) -> None:
    """Make a model folder from OPUS-MT, M2M100, NLLB, T5, Flan-T5 or MADLAD."""
    with displaying():
        imported = api.import_model(
            name_or_folder, out=out, source_lang=source_lang, target_lang=target_lang, revision=revision
        )
    pair = " to ".join(imported[key] or "any language" for key in ("source_lang", "target_lang"))
    print(f"Imported {imported['name']} into {out}: {pair}, {imported['parameters']:,} parameters.")
    print(f"Licence: {imported['license'] or 'not stated'}. Revision: {imported['revision'] or 'not known'}.")
    print(f"Translate with: {command('translate', out)}")


def export(
    model: Model,
    library: Annotated[str, typer.Option("--format", help="ctranslate2 or transformers.")],
    out: Annotated[str, typer.Option(help="A new folder.")],
    quantization: Annotated[str, typer.Option(help="float32, or int8 for ctranslate2.")] = "float32",
) -> None:
    """Write a Transformer for another library."""
    api.export(model, format=library, out=out, quantization=quantization)
