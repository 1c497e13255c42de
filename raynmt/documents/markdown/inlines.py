"""Markdown's inline content, read with markdown-it, and written again."""

import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from markdown_it import MarkdownIt, rules_inline
from markdown_it.common.html_re import open_tag
from markdown_it.common.utils import normalizeReference
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from raynmt.documents.content import Code, Content, merged
from raynmt.documents.html import (
    CODE_ELEMENTS,
    TEMPLATE_TAG,
    VOID_ELEMENTS,
    attributes_of,
    is_marked_untranslated,
    is_self_closing,
)
from raynmt.documents.markup import is_statement
from raynmt.documents.tree import TAG_NAME

Place = Literal["line", "inside", "description"]
"""Text starts a line, or lies inside one. An image's description could also pair with characters outside it."""
_Rule = Callable[[StateInline, bool], bool]
_IsForeign = Callable[[str | None], bool]
"""Whether an element's `lang` names a language that the model does not read."""

_EXTENSION = re.compile(
    rf"""
    (?P<word> (?=\{{\{{)(?-x:{TEMPLATE_TAG})
        | \$\$[^$]{{1,2000}}\$\$ | \$(?=\S)[^$`\n]{{1,500}}(?<=\S)\$(?!\d)   # Mathematics
        | \{{[\w:-]{{1,40}}\}}`[^`]{{1,500}}`                                # A role of MyST
        | \[\[[^\[\]\n]{{1,200}}\]\](?![(\[])                                # A wiki's link
        | \[[^\[\]^]{{1,200}}\]\[(?P<label>[^\[\]\s^]{{1,200}})\] )           # A link that a generator resolves
    | (?-x:{TEMPLATE_TAG}) | \{{\ ?[:\#.][^{{}}\n]{{1,200}}\}}               # Attributes, as in {{#id}}
    | \[\^[^\[\]\s]{{1,100}}\]                                               # A footnote
    | (?<![\w:]):(?=[\d_+-]*[a-z]|[+-]1)[a-z\d_+-]{{2,40}}:(?![\w/])         # An emoji
    """,
    re.VERBOSE,
)
_START_TAG = re.compile(open_tag)
_LONGEST_ELEMENT = 5000  # Characters.
_SPECIAL = re.compile(
    r"[\\`*\[\]<$]|(?<![^\W_])_|_(?![^\W_])|~(?=~)|(?<=~)~|&(?=#?\w+;)|\{(?= ?[{%#:.])|!\Z|(?<!\w):(?=\S+:)"
)
_BLOCK_START = re.compile(
    r"(?<=\n)(?:(?=(?:#{1,6}|[-+*:]|!!!|\?\?\?)(?:\s|\Z)|>|[-=|: ]+$|~~~|:::|\[[ xX]\]\s)|\d{1,9}(?=[.)](?:\s|\Z)))",
    re.MULTILINE,
)
_EMPHASIS = ("em", "strong", "s")


def _extension(state: StateInline, silent: bool) -> bool:
    """Reads what CommonMark takes for text but must stay as it is, and an element of HTML that is not translated."""
    start, source = state.pos, state.src
    if silent and source[start] == "[":  # A link's text may not contain a link, and this would count as one.
        return False
    if found := _EXTENSION.match(source, start, state.posMax):
        if found["label"] and normalizeReference(found["label"]) in state.env.get("references", ()):
            return False
        end, kind = found.end(), "word" if found["word"] else "point"
    elif tag := _START_TAG.match(source, start, state.posMax):
        if not is_untranslated(tag[0], state.env["is_foreign"]):
            return False
        if not (element := _element(source[start : start + _LONGEST_ELEMENT])):
            return False
        if (end := start + len(element)) > state.posMax:
            return False
        kind = "word"
    else:
        return False
    if not silent:
        state.push("verbatim", "", 0).meta = {"source": source[start:end], "kind": kind}
    state.pos = end
    return True


def _tag_name(markup: str) -> str:
    tag = TAG_NAME.match(markup)
    return tag[1].lower() if tag else ""


def is_untranslated(start_tag: str, is_foreign: _IsForeign) -> bool:
    attributes = attributes_of(start_tag, 0, len(start_tag))
    is_marked = is_marked_untranslated(attributes.items()) or is_foreign(attributes.get("lang"))
    return is_marked or _tag_name(start_tag) in CODE_ELEMENTS


def _element(text: str) -> str | None:
    """The element that starts this text, if the text has its end tag."""
    depth = 0
    for tag in re.finditer(rf"(?i)<(/?){re.escape(_tag_name(text))}\b[^<>]*>", text):
        if not (depth := depth + (-1 if tag[1] else 1)):
            return text[: tag.end()]
    return None


def _recording(rule: _Rule) -> _Rule:
    """markdown-it keeps only the meaning of a link or a code span. This gives its last token the source too."""

    def recorded(state: StateInline, silent: bool) -> bool:
        start, tokens = state.pos, len(state.tokens)
        if not rule(state, silent):
            return False
        if len(state.tokens) > tokens:
            meta = state.tokens[-1].meta
            meta["source"] = state.src[start : state.pos]
            if state.src[start] in "![":
                label_start = state.src.index("[", start)
                label_end = state.md.helpers.parseLinkLabel(state, label_start)
                meta["label"], meta["tail"] = state.src[label_start + 1 : label_end], state.src[label_end : state.pos]
        return True

    return recorded


def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"]).disable("text_join")
    parser.validateLink = lambda url: True  # type: ignore[method-assign]
    rules = {"backticks": rules_inline.backtick, "link": rules_inline.link, "image": rules_inline.image}
    for name, rule in (rules | {"autolink": rules_inline.autolink}).items():
        parser.inline.ruler.at(name, _recording(rule))
    parser.inline.ruler.before("link", "extension", _extension)
    return parser


PARSER = _parser()


def link_end(token: Token) -> str:
    """A link's source from its `]`. A link that is only its label gets the label again, since its text will change."""
    return f"][{token.meta['label']}]" if token.meta["tail"] in ("]", "][]") else str(token.meta["tail"])


class Inlines:
    """The content of some inline Markdown, in which `\\n` is a soft line break. `references` are the document's."""

    def __init__(self, source: str, references: Mapping[str, Any], is_foreign: _IsForeign) -> None:
        self.source, self._references, self._is_foreign = source, references, is_foreign
        self.tokens: dict[Code, Token] = {}
        self._spellings: dict[str, str] = {}
        tokens = PARSER.parseInline(source, self._environment())[0].children or []
        self.content = merged(self._read(tokens))
        bare = {" ", "\n"}.union(*(token.content for token in tokens if token.type == "text"))
        self._spellings = {each: spelling for each, spelling in self._spellings.items() if each not in bare}

    def _environment(self) -> dict[str, Any]:
        return {"references": ChainMap({}, self._references), "is_foreign": self._is_foreign}  # type: ignore[arg-type]

    def _read(self, tokens: list[Token]) -> Iterator[str | Code]:
        remaining = iter(tokens)
        for token in remaining:
            if token.type == "text_special" and len(token.content) == 1:
                self._spellings[token.content] = token.markup
            if token.type in ("text", "text_special", "softbreak"):
                yield "\n" if token.type == "softbreak" else token.content.replace("\n", " ")
                continue
            if token.markup == "autolink":
                token = next(each for each in remaining if each.type == "link_close")
            yield (code := self._code(token))
            self.tokens[code] = token

    def _code(self, token: Token) -> Code:
        if token.type == "hardbreak":
            return Code("break", "\\\n" if "\\\n" in self.source else "  \n")
        if token.type == "image":
            return Code("point", token.meta["source"])
        if token.type == "html_inline":
            name = _tag_name(token.content)
            if name in VOID_ELEMENTS or not name[:1].isalpha() or is_self_closing(token.content):
                return Code("break" if name == "br" else "point", token.content)
            return Code("close" if token.content.startswith("</") else "open", token.content, name)
        if token.type == "link_open":
            return Code("open", "[", "link")
        if token.type == "link_close" and token.markup != "autolink":
            return Code("close", link_end(token), "link")
        if token.tag in _EMPHASIS:
            return Code("open" if token.nesting > 0 else "close", token.markup, token.tag)
        source = token.meta["source"]
        return Code(token.meta.get("kind", "word"), source, keeps_order=is_statement(source))

    def write(self, content: Content, markups: Mapping[Code, str], place: Place) -> str | None:
        """The plainest Markdown that parses as this content, or None if there is none.

        Whether a character is markup depends on its neighbours, so each way to write it is parsed again.
        """
        starts_line = place == "line"
        on_one_line = [each.replace("\n", " ") if isinstance(each, str) else each for each in content]
        # Emphasis cannot start or end everywhere: not between a letter and a quotation mark, for example.
        emphasis = (code for code in markups if self.tokens[code].tag in _EMPHASIS)
        as_html = {code: f"<{'/' * (code.kind == 'close')}{code.name}>" for code in emphasis}
        for pieces in (content, on_one_line):
            for codes in (markups, {**markups, **as_html}):
                for is_escaped in (True,) if place == "description" else (False, True):
                    text = "".join(self._written(pieces, codes, is_escaped, starts_line))
                    if self._parses_as(text, content, starts_line):
                        return text
        return None

    def _written(
        self, content: Content, codes: Mapping[Code, str], is_escaped: bool, starts_line: bool
    ) -> Iterator[str]:
        for index, piece in enumerate(content):
            if isinstance(piece, Code):
                starts_line = codes[piece].endswith("\n")
                yield codes[piece]
                continue
            text = piece.lstrip(" \n") if starts_line else piece
            following = content[index + 1 : index + 2]
            if any(isinstance(each, Code) and codes[each].endswith("\n") for each in following):
                text = text.rstrip(" \n")
            special = {found.start() for found in _SPECIAL.finditer(text)} if is_escaped else ()
            text = "".join(self._spellings.get(each) or "\\" * (i in special) + each for i, each in enumerate(text))
            yield _BLOCK_START.sub(r"\g<0>\\", ("\n" if starts_line else " ") + text)[1:]

    def _parses_as(self, text: str, content: Content, is_paragraph: bool) -> bool:
        def shape(pieces: Content) -> list[object]:
            bare = merged("".join(each.split()) if isinstance(each, str) else each for each in pieces)
            return [each if isinstance(each, str) else (each.kind, each.name) for each in bare]

        if is_paragraph:
            blocks = PARSER.parse(text, environment := self._environment())
            is_one = [block.type for block in blocks] == ["paragraph_open", "inline", "paragraph_close"]
            if not is_one or environment["references"].maps[0]:
                return False
        return shape(Inlines(text, self._references, self._is_foreign).content) == shape(content)
