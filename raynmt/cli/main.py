"""The `raynmt` command."""

import errno
import io
import os
import sys
from collections.abc import Sequence

import typer

from raynmt.cli import training, using
from raynmt.errors import RaynmtError

app = typer.Typer(
    help="Train neural machine translation models on Ray, and use them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(training.prepare, training.train, training.sweep, training.report),
    *(using.translate, using.evaluate, using.rescore, using.embed, using.export),
):
    app.command()(command)


def _repeat_reference(arguments: Sequence[str]) -> list[str]:
    """`--reference a b` -> `--reference a --reference b`, since a Typer option takes a fixed number of values."""
    spread: list[str] = []
    for argument in arguments:
        if spread[-2:-1] == ["--reference"] and not argument.startswith("-") and not os.path.isdir(argument):
            spread.append("--reference")
        spread.append(argument)
    return spread


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A summary may quote text that the locale cannot spell.
    try:
        app(_repeat_reference(sys.argv[1:] if arguments is None else arguments), prog_name="raynmt")
    except RaynmtError as error:
        print(f"Error: {error}" if error.exit_code < 128 else error, file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        cure = ". Make room, and run this again." if error.errno == errno.ENOSPC else ""
        print(f"Error: {error}{cure}", file=sys.stderr)
        sys.exit(
            2 if isinstance(error, PermissionError | IsADirectoryError | NotADirectoryError | FileExistsError) else 1
        )
