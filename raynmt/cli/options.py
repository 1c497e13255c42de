"""The arguments and options that several commands share."""

from typing import Annotated

import typer

Models = Annotated[
    list[str], typer.Argument(metavar="MODEL...", help="Model or run folders. Several form an ensemble.")
]
Model = Annotated[str, typer.Argument(metavar="MODEL", help="A model folder or a run folder.")]
Source = Annotated[str, typer.Option(help="The source text.")]
Input = Annotated[str | None, typer.Option("--input", help="The text to read. Default: standard input.")]
Beam = Annotated[int | None, typer.Option(min=1, help="The beam size. Default: the model's.")]
Penalty = Annotated[float | None, typer.Option(min=0, help="Length normalisation: the exponent of the length.")]
Tag = Annotated[str | None, typer.Option(help="A tag that the model was trained with.")]
SourceLanguage = Annotated[
    str | None, typer.Option(help="Such as en. Default: the model's, or the only one that goes with the target.")
]
TargetLanguage = Annotated[
    str | None, typer.Option(help="Such as fr. Default: the model's, or the only one that goes with the source.")
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[str, typer.Option(help="auto (float32 on a CPU), bfloat16, float32 or float64.")]
