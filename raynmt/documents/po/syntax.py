"""The syntax of a PO file. polib and Babel forget where an entry stood and how it was wrapped, so neither serves."""

import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from raynmt.data.formats.po import STATEMENT
from raynmt.errors import InputError

WIDTH = 79
_LINE = re.compile(r"[^\r\n]+")
_ESCAPE = re.compile(r"((?:\\[0-7]{1,3}|\\x[0-9a-fA-F]{2})+)|\\(.)")
_CHARACTERS = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True))
_ESCAPES = str.maketrans({character: f"\\{letter}" for letter, character in _CHARACTERS.items()})
_FOLLOWERS = {None: ("msgctxt", "msgid"), "msgctxt": ("msgid",), "msgid": ("msgid_plural", "msgstr")}


@dataclass
class Field:
    """A keyword with its string, or a comment. The range runs from its first line's start to its last line's end."""

    start: int
    end: int
    value: str


@dataclass
class Entry:
    start: int
    comments: list[Field] = field(default_factory=list)
    fields: dict[str, Field] = field(default_factory=dict)

    @property
    def flags(self) -> list[str]:
        lines = (each.value[2:] for each in self.comments if each.value.startswith("#,"))
        return [flag for line in lines for flag in re.split(r"[,\s]+", line) if flag]

    @property
    def targets(self) -> list[Field]:
        return [each for keyword, each in self.fields.items() if keyword.startswith("msgstr")]

    @property
    def is_header(self) -> bool:
        return not self.fields["msgid"].value and "msgctxt" not in self.fields and "msgstr" in self.fields


def _unescape(string: str, encoding: str) -> str:
    def character(found: re.Match[str]) -> str:
        if found[1] is None:
            return _CHARACTERS[found[2]]
        codes = found[1].split("\\")[1:]
        return bytes(int(code[1:], 16) if code[0] == "x" else int(code, 8) for code in codes).decode(encoding)

    return _ESCAPE.sub(character, string)


def _expected(entry: Entry) -> tuple[str, ...]:
    """The keywords that may come next in this entry."""
    last = next(reversed(entry.fields), None)
    return _FOLLOWERS.get(last) or (() if last == "msgstr" else (f"msgstr[{len(entry.targets)}]",))


def read_entries(text: str, encoding: str, error: Callable[[int, str], InputError]) -> Iterator[Entry]:
    """The entries that are not obsolete. `error` makes the error for an offset."""
    entry: Entry | None = None
    for found in _LINE.finditer(text):
        if not (line := found[0].strip()):
            continue
        statement = STATEMENT.fullmatch(line)
        if statement is None and not line.startswith("#"):
            raise error(found.start(), "expected a PO keyword and a whole quoted string. Fix it there.")
        keyword = statement[1] if statement else "#"
        if entry and entry.targets and keyword in ("#", "msgctxt", "msgid"):
            yield entry
            entry = None
        entry = entry or Entry(found.start())
        if (keyword or not entry.fields) and keyword not in _expected(entry) and (statement or entry.fields):
            raise error(found.start(), f"expected {' or '.join(_expected(entry)) or 'the next entry'}. Fix it there.")
        if statement is None:
            entry.comments.append(Field(*found.span(), line))
            entry = None if line.startswith("#~") else entry
            continue
        try:
            value = _unescape(statement[2][1:-1], encoding)
        except (LookupError, ValueError):
            raise error(found.start(), "this string has an escape that is not valid. Fix it there.") from None
        if keyword:
            entry.fields[keyword] = Field(*found.span(), value)
        else:
            last = next(reversed(entry.fields.values()))
            last.end, last.value = found.end(), last.value + value
    if entry and entry.targets:
        yield entry
    elif entry and entry.fields:
        raise error(len(text.rstrip()), "the file ends before this entry's msgstr. Export it again.")


def format_field(keyword: str, value: str, is_wrapped: bool = True) -> list[str]:
    """The lines of a keyword with its string, broken after each `\\n` and at spaces, as gettext breaks them."""
    lines = [line.translate(_ESCAPES) for line in re.findall(r"[^\n]*\n|[^\n]+", value)] or [""]
    if len(lines) == 1 and (not is_wrapped or len(f'{keyword} "{lines[0]}"') <= WIDTH):
        return [f'{keyword} "{lines[0]}"']
    if is_wrapped:
        wrapper = textwrap.TextWrapper(WIDTH - 2, drop_whitespace=False, break_long_words=False)
        wrapper.wordsep_re = re.compile(r"(?<= )(?! )")  # A space stays at the end of its line.
        lines = [part for line in lines for part in wrapper.wrap(line)]
    return [f'{keyword} ""', *(f'"{line}"' for line in lines)]
