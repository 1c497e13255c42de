"""Searching so that no `<unk>` is deleted from a translation.

A published model writes `<unk>` for a letter that it lacks, as t5-small does in `Israël`. Forbidding the token is the
last resort, since the search then looks for another word, and may find `Iran`. Mostly the source has the same word.
"""

import difflib
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import regex

from raynmt.corpus.tokenizer import UNKNOWN_MARK
from raynmt.decoding.generator import Generator, Hypothesis, SearchSettings

_WORD_WITH_A_GAP = regex.compile(rf"(?<![\p{{L}}{UNKNOWN_MARK}])(\p{{L}}*+){UNKNOWN_MARK}(\p{{L}}*+)")
_WORD = regex.compile(r"\p{L}{4,40}")
# The plain spellings of the letters that a vocabulary lacks: a letter without its accent, or a ligature's two.
_PLAIN_SPELLING = regex.compile(r"(?i)oe|ae|ss|[acegilnorstuyz]")
_FEWEST_LETTERS, _SAME_WORD = 3, 0.7


def _folded(word: str) -> str:
    """In lower case and without accents. It keeps its length."""
    return "".join(unicodedata.normalize("NFD", letter)[0].lower()[0] for letter in word)


def _shared_start(first: str, second: str) -> int:
    return next(
        (index for index, both in enumerate(zip(first, second, strict=False)) if both[0] != both[1]),
        min(len(first), len(second)),
    )


def _missing_letters(before: str, after: str, source: str) -> str | None:
    """What the source's form of the word has between `before` and `after`, if the source has that word."""
    before, after, found = _folded(before), _folded(after), []
    for word in _WORD.findall(source) if len(before + after) >= _FEWEST_LETTERS else ():
        folded = _folded(word)
        for gap in _PLAIN_SPELLING.finditer(folded, overlapped=True):
            left, right = folded[: gap.start()], folded[gap.end() :]
            shared = _shared_start(before[::-1], left[::-1]), _shared_start(after, right)
            similarity = (
                difflib.SequenceMatcher(None, before + gap[0] + after, folded).ratio() if sum(shared) > 1 else 0
            )
            if similarity >= _SAME_WORD and (shared[0] or not before + left) and (before or not left):
                found.append((sum(shared), similarity, word[gap.start() : gap.end()]))
    return max(found)[2] if found else None


def spell_out(translation: str, source: str) -> str | None:
    """The translation with letters of the source for each `UNKNOWN_MARK`, or None if the source lacks some."""

    def filled(word: regex.Match[str]) -> str:
        letters = _missing_letters(word[1], word[2], source) or UNKNOWN_MARK
        return word[1] + (letters.lower() if word[1][-1:].islower() else letters) + word[2]

    if UNKNOWN_MARK not in translation:
        return translation
    translation = _WORD_WITH_A_GAP.sub(filled, translation)
    return None if UNKNOWN_MARK in translation else translation


def generate_whole_words(
    generator: Generator, sources: Sequence[str], settings: SearchSettings
) -> dict[str, list[Hypothesis]]:
    """For each source, the `nbest` best hypotheses and then the rest of the beam, none of which has lost a letter."""
    found: dict[str, list[Hypothesis]] = {}
    whole_beam, again = replace(settings, nbest=settings.beam, unknown="mark"), []
    for source, hypotheses in generator.generate(sources, whole_beam).items() if sources else ():
        texts = [spell_out(each.text, source) for each in hypotheses]
        found[source] = [
            replace(each, text=text) for each, text in zip(hypotheses, texts, strict=True) if text is not None
        ]
        again += [source] if None in texts[: settings.nbest] else []
    return found | (generator.generate(again, replace(whole_beam, unknown="forbid")) if again else {})
