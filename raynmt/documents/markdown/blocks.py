"""A Markdown document. markdown-it finds its blocks, and only the text of each is replaced."""

import contextlib
import itertools
import re
import urllib.parse
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from markdown_it.common.utils import unescapeAll
from markdown_it.token import Token

from raynmt.documents.content import Code, peel, text_of
from raynmt.documents.document import LINE_END, UNKNOWN_LANGUAGES, Document, Edit, Languages, Translations
from raynmt.documents.html import BRANCH, CODE_BLOCK, TEMPLATE_TAG, VOID_ELEMENTS, HtmlFragment, is_self_closing
from raynmt.documents.markdown import front_matter
from raynmt.documents.markdown.inlines import PARSER, Inlines, Place, is_untranslated, link_end
from raynmt.errors import InputError

_Writer = Callable[[Translations], str]
"""Gives the Markdown of some part of the document, once its segments are translated."""

# To CommonMark these are text in a paragraph: the lines of containers, alerts, templates, labels and includes.
_MARKER_LINE = re.compile(
    rf"(?::::|!!! |\?\?\?\+? |=== \"|--8<--).*|\[![A-Za-z]+\]|\[TOC\]|\([\w:.-]+\)=|{TEMPLATE_TAG}"
)
# A generator's listings, and LaTeX's displayed formulas. These may hold anything, so markdown-it gets blank lines.
_HIDDEN_LINES = re.compile(
    rf"^[ \t]*(?:{CODE_BLOCK}|\\\[[ \t]*\r?\n[\s\S]{{0,2000}}?^[ \t]*\\\])[ \t]*(?=\r?$)", re.MULTILINE
)
_PREFIX = re.compile(r"(?:\[[ xX]\]|\[\^[^\[\]\s]+\]:|\[![A-Za-z]+\]|:)[ \t]+")  # A task, a footnote, a definition.
_TITLE = re.compile(r"""\s(["'])(?P<title>(?:\\.|(?!\1)[^\\])+)\1\s*\)\Z""", re.DOTALL)
_FRAGMENT = re.compile(r"""(?:\]\(|\]: *|href=["'])#([^\s)"']+)""")
_TAG = re.compile(r"<!--.*?-->|<(?P<slash>/?)(?P<name>[a-zA-Z][\w-]*+)[^<>]*+>", re.DOTALL)


class Markdown(Document):
    def __init__(self, text: str, name: str, languages: Languages = UNKNOWN_LANGUAGES) -> None:
        super().__init__(text, name, languages)
        self._writers: list[tuple[int, int, _Writer]] = []
        self._searched = text.replace("\0", "\ufffd")  # As markdown-it has it.
        self._linked = {urllib.parse.unquote(fragment) for fragment in _FRAGMENT.findall(text)}
        self._anchors: Counter[str] = Counter()
        body = text
        if found := front_matter.FRONT_MATTER.match(re.sub(r"\r(?!\n)", "\n", text)):
            matter = found[0].rstrip()
            body = "\n" * matter.count("\n") + text[len(matter) :]
            for start, end, value in front_matter.find_values(found, self._error):
                self._add_value(start, end, value)
        body = _HIDDEN_LINES.sub(lambda found: "".join(LINE_END.findall(found[0])), body)
        environment: dict[str, Any] = {"references": {}, "is_foreign": self._is_foreign}
        tokens = PARSER.parse(body, environment)
        self._references = environment["references"]
        self._cell_end = 0
        self._untranslated: list[str] = []  # The open elements of HTML, from the first whose content must stay.
        self._is_in_formula = False
        for parent, token in itertools.pairwise([Token("", "", 0), *tokens]):
            if token.type == "html_block":
                self._read_html(token)
            elif token.type == "inline" and token.content and not self._untranslated:
                self._read_inline(parent, token)

    def _edits(self, translations: Translations) -> Iterator[Edit]:
        return (Edit(start, end, write(translations)) for start, end, write in self._writers)

    def _add_value(self, start: int, end: int, value: str) -> None:
        segment, source = self._add([value], start), self.text[start:end]

        def write(translations: Translations) -> str:
            text = text_of(translations[segment].content)
            return source if text == value else front_matter.scalar(text, source)

        self._writers.append((start, end, write))

    def _line_range(self, number: int) -> tuple[int, int]:
        """The line without its line end. `number` counts from 0."""
        start = self._line_starts[number]
        end = LINE_END.search(self.text, start)
        return start, end.start() if end else len(self.text)

    def _locate(self, token: Token) -> list[tuple[int, int]]:
        """The range of each line of the token's content. What comes before it on the line is its containers' marks."""
        assert token.map is not None
        numbers, ranges = iter(range(*token.map)), []
        for line in token.content.removesuffix("\n").split("\n"):
            line = line.lstrip(" \t")
            starts = (self._searched.rfind(line, *self._line_range(number)) for number in numbers)
            start = next(start for start in starts if start >= 0)
            ranges.append((start, start + len(line)))
        return ranges

    def _joint(self, ranges: list[tuple[int, int]]) -> str:
        """What starts a new line of this block: a line end, and the indent or the `>` of its containers."""
        start = next((start for start, end in ranges[1:] if start < end), None)
        if start is None:
            return " "
        return self._newline + self.text[self._line_starts[self._line_number(start) - 1] : start]

    def _read_inline(self, parent: Token, token: Token) -> None:
        assert token.map is not None
        if parent.type in ("th_open", "td_open"):
            source, (line_start, line_end) = token.content.replace("|", r"\|"), self._line_range(token.map[0])
            start = self._searched.index(source, max(line_start, self._cell_end), line_end)
            self._cell_end = start + len(source)
            write = self._prose(token.content, start, "inside" if "|" in self.text[line_start:start] else "line")
            self._add_writer(start, self._cell_end, token.content, write, lambda text: text.replace("|", r"\|"))
        elif parent.type == "heading_open":
            self._add_lines(self._locate(token), self._anchor(token), is_atx=parent.markup.startswith("#"))
        else:
            self._read_paragraph(self._locate(token))

    def _anchor(self, heading: Token) -> str:
        """An element that keeps the heading's old anchor, by GitHub's rule, if a link in this document needs it."""
        words = (
            each.content for each in heading.children or () if each.type in ("text", "text_special", "code_inline")
        )
        anchor = re.sub(r"[^\w -]", "", "".join(words).lower()).replace(" ", "-")
        self._anchors[anchor] += 1
        anchor += f"-{self._anchors[anchor] - 1}" if self._anchors[anchor] > 1 else ""
        return f'<a id="{anchor}"></a>' if anchor in self._linked and f'"{anchor}"' not in heading.content else ""

    def _read_paragraph(self, ranges: list[tuple[int, int]]) -> None:
        groups: list[list[tuple[int, int]]] = [[]]
        for start, end in ranges:
            line = self.text[start:end].rstrip()
            is_fence = (line.startswith("$$") and line.count("$$") == 1) or (self._is_in_formula and "$$" in line)
            if is_fence or self._is_in_formula or _MARKER_LINE.fullmatch(line):
                self._is_in_formula ^= is_fence
                groups.append([])
            elif prefix := _PREFIX.match(line):
                groups.append([(start + prefix.end(), end)])
            else:
                groups[-1].append((start, end))
        self._is_in_formula &= "$$" in self.text[ranges[-1][1] : ranges[-1][1] + 2000]
        for group in filter(None, groups):
            self._add_lines(group)

    def _add_lines(self, ranges: list[tuple[int, int]], anchor: str = "", is_atx: bool = False) -> None:
        lines, joint = [self.text[start:end] for start, end in ranges], self._joint(ranges)
        source = "\n".join(lines).rstrip(" \t")
        start, end = ranges[0][0], ranges[-1][0] + len(lines[-1].rstrip(" \t"))

        def placed(text: str) -> str:
            text = re.sub(r"(?<= )(?=#+\Z)", r"\\", text) if is_atx else text  # These would close the heading.
            return anchor + text.replace("\n", joint)

        self._add_writer(start, end, source, self._prose(source, start, "inside" if is_atx else "line"), placed)

    def _add_writer(self, start: int, end: int, source: str, write: _Writer, placed: Callable[[str], str]) -> None:
        """`source` is the range without its containers' marks, and `placed` puts those into a new text."""

        def write_in_place(translations: Translations) -> str:
            return self.text[start:end] if (text := write(translations)) == source else placed(text)

        self._writers.append((start, end, write_in_place))

    def _prose(self, source: str, offset: int, place: Place) -> _Writer:
        inlines = Inlines(source, self._references, self._is_foreign)
        segment = self._add(inlines.content, offset, flows=True)
        codes = {code: self._code(code, token, offset) for code, token in inlines.tokens.items()}

        def write(translations: Translations) -> str:
            markups, translation = {code: each(translations) for code, each in codes.items()}, translations[segment]
            if translation.content == segment.content and all(code.markup == markups[code] for code in codes):
                return source
            if (text := inlines.write(translation.content, markups, place)) is None:
                translations[segment] = segment.rejected(translation, "Markdown cannot express the translation")
            elif any(isinstance(each, Code) and BRANCH.match(each.markup) for each in peel(segment.content)[1]):
                translations[segment] = translation.with_warning(
                    "span", "words may have crossed a template's condition"
                )
            return text or source

        return write

    def _code(self, code: Code, token: Token, offset: int) -> _Writer:
        """A code may contain prose: an image's description, a link's title, or an attribute of HTML."""
        if token.type == "html_inline":
            return self._html(code.markup, offset)
        if "tail" not in token.meta:
            return lambda _: code.markup
        tail = self._link_end(link_end(token), offset)
        if token.type != "image":
            return tail
        description = self._prose(token.meta["label"], offset, "description")

        def write(translations: Translations) -> str:
            text, end = description(translations), tail(translations)
            return code.markup if (text, end) == (token.meta["label"], link_end(token)) else f"![{text}{end}"

        return write

    def _link_end(self, markup: str, offset: int) -> _Writer:
        if not (found := _TITLE.search(markup)):
            return lambda _: markup
        title = unescapeAll(found["title"])
        segment = self._add([title], offset, flows=True)

        def write(translations: Translations) -> str:
            if (text := text_of(translations[segment].content)) == title:
                return markup
            escaped = re.sub(rf"(?=[\\{found[1]}]|&#?\w+;)", r"\\", text.replace("\n", " "))
            return markup[: found.start("title")] + escaped + markup[found.end("title") :]

        return write

    def _html(self, source: str, offset: int) -> _Writer:
        with contextlib.suppress(InputError):  # A blank line may split a tag or a comment, and then it stays.
            fragment = HtmlFragment(source, languages=self.languages)
            for segment in fragment.segments:
                segment.line_number += self._line_number(offset) - 1
            self.segments += fragment.segments
            return fragment.render
        return lambda _: source

    def _read_html(self, token: Token) -> None:
        """Markdown between two blocks of HTML is inside the elements that the first leaves open."""
        ranges = self._locate(token)
        source = "\n".join(self.text[start:end] for start, end in ranges)
        if not self._untranslated:
            start, end, joint = ranges[0][0], ranges[-1][1], self._joint(ranges)
            if ">" not in joint:  # Then the containers' marks are only an indent, which HTML ignores.
                source, joint = self.text[start:end], "\n"
            self._add_writer(start, end, source, self._html(source, start), lambda text: text.replace("\n", joint))
        for tag in (found for found in _TAG.finditer(source) if found["name"]):
            name = tag["name"].lower()
            if self._untranslated[:1] == [name] and tag["slash"]:
                self._untranslated.pop()
            elif tag["slash"] or name in VOID_ELEMENTS or is_self_closing(tag[0]):
                continue
            elif self._untranslated[:1] == [name] or (
                not self._untranslated and is_untranslated(tag[0], self._is_foreign)
            ):
                self._untranslated.append(name)
