"""The commands that import and export models."""

import re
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
    prompt: Annotated[
        str | None,
        typer.Option(
            metavar="TEMPLATE",
            help="A language model's prompt, with {source}, and perhaps {source_language} and {target_language}. "
            "\\n is a line feed. Default: the model's own, or a general one.",
        ),
    ] = None,
    chat: Annotated[
        bool | None,
        typer.Option(
            "--chat/--no-chat",
            help="Whether the prompt is the user's turn in the model's chat template. "
            "Default: no for a --prompt, and otherwise as the model was trained.",
        ),
    ] = None,
) -> None:
    """Import a pretrained model: OPUS-MT, M2M100, NLLB, T5, MADLAD, or a Llama, Mistral, Qwen, Gemma or Hunyuan."""
    if prompt is not None:  # A shell passes \n on as two characters.
        prompt = re.sub(r"\\([n\\])", lambda escape: "\n" if escape[1] == "n" else "\\", prompt)
    with displaying():
        imported = api.import_model(
            name_or_folder,
            out=out,
            source_lang=source_lang,
            target_lang=target_lang,
            revision=revision,
            prompt=prompt,
            chat=chat,
        )
    pair = " to ".join(imported[key] or "any language" for key in ("source_lang", "target_lang"))
    print(f"Imported {imported['name']} into {out}: {pair}, {imported['parameters']:,} parameters.")
    print(f"Licence: {imported['license'] or 'not stated'}. Revision: {imported['revision'] or 'not known'}.")
    if imported["prompt"] is not None:
        _print_prompt("Its prompt's template" if imported["needs_languages"] else "The model reads", imported["prompt"])
    if imported["needs_languages"]:
        print(f"Translate with: {shell_command('translate', out)} --source-lang CODE --target-lang CODE")
    else:
        print(f"Translate with: {shell_command('translate', out)}")


def _print_prompt(title: str, prompt: str) -> None:
    """Each line is a Python string, so that spaces and line feeds show, and no template can control the terminal."""
    print(f"{title}:", *(f"    {line!r}" for line in prompt.splitlines(keepends=True)), sep="\n")


def export(
    model: Model,
    library: Annotated[str, typer.Option("--format", help="transformers, ctranslate2, or peft for an adapter alone.")],
    out: Annotated[str, typer.Option(help="A new folder.")],
    quantization: Annotated[
        str | None,
        typer.Option(
            help="float32; int8 for ctranslate2; bfloat16 or float16 for a language model. Default: no rounding."
        ),
    ] = None,
    source_lang: Annotated[str | None, typer.Option(help="Export one direction of a multilingual model.")] = None,
    target_lang: Annotated[str | None, typer.Option(help="Default: every direction that it was trained on.")] = None,
) -> None:
    """Export a Transformer to transformers or CTranslate2, or its LoRA adapter to PEFT."""
    with displaying():
        exported = api.export(
            model, format=library, out=out, quantization=quantization, source_lang=source_lang, target_lang=target_lang
        )
    print(f"Exported {model} into {out}, for {library}, in {exported['quantization']}.")
    if exported["directions"]:
        print(f"It has {len(exported['directions']):,} directions. directions.json says how to ask for each.")
    if exported["prompt"] is not None:
        _print_prompt("It needs this prompt, which is also in prompt.json", exported["prompt"])
