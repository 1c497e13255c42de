"""The commands that score and compare systems."""

import json
from typing import Annotated

import typer

from raynmt.api import evaluating as api
from raynmt.cli.console import displaying
from raynmt.cli.options import Beam, Device, Models, Penalty, Precision, Source, Tag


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


def report(
    folders: Annotated[list[str], typer.Argument(metavar="FOLDER...", help="Run folders or sweep folders.")],
    out: Annotated[str, typer.Option(help="The HTML file to write.")],
) -> None:
    """Say on one page whether a curriculum, or any other change, helped."""
    with displaying():
        print(api.report(folders, out=out))
