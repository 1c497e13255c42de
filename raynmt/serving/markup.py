"""Texts that are HTML or XML. The model gets their prose, and the tags stay as they are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from raynmt.documents import segments
from raynmt.documents.document import Document
from raynmt.documents.html import HtmlFragment
from raynmt.documents.xml import XmlFragment
from raynmt.errors import InputError
from raynmt.serving.jobs import Refusal, Result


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


def assemble(fragment: Document, lines: Sequence[Result]) -> Result:
    """The translation of a fragment, from those of its lines. Its match is the least close of theirs."""
    written = fragment.write([segments.Result(line.text, line.warnings) for line in lines])
    match = min((line.match for line in lines), key=lambda each: each.similarity if each else -1, default=None)
    return Result(written.text, tuple(dict.fromkeys(warning for _, warning in written.warnings)), match)
