"""A command's input and output: a file, or a standard stream."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import IO

from raynmt.ownership import check_named_output
from raynmt.storage import Location
from raynmt.text import decode_lines, read_lines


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
def writing(file: str | None) -> Iterator[IO[bytes]]:
    """A file is replaced only when it is complete."""
    if file in (None, "-"):
        yield sys.stdout.buffer
        return
    with Location.of(str(file)).writing() as path, path.open("wb") as stream:
        yield stream
