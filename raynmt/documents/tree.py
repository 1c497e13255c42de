"""A tree of HTML or XML whose nodes know their offsets, which neither lxml nor html5lib tells."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from raynmt.documents.document import Edit

TEXT, OTHER, ENTITY = "#text", "#other", "#entity"
"""The names of nodes that are not elements. `OTHER` is a comment, a declaration or a stray end tag, and `ENTITY` stands
for unknown text."""

TAG_NAME = re.compile(r"</?([^\s/>]*+)")
_ATTRIBUTE = re.compile(r"""(?P<name>[^\s/>][^\s/>=]*+)(?:\s*+=\s*+(?P<value>"[^"]*+"|'[^']*+'|[^\s>]*+))?""")
_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


@dataclass(eq=False)
class Node:
    """The text from `start` to `end` is the whole node, and from `inner_start` to `inner_end` its content."""

    name: str
    start: int
    inner_start: int = 0
    inner_end: int = 0
    end: int = 0
    attributes: Mapping[str, str] = field(default_factory=dict)
    children: list["Node"] = field(default_factory=list)
    text: str = ""
    """A text node's characters, with references resolved."""

    @classmethod
    def leaf(cls, name: str, start: int, end: int, text: str = "") -> "Node":
        return cls(name, start, end, end, end, text=text)

    @property
    def is_element(self) -> bool:
        return self.name not in (TEXT, OTHER, ENTITY)

    @property
    def local_name(self) -> str:
        return self.name.rpartition(":")[2]

    def walk(self) -> Iterator["Node"]:
        """This node and all below it, in the document's order."""
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            waiting += reversed(node.children)

    def all_text(self) -> str:
        return "".join(node.text for node in self.walk())

    def find_all(self, name: str) -> list["Node"]:
        return [child for child in self.children if child.name == name]

    def find(self, name: str) -> "Node | None":
        return next(iter(self.find_all(name)), None)


def find_attributes(text: str, start: int, end: int) -> Iterator[re.Match[str]]:
    """The attributes of the start tag in this range. The group `value` includes its quotes."""
    name = TAG_NAME.match(text, start)
    assert name is not None
    return _ATTRIBUTE.finditer(text, name.end(), end)


def escape(text: str, spellings: Mapping[str, str] | None = None, quote: str = "") -> str:
    """Text as markup, inside `quote` if it is an attribute's. `spellings` has the source's own references."""
    quotes = {quote: "&quot;" if quote == '"' else "&#39;"} if quote else {}
    return text.translate(str.maketrans({**_ESCAPES, **quotes, **(spellings or {})}))


def set_attributes(text: str, node: Node, values: Mapping[str, str]) -> Iterator[Edit]:
    """The edits that give the element these attributes. New ones come last."""
    found = {each["name"]: each for each in find_attributes(text, node.start, node.inner_start)}
    end = max((each.end() for each in found.values()), default=node.start + 1 + len(node.name))
    for name, value in values.items():
        old = found.get(name) or next((each for key, each in found.items() if key.lower() == name), None)
        quote = "'" if old and (old["value"] or "").startswith("'") else '"'
        quoted = quote + escape(value, quote=quote) + quote
        if old is None:
            yield Edit(end, end, f" {name}={quoted}")
        elif node.attributes.get(name) != value:
            yield Edit(*old.span(), f"{old['name']}={quoted}")
