"""The translation of one msgstr.

A plural form is translated with a count that takes this form, such as `22 files` for Polish's `pliki`. The variable
then replaces the count again.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from raynmt.documents.content import Code, markup_of
from raynmt.documents.document import Translations
from raynmt.documents.po.directives import Directives
from raynmt.documents.segments import Segment, Translation
from raynmt.translation.text.format_strings import number_arguments, unnumber_arguments
from raynmt.translation.text.placeholders import COUNT_VARIABLE
from raynmt.translation.text.spans import find_spans

_LARGEST_SPELT_OUT = 10  # A model may write a smaller count as a word.


def source_of_form(singular: str, plural: str, counts: list[int], directives: Directives) -> tuple[str, int | None]:
    """The message to translate for the form that these counts take, and the count to translate it with."""
    if 1 in counts and 2 not in counts:
        own, all_arguments = directives.arguments(singular), directives.arguments(plural)
        # `One file` serves only where the form is for 1 alone. French has it for 0 too, and Russian for 21.
        can_omit = directives.are_named(plural) or (not own and directives.can_number)
        if own == all_arguments or (counts == [1] and can_omit and set(own) <= set(all_arguments)):
            return singular, 1
    return plural, next((count for count in counts if count > _LARGEST_SPELT_OUT), max(counts, default=None))


def _with_count(text: str, count: int) -> tuple[str, str] | None:
    """The text with the count in place of its variable, and that variable, if it is clear which one counts."""
    text = number_arguments(text, find_spans(text))
    variables = [span for span in find_spans(text) if span.kind == "variable" and span.text != "%%"]
    candidates = [span for span in variables if COUNT_VARIABLE.fullmatch(span.text)] or variables
    if len(candidates) != 1 or _find_count(text, count):
        return None
    (span,) = candidates
    counted = f"{text[: span.start]}{count}{text[span.end :]}"
    return (counted, span.text) if _find_count(counted, count) == [span.start] else None


def _find_count(text: str, count: int) -> list[int]:
    protected = {offset for span in find_spans(text) for offset in range(span.start, span.end)}
    numbers = re.finditer(rf"(?<!\d)(?<!\d[.,]){count}(?![.,]?\d)", text)
    return [found.start() for found in numbers if found.start() not in protected]


class Message:
    """A msgstr to fill. `add` adds a segment to the document. `is_shared` if other forms have the same source."""

    def __init__(
        self,
        source: str,
        directives: Directives,
        add: Callable[[Iterable[str | Code]], Segment],
        count: int | None = None,
        is_shared: bool = False,
    ) -> None:
        self._source, self._directives, self._count, self.is_shared = source, directives, count, is_shared
        self._plain, self._counted, self._variable = add(directives.content(source)), None, ""
        if count is not None and directives.are_protected(source) and (counted := _with_count(source, count)):
            self._counted, self._variable = add([counted[0]]), counted[1]

    def choose(self, translations: Translations) -> Translation:
        """The translation, whose content is one valid string. It alone stays in `translations`."""
        chosen = self._checked(translations[self._plain], markup_of(translations[self._plain].content))
        if self._counted is not None and self._count is not None:
            counted = translations.pop(self._counted)
            if chosen.origin != "memory" or chosen.is_rejected or self.is_shared:
                chosen = self._with_variable(counted, self._count) or self._doubted(chosen)
        translations[self._plain] = chosen
        return chosen

    def _doubted(self, translation: Translation) -> Translation:
        if translation.is_rejected:
            return translation
        return translation.with_warning("numbers", f"the plural form for a count of {self._count} is a guess")

    def _with_variable(self, counted: Translation, count: int) -> Translation | None:
        text = markup_of(counted.content)
        if counted.is_rejected or len(offsets := _find_count(text, count)) != 1:
            return None
        text = text[: offsets[0]] + self._variable + text[offsets[0] + len(str(count)) :]
        checked = self._checked(counted, unnumber_arguments(text, find_spans(self._source)))
        return None if checked.is_rejected else checked

    def _checked(self, translation: Translation, text: str) -> Translation:
        text = self._directives.escaped(text, self._source)
        if cause := self._directives.fault(text, self._source):
            return self._plain.rejected(translation, f"{cause}: {text.strip()}")
        return replace(translation, content=[text])
