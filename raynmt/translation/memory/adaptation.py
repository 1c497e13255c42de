"""Reusing a unit's translation for a text that differs from its source only in numbers, placeholders or tags.

No model looks at the result, so this gives up wherever the words around a value might have to change with it, or
where it is not certain which value of the translation is which. The unit then steers the model, as any near match does.
"""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

import regex

from raynmt.translation.memory.match import Unit
from raynmt.translation.text import format_strings
from raynmt.translation.text.checks.numerals import DIGITS, Numerals, locale_of
from raynmt.translation.text.preprocessing.masking import role_and_name
from raynmt.translation.text.spans import Span, find_spans
from raynmt.translation.text.words import UNSPACED_SCRIPTS

_REPLACEABLE = ("variable", "url", "email", "path", "code", "name", "literal", "tag")
_NUMBER = regex.compile(DIGITS)
_NOT_A_DIGIT = regex.compile(r"\D")
_PLAIN_TAG = regex.compile(r"<[^<>]*>|\[|\]\(\S*\)")
_TEXT_ATTRIBUTE = regex.compile(r"(?i)\s(?:alt|title|placeholder|value|label|summary|content|aria-[\w-]+)\s*=")
_LETTER = rf"[\p{{L}}--{UNSPACED_SCRIPTS}]"
# An article or an ending that depends on how the value is spoken: `an 8`, `l'11`, `1er`, `5'te`, `3-as`, `2:n`.
_DEPENDS_BEFORE = regex.compile(rf"(?r)(?:{_LETTER}['’]?)$", regex.V1)
_DEPENDS_AFTER = regex.compile(rf"['’:-]?{_LETTER}|[ºª]", regex.V1)
_SOUND_DEPENDENT = {
    "en": "an?",
    "hu": "az?",
    "fr": "de|le|la|que|ce|cet",
    "it": "il|lo|la|i|gli|un[oa]?|[dns]?[aeu]l(?:l[oa])?",
    "ca": "el|la|de",
    "es": "[yeou]",
}
"""Words that change with the first sound of the next one."""
_TWELVE_HOURS = regex.compile(r"(?i)\d\s?[ap]\.?\s?m\b")
_MANY_PLURALS = (
    "ar",
    "cs",
    "cy",
    "fr",
    "he",
    "lt",
    "lv",
    "pl",
    "ro",
    "ru",
    "sl",
)  # For a model that names no language.


@dataclass(frozen=True)
class _Template:
    """A text, split at its values. `frame` has the text before each of `values`, and after the last."""

    frame: tuple[str, ...]
    values: tuple[Span, ...]

    @classmethod
    def of(cls, text: str) -> "_Template":
        spans = find_spans(text)
        values, done = [span for span in spans if span.kind in _REPLACEABLE], 0
        for span in [*spans, Span("break", len(text), len(text), "")]:
            numbers = _NUMBER.finditer(text, done, span.start)
            values += [Span("quantity", found.start(), found.end(), found[0]) for found in numbers]
            done = span.end
        values.sort(key=lambda span: span.start)
        edges = [0, *(edge for span in values for edge in (span.start, span.end)), len(text)]
        return cls(tuple(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)), tuple(values))


def _identity(value: Span) -> str:
    """What shows that a value of the translation is one of the source. A number's separators may differ."""
    return _NOT_A_DIGIT.sub("", value.text) if value.kind == "quantity" else value.text


def _shape(number: str) -> tuple[list[str], list[bool]]:
    """A number's separators, and whether three digits follow each, which tells `1,500` from `1,5`."""
    return _NOT_A_DIGIT.findall(number), [len(group) == 3 for group in _NOT_A_DIGIT.split(number)[1:]]


def _numbered(text: str) -> str:
    """The text with its format arguments numbered, so that two that are both `%s` can be told apart."""
    return format_strings.number_arguments(text, find_spans(text))


def _tags_pair_alike(old: Sequence[Span], new: Sequence[Span]) -> bool:
    """Whether each old tag has the role of the new one at its place, and tags with one name still have one name."""
    pairs = [(role_and_name(a), role_and_name(b)) for a, b in zip(old, new, strict=True) if a.kind == "tag"]
    paired_names = {(before[1], after[1]) for before, after in pairs if before[0] != "point"}
    is_consistent = len(paired_names) == len({before for before, _ in paired_names})
    return is_consistent and all(before[0] == after[0] for before, after in pairs)


class Adapter:
    """The languages are base languages, such as `en`, or blank."""

    def __init__(self, source_lang: str, target_lang: str) -> None:
        self._source_numerals, self._target_numerals = Numerals(source_lang), Numerals(target_lang)
        own = locale_of(target_lang)
        locales = [own] if own else list(filter(None, map(locale_of, _MANY_PLURALS)))
        self._plural_rules = [each.plural_form for each in locales]
        # English ordinals differ only in endings, which are refused anyway. Italian's rule marks the 8 of `l'8`.
        self._plural_rules += [each.ordinal_form for each in locales if each.language != "en"]
        words = _SOUND_DEPENDENT.get(target_lang, "") if own else "|".join(_SOUND_DEPENDENT.values())
        self._sound_dependent = regex.compile(rf"(?ri)\b(?:{words or '(?!)'}) $")
        self._elides_before_numbers = target_lang in ("en", "hu", "ca", "es") or not own

    def adapt(self, unit: Unit, text: str) -> str | None:
        """The unit's translation with the values of `text`, or None unless that is certain to be right."""
        source, text = (unicodedata.normalize("NFC", each).strip() for each in (unit.source, text))
        old, new, target = (_Template.of(_numbered(each)) for each in (source, text, unit.target.strip()))
        if old.frame != new.frame:
            return None
        pairs = list(zip(old.values, new.values, strict=True))
        changes = {_identity(before): (before, after) for before, after in pairs if before.text != after.text}
        in_source, in_target = (Counter(map(_identity, each.values)) for each in (old, target))
        if not changes or not in_target.keys() <= in_source.keys():  # A converted measure would be left as it was.
            return None
        for before, after in pairs:
            if change := changes.get(identity := _identity(before)):
                is_unambiguous = (change[0].text, change[1].text) == (before.text, after.text)
                if not is_unambiguous or in_source[identity] != in_target[identity]:
                    return None
                if not self._is_interchangeable(before, after, source, unit.target):
                    return None
        if not _tags_pair_alike(old.values, new.values):
            return None

        parts = [target.frame[0]]
        for value, text_before, text_after in zip(target.values, target.frame, target.frame[1:], strict=False):
            change = changes.get(_identity(value))
            written = self._written(value, *change, text_before, text_after) if change else value.text
            if written is None:
                return None
            parts += [written, text_after]
        adapted = format_strings.unnumber_arguments("".join(parts), find_spans(text))
        has_same_arguments = (
            len({tuple(format_strings.arguments_of(find_spans(each))) for each in (text, adapted)}) == 1
        )
        return adapted if has_same_arguments else None

    def _is_interchangeable(self, old: Span, new: Span, source: str, target: str) -> bool:
        if old.kind != new.kind or any(map(format_strings.embedded_in, (old, new))):
            return False
        if old.kind == "tag":
            return all(_PLAIN_TAG.fullmatch(each.text) and not _TEXT_ATTRIBUTE.search(each.text) for each in (old, new))
        if old.kind != "quantity":
            return "%%" not in (old.text, new.text)
        if _shape(old.text) != _shape(new.text) or _TWELVE_HOURS.search(source):
            return False
        numerals = [list(self._source_numerals.read(each.text, is_strict=True)) for each in (old, new)]
        # In `2 tablets twice a day`, the translation's one digit may stand for either.
        if any(
            self._source_numerals.is_spelt(each, source) or self._target_numerals.is_spelt(each, target)
            for each in numerals[0]
        ):
            return False
        forms = [[self._plural_forms(each.values) for each in listed] for listed in numerals]
        return forms[0] == forms[1]

    def _plural_forms(self, values: frozenset[Decimal]) -> set[tuple[str, ...]]:
        """CLDR's categories, such as `one` and `few`, which say what a number does to the words around it."""
        return {tuple(rule(value) for rule in self._plural_rules) for value in values}

    def _written(self, stored: Span, old: Span, new: Span, text_before: str, text_after: str) -> str | None:
        """The `new` value as the translation would write it, given that it has `stored` for the `old` one."""
        if old.kind in ("tag", "variable"):  # The translator did not know how these would sound either.
            return new.text
        if _DEPENDS_BEFORE.search(text_before) or _DEPENDS_AFTER.match(text_after):
            return None
        if self._sound_dependent.search(text_before) and (old.kind != "quantity" or self._elides_before_numbers):
            return None
        if old.kind != "quantity" or stored.text == old.text:
            return new.text
        if _NOT_A_DIGIT.split(stored.text) != _NOT_A_DIGIT.split(old.text):  # The translator grouped the digits anew.
            return None
        separators = iter(_NOT_A_DIGIT.findall(stored.text))
        return str(_NOT_A_DIGIT.sub(lambda _: next(separators), new.text))
