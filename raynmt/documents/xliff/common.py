"""What XLIFF 1.2 and 2.x share: inline codes, and edits that keep the file's indentation."""

import re
from collections.abc import Iterable, Iterator, Mapping
from xml.etree.ElementTree import Element

from raynmt.data.formats.inline_tags import is_deleted, read_code
from raynmt.documents.content import SPACES, Code, CodeKind, markup_of, merged
from raynmt.documents.document import LINE_END, NOTE_AUTHOR, Document, Edit, Languages
from raynmt.documents.segments import Segment, Translation
from raynmt.documents.tree import ENTITY, TEXT, Node, escape

_OPENING, _CLOSING = ("bpt", "bx", "sc", "sm"), ("ept", "ex", "ec", "em")
_STANDALONE = ("x", "ph", "it", "ut", "cp")
_INDENTED_LINE = re.compile(r"(?<![ \t])[ \t]*+\n[ \t]++")
_UNNUMBERED_ARGUMENT = re.compile(r"%[^$(]*[a-zA-Z@]|\{\}")
_ANGULAR_HALF = re.compile(r"(START|CLOSE)_(\w+?)(?:_\d+)?")  # Angular writes a pair as two <x>.
_LONGEST_INDENT = 200


def is_blank(target: Node | None) -> bool:
    """Whether a target has neither text nor a code of its own. Tools write the frame of its segments beforehand."""
    nodes = list(target.walk())[1:] if target else []
    return not any(node.text.strip() or node.local_name in (*_STANDALONE, ENTITY) for node in nodes)


def is_copy(target: Node | None, source: Node) -> bool:
    return target is not None and target.all_text().split() == source.all_text().split()


class Xliff(Document):
    def __init__(self, text: str, name: str, languages: Languages, root: Node) -> None:
        super().__init__(text, name, languages)
        self._prefix = root.name.removesuffix("xliff")
        self._sources: dict[Segment, Node] = {}
        self._is_fresh = self._has_only_copies(root)

    def _has_only_copies(self, root: Node) -> bool:
        """Okapi copies every source into its target, with no state. One such copy alone may be a translator's `OK`."""
        parts = (node for node in root.walk() if node.local_name in ("trans-unit", "segment"))
        sides = ((self._child(part, "target"), self._child(part, "source")) for part in parts)
        are_copies = [is_copy(target, source) for target, source in sides if source and not is_blank(target)]
        return len(are_copies) > 1 and all(are_copies)

    def _child(self, parent: Node, name: str) -> Node | None:
        return parent.find(self._prefix + name)

    def _units(self, parent: Node, name: str, inherited: Mapping[str, str]) -> Iterator[tuple[Node, dict[str, str]]]:
        """Each unit in a file or a group, with the `translate` and `xml:space` that apply to it."""
        inherited = {**inherited, **{k: v for k, v in parent.attributes.items() if k in ("translate", "xml:space")}}
        if parent.name == self._prefix + name:
            yield parent, inherited
            return
        for child in parent.children:
            if child.name.removeprefix(self._prefix) in (name, "body", "group", "bin-unit"):
                yield from self._units(child, name, inherited)

    def _source_of(self, parent: Node) -> Node:
        if (source := self._child(parent, "source")) is None:
            raise self._error(parent.start, f"this <{parent.name}> has no <source>. Export the file again.")
        return source

    def _add_source(self, source: Node, inherited: Mapping[str, str], native_codes: Mapping[str, str]) -> Segment:
        """`native_codes` has the original markup that inline codes refer to by id."""
        content = merged(self._content(source, native_codes))
        if source.attributes.get("xml:space", inherited.get("xml:space")) != "preserve":
            content = [_INDENTED_LINE.sub(" ", each) if isinstance(each, str) else each for each in content]
        segment = self._add(content, source.start)
        self._sources[segment] = source
        return segment

    def _content(self, parent: Node, native_codes: Mapping[str, str]) -> Iterator[str | Code]:
        nodes = iter(parent.children)
        for node in nodes:
            name, attributes, markup = node.local_name, node.attributes, self.text[node.start : node.end]
            keeps_order = attributes.get("canReorder", "yes") != "yes"
            is_protected = attributes.get("translate") == "no" or attributes.get("mtype") == "protected"
            if name == TEXT:
                yield node.text
            elif not node.is_element or is_deleted(self._as_element(node)):
                yield Code("word" if name == ENTITY else "point", markup)
            elif name == "sm" and is_protected:  # It lasts until its <em>, which may be in a later segment.
                ends = (each.end for each in nodes if each.attributes.get("startRef") == attributes.get("id"))
                yield Code("word", self.text[node.start : next(ends, parent.inner_end)])
            elif name in _OPENING or name in _CLOSING:
                pair = attributes.get("rid") or attributes.get("startRef") or attributes.get("id", "")
                yield Code("open" if name in _OPENING else "close", markup, pair, keeps_order=keeps_order)
            elif name == "x" and (half := _ANGULAR_HALF.fullmatch(attributes.get("id", ""))):
                yield Code("open" if half[1] == "START" else "close", markup, half[2])
            elif name in _STANDALONE or not node.children:
                yield self._standalone(node, native_codes, keeps_order)
            elif is_protected:
                yield Code("word", markup)
            else:
                pair = f"#{node.start}"
                yield Code("open", self.text[node.start : node.inner_start], pair, keeps_order=keeps_order)
                yield from self._content(node, native_codes)
                yield Code("close", self.text[node.inner_end : node.end], pair)

    def _as_element(self, node: Node) -> Element:
        """The node for the functions of `data.formats`, which know a tool's attribute by its `{namespace}name`."""
        names = {name: "{{{}}}{}".format(*name.split(":", 1)) if ":" in name else name for name in node.attributes}
        element = Element(node.local_name, {names[name]: value for name, value in node.attributes.items()})
        element.text = node.all_text() if node.local_name in _STANDALONE else None
        return element

    def _standalone(self, node: Node, native_codes: Mapping[str, str], keeps_order: bool) -> Code:
        """The code is read as in a translation memory, so that the same unit there has the same text."""
        markup, meaning = self.text[node.start : node.end], read_code(self._as_element(node), native_codes)
        kind: CodeKind
        if isinstance(meaning, str):
            kind = "break" if meaning == " " else "standalone" if meaning.strip() else "point"
            return Code(kind, markup, keeps_order=keeps_order)
        # A program fills unnumbered arguments in their order, whatever the ids of their tags.
        keeps_order |= bool(_UNNUMBERED_ARGUMENT.fullmatch(meaning.text))
        return Code("word" if meaning.is_variable else "standalone", markup, "", meaning.text, keeps_order)

    def _markup(self, segment: Segment, translation: Translation) -> str:
        source = self._sources[segment]
        if translation.content == segment.content:
            return self.text[source.inner_start : source.inner_end]
        return markup_of(translation.content, self._escape)

    def _escape(self, text: str) -> str:
        return escape(text, {"\r": "&#13;", "\n": self._newline})

    def _element(self, name: str, attributes: Mapping[str, str], markup: str) -> str:
        listed = "".join(' {}="{}"'.format(key, escape(value, quote='"')) for key, value in attributes.items())
        return f"<{self._prefix}{name}{listed}>{markup}</{self._prefix}{name}>"

    def _new_target(self, source: Node, attributes: Mapping[str, str], markup: str) -> str:
        space = {name: value for name, value in source.attributes.items() if name == "xml:space"}
        return self._element("target", {**space, **attributes}, markup)

    def _notes(self, parent: Node | None, author_attribute: str, translations: Iterable[Translation]) -> list[str]:
        """A note for each warning that the parent does not have already."""
        old = {note.all_text() for note in parent.find_all(self._prefix + "note")} if parent else set()
        messages = dict.fromkeys(message for each in translations for message in each.notes if message not in old)
        return [self._element("note", {author_attribute: NOTE_AUTHOR}, escape(message)) for message in messages]

    def _fill(self, node: Node, markup: str) -> Edit:
        if node.inner_start == node.end:  # As in <target/>.
            return Edit(node.end - len("/>"), node.end, f">{markup}</{node.name}>")
        return Edit(node.inner_start, node.inner_end, markup)

    def _indent(self, node: Node) -> str:
        """The line end and the indent before the node, if it starts a line."""
        before = self.text[max(0, node.start - _LONGEST_INDENT) : node.start]
        *earlier_lines, indent = LINE_END.split(before[len(before.rstrip(SPACES)) :])
        return self._newline + indent if earlier_lines else ""

    def _after(self, node: Node, elements: Iterable[str]) -> Edit:
        return Edit(node.end, node.end, "".join(self._indent(node) + element for element in elements))
