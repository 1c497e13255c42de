"""Pairs from a TMX translation memory. The XML parser reads the encoding, and never fetches an entity."""

from collections.abc import Iterator
from typing import IO
from xml.etree import ElementTree

from raynmt.corpus.tables import Pair, Table
from raynmt.errors import InputError

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_NATIVE_CODE = {"bpt", "ept", "it", "ph", "ut"}  # These hold the original format's markup, not text.


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _text(element: ElementTree.Element) -> str:
    inner = (("" if _tag(child) in _NATIVE_CODE else _text(child)) + (child.tail or "") for child in element)
    return (element.text or "") + "".join(inner)


def _units(stream: IO[bytes], name: str) -> Iterator[dict[str, str]]:
    """Each translation unit, as language -> text."""
    body = None
    try:
        for event, element in ElementTree.iterparse(stream, ("start", "end")):
            if event == "start" and _tag(element) == "body":
                body = element
            elif event == "end" and _tag(element) == "tu" and body is not None:
                yield {
                    variant.get(_XML_LANG, variant.get("lang", "")): _text(segment)
                    for variant in element
                    for segment in variant
                    if _tag(segment) == "seg"
                }
                body.clear()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{name} is not well-formed TMX: {error}. Mend it there, or export it again.") from error


def read_tmx(stream: IO[bytes], table: Table) -> Iterator[Pair]:
    """A unit that lacks either language gives a blank pair, which is then counted."""
    sides: dict[tuple[str, ...], tuple[int, int] | None] = {}
    for unit in _units(stream, table.spec.file):
        languages, texts = tuple(unit), list(unit.values())
        if languages not in sides:
            sides[languages] = table.named_sides(languages)
        found = sides[languages]
        yield (texts[found[0]], texts[found[1]]) if found else ("", "")
    if sides and not any(sides.values()):
        raise table.lacking(sorted({language for languages in sides for language in languages}))
