"""Parsing XML into a tree with offsets, and translating a fragment of any XML."""

from collections.abc import Collection
from xml.parsers import expat

from raynmt.data.formats.xml_stream import FORBIDDEN_CHARACTER
from raynmt.documents.markup import Markup
from raynmt.documents.tree import ENTITY, OTHER, TEXT, Node
from raynmt.errors import InputError
from raynmt.storage.limits import MAX_NESTING, nested_too_deep

_WRAPPER = "<_>", "</_>"


class _TreeBuilder:
    """Builds nodes from expat's events. Every character is in some event, so each event ends where the next starts.

    With a default handler, expat neither loads nor expands an entity in the text. It passes the reference on.
    """

    def __init__(self, data: bytes, name: str, offset: int) -> None:
        self._data, self._name, self._byte, self._offset = data, name, 0, offset
        self.root = Node("", 0)
        self._open = [self.root]
        self._unfinished: tuple[Node, bool] | None = None  # The last event's node, and whether that event opened it.
        self.parser = expat.ParserCreate("utf-8")
        self.parser.specified_attributes = True
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._start, self._end
        self.parser.CharacterDataHandler, self.parser.DefaultHandler = self._text, self._other

    def advance(self, byte: int | None = None) -> int:
        """End the last event, and return the offset in characters at which the present one starts."""
        byte = self.parser.CurrentByteIndex if byte is None else byte
        self._offset += len(self._data[self._byte : byte].decode())
        self._byte = byte
        if self._unfinished:
            node, is_opening = self._unfinished
            if is_opening:
                node.inner_start = self._offset
            else:
                node.end = self._offset
        return self._offset

    def _append(self, node: Node, is_opening: bool = False) -> None:
        self._open[-1].children.append(node)
        self._unfinished = node, is_opening

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if len(self._open) > MAX_NESTING:
            raise nested_too_deep(f"{self._name}, line {self.parser.CurrentLineNumber}")
        self._append(node := Node(name, self.advance(), attributes=attributes), is_opening=True)
        self._open.append(node)

    def _end(self, _: str) -> None:
        node = self._open.pop()
        node.inner_end = self.advance()
        self._unfinished = node, False

    def _text(self, text: str) -> None:
        self._append(Node(TEXT, self.advance(), text=text))

    def _other(self, markup: str) -> None:
        kind = TEXT if markup in ("<![CDATA[", "]]>") else ENTITY if markup.startswith("&") else OTHER
        self._append(Node(kind, self.advance()))


def parse(text: str, name: str, is_fragment: bool = False) -> Node:
    """The root element. A fragment, which may have text and several elements, gets a root around it."""
    before, after = _WRAPPER if is_fragment else ("", "")
    # CAT tools write control characters, which XML forbids. Spaces of the same length keep the offsets true.
    cleaned = FORBIDDEN_CHARACTER.sub(lambda found: " " * len(found[0]), text)
    data = (before + cleaned + after).encode()
    builder = _TreeBuilder(data, name, -len(before))
    try:
        builder.parser.Parse(data, True)
    except expat.ExpatError as error:
        is_cut_off = error.code == expat.errors.codes[expat.errors.XML_ERROR_NO_ELEMENTS]
        cause = "it ends too early" if is_cut_off else expat.ErrorString(error.code).removeprefix("not well-formed ")
        raise InputError(
            f"{name}, line {error.lineno}: not well-formed XML: {cause.strip('()')}. Fix it there."
        ) from None
    builder.advance(len(data))
    return next(node for node in builder.root.children if node.is_element)


class XmlFragment(Markup):
    """Text with any tags, as DeepL's `tag_handling=xml` takes it. Every tag comes back character for character.

    The content of `ignore_tags` is not translated. A sentence ends at `splitting_tags`, and between elements that have
    no text around them, unless one of these is among `non_splitting_tags`.
    """

    def __init__(
        self,
        text: str,
        ignore_tags: Collection[str] = (),
        splitting_tags: Collection[str] = (),
        non_splitting_tags: Collection[str] = (),
        name: str = "The text",
    ) -> None:
        super().__init__(text, name)
        self._ignored, self._splitting, self._non_splitting = ignore_tags, splitting_tags, non_splitting_tags
        root = parse(text, name, is_fragment=not text.startswith(("<?xml ", "<!DOCTYPE")))
        self._visit(root, self._enter(root, True))

    def _is_block(self, element: Node) -> bool:
        return element.name in self._splitting

    def _is_label(self, element: Node) -> bool:
        return True

    def _is_sentence(self, nodes: list[Node]) -> bool:
        return any(node.name in self._non_splitting for node in nodes) or super()._is_sentence(nodes)

    def _enter(self, element: Node, is_translated: bool) -> bool:
        return is_translated and element.name not in self._ignored and element.attributes.get("translate") != "no"
