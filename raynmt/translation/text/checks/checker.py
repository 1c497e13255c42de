"""Reference-free checks of a translation against its source.

A sentence must keep its characters, numbers, units and names, and must be translated, without loops or large omissions.
A line must also keep its protected spans, its format arguments and its layout.
"""

import functools
import itertools
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import regex

from raynmt.translation.text.checks import names
from raynmt.translation.text.checks.numerals import Numeral, Numerals, match_numerals
from raynmt.translation.text.checks.units import Unit, Units
from raynmt.translation.text.coverage import VocabularyCoverage
from raynmt.translation.text.format_strings import arguments_of
from raynmt.translation.text.glossary import Term
from raynmt.translation.text.preprocessing.layout import marker_of
from raynmt.translation.text.sentence import Sentence
from raynmt.translation.text.spans import BLANK, Span, find_spans
from raynmt.translation.text.words import LETTER, UNSPACED, WORD_MASK, WORD_WITHOUT_PUNCTUATION, fold

WarningKind = Literal[
    "character", "numbers", "unit", "name", "untranslated", "length", "loop", "cut", "span", "layout", "term", "memory",
    "chatter", "language",
]  # fmt: skip

_CAPITALS = regex.compile(r"\p{Lu}{3}")
_DIGIT = regex.compile(r"\d")
_SIGN = regex.compile(rf"[[\p{{Sm}}\p{{So}}\p{{Sc}}\p{{No}}%‰§*@\\^_]--[{WORD_MASK}−]]", regex.V1)
_LETTERS_AROUND = regex.compile(r"(?<![\p{LC}\d])\p{LC}(?:[\p{LC}\d]|(?<=\d)[.,]\d)*")
_LOWER_CASE_WORD = regex.compile(r"(?<![^\s(\"“«\p{Lo}])[\p{Ll}\p{Lo}][\p{Ll}\p{Lo}\p{M}]{2,}")
_BLANK = regex.compile(BLANK)
_REPEATED_PUNCTUATION = regex.compile(rf"([^\w\s{WORD_MASK}])(?:\s?\1){{5}}")
_LONGEST_LOOP = 12  # Words in the phrase that repeats.
_MIN_WORDS_TO_JUDGE = 4
_COPIED_FRACTION = 0.6  # Of the source's bigrams. From here on, a translation counts as untranslated.
_LONGEST_COPY = 8  # Words in lower case, in a row.
_WIDEST_RATIO, _MIN_CHARACTERS_TO_JUDGE = 3, 60
_MAX_NUMERALS = 200  # In a sentence. Matching them takes quadratic time.
_CACHED_SENTENCES = 4096


@dataclass(frozen=True)
class TranslationWarning:
    kind: WarningKind
    message: str


@dataclass(frozen=True)
class Violation:
    """A check that a translation failed, and how to repair it: by masking a `span`, or by requiring a `term`."""

    kind: WarningKind
    message: str
    span: Span | None = None
    term: Term | None = None
    certainty: names.Certainty = "certain"

    @property
    def warning(self) -> TranslationWarning:
        return TranslationWarning(self.kind, self.message)


NO_WORDS = Violation("length", "the translation has no words")


def _repeated_phrase(text: str) -> str | None:
    """A phrase that occurs several times in a row: twice if it has four words or more, and otherwise three times."""
    if punctuation := _REPEATED_PUNCTUATION.search(text):
        return str(punctuation[1])
    words = WORD_WITHOUT_PUNCTUATION.findall(text.lower())
    if len(words) - len(set(words)) < 2:
        return None
    for size in range(1, min(_LONGEST_LOOP, len(words) // 2) + 1):
        needed, run = size if size >= 4 else 2 * size, 0
        for index in range(size, len(words)):
            run = run + 1 if words[index] == words[index - size] else 0
            if run == needed:
                return " ".join(words[index + 1 - size : index + 1])
    return None


def check_loop(source: str, translation: str) -> Violation | None:
    phrase = _repeated_phrase(translation)
    if phrase is None or _repeated_phrase(source):
        return None
    return Violation("loop", f"the translation loops: it repeats {phrase.replace(WORD_MASK, '…')!r}")


def check_has_words(source: str, translation: str) -> Violation | None:
    """A short label, such as `password`, may come back blank or as a full stop, which no ratio of lengths shows."""
    if LETTER.search(source) and not any(each.isalnum() or each == WORD_MASK for each in translation):
        return NO_WORDS
    return None


def check_length(source: str, translation: str) -> Violation | None:
    """Flags only extreme length ratios, and only where both sides are written with spaces, so that they compare."""
    shorter, longer = sorted((len(source), len(translation)))
    if longer < max(_MIN_CHARACTERS_TO_JUDGE, _WIDEST_RATIO * shorter) or UNSPACED.search(source + translation):
        return None
    if len(translation) == shorter:
        return Violation("length", "the translation is far shorter than the source, so it leaves something out")
    return Violation("length", "the translation is far longer than the source, so it makes something up")


def check_translated(source: str, translation: str) -> Violation | None:
    """Flags a copy of the source, by its bigrams: related languages share many words, but few bigrams."""

    def words(text: str) -> list[str]:
        found = _LOWER_CASE_WORD.findall(text)
        return [each for word in found for each in word] if UNSPACED.search(source) else found

    given = words(source)
    if len(given) < _MIN_WORDS_TO_JUDGE or sum(word in translation for word in given) < _MIN_WORDS_TO_JUDGE - 1:
        return None
    pairs = set(itertools.pairwise(words(translation)))
    are_copied = [pair in pairs for pair in itertools.pairwise(given)]
    if sum(are_copied) >= _COPIED_FRACTION * len(are_copied):
        return Violation("untranslated", "most of the text came back untranslated")
    runs = (len(list(run)) for is_copied, run in itertools.groupby(are_copied) if is_copied)
    if max(runs, default=0) >= _LONGEST_COPY and not UNSPACED.search(source):
        return Violation("untranslated", "a part of the text came back untranslated")
    return None


def check_line(source: str, spans: list[Span], kept: Iterable[str], translation: str) -> list[Violation]:
    """Check a whole line. `spans` are the source's, and `kept` the texts that the translation must contain for them."""

    def layout(line: str, found: list[Span]) -> tuple[object, ...]:
        breaks = "".join(_BLANK.sub("", span.text) for span in found if span.kind == "break")
        return line[len(line.rstrip()) :], breaks

    written = find_spans(translation)
    violations = [
        Violation("span", f"the translation lacks {text:.60}")
        for text, count in Counter(kept).items()
        if translation.count(text) < count
    ]
    if arguments_of(written) != arguments_of(spans):
        violations.append(Violation("span", "the translation has other format arguments than the source"))
    if not translation.startswith(marker_of(source)) or layout(translation, written) != layout(source, spans):
        violations.append(Violation("layout", "the translation has other markers, tabs or line breaks than the source"))
    return violations


class Checker:
    """Checks sentences. The languages are base languages, such as `en`, or blank.

    `copies_names` says whether the model copies unknown names. That takes a search, so it is called only when needed.
    """

    def __init__(
        self, source_lang: str, target_lang: str, coverage: VocabularyCoverage, copies_names: Callable[[], bool]
    ) -> None:
        self._source_lang, self._coverage, self._copies_names = source_lang, coverage, copies_names
        self._is_monolingual = bool(source_lang) and source_lang == target_lang
        self._source_numerals, self._target_numerals = Numerals(source_lang), Numerals(target_lang)
        self._source_units, self._target_units = Units(source_lang), Units(target_lang)
        # A sentence is checked once for each hypothesis and each repair, and its names are the same every time.
        self._names_in = functools.lru_cache(_CACHED_SENTENCES)(self._find_names)

    def _find_names(self, text: str, capitals_mean_names: bool) -> list[names.Name]:
        return list(names.find_names(text, capitals_mean_names, self._source_lang, self._coverage))

    def in_target_form(self, quantity: str) -> str:
        return self._source_numerals.rewrite(quantity, self._target_numerals)

    def emphasis(self, sentence: Sentence) -> tuple[Span, ...]:
        """The common words that the sentence has in capitals for emphasis."""
        text = sentence.text
        found = self._names_in(text, True) if _CAPITALS.search(text) else ()
        return tuple(
            Span("word", each.start, each.end, text[each.start : each.end]) for each in found if each.kind == "emphasis"
        )

    def violations(self, sentence: Sentence, translation: str) -> list[Violation]:
        """`sentence` is the original. `translation` has a WORD_MASK for each protected span and each glossary term."""
        source = sentence.text
        for start, end in sentence.term_offsets():  # The glossary decides how these are translated.
            source = source[:start] + WORD_MASK.ljust(end - start) + source[end:]
        violations = (
            list(self._quantities(sentence, source, translation)) if _DIGIT.search(source + translation) else []
        )
        violations += self._characters(source, translation)
        if not source[1:].islower():
            violations += self._names(sentence, source, translation)
        if "<unk>" in translation and "<unk>" not in source:
            violations.append(
                Violation("character", "the translation has <unk> for a word that the model cannot write")
            )
        untranslated = None if self._is_monolingual else check_translated(source, translation)
        length = check_length(source, translation) or check_has_words(source, translation)
        return [*violations, *filter(None, [untranslated, check_loop(source, translation), length])]

    def _characters(self, source: str, translation: str) -> Iterator[Violation]:
        """The symbols, and the letters outside the model's vocabulary, that the translation lacks."""
        unreadable = (each for each in self._coverage.unreadable(source) if each.isalpha())
        letters = [each for each in unreadable if self._coverage.unreadable(each.lower())]
        for character in dict.fromkeys([*_SIGN.findall(source), *sorted(letters)]):
            forms = {character, unicodedata.normalize("NFKC", character) if character >= "\uff00" else character}
            if sum(map(translation.count, forms)) >= source.count(character):
                continue
            unit = self._source_units.of_symbol(character)
            if unit and self._target_units.mentions(translation, unit):
                continue
            for offset in (offset for offset, each in enumerate(source) if each == character):
                span = Span("sign", offset, offset + 1, character) if not character.isalpha() else None
                yield Violation("character", f"the translation lacks {character}", span)

    def _names(self, sentence: Sentence, source: str, translation: str) -> Iterator[Violation]:
        for name in self._names_in(source, sentence.case == "plain"):
            word = source[name.start : name.end]
            core = regex.sub(r"(?<=\p{Lu})s$", "", word)  # NGOs
            is_there = core in translation or (sentence.case == "upper" and fold(core) in fold(translation))
            if is_there or not names.is_same_script(word, translation):
                continue
            if certainty := names.classify_missing(
                name, source, translation, sentence.case == "upper", self._copies_names()
            ):
                span = Span("word", name.start, name.end, word)
                yield Violation("name", f"the translation lacks {word:.60}", span, certainty=certainty)

    def _quantity(self, source: str, numeral: Numeral, unit: Unit | None) -> Span:
        """The span to mask for a number: the number with its unit's symbol, or the word that contains it, as CO2."""
        for word in _LETTERS_AROUND.finditer(source):
            if word.start() < numeral.start < word.end():
                return Span("word", word.start(), word.end(), word[0])
        start, end = numeral.start, numeral.end
        if unit and unit.is_symbol:
            start, end = min(start, unit.start), max(end, unit.end)
        return Span("quantity", start, end, self.in_target_form(source[start:end]))

    def _quantities(self, sentence: Sentence, source: str, translation: str) -> Iterator[Violation]:
        given = list(self._source_numerals.read(source, counterpart=translation))
        written = list(self._target_numerals.read(translation, is_strict=True, counterpart=source))
        for ours, theirs in match_numerals(given[:_MAX_NUMERALS], written[:_MAX_NUMERALS]):
            if ours is None:
                assert theirs is not None
                if self._source_numerals.can_spell and not self._source_numerals.is_spelt(theirs, source):
                    added = translation[theirs.start : theirs.end]
                    yield Violation("numbers", f"the numbers differ: the translation adds {added:.60}")
                continue
            unit, original = self._source_units.beside(source, ours), source[ours.start : ours.end]
            if theirs is None and not self._is_spelt(ours, source, translation):
                message = f"the numbers differ: the translation lacks {original:.60}"
                # Of two equal numbers, either may be the one that is lost.
                for equal in (each for each in given if not each.values.isdisjoint(ours.values)):
                    yield Violation(
                        "numbers", message, self._quantity(source, equal, self._source_units.beside(source, equal))
                    )
            elif unit and not self._keeps_unit(unit, source, translation, theirs):
                message = (
                    f"the translation has lost or changed the unit of {original:.60}, {source[unit.start : unit.end]}"
                )
                if unit.is_symbol:
                    yield Violation("unit", message, self._quantity(source, ours, unit))
                else:
                    wanted = self._target_units.names_for(unit)
                    term = Term(sentence.words_in(unit.start, unit.end), wanted) if wanted else None
                    yield Violation("unit", message, term=term)

    def _is_spelt(self, numeral: Numeral, source: str, translation: str) -> bool:
        """`un` is in most French sentences, so it may stand for the 1 of `1 tablet`, but not of `Annex 1`."""
        after = source[numeral.end : numeral.end + 2].strip(" -")[:1]
        is_label = 1 in numeral.values and not (after.islower() or (after.isalpha() and source.isupper()))
        return not is_label and self._target_numerals.is_spelt(numeral, translation)

    def _keeps_unit(self, unit: Unit, source: str, translation: str, numeral: Numeral | None) -> bool:
        """A unit's symbol must be kept. Its name may be translated freely, but not into another unit's name."""
        other = self._target_units.beside(translation, numeral) if numeral else None
        if other and other.contradicts(unit):
            return False
        may_be_millions = source[unit.start : unit.end] == "m"
        return not unit.is_symbol or may_be_millions or self._target_units.mentions(translation, unit)
