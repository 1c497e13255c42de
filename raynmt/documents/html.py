"""HTML, as a page or a fragment. The rules for tags and for `translate` are those of the WHATWG's standard."""

import html
import re
from collections.abc import Collection, Iterator

from babel import Locale, UnknownLocaleError

from raynmt.config.languages import is_language, language_of
from raynmt.documents.content import SPACES, CodeKind
from raynmt.documents.document import UNKNOWN_LANGUAGES, Languages, language_tag
from raynmt.documents.markup import Markup
from raynmt.documents.tree import ENTITY, OTHER, TEXT, Node, find_attributes, set_attributes
from raynmt.storage.limits import MAX_NESTING, nested_too_deep


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


VOID_ELEMENTS = _names("area base br col embed hr img input link meta param source track wbr")
_RAW_TEXT = _names("script style textarea title xmp iframe noembed noframes")  # These hold no tags.
CODE_ELEMENTS = _names("code kbd samp tt var pre xmp script style textarea svg math iframe noembed noframes")
_ENDING_A_PARAGRAPH = _names(
    """address article aside blockquote center dd details dialog dir div dl dt fieldset figcaption figure footer form
    h1 h2 h3 h4 h5 h6 header hgroup hr li main menu nav ol p pre search section summary table ul xmp"""
)
_BLOCKS = _ENDING_A_PARAGRAPH | _names(
    """html head body title meta link legend caption colgroup thead tbody tfoot tr td th select datalist optgroup
    option template noscript audio video object canvas rt rp"""
)
_CELLS, _ROWS = _names("td th caption colgroup"), _names("tr thead tbody tfoot")
# The open elements that a start tag ends, and those beyond which it does not look for them.
_IMPLIED_ENDS = {
    name: (_names(ended) if isinstance(ended, str) else ended, _names(scope))
    for names, ended, scope in [
        ("li", "li", "ul ol menu table"),
        ("dd dt", "dd dt", "dl table"),
        ("td th", _CELLS, "table"),
        ("tr", _CELLS | {"tr"}, "table"),
        ("thead tbody tfoot", _CELLS | _ROWS, "table"),
        ("option", "option", "select datalist"),
        ("optgroup", "option optgroup", "select"),
        ("rt rp", "rt rp", "ruby"),
        ("a", "a", "table"),
        ("body", "head", ""),
    ]
    for name in names.split()
}
_PARAGRAPH = _names("p"), _names("table button object template")

TEMPLATE_TAG = r"\{\{[^\n]{0,500}?\}\}\}?|\{%[^%]{0,2000}+(?:%(?!\})[^%]{0,2000}+){0,20}+%\}|\{#[^\n]{0,500}?#\}"
"""The tags of Jinja, Django, Liquid and Handlebars."""
CODE_BLOCK = (
    r"(?:\{%-?|\{\{[<%])\s*(?P<block>highlight|comment)\b"
    r"[\s\S]{0,50000}?(?:\{%-?\s*end|\{\{[<%]\s*/)(?P=block)\s*(?:-?%\}|[>%]\}\})"
)
"""A listing or a comment between two tags of Liquid, Django or Hugo."""
BRANCH = re.compile(
    r"(?:\{%|\{\{|<%|<\?php)[-~\s]*+"
    r"(?:[#/^}]|(?:end\s*)?(?:if|else|else?if|elif|unless|for|foreach|empty|case|when|range|block)\b|end\b)"
)
"""The start of a template's tag that decides whether, how often or where the text after it is shown."""
_TOKEN = re.compile(
    rf"""
    (?P<comment> <!--(?:-?>|.*?--!?>) | <!\[CDATA\[.*?\]\]> | <\?(?:php|=).*?(?:\?>|\Z) | <%[^\n]{{0,500}}?%>
        | <(?!!--|!\[CDATA\[)[!?][^>]*+> )
    | (?P<template> (?-x:{CODE_BLOCK}|{TEMPLATE_TAG}) )
    | <(?P<slash>/?) (?P<name>[a-zA-Z][^\s/>]*+) (?: =\s*+"[^"]*+" | =\s*+'[^']*+' | (?!=\s*+["'])[^>] )*+ >
    | (?P<unclosed> <[!?] | </?[a-zA-Z] )
    """,
    re.VERBOSE | re.DOTALL,
)
_PROSE_ATTRIBUTES = _names(
    "alt title placeholder aria-label aria-description aria-placeholder aria-roledescription aria-valuetext"
)
_OWN_PROSE_ATTRIBUTES = {"th": "abbr", "table": "summary", "option": "label", "optgroup": "label", "track": "label"}
_PROSE_META = re.compile(r"(?:og:|twitter:)?(?:description|keywords|title|image:alt)", re.IGNORECASE)
_CODE_IN_VALUE = re.compile(r"\{[{%#]|<[?%]")


def attributes_of(text: str, start: int, end: int) -> dict[str, str]:
    """The attributes of the start tag in this range. Of two with one name, the first counts."""
    attributes: dict[str, str] = {}
    for found in find_attributes(text, start, end):
        value = found["value"] or ""
        attributes.setdefault(found["name"].lower(), html.unescape(value[1:-1] if value[:1] in "\"'" else value))
    return attributes


def is_self_closing(start_tag: str) -> bool:
    """In `<a href=/docs/>`, as minifiers write it, the slash belongs to the value."""
    value_ends = (found.end("value") for found in find_attributes(start_tag, 0, len(start_tag)))
    return start_tag.endswith("/>") and len(start_tag) - 1 not in value_ends


def is_marked_untranslated(attributes: Collection[tuple[str, str]]) -> bool:
    marks = (("translate", "no"), ("class", "notranslate"))
    return any((name, word) in marks for name, value in attributes for word in value.lower().split())


def _prose_attributes(element: Node) -> set[str]:
    attributes, names = element.attributes, {*_PROSE_ATTRIBUTES, _OWN_PROSE_ATTRIBUTES.get(element.name, "")}
    if element.name == "meta" and _PROSE_META.fullmatch(attributes.get("name") or attributes.get("property", "")):
        names.add("content")
    kind = attributes.get("type", "").lower() if element.name == "input" else None
    # The form sends the value of a submit button that has a name, so a program may read it.
    if kind in ("button", "reset") or (kind == "submit" and "name" not in attributes):
        names.add("value")
    return set() if element.name in ("link", "style") else names & attributes.keys()


def _is_right_to_left(language: str) -> bool:
    try:
        return Locale.parse(language_tag(language), sep="-").text_direction == "rtl"
    except (ValueError, UnknownLocaleError):
        return False


class HtmlFragment(Markup):
    """HTML that need not be a whole page. The content of `ignore_tags` is not translated."""

    flows = True

    def __init__(
        self,
        text: str,
        ignore_tags: Collection[str] = (),
        splitting_tags: Collection[str] = (),
        name: str = "The text",
        languages: Languages = UNKNOWN_LANGUAGES,
    ) -> None:
        super().__init__(text, name, languages)
        self._ignored = {tag.lower() for tag in ignore_tags}
        self._blocks = _BLOCKS | {tag.lower() for tag in splitting_tags}
        self.unclosed: list[Node] = []
        """The elements that are still open at the end of the text."""
        self._visit(self._parse(), True)

    def _tokens(self) -> Iterator[tuple[Node, bool]]:
        """Each piece of the text as a node without children, and whether it is an end tag."""
        text, done = self.text, 0
        while found := _TOKEN.search(text, done):
            start, end = found.span()
            if done < start:
                yield Node.leaf(TEXT, done, start, html.unescape(text[done:start])), False
            if found["unclosed"]:
                raise self._error(start, "this tag or comment is never closed. Close it, or write &lt; for its <.")
            done, name = end, (found["name"] or "").lower()
            is_value = found[0].startswith(("{{", "<?=", "<?php echo", "<%="))
            node = Node.leaf(name or (ENTITY if is_value else OTHER), start, end)
            if name and not found["slash"]:
                node.attributes = attributes_of(text, start, end)
            yield node, bool(found["slash"])
            if name in _RAW_TEXT and not found["slash"] and not is_self_closing(found[0]):
                if not (closing := re.compile(rf"</{name}[\s/>]", re.IGNORECASE).search(text, end)):
                    raise self._error(start, f"this <{name}> is never closed. Add </{name}>.")
                if name != "title":
                    yield Node.leaf(OTHER, end, done := closing.start()), False
                elif "<" in text[end : closing.start()]:
                    yield Node.leaf(TEXT, end, done := closing.start(), html.unescape(text[end:done])), False
        if done < len(text):
            yield Node.leaf(TEXT, done, len(text), html.unescape(text[done:])), False

    def _parse(self) -> Node:
        unclosed = [root := Node("", 0)]

        def close(depth: int, start: int, end: int) -> None:
            """End the open element at this depth with the tag in this range, and those inside it before the tag."""
            for element in unclosed[depth:]:
                element.inner_end = element.end = start
            unclosed[depth].end = end
            del unclosed[depth:]

        def depths(names: Collection[str], scope: Collection[str] = ()) -> Iterator[int]:
            for depth in reversed(range(1, len(unclosed))):
                if unclosed[depth].name in names:
                    yield depth
                elif unclosed[depth].name in scope:
                    return

        for node, is_end_tag in self._tokens():
            if is_end_tag:
                if depth := next(depths([node.name]), None):
                    close(depth, node.start, node.end)
                    continue
                # A stray end tag of a block still separates two texts.
                node.name = node.name if node.name in self._blocks else OTHER
            else:
                for implied in (node.name in _ENDING_A_PARAGRAPH and _PARAGRAPH, _IMPLIED_ENDS.get(node.name)):
                    if implied and (depth := min(depths(*implied), default=None)):
                        close(depth, node.start, node.start)
            unclosed[-1].children.append(node)
            is_empty = is_end_tag or not node.is_element or node.name in VOID_ELEMENTS
            if not is_empty and not is_self_closing(self.text[node.start : node.end]):
                unclosed.append(node)
                if len(unclosed) > MAX_NESTING:
                    raise nested_too_deep(f"{self.name}, line {self._line_number(node.start)}")
        self.unclosed = unclosed[1:]
        close(0, len(self.text), len(self.text))
        return root

    def _is_block(self, element: Node) -> bool:
        return element.name in self._blocks

    def _find_block(self, node: Node) -> bool:
        """A sentence ends at a template's `{% if %}`, or its words could move into the condition or out of it."""
        return super()._find_block(node) or bool(node.name in (OTHER, ENTITY) and BRANCH.match(self.text, node.start))

    def _is_label(self, element: Node) -> bool:
        return element.name in ("a", "button", "label")

    def _kind_of_empty(self, element: Node, is_at_edge: bool) -> CodeKind:
        if element.name == "br":
            return "break"
        is_visible = element.name in ("img", "input", "svg", "math", "textarea") and not is_at_edge
        return "standalone" if is_visible or element.name in self._ignored else "point"

    def _enter(self, element: Node, is_translated: bool) -> bool:
        attributes = element.attributes
        language = attributes.get("lang") or attributes.get("xml:lang")
        if element.name == "html":
            self._check_languages(element.start, language)
        is_asked_for = attributes.get("translate", "no").lower() in ("yes", "")
        if element.name in self._ignored or is_marked_untranslated(attributes.items()) or self._is_foreign(language):
            return False
        if not (is_translated or is_asked_for):
            return False
        self._add_attributes(element)
        if element.name == "option" and "value" not in attributes:
            self._keep_value(element)
        is_prose = is_asked_for or element.name not in CODE_ELEMENTS
        if language and is_prose:
            self._relabel(element, language)
        return is_prose

    def _add_attributes(self, element: Node) -> None:
        names = _prose_attributes(element)
        for found in find_attributes(self.text, element.start, element.inner_start) if names else ():
            if (name := found["name"].lower()) in names and found["value"]:
                names.remove(name)
                if not _CODE_IN_VALUE.search(found["value"]):
                    self._add_attribute(*found.span("value"), element.attributes[name])

    def _keep_value(self, option: Node) -> None:
        """A form sends the text of an option that has no value, so a translated one gets its old text as its value."""
        if all(child.name == TEXT for child in option.children):
            value = " ".join(filter(None, re.split(f"[{SPACES}]", option.all_text())))
            self._add_edits(set_attributes(self.text, option, {"value": value}), (option.inner_start, option.inner_end))

    def _relabel(self, element: Node, language: str) -> None:
        """Give the target's `lang` to an element that states the source's, and its direction to the page."""
        target = self.languages.target
        if not target or not language_of(language) or is_language(language, target):
            return
        values = {name: language_tag(target) for name in ("lang", "xml:lang") if name in element.attributes}
        if _is_right_to_left(target) != _is_right_to_left(language) and element.attributes.get("dir") != "auto":
            values["dir"] = "rtl" if _is_right_to_left(target) else "ltr"
        self._add_edits(set_attributes(self.text, element, values))


class Html(HtmlFragment):
    def __init__(self, text: str, name: str, languages: Languages = UNKNOWN_LANGUAGES) -> None:
        super().__init__(text, name=name, languages=languages)
