"""Splitting text into the words that are aligned, matched against a glossary and given their case."""

import regex

# Preprocessing puts one of these characters in the place of each protected span. Unicode reserves them for such use.
SLOT = "\ufffc"
"""Stands for a span that is a word of its sentence, such as a placeholder."""
MARK = "\ufff9"
"""Stands for a span that lies between words, such as a tag or an emoji."""

UNSPACED_SCRIPTS = r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_RUN = rf"[\w--{UNSPACED_SCRIPTS}]++"
WORD = regex.compile(rf"{_RUN}(?:-{_RUN})*+|{SLOT}|\S\p{{M}}*+", regex.V1)
"""A word with its hyphens, or a punctuation mark. In a script without spaces, each character counts as a word."""
LETTER = regex.compile(r"\p{L}")
UNSPACED = regex.compile(UNSPACED_SCRIPTS)
LATIN = regex.compile(r"\p{Latin}")


def split_words(text: str) -> list[str]:
    return list(WORD.findall(text))


def is_punctuation(word: str) -> bool:
    return not word[0].isalnum() and word != SLOT


def fold(word: str) -> str:
    """The form in which words are compared: without case, and with one kind of apostrophe."""
    return word.casefold().replace("’", "'")


def find_phrase(words: list[str], phrase: list[str]) -> list[range]:
    """Where `phrase` stands among `words`, from left to right and without overlaps."""
    found: list[range] = []
    for start, word in enumerate(words):
        is_free = not found or start >= found[-1].stop
        if is_free and word == phrase[0] and words[start : start + len(phrase)] == phrase:
            found.append(range(start, start + len(phrase)))
    return found
