"""The `raynmt` command."""

import contextlib
import errno
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from importlib import metadata
from typing import Annotated, NoReturn

import typer

from raynmt.cli import evaluating, models, serving, status, training, translating
from raynmt.cli.streams import naming_standard_output
from raynmt.devices.garbage import collect_less_often
from raynmt.errors import Interrupted, RaynmtError, on_command_line
from raynmt.storage.full_disk import failed_path, is_full_disk

app = typer.Typer(
    help="Train neural machine translation models on Ray, and use them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(training.check)
app.command()(training.prepare)
app.command()(training.inspect)
app.command()(training.train)
app.command()(training.sweep)
app.command()(status.status)
app.command()(status.track)
app.command()(translating.translate)
app.command()(serving.serve)
app.command()(translating.rescore)
app.command()(translating.embed)
app.command()(evaluating.evaluate)
app.command()(evaluating.report)
app.command("import")(models.import_model)
app.command()(models.export)

_LIST_OPTIONS = {"evaluate": ("--reference", "--hypotheses", "--test-set", "--output"), "report": ("--test-set",)}


def _print_version(is_given: bool) -> None:
    if not is_given:
        return
    try:
        print("raynmt", metadata.version("raynmt"))
    except metadata.PackageNotFoundError:  # As in a Ray job, which runs a copy of the checkout.
        print("raynmt (run from source, not installed)")
    raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Typer takes the options that come before a command from this signature."""


def _spread_lists(arguments: Sequence[str]) -> list[str]:
    """`--reference a b` -> `--reference a --reference b`, since a Typer option takes a fixed number of values.

    A list ends at the next option, or at a folder, which is a model or a run.
    """
    list_options = _LIST_OPTIONS.get(arguments[0], ()) if arguments else ()
    spread: list[str] = []
    option = None  # The option whose values are being read.
    for argument in arguments:
        if argument.startswith("-"):
            name = argument.partition("=")[0]
            option = name if name in list_options else None
        elif option and spread[-1] != option:
            if os.path.isdir(argument):
                option = None
            else:
                spread.append(option)
        spread.append(argument)
    return spread


def _describe(error: OSError) -> str:
    path = failed_path(error) if is_full_disk(error) else error.filename
    cause = f"{path}: {error.strerror}" if path and error.strerror else str(error)
    return cause + (". Make room, and run this again." if is_full_disk(error) else "")


@contextlib.contextmanager
def _ending_as_on_ctrl_c() -> Iterator[None]:
    """SIGTERM, a closed terminal or a scheduler's SIGUSR1 would end the process at once, and leave temporary files."""
    names = ("SIGTERM", "SIGHUP", "SIGUSR1") if threading.current_thread() is threading.main_thread() else ()
    with contextlib.ExitStack() as stack:
        for number in (getattr(signal, name) for name in names if hasattr(signal, name)):
            if signal.getsignal(number) is signal.SIG_DFL:  # Under nohup, SIGHUP stays ignored.
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield


def _fail(message: str, exit_code: int) -> NoReturn:
    with contextlib.suppress(OSError):
        if message:
            print(message, file=sys.stderr)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # The interpreter would try again at its exit.
    sys.exit(exit_code)


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:  # The process is this command's own.
        collect_less_often()
    try:
        with on_command_line(), naming_standard_output(), _ending_as_on_ctrl_c():
            app(_spread_lists(sys.argv[1:] if arguments is None else arguments), prog_name="raynmt")
    except Interrupted as error:
        _fail(str(error), error.exit_code)
    except RaynmtError as error:
        _fail(f"Error: {error}", error.exit_code)
    except BrokenPipeError:
        _fail("", 1)  # The reader has closed the pipe, as `head` does.
    except OSError as error:
        is_mistake = isinstance(error, PermissionError | IsADirectoryError | NotADirectoryError | FileExistsError)
        _fail(f"Error: {_describe(error)}", 2 if is_mistake or error.errno == errno.ENAMETOOLONG else 1)
