"""Turning odd spaces and invisible characters into what a model was trained on."""

import re

_INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u2060\ufeff]")  # Not the joiners, which spell Persian and Hindi.
_ODD_SPACES = re.compile(r"\s{2,}|[^\S ]")
NO_BREAK_SPACES = "\xa0\u202f"
_NO_BREAK_AFTER, _NO_BREAK_BEFORE = "«", ";:!?»%€$"


def clean_spaces(text: str, known_spaces: str = "") -> str:
    """Make each run of spaces one plain space.

    `known_spaces` are the no-break spaces that the model has a token for. Those stay where French typography wants
    them, since the model's corpus had them there too.
    """
    if text.isprintable() and "  " not in text:
        return text.strip()
    text = _INVISIBLE.sub("", text).strip()

    def replace(space: re.Match[str]) -> str:
        before, after = text[space.start() - 1], text[space.end()]
        is_typographic = before in _NO_BREAK_AFTER or after in _NO_BREAK_BEFORE or (before + after).isdigit()
        return space[0] if is_typographic and len(space[0]) == 1 and space[0] in known_spaces else " "

    return _ODD_SPACES.sub(replace, text)
