"""The directives of a message that a flag such as `c-format` makes a format string. A wrong one crashes a program."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from raynmt.documents.content import Code
from raynmt.translation.text.format_strings import number_arguments
from raynmt.translation.text.spans import find_spans


@dataclass(frozen=True)
class _Syntax:
    directive: str
    doubled: str = ""
    """The characters that stand for themselves only when they are written twice."""


_WIDTH = r"(?:\d+|\*(?:\d+\$)?)"
_PRINTF = _Syntax(
    rf"%\{{\w+\}}|%(?:\([^()]*\)|\d+\$|<(?!PRI)\w+>)?[-+#0' ]*{_WIDTH}?(?:\.{_WIDTH}?)?(?:hh?|ll?|[Lqjzt])?"
    r"(?:[a-zA-Z@]|<PRI\w+>)",
    "%",
)
_BRACES = r"\{(?:[^{}]|\{[^{}]*\})*\}"
_SYNTAXES = {
    name: syntax
    for names, syntax in [
        ("python-brace csharp c++ rust", _Syntax(_BRACES, "{}")),
        ("java", _Syntax(_BRACES, "'")),
        ("perl-brace", _Syntax(r"\{\w+\}")),
        ("sh", _Syntax(r"\$[A-Za-z_]\w*|\$\{\w+\}")),
        ("qt qt-plural kde kde-kuit smalltalk ycp", _Syntax(r"%L?(?:\d{1,2}|n)")),
        ("boost", _Syntax(rf"%\d+%|%\|[^|]*\||{_PRINTF.directive}", "%")),
        ("lisp scheme", _Syntax(r"~[\d,:@#v]*[^\d,:@#v]", "~")),
    ]
    for name in names.split()
}
_WITHOUT_NUMBERED_ARGUMENTS = frozenset(["python", "lua"])
_FLAG = re.compile(r"(?!no-|impossible-)(?:possible-)?(.+)-format")
_NAMED = re.compile(r"%\(|%\d+[$%]|%L?\d+$|%\{|%<(?!PRI)|\{\w|\$")


class Directives:
    """The rules for an entry with these flags. Without a format flag, its messages have no directives."""

    def __init__(self, flags: Iterable[str]) -> None:
        languages = [found[1] for found in map(_FLAG.fullmatch, flags) if found]
        syntaxes = [_SYNTAXES.get(language, _PRINTF) for language in languages]
        self.can_number = _WITHOUT_NUMBERED_ARGUMENTS.isdisjoint(languages)
        self._doubled = "".join(syntax.doubled for syntax in syntaxes)
        self._literal = "|".join(re.escape(character * 2) for character in self._doubled) or "(?!)"
        directive = "|".join(syntax.directive for syntax in syntaxes) or "(?!)"
        self._pattern = re.compile(f"{self._literal}|(?P<directive>{directive})")

    def _find(self, text: str) -> list[re.Match[str]]:
        return [found for found in self._pattern.finditer(text) if found["directive"]]

    def arguments(self, text: str) -> list[str]:
        """The directives, numbered where they have no names, and sorted. A translation must have its source's."""
        return sorted(found[0] for found in self._find(number_arguments(text, find_spans(text))))

    def are_named(self, text: str) -> bool:
        return all(_NAMED.match(found[0]) for found in self._find(text))

    def are_protected(self, text: str) -> bool:
        """Whether pre-processing knows every directive. One without a name must be a span, or it is not numbered."""
        spans = find_spans(text)
        return all(
            any(span.start <= found.start() and found.end() <= span.end for span in spans)
            if _NAMED.match(found[0])
            else any((span.start, span.end) == found.span() for span in spans)
            for found in self._find(text)
        )

    def content(self, text: str) -> Iterator[str | Code]:
        """The message as it is if that is safe, since a memory has it so. Otherwise its directives are codes."""
        done = 0
        for found in [] if self.are_protected(text) else self._find(text):
            yield text[done : found.start()]
            yield Code("word", found[0], keeps_order=not _NAMED.match(found[0]))
            done = found.end()
        yield text[done:]

    def escaped(self, translation: str, source: str) -> str:
        """The translation with each special character doubled that is not part of one of the source's directives."""
        own = {found[0] for found in self._find(source)}.union(self.arguments(source))
        lone = self._pattern.sub("", source)  # A source that leaves one single, such as Java's quote, means it.
        if not (special := "".join(character for character in self._doubled if character not in lone)):
            return translation
        kept = "|".join([self._literal, *map(re.escape, sorted(own, key=len, reverse=True))])
        return re.sub(f"({kept})|[{re.escape(special)}]", lambda found: found[1] or found[0] * 2, translation)

    def fault(self, translation: str, source: str) -> str | None:
        if self.arguments(translation) != self.arguments(source):
            return "the translation has other format arguments than the source"
        is_reordered = [each[0] for each in self._find(translation)] != [each[0] for each in self._find(source)]
        if is_reordered and not self.can_number and not self.are_named(source):
            return "the translation reorders arguments that have no names"
        return None
