"""Commands and overrides for messages, quoted so that they work when pasted into a shell."""

import json
import re
import shlex
import sys


def quote(argument: str) -> str:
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


def override(key: str, value: object) -> str:
    """The argument that sets a config key, such as `'data.train={"file": "my pairs.csv", "columns": [1, 2]}'`."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    if sys.platform == "win32":  # cmd and PowerShell escape a double quote in different ways, so do without any.
        text = re.sub(r'"(\\.|[^"\\])*"', _single_quoted, text)
    return quote(f"{key}={text}")


def command(*arguments: object) -> str:
    """A `raynmt` command line."""
    return " ".join(quote(str(argument)) for argument in ("raynmt", *arguments))
