"""The commands that import and export models."""

from typing import Annotated

import typer

from raynmt.cli.console import displaying
from raynmt.cli.options import Model
from raynmt.commands import api
from raynmt.errors import shell_command


def import_model(
    name_or_folder: Annotated[
        str, typer.Argument(metavar="NAME_OR_FOLDER", help="A name on the Hugging Face Hub, or a saved model's folder.")
    ],
    out: Annotated[str, typer.Option(help="A new folder.")],
    source_lang: Annotated[str | None, typer.Option(help="Such as en. Default: the model's, if it has one.")] = None,
    target_lang: Annotated[str | None, typer.Option(help="Such as fr. Default: the model's, if it has one.")] = None,
    revision: Annotated[str | None, typer.Option(help="A branch, tag or commit on the Hub.")] = None,
) -> None:
    """Import a pretrained model. It may be OPUS-MT, M2M100, NLLB, T5, Flan-T5 or MADLAD."""
    with displaying():
        imported = api.import_model(
            name_or_folder, out=out, source_lang=source_lang, target_lang=target_lang, revision=revision
        )
    pair = " to ".join(imported[key] or "any language" for key in ("source_lang", "target_lang"))
    print(f"Imported {imported['name']} into {out}: {pair}, {imported['parameters']:,} parameters.")
    print(f"Licence: {imported['license'] or 'not stated'}. Revision: {imported['revision'] or 'not known'}.")
    print(f"Translate with: {shell_command('translate', out)}")


def export(
    model: Model,
    library: Annotated[str, typer.Option("--format", help="ctranslate2 or transformers.")],
    out: Annotated[str, typer.Option(help="A new folder.")],
    quantization: Annotated[str, typer.Option(help="float32, or int8 for ctranslate2.")] = "float32",
) -> None:
    """Export a Transformer to CTranslate2 or transformers."""
    with displaying():
        api.export(model, format=library, out=out, quantization=quantization)
    print(f"Exported {model} into {out}, for {library}, in {quantization}.")
