"""A command's input and output: a file, or a standard stream."""

import contextlib
import io
import sys
from collections.abc import Iterable, Iterator
from typing import BinaryIO, cast

from raynmt.storage.full_disk import NamedWriter
from raynmt.storage.location import Location
from raynmt.storage.ownership import check_named_output
from raynmt.storage.text import decode_lines, read_lines

_STANDARD_OUTPUT = "Standard output"


class _StandardOutput(NamedWriter):
    def fileno(self) -> int:
        return self._stream.fileno()

    def isatty(self) -> bool:
        return self._stream.isatty()


@contextlib.contextmanager
def naming_standard_output() -> Iterator[None]:
    """Within the block, a full disk under standard output gives an error that names it. It is flushed at the end."""
    plain = sys.stdout
    if not isinstance(plain, io.TextIOWrapper):
        yield
        return
    plain.flush()
    named = cast(BinaryIO, _StandardOutput(plain.buffer, _STANDARD_OUTPUT))
    # A summary may quote text that the locale cannot encode.
    text = io.TextIOWrapper(named, plain.encoding, "backslashreplace", None, plain.line_buffering, write_through=True)
    with text, contextlib.redirect_stdout(text):
        yield


def input_lines(file: str | None) -> Iterator[str]:
    # Unbuffered: a thread that waits inside a buffered reader would abort the interpreter's exit.
    stdin = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer) if file in (None, "-") else None
    return decode_lines(stdin, "Standard input") if stdin else read_lines(str(file))


def check_outputs(input_file: str | None, *outputs: str | None, also_read: Iterable[str] = ()) -> None:
    inputs = ["/dev/stdin" if input_file in (None, "-") else str(input_file), *also_read]
    for output in outputs:
        if output not in (None, "-"):
            check_named_output(Location.of(str(output)), inputs)
            inputs.append(str(output))


@contextlib.contextmanager
def writing(file: str | None) -> Iterator[io.BufferedIOBase]:
    """A file is replaced only when it is complete."""
    if file in (None, "-"):
        with NamedWriter(sys.stdout.buffer, _STANDARD_OUTPUT) as named:
            yield named
        return
    output = Location.of(str(file))
    with output.writing() as path, path.open("wb") as stream:
        full_place = output if output.is_local else path.parent  # A remote file is written here first.
        with NamedWriter(stream, full_place) as named:
            yield named
