"""The text of a TMX or XLIFF segment with inline tags. Formatting is dropped, and variables become placeholders."""

import contextlib
import html
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

# These tags represent the original document's markup. Their content is native code, and not text.
_PAIRED_TAGS = {"bpt", "ept", "it", "bx", "ex", "sc", "ec"}
_STANDALONE_TAGS = {"ph", "ut", "x"}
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
_CONTEXT = 8  # The characters on each side of a tag that show whether it takes the place of a word.
_SPACES = re.compile(r"[ \t\r\n]{2,}")
_INDENTATION = re.compile(r"(?<![ \t])[ \t]*+\n[ \t]+")
_MARKUP = re.compile(r"(<[^<>]+>)+")


@dataclass(eq=False)
class InlineCode:
    """A standalone inline tag, which may be a variable. `text` is what replaces it in the segment."""

    id: str | None
    native_code: str
    is_variable: bool
    text: str = ""


def collapse_whitespace(text: str) -> str:
    """Collapse the line breaks and indentation with which XML is laid out to single spaces."""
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


def read_code(element: Element, codes: Mapping[str, str]) -> str | InlineCode:
    """What replaces an inline tag: a space for a break, nothing for formatting, and the character for an entity.

    Any other tag may be a variable, and is returned as an `InlineCode`.
    """
    reference = element.get("dataRef") or element.get("id", "")
    given = [element.text, codes.get(reference), *map(element.get, ("equiv-text", "disp", "equiv"))]
    native_codes = [each for each in given if each]
    types = [each for each in map(element.get, ("type", "ctype", "subType", "equiv", "id")) if each]
    if any(map(_BREAK_TYPE.fullmatch, types)) or any(map(_BREAK_CODE.search, native_codes)):
        return " "
    if element.tag in _PAIRED_TAGS:
        return ""
    native_codes = [
        html.unescape(value[1]) if (value := _MEMOQ_VALUE.match(each)) else each.strip() for each in native_codes
    ]
    name = element.get("x") or element.get("id")
    if placeholder := next(filter(_PLACEHOLDER.fullmatch, native_codes), None):
        return InlineCode(name, placeholder, is_variable=True, text=placeholder)
    native_code = native_codes[0] if native_codes else ""
    if _ENTITY.fullmatch(native_code) and html.unescape(native_code) != native_code:
        return html.unescape(native_code)
    if any(map(_FORMAT_TYPE.fullmatch, types)) or _FORMAT_CODE.match(native_code):
        return ""
    return InlineCode(name, native_code, is_variable=any(map(_VARIABLE_TYPE.fullmatch, types)))


def _pieces(element: Element, codes: Mapping[str, str]) -> Iterator[str | InlineCode]:
    yield element.text or ""
    for child in element:
        if child.tag == "cp":
            yield _code_point(child)
        elif child.tag in _PAIRED_TAGS or child.tag in _STANDALONE_TAGS:
            yield read_code(child, codes)
        elif not is_deleted(child):
            yield from _pieces(child, codes)
        yield child.tail or ""


def is_place_of_word(text: str, position: int) -> bool:
    """Whether a tag at this position stands for a word. `text` is its segment without tags."""
    before, after = text[max(position - _CONTEXT, 0) : position], text[position : position + _CONTEXT]
    return bool(_BEFORE_A_WORD.search(before) and _AFTER_A_WORD.match(after))


def _find_codes(pieces: list[str | InlineCode]) -> tuple[str, list[InlineCode]]:
    """The text without tags, and its tags. A tag in the position of a word is marked as a variable."""
    text = "".join(piece for piece in pieces if isinstance(piece, str))
    found, position = [], 0
    for piece in pieces:
        if isinstance(piece, str):
            position += len(piece)
            continue
        piece.is_variable |= is_place_of_word(text, position)
        found.append(piece)
    return text, found


def _match_codes(sources: list[InlineCode], targets: list[InlineCode]) -> dict[InlineCode, InlineCode]:
    """Each source tag's counterpart in the target, matched by native code and id, by either one, or else by order."""
    keys: list[Callable[[InlineCode], object]] = [
        lambda code: code.native_code and (code.native_code, code.id),
        lambda code: code.native_code,
        lambda code: code.id,
        lambda code: True,
    ]
    counterparts: dict[InlineCode, InlineCode] = {}
    for key in keys:
        waiting: dict[object, list[InlineCode]] = {}
        taken = set(counterparts.values())
        for target in reversed(targets):
            if target not in taken and key(target):
                waiting.setdefault(key(target), []).append(target)
        for source in sources:
            if source not in counterparts and waiting.get(key(source)):
                counterparts[source] = waiting[key(source)].pop()
    return counterparts


def _name_variables(sides: Sequence[list[InlineCode]], text: str) -> None:
    """Number each variable that has no placeholder of its own, as in `{1}`, with the same number on all sides."""
    groups: list[list[InlineCode]] = []
    for side in sides:
        counterparts = _match_codes([group[0] for group in groups], side)
        for group in groups:
            if group[0] in counterparts:
                group.append(counterparts[group[0]])
        paired = set(counterparts.values())
        groups += [[code] for code in side if code not in paired]
    in_use = {*re.findall(r"\{\d+\}", text), *(code.text for side in sides for code in side)}
    numbers = (name for number in itertools.count(1) if (name := f"{{{number}}}") not in in_use)
    for group in groups:
        if any(code.is_variable for code in group):
            name = next((code.text for code in group if code.text), None) or next(numbers)
            for code in group:
                code.text = code.text or name


def _texts(segments: Sequence[Element | None], codes: Mapping[str, str]) -> Sequence[str]:
    sides = [[] if element is None else list(_pieces(element, codes)) for element in segments]
    texts, tags = zip(*map(_find_codes, sides), strict=True)
    if not any(tags):
        return texts
    _name_variables(tags, "".join(texts))
    return [
        "".join(piece if isinstance(piece, str) else piece.text for piece in pieces) if text.strip() else ""
        for pieces, text in zip(sides, texts, strict=True)
    ]


def unit_texts(segments: Sequence[Element | None]) -> list[str]:
    """`segment_texts`, for a TMX unit's segments in all its languages."""
    return [collapse_whitespace(text) for text in _texts(segments, {})]


def segment_texts(
    source: Element | None, target: Element | None, codes: Mapping[str, str], as_stored: bool = False
) -> tuple[str, str]:
    """The texts of a source segment and its translation. A side that has only tags is blank.

    `codes` has the native codes that tags refer to by id. `as_stored` keeps the white space.
    """
    source_text, target_text = _texts((source, target), codes)
    if not as_stored:
        return collapse_whitespace(source_text), collapse_whitespace(target_text)
    if "\n" not in source_text:  # Then an indented line in the translation is only the layout of the XML.
        target_text = " ".join(filter(None, _INDENTATION.split(target_text)))
    return source_text, target_text


def with_markup(segment: Element | None) -> str | None:
    """A TMX segment with the markup that its inline tags stand for, or None if any stands for something else."""
    if segment is None:
        return None
    for code in segment:
        is_markup = bool(_MARKUP.fullmatch(code.text or "") or _PLACEHOLDER.fullmatch(code.text or ""))
        if len(code) or code.tag not in _PAIRED_TAGS | _STANDALONE_TAGS or not is_markup:
            return None
    return "".join(segment.itertext())
