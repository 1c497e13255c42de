"""Searching so that no `<unk>` is deleted from a translation.

A published model generates `<unk>` for a letter that it lacks, as t5-small does in `Israël`. Banning the token is the
last resort, since the search then looks for another word, and may find `Iran`. So the letter gets a plain spelling:
that of the same word in the source, or else the one that the model finds likeliest.
"""

import difflib
import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace

import regex

from raynmt.translation.search.alignment import score_tokens
from raynmt.translation.search.generator import Generator, Hypothesis, SearchSettings
from raynmt.vocab.tokenizer import UNKNOWN_MARK

_WORD_WITH_A_GAP = regex.compile(rf"(?<![\p{{L}}{UNKNOWN_MARK}])(\p{{L}}*+){UNKNOWN_MARK}(\p{{L}}*+)")
_WORD = regex.compile(r"\p{L}{4,40}")
# The plain spellings of the letters that a vocabulary lacks: a letter without its accent, or a ligature's two.
_PLAIN_SPELLING = regex.compile(r"(?i)oe|ae|ss|[acegilnorstuyz]")
_GAP_FOR_A_LETTER = regex.compile(
    rf"(?:(?P<start>(?<=^[\W\d]{{0,3}}|[.!?:«“]\s?))(?=.\s?\p{{Latin}})|(?<=\p{{Latin}})|(?=.\p{{Latin}})){UNKNOWN_MARK}"
)
_LETTERS_TO_GUESS = ("a", "c", "e", "i", "o", "oe", "u")
_MAX_GAPS = 3
_MIN_LETTERS, _SAME_WORD = 3, 0.7


def _folded(word: str) -> str:
    """The word in lower case and without accents, at the same length."""
    return "".join(unicodedata.normalize("NFD", letter)[0].lower()[0] for letter in word)


def _shared_start(first: str, second: str) -> int:
    return next(
        (index for index, both in enumerate(zip(first, second, strict=False)) if both[0] != both[1]),
        min(len(first), len(second)),
    )


def _missing_letters(before: str, after: str, source: str) -> str | None:
    """What the source's form of the word has between `before` and `after`, if the source has that word."""
    before, after, found = _folded(before), _folded(after), []
    for word in _WORD.findall(source) if len(before + after) >= _MIN_LETTERS else ():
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


def spell_out(translation: str, source: str) -> str:
    """The translation with letters for each `UNKNOWN_MARK` that stands in a word which the source has too."""

    def filled(word: regex.Match[str]) -> str:
        letters = _missing_letters(word[1], word[2], source) or UNKNOWN_MARK
        return word[1] + (letters.lower() if word[1][-1:].islower() else letters) + word[2]

    return _WORD_WITH_A_GAP.sub(filled, translation) if UNKNOWN_MARK in translation else translation


def _guesses(translation: str) -> list[str]:
    """The translation with each candidate letter in its first gap. Empty if the gap may not be a letter."""
    gap = _GAP_FOR_A_LETTER.search(translation)
    if gap is None or gap.end() - 1 != translation.index(UNKNOWN_MARK) or translation.count(UNKNOWN_MARK) > _MAX_GAPS:
        return []
    letters = (each.capitalize() if gap["start"] is not None else each for each in _LETTERS_TO_GUESS)
    return [translation.replace(UNKNOWN_MARK, each, 1) for each in letters]


def _guess_letters(generator: Generator, pairs: list[tuple[str, str]], tag: str | None) -> list[str]:
    """For each source and its translation, the translation with the likeliest letter in each gap in turn."""
    texts = [translation for _, translation in pairs]
    while guesses := [(row, each) for row, text in enumerate(texts) for each in _guesses(text)]:
        targets = generator.target.encode([each.replace(UNKNOWN_MARK, "") for _, each in guesses])
        scores = score_tokens(generator, [pairs[row][0] for row, _ in guesses], targets, tag)
        for _, (row, text) in sorted(zip((each.sum() for each in scores), guesses, strict=True)):
            texts[row] = text  # The likeliest comes last.
    return texts


def _spelt_out(beam: Iterator[Hypothesis], source: str) -> Iterator[Hypothesis]:
    return (replace(each, text=spell_out(each.text, source)) for each in beam)


def generate_whole_words(
    generator: Generator, sources: Sequence[str], settings: SearchSettings
) -> dict[str, Iterator[Hypothesis]]:
    """For each source, the hypotheses of its whole beam that have lost no letter, best first.

    Letters are guessed only in the `nbest` best. The others are decoded to text only when they are consumed.
    """
    whole_beam = replace(settings, nbest=settings.beam, unknown="mark")
    beams = generator.generate_lazily(sources, whole_beam) if sources else {}
    if not generator.target.deletes_unknown:
        return beams
    beams = {source: _spelt_out(beam, source) for source, beam in beams.items()}
    best = {source: list(itertools.islice(beam, settings.nbest)) for source, beam in beams.items()}
    gapped = [
        (source, rank)
        for source, hypotheses in best.items()
        for rank, each in enumerate(hypotheses)
        if UNKNOWN_MARK in each.text
    ]
    guessed = _guess_letters(generator, [(source, best[source][rank].text) for source, rank in gapped], settings.tag)
    for (source, rank), text in zip(gapped, guessed, strict=True):
        best[source][rank] = replace(best[source][rank], text=text)
    for source, rest in beams.items():
        beams[source] = (each for each in itertools.chain(best[source], rest) if UNKNOWN_MARK not in each.text)
    again = [source for (source, _), text in zip(gapped, guessed, strict=True) if UNKNOWN_MARK in text]
    return beams | (generator.generate_lazily(again, replace(whole_beam, unknown="forbid")) if again else {})
