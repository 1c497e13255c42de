"""The text of a TMX or XLIFF segment, without its inline markup."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element

# These stand for the original document's markup. What they hold is code, not text.
_CODE_TAGS = {"bpt", "ept", "it", "ph", "ut", "x", "bx", "ex", "sc", "ec"}
_BREAK_TYPE = re.compile(r"(.*[-:])?(lb|pb|cb|br|tab|(line|soft)?break|softreturn|newline)", re.IGNORECASE)
# Breaks and tabs in HTML, Word, RTF and C, and memoQ's tag for a special space.
_BREAK_CODE = re.compile(r"(<|&lt;)/?(\w+:)?(br|cr|tab|p|li|ch)\b|\\(line|par|tab|n|r|t)\b|\A\s+\Z", re.IGNORECASE)
_BREAK = "\0"  # XML text cannot have this character.


def _is_break(element: Element, codes: Mapping[str, str]) -> bool:
    if any(_BREAK_TYPE.fullmatch(element.get(name, "")) for name in ("type", "ctype", "subType")):
        return True
    reference = element.get("dataRef") or element.get("id", "")
    spellings = [element.text, element.get("equiv-text"), element.get("equiv"), codes.get(reference)]
    return any(spelling and _BREAK_CODE.search(spelling) for spelling in spellings)


def is_deleted(element: Element) -> bool:
    """Whether this is a deletion among the tracked changes of Trados or memoQ."""
    if element.get("mtype") == "x-sdl-deleted":
        return True
    return any(name.endswith("}tctype") and value == "del" for name, value in element.items())


def _code_point(element: Element) -> str:
    """XLIFF 2 writes a character that XML forbids as `<cp hex="000B"/>`."""
    with contextlib.suppress(ValueError, OverflowError):
        character = chr(int(element.get("hex", ""), 16))
        if character.isprintable():
            return character
    return _BREAK


def _pieces(element: Element, codes: Mapping[str, str]) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        if child.tag == "cp":
            yield _code_point(child)
        elif child.tag in _CODE_TAGS:
            yield _BREAK if _is_break(child, codes) else ""
        elif not is_deleted(child):
            yield from _pieces(child, codes)
        yield child.tail or ""


def segment_text(element: Element, codes: Mapping[str, str] | None = None) -> str:
    """A tag that stands for a break becomes one space. `codes` has the markup that tags refer to by id."""
    text = "".join(_pieces(element, codes or {}))
    if _BREAK not in text:
        return text
    return " ".join(line.strip() for line in text.split(_BREAK) if line.strip())
