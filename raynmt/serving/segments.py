"""Texts that the model gets in segments: the prose of HTML and XML, and the paragraphs of a long plain text."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from raynmt.documents import segments
from raynmt.documents.document import Document
from raynmt.documents.html import HtmlFragment
from raynmt.documents.xml import XmlFragment
from raynmt.errors import InputError
from raynmt.serving.jobs import Refusal, Result
from raynmt.translation.memory.match import Match

_PARAGRAPH_END = re.compile(r"\n[ \t\r]*\n(?=\S)")


@dataclass(frozen=True)
class Markup:
    """`ignored_tags` are not translated. `splitting_tags` end a sentence, and `non_splitting_tags` do not."""

    kind: Literal["html", "xml"]
    ignored_tags: Sequence[str] = ()
    splitting_tags: Sequence[str] = ()
    non_splitting_tags: Sequence[str] = ()

    def parse(self, text: str) -> Document:
        try:
            if self.kind == "html":
                return HtmlFragment(text, self.ignored_tags, self.splitting_tags)
            return XmlFragment(text, self.ignored_tags, self.splitting_tags, self.non_splitting_tags)
        except InputError as error:
            raise Refusal(400, str(error)) from None


def _least_close(results: Sequence[Result]) -> Match | None:
    return min((each.match for each in results), key=lambda match: match.similarity if match else -1, default=None)


def assemble(fragment: Document, lines: Sequence[Result]) -> Result:
    """The translation of a fragment of markup, from those of its lines."""
    results = [segments.Result(line.text, line.warnings, segments.origin_of(line.match)) for line in lines]
    written = fragment.write(results)
    return Result(written.text, tuple(dict.fromkeys(warning for _, warning in written.warnings)), _least_close(lines))


def paragraphs(text: str, longest_whole: int) -> list[str]:
    """A text of over `longest_whole` characters is cut after its blank lines, which stay with their paragraphs."""
    ends = [found.end() for found in _PARAGRAPH_END.finditer(text)] if len(text) > longest_whole else []
    return [text[start:end] for start, end in itertools.pairwise([0, *ends, len(text)])]


def concatenate(parts: Sequence[Result]) -> Result:
    """The translation of a plain text, from those of its `paragraphs`. Only an undivided text has alternatives."""
    if len(parts) == 1:
        return parts[0]
    warnings = dict.fromkeys(warning for part in parts for warning in part.warnings)
    return Result("".join(part.text for part in parts), tuple(warnings), _least_close(parts))
