"""The failures that a command reports without a traceback, and the shell commands that their messages suggest."""

import contextlib
import json
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

OUT_OF_MEMORY = "ran out of memory. Lower train.micro_batch_tokens, or raise parallel.stages or parallel.softmax_shards"
_IS_COMMAND_LINE = ContextVar("is_command_line", default=False)
_MAX_LISTED = 10


class RaynmtError(Exception):
    """A failure whose message says all that the user needs."""

    exit_code = 1


class InputError(RaynmtError):
    """A mistake in a config, an argument or a file. The message names the cause and the cure."""

    exit_code = 2


class DamagedFile(InputError):
    """A file that raynmt stored is missing, or no longer holds what was written."""


class TrainingError(RaynmtError):
    """Training could not go on. The last checkpoint is intact."""


class Interrupted(RaynmtError):
    """A signal ended the run after it had saved."""

    exit_code = 130


@contextlib.contextmanager
def on_command_line() -> Iterator[None]:
    """The `raynmt` command calls the Python API inside this block, so that messages can advise its flags."""
    token = _IS_COMMAND_LINE.set(True)
    try:
        yield
    finally:
        _IS_COMMAND_LINE.reset(token)


def is_command_line() -> bool:
    return _IS_COMMAND_LINE.get()


def listed(names: Iterable[str]) -> str:
    """The first few names, and how many more there are, so that a message stays short with hundreds of them."""
    names = list(names)
    more = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + more


def shell_quote(argument: str) -> str:
    """One argument, for a POSIX shell, or on Windows for both cmd and PowerShell."""
    if sys.platform != "win32":
        return shlex.quote(argument)
    if re.fullmatch(r"[\w+=:./\\-]+", argument):
        return argument
    # The C runtime's rule: backslashes are doubled where a quote follows them, and a quote is escaped.
    return '"' + re.sub(r'(\\*)("|\Z)', lambda match: 2 * match[1] + ('\\"' if match[2] else ""), argument) + '"'


def _single_quoted(match: re.Match[str]) -> str:
    """A JSON string in YAML's single quotes, if they can hold it."""
    text: str = json.loads(match[0])
    return "'" + text.replace("'", "''") + "'" if text.isprintable() else match[0]


def shell_override(key: str, value: object) -> str:
    """The argument that sets a config key, such as `'data.train={"file": "my pairs.csv", "columns": [1, 2]}'`."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    if sys.platform == "win32":  # cmd and PowerShell escape a double quote in different ways, so do without any.
        text = re.sub(r'"(\\.|[^"\\])*"', _single_quoted, text)
    return shell_quote(f"{key}={text}")


def shell_command(*arguments: object) -> str:
    """A `raynmt` command line."""
    return " ".join(shell_quote(str(argument)) for argument in ("raynmt", *arguments))
