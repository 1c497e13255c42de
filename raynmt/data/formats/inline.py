"""The text of a TMX or XLIFF segment. Formatting is dropped, and a variable stays as a placeholder."""

import contextlib
import html
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from xml.etree.ElementTree import Element

# These stand for the original document's markup. What they hold is code, not text.
_PAIRED_TAGS = {"bpt", "ept", "it", "bx", "ex", "sc", "ec"}
_LONE_TAGS = {"ph", "ut", "x"}
_BREAK_TYPE = re.compile(r"(.*[-:])?(lb|pb|cb|br|tab|(line|soft)?_?break|softreturn|newline)", re.IGNORECASE)
# Breaks and tabs in HTML, Word, RTF and C, and memoQ's tag for a special space.
_BREAK_CODE = re.compile(r"(<|&lt;)/?(\w+:)?(br|cr|tab|p|li|ch)\b|\\(line|par|tab|n|r|t)\b|\A\s+\Z", re.IGNORECASE)
_FORMAT_TYPE = re.compile(r"(.*[-:])?(bold|italic|underlined?|fmt|font|index|fnote|enote)|(START|CLOSE)_\w+")
# A closing tag, a comment, an opening tag that is neither empty nor an image or a field, or RTF.
_FORMAT_CODE = re.compile(r"</|<!--|<(?!img|input|var)[^<>]*(?<!/)>|\{?\\[a-z*]|\}\Z", re.IGNORECASE)
_VARIABLE_TYPE = re.compile(r"(.*[-:])?(var(iable)?|param(eter)?|placeholder|interpolation(_\d+)?)", re.IGNORECASE)
_PLACEHOLDER = re.compile(
    r"""
    [$%\#]?\{[^\s{}]{1,60}\} | \{\{[^{}]{1,100}\}\} | %[A-Z][A-Z0-9_]+% | \$[A-Za-z_]\w+ | %[1-9]
    | %(\d+\$|\(\w+\))?[-+\#0]?\d*(\.\d+)?(hh?|ll?|z)?[sdifuxXeEgGc@]
    """,
    re.VERBOSE,
)
_MEMOQ_VALUE = re.compile(r'<mq:rxt(?:-req)?\s[^<>]*?\bval="([^"]*)"')
_ENTITY = re.compile(r"&#?\w+;")
_BEFORE_A_WORD = re.compile(r"(\A|\s)[^\w\s]*\Z")
_AFTER_A_WORD = re.compile(r"[^\w\s]*(\s|\Z)|['’]s\b|-\w")
_CONTEXT = 8  # The characters on each side of a tag that show whether it stands for a word.
_SPACES = re.compile(r"[ \t\r\n]{2,}")


@dataclass(eq=False)
class _Code:
    """A lone tag that may be a variable. `text` is what takes its place in the segment."""

    id: str | None
    spelling: str
    is_variable: bool
    text: str = ""


def single_spaced(text: str) -> str:
    """Without the line breaks and the indentation by which XML is laid out."""
    return _SPACES.sub(" ", text)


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
    return " "


def _read_code(element: Element, codes: Mapping[str, str]) -> str | _Code:
    """A space for a break, nothing for formatting, and the character for an entity."""
    reference = element.get("dataRef") or element.get("id", "")
    given = [element.text, codes.get(reference), *map(element.get, ("equiv-text", "disp", "equiv"))]
    spellings = [each for each in given if each]
    types = [each for each in map(element.get, ("type", "ctype", "subType", "equiv", "id")) if each]
    if any(map(_BREAK_TYPE.fullmatch, types)) or any(map(_BREAK_CODE.search, spellings)):
        return " "
    if element.tag in _PAIRED_TAGS:
        return ""
    spellings = [html.unescape(value[1]) if (value := _MEMOQ_VALUE.match(each)) else each.strip() for each in spellings]
    name = element.get("x") or element.get("id")
    if placeholder := next(filter(_PLACEHOLDER.fullmatch, spellings), None):
        return _Code(name, placeholder, is_variable=True, text=placeholder)
    spelling = spellings[0] if spellings else ""
    if _ENTITY.fullmatch(spelling) and html.unescape(spelling) != spelling:
        return html.unescape(spelling)
    if any(map(_FORMAT_TYPE.fullmatch, types)) or _FORMAT_CODE.match(spelling):
        return ""
    return _Code(name, spelling, is_variable=any(map(_VARIABLE_TYPE.fullmatch, types)))


def _pieces(element: Element, codes: Mapping[str, str]) -> Iterator[str | _Code]:
    yield element.text or ""
    for child in element:
        if child.tag == "cp":
            yield _code_point(child)
        elif child.tag in _PAIRED_TAGS or child.tag in _LONE_TAGS:
            yield _read_code(child, codes)
        elif not is_deleted(child):
            yield from _pieces(child, codes)
        yield child.tail or ""


def _find_codes(pieces: list[str | _Code]) -> tuple[str, list[_Code]]:
    """The bare text, and its tags. A tag that stands where a word would is marked as a variable."""
    text = "".join(piece for piece in pieces if isinstance(piece, str))
    found, position = [], 0
    for piece in pieces:
        if isinstance(piece, str):
            position += len(piece)
            continue
        before, after = text[max(position - _CONTEXT, 0) : position], text[position : position + _CONTEXT]
        piece.is_variable |= bool(_BEFORE_A_WORD.search(before) and _AFTER_A_WORD.match(after))
        found.append(piece)
    return text, found


def _partners(sources: list[_Code], targets: list[_Code]) -> dict[_Code, _Code]:
    """Each source tag's counterpart in the target: by spelling and id, by either, or else by order."""
    keys: list[Callable[[_Code], object]] = [
        lambda code: code.spelling and (code.spelling, code.id),
        lambda code: code.spelling,
        lambda code: code.id,
        lambda code: True,
    ]
    partners: dict[_Code, _Code] = {}
    for key in keys:
        waiting: dict[object, list[_Code]] = {}
        taken = set(partners.values())
        for target in reversed(targets):
            if target not in taken and key(target):
                waiting.setdefault(key(target), []).append(target)
        for source in sources:
            if source not in partners and waiting.get(key(source)):
                partners[source] = waiting[key(source)].pop()
    return partners


def _name_variables(sources: list[_Code], targets: list[_Code], text: str) -> None:
    """A variable without a placeholder's spelling gets a number, as in `{1}`, which is the same on both sides."""
    partners = _partners(sources, targets)
    groups = [[source, partners[source]] if source in partners else [source] for source in sources]
    paired = set(partners.values())
    groups += [[target] for target in targets if target not in paired]
    in_use = {*re.findall(r"\{\d+\}", text), *(code.text for code in sources + targets)}
    numbers = (name for number in itertools.count(1) if (name := f"{{{number}}}") not in in_use)
    for group in groups:
        if any(code.is_variable for code in group):
            name = group[0].text or group[-1].text or next(numbers)
            for code in group:
                code.text = code.text or name


def segment_texts(source: Element | None, target: Element | None, codes: Mapping[str, str]) -> tuple[str, str]:
    """A segment and its translation. `codes` has the markup that tags refer to by id. Tags alone are no text."""
    sides = [[] if element is None else list(_pieces(element, codes)) for element in (source, target)]
    (source_text, sources), (target_text, targets) = map(_find_codes, sides)
    if sources or targets:
        _name_variables(sources, targets, source_text + target_text)
        source_text, target_text = (
            "".join(piece if isinstance(piece, str) else piece.text for piece in pieces) if text.strip() else ""
            for pieces, text in zip(sides, (source_text, target_text), strict=True)
        )
    return single_spaced(source_text), single_spaced(target_text)
