"""The segments of a tree of HTML or XML. A segment is a run of text and inline elements between two blocks."""

import abc
import bisect
import functools
import html
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from raynmt.documents.content import Code, CodeKind
from raynmt.documents.document import UNKNOWN_LANGUAGES, Document, Edit, Languages, Translations, splice
from raynmt.documents.segments import Segment
from raynmt.documents.tree import ENTITY, OTHER, TEXT, Node, escape

_REFERENCE = re.compile(r"&#?\w{1,32};")
_STATEMENT = re.compile(r"\{%|<\?php(?! echo)|<%(?!=)|\{\{[-~ ]{0,2}(?:[#/^<%]|(?:if|else|end|range|with)\b)")


@dataclass(frozen=True)
class _Slot:
    """A range of the text that is replaced: by its segment's translation, or else by `text`."""

    start: int
    end: int
    segment: Segment | None = None
    quote: str = ""
    """For an attribute's value, the quote that must be around it. The range includes the source's own."""
    text: str = ""
    only_with: tuple[int, int] | None = None
    """A later range. If it is given, `text` is written only if that range changes."""


def is_statement(markup: str) -> bool:
    """Whether it is a template's tag such as `{% else %}`, which breaks the template if it passes another."""
    return bool(_STATEMENT.match(markup))


def spellings_in(markup: str) -> dict[str, str]:
    """The characters that this text, which has no tags, writes only as references, such as `©` for `&copy;`."""
    if "<![CDATA[" in markup:
        return {}
    bare = set(_REFERENCE.sub("", markup))
    found = {html.unescape(reference): reference for reference in _REFERENCE.findall(markup)}
    return {each: reference for each, reference in found.items() if len(each) == 1 and each not in bare}


class Markup(Document):
    """A subclass parses its text, says which elements are blocks and which are translated, and calls `_visit`."""

    flows = False
    """Whether a line break in the text is only wrapping."""

    def __init__(self, text: str, name: str, languages: Languages = UNKNOWN_LANGUAGES) -> None:
        super().__init__(text, name, languages)
        self._slots: list[_Slot] = []
        self._ranges: dict[Code, tuple[int, int]] = {}
        self._has_block = functools.cache(self._find_block)

    @abc.abstractmethod
    def _is_block(self, element: Node) -> bool:
        """Whether no sentence runs into or out of the element."""

    @abc.abstractmethod
    def _enter(self, element: Node, is_translated: bool) -> bool:
        """Whether the element's content is translated, given whether its parent's is. It is called once for each."""

    def _kind_of_empty(self, element: Node, is_at_edge: bool) -> CodeKind:
        return "standalone"

    def _is_label(self, element: Node) -> bool:
        """Whether the element is a phrase of its own, if only others like it are beside it."""
        return False

    def _is_sentence(self, nodes: list[Node]) -> bool:
        """Whether these siblings read as one text. The links of a menu, and the fields of a record, do not."""
        if any(node.name == ENTITY or any(map(str.isalnum, node.text)) for node in nodes):
            return True
        texts = {node: text for node in nodes if node.is_element and (text := node.all_text().strip())}
        continues = any(text[0].islower() for text in itertools.islice(texts.values(), 1, None))
        return continues and not all(map(self._is_label, texts))

    def _find_block(self, node: Node) -> bool:
        return node.is_element and (self._is_block(node) or any(map(self._has_block, node.children)))

    def _visit(self, parent: Node, is_translated: bool) -> None:
        for is_block, group in itertools.groupby(parent.children, self._has_block):
            nodes = list(group)
            if is_translated and not is_block and self._is_sentence(nodes):
                content = list(self._content(nodes, is_outermost=True))
                blank = len(nodes[0].text) - len(nodes[0].text.lstrip())
                segment = self._add(content, nodes[0].start + blank, self.flows)
                if segment.line:
                    self._slots.append(_Slot(nodes[0].start, nodes[-1].end, segment))
                continue
            for node in nodes:
                if node.is_element:
                    self._visit(node, self._enter(node, is_translated))

    def _code(self, kind: CodeKind, start: int, end: int, name: str = "") -> Code:
        markup = self.text[start:end]
        code = Code(kind, markup, name, keeps_order=is_statement(markup))
        self._ranges[code] = start, end
        return code

    def _content(self, nodes: list[Node], is_outermost: bool = False) -> Iterator[str | Code]:
        visible = [node for node in nodes if node.name != TEXT or node.text.strip()]
        edges = visible[:1] + visible[-1:] if is_outermost else []
        for node in nodes:
            if node.name == TEXT:
                yield node.text
            elif not node.is_element:
                yield self._code("point" if node.name == OTHER else "word", node.start, node.end)
            elif self._enter(node, True) and node.children:
                yield self._code("open", node.start, node.inner_start, node.name)
                yield from self._content(node.children)
                yield self._code("close", node.inner_end, node.end, node.name)
            else:
                self._visit(node, False)
                kind = "word" if node.all_text().strip() else self._kind_of_empty(node, node in edges)
                yield self._code(kind, node.start, node.end)

    def _add_attribute(self, start: int, end: int, value: str) -> None:
        """The range includes the value's quotes, if it has any."""
        segment = self._add([value], start, self.flows)
        self._slots.append(_Slot(start, end, segment, "'" if self.text[start] == "'" else '"'))

    def _add_edits(self, edits: Iterable[Edit], only_with: tuple[int, int] | None = None) -> None:
        self._slots += [_Slot(edit.start, edit.end, text=edit.text, only_with=only_with) for edit in edits]

    def _edits(self, translations: Translations) -> Iterable[Edit]:
        return [Edit(0, len(self.text), self.render(translations))]

    def render(self, translations: Translations) -> str:
        """The translated text. Markdown calls this for its blocks of HTML."""
        slots = sorted(self._slots, key=lambda slot: (slot.start, -slot.end))
        starts = [slot.start for slot in slots]

        def rendered(start: int, end: int) -> str:
            """This range of the text, with its outermost slots filled."""
            edits, done = [], start
            for slot in slots[bisect.bisect_left(starts, start) : bisect.bisect_left(starts, end)]:
                if done <= slot.start and slot.end <= end:
                    edits.append(Edit(slot.start - start, slot.end - start, filled(slot)))
                    done = slot.end
            return splice(self.text[start:end], edits)

        def filled(slot: _Slot) -> str:
            if slot.only_with and rendered(*slot.only_with) == self.text[slice(*slot.only_with)]:
                return self.text[slot.start : slot.end]
            if slot.segment is None:
                return slot.text
            content, source = translations[slot.segment].content, self.text[slot.start : slot.end]
            codes = {code: rendered(*self._ranges[code]) for code in content if isinstance(code, Code)}
            ranges = {code: [offset - slot.start for offset in self._ranges[code]] for code in codes}
            if content == slot.segment.content:
                return splice(source, (Edit(start, end, codes[code]) for code, (start, end) in ranges.items()))
            spellings = spellings_in(splice(source, (Edit(start, end, "") for start, end in ranges.values())))
            parts = (escape(each, spellings, slot.quote) if isinstance(each, str) else codes[each] for each in content)
            return slot.quote + "".join(parts) + slot.quote

        return rendered(0, len(self.text))
