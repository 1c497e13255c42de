"""Words and whitespace: splitting text into the units that are aligned, matched against a glossary and truecased."""

import re

import regex

# Preprocessing replaces each protected span with one of these characters, which Unicode reserves for such use.
WORD_MASK = "\ufffc"
"""Replaces a span that is a word of its sentence, such as a URL or a variable."""
INLINE_MASK = "\ufff9"
"""Replaces an inline element: a span that lies between words, such as a tag or an emoji."""

APOSTROPHES = ("'", "’")
CLAUSE_ENDS = tuple(",.!?。，")

UNSPACED_SCRIPTS = r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_RUN = rf"[\w--{UNSPACED_SCRIPTS}]++"
_SPACED_WORD = rf"{_RUN}(?:-{_RUN})*+|{WORD_MASK}"
WORD = regex.compile(rf"{_SPACED_WORD}|\S\p{{M}}*+", regex.V1)
"""A word with its hyphens, or a punctuation mark. In a script without spaces, each character counts as a word."""
WORD_WITHOUT_PUNCTUATION = regex.compile(rf"{_SPACED_WORD}|{UNSPACED_SCRIPTS}\p{{M}}*+", regex.V1)
LETTER = regex.compile(r"\p{L}")
UNSPACED = regex.compile(UNSPACED_SCRIPTS)
LATIN = regex.compile(r"\p{Latin}")

_INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u2060\ufeff]")  # Not the joiners, which spell Persian and Hindi.
_ODD_SPACES = re.compile(r"\s{2,}|[^\S ]")
NO_BREAK_SPACES = "\xa0\u202f"
_NO_BREAK_AFTER, _NO_BREAK_BEFORE = "«", ";:!?»%€$"


def split_words(text: str) -> list[str]:
    return list(WORD.findall(text))


def is_punctuation(word: str) -> bool:
    return not word[0].isalnum() and word != WORD_MASK


def fold(word: str) -> str:
    """The form in which words are compared: without case, and with one kind of apostrophe."""
    return word.casefold().replace("’", "'")


def find_phrase(words: list[str], phrase: list[str]) -> list[range]:
    """The occurrences of `phrase` in `words`, from left to right and without overlaps."""
    found: list[range] = []
    for start, word in enumerate(words):
        is_free = not found or start >= found[-1].stop
        if is_free and word == phrase[0] and words[start : start + len(phrase)] == phrase:
            found.append(range(start, start + len(phrase)))
    return found


def clean_spaces(text: str, known_spaces: str = "") -> str:
    """Remove invisible characters, and replace each run of whitespace with one plain space.

    `known_spaces` are the no-break spaces that the model has a token for. They are kept where French typography
    requires them, since the model's training corpus had them there too.
    """
    if text.isprintable() and "  " not in text:
        return text.strip()
    text = _INVISIBLE.sub("", text).strip()

    def replace(space: re.Match[str]) -> str:
        before, after = text[space.start() - 1], text[space.end()]
        is_typographic = before in _NO_BREAK_AFTER or after in _NO_BREAK_BEFORE or (before + after).isdigit()
        return space[0] if is_typographic and len(space[0]) == 1 and space[0] in known_spaces else " "

    return _ODD_SPACES.sub(replace, text)
