"""The command `serve`."""

from typing import Annotated

import typer

from raynmt.cli.console import displaying
from raynmt.cli.options import Beam, Device, Penalty, Precision
from raynmt.commands import api
from raynmt.devices.allocator import keep_freed_memory


def serve(
    models: Annotated[
        list[str], typer.Argument(metavar="MODEL...", help="Model or run folders. A request's languages choose one.")
    ],
    host: Annotated[str, typer.Option(help="Any address but loopback needs a key in RAYNMT_API_KEY.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = 5000,
    memory: Annotated[
        str | None, typer.Option(help="A translation memory. What is added to it counts without a restart.")
    ] = None,
    glossary: Annotated[str | None, typer.Option(help="Source and target terms, for every request.")] = None,
    glossary_folder: Annotated[
        str | None, typer.Option(help="Keeps the glossaries that clients upload. Default: in the user's data folder.")
    ] = None,
    actors: Annotated[
        int | None, typer.Option(min=0, help="Autoscale up to this many Ray Serve replicas; 0 fills the cluster.")
    ] = None,
    source_lang: Annotated[str | None, typer.Option(help="Serve only this source language.")] = None,
    target_lang: Annotated[str | None, typer.Option(help="Serve only this target language.")] = None,
    tag: Annotated[str | None, typer.Option(help="Serve only this tag of the models.")] = None,
    beam: Beam = None,
    length_penalty: Penalty = None,
    device: Device = "auto",
    precision: Precision = "auto",
    max_request_bytes: Annotated[int, typer.Option(min=1, help="A larger request is refused.")] = 2**17,
    max_queue: Annotated[int, typer.Option(min=1, help="The requests that may wait. More are refused.")] = 256,
) -> None:
    """Serve models to LibreTranslate's and DeepL's clients."""
    keep_freed_memory()
    with displaying():
        api.serve(
            models,
            host=host,
            port=port,
            memory=memory,
            glossary=glossary,
            glossary_folder=glossary_folder,
            actors=actors,
            source_lang=source_lang,
            target_lang=target_lang,
            tag=tag,
            beam=beam,
            length_penalty=length_penalty,
            device=device,
            precision=precision,
            max_request_bytes=max_request_bytes,
            max_queue=max_queue,
        )
