"""Finding a line's protected spans: markup, variables, URLs and other text that must not be translated."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, cast

import regex

from raynmt.storage.text import LINE_BREAKS
from raynmt.translation.text.words import INLINE_MASK, UNSPACED_SCRIPTS, WORD_MASK

InlineKind = Literal["tag", "opening", "closing", "break", "emoji", "punctuation"]
"""Spans that lie between words. `opening` and `closing` are Markdown's emphasis."""
WordKind = Literal["literal", "url", "email", "path", "variable", "entity", "name", "code", "term"]
"""Spans that are words of their sentence. A `name` is an identifier or a handle, and a `code` is like XK-4821."""
LanguageKind = Literal["word", "quantity", "sign"]
"""Ordinary language, which is masked only where a model cannot read it or has dropped it."""
Kind = InlineKind | WordKind | LanguageKind

_LONGEST_WORD = 100  # Characters. A longer run without a space is a key, a hash or encoded data.

# Every repetition is bounded or cannot start twice in one run of characters, so the search takes linear time.
# Boundaries are ASCII ones, since Chinese and Japanese put no space around a span.
_START = r"(?<![\p{Latin}0-9_])"
_END = r"(?![\p{Latin}0-9_])"
_URL_CHARACTER = r"""[^\s<>"()\[\]«»“”\\\u3000-\u303f\uff00-\uffef\p{Extended_Pictographic}]"""
_URL_REST = rf"""(?:{_URL_CHARACTER}|\({_URL_CHARACTER}{{0,200}}\)|\[\w{{0,40}}\])+(?<![.,;:!?'’…*])"""
_ATTRIBUTES = r"""(?:"[^"]{0,2000}+"|'[^']{0,2000}+'|[^<>"']){0,500}+"""
_BARE_ATTRIBUTES = """allowfullscreen|async|autofocus|autoplay|checked|controls|defer|disabled|download|hidden|inert
    |loop|multiple|muted|novalidate|nowrap|open|playsinline|readonly|required|reversed|selected"""
_FOLDER = r"(?:[\p{Latin}0-9_$%~*-]|\.(?=[\p{Latin}0-9_.*/\\])){1,60}+"
_EXTENSIONS = """bak|bat|bin|bmp|bz2|cfg|conf|cpp|crt|css|csv|dat|deb|dll|docx?|exe|gif|gz|html?|ico|ini|iso|jar|java
    |jpe?g|js|jsonl?|jsx|log|md|mp[34]|od[st]|pdf|pem|php|png|pot?|pptx?|py|rb|rpm|rs|rst|sh|sql|svg|tar|tex|tiff?|tmp
    |tmx|toml|tsv|tsx?|txt|wav|webp|xlf|xliff|xlsx?|xml|xz|ya?ml|zip"""
BLANK = r"[^\S\t\n\v\f\r\x1c-\x1e\x85\u2028\u2029]"
"""Whitespace other than tabs and line breaks."""
_BREAK = rf"(?:[\t{regex.escape(LINE_BREAKS)}]|\\[nrt])"
_MESSAGE_START = r"\{\s{0,9}\w{1,60}\s{0,9},\s{0,9}(?:plural|select|selectordinal)\s{0,9},"


def _in_braces(depth: int) -> str:
    """The pattern of text whose braces are balanced, and nest no deeper than `depth`."""
    return rf"(?:[^{{}}]++|\{{{_in_braces(depth - 1)}\}})*+" if depth else r"[^{}]*+"


_PATTERNS: dict[Kind, str] = {
    "literal": rf"""
        <(?P<element>code|codeph|kbd|samp|tt)(?:\s[^<>]{{0,200}}+)?>.{{1,500}}?</(?P=element)>
        | (?<![\p{{LC}}\d`])(?::[a-z:]{{2,20}}:)?(?P<ticks>`{{1,3}}+)         # Not the apostrophe of don`t
            (?:[^`]|(?!(?P=ticks)(?!`))`++){{1,200}}+(?P=ticks)_{{0,2}}+(?![\p{{LC}}\d`])
        | (?<![!-;=?-~])[A-Za-z0-9+/=_.,:-]{{{_LONGEST_WORD},}}+(?<![.,:])
        | (?<![\p{{L}}\p{{M}}\d])[[\p{{L}}\p{{M}}\d]--{UNSPACED_SCRIPTS}]{{{_LONGEST_WORD},}}+
        | (?<![\p{{Sm}}\p{{Sc}}])[\p{{Sm}}\p{{Sc}}]{{{_LONGEST_WORD},}}+
        | [{WORD_MASK}{INLINE_MASK}]
    """,
    "tag": rf"""
        </?(?:[A-Za-z][A-Za-z0-9:_-]{{0,60}}+|\d{{1,3}})
            (?: (?:\s(?:{_BARE_ATTRIBUTES})\b){{0,9}}+\s{{0,9}}+/?
            | \s(?=[^<>]{{0,200}}=){_ATTRIBUTES})>                    # The = tells attributes from `a <b and c> d`
        | <!--.{{0,500}}?--> | <[!?][A-Za-z][^<>]{{0,500}}+>
        | \[/?(?:b|i|u|url|color|size|quote)(?:=[^\]\s]{{1,500}}+)?\]  # BBCode
        | \[X\d{{1,7}}X\](?=\p{{LC}}) | (?<=[\p{{LC}}.!?])\[X\d{{1,7}}X\]   # Weblate's placeholder, on a word
        | !\[[^\[\]]{{0,200}}+\]\([^()]{{1,2000}}+\)                  # A Markdown image
        | \[(?=[^\[\]]{{1,200}}+\]\([^\s()]{{1,2000}}+(?:\ "[^"]{{0,200}}+")?\))   # The two ends of a Markdown link
        | \](?<=\[[^\[\]]{{1,200}}\])\([^\s()]{{1,2000}}+(?:\ "[^"]{{0,200}}+")?\)
        | (?<![$%\#{{])\{{(?!\w++,\ ?(?:number|date|time|spellout|ordinal|duration)\b)
            (?=[^{{}}]{{0,40}}\p{{L}}[,;.]?\ \p{{L}})\w[\p{{L}}\p{{M}}\d\ ,;.!?'’/-]{{1,500}}+\}}  # {{Prose}}
    """,
    "email": rf"{_START}(?:mailto:)?[\p{{Latin}}0-9_.+%-]{{1,64}}+@[\p{{Latin}}0-9-]++(?:\.[\p{{Latin}}0-9-]++)++",
    "url": rf"""
        {_START} (?: (?i:[a-z][a-z0-9]{{1,10}}://|www\.) {_URL_REST}
        | (?:[A-Za-z0-9-]{{1,63}}+\.){{1,5}}(?:com|org|net|edu|gov|int|info|io|eu|uk|fr|de|ch|ca|cn|jp|ru){_END}
            (?:/(?:{_URL_REST})?)? )
    """,
    "path": rf"""
        {_START} (?<![/\\.-]) (?:
            (?:[A-Z]:|\\|\.\.?|%[A-Z_]{{2,30}}%)
                (?:\\{{1,2}}+{_FOLDER}(?:(?:\ [A-Z(][\w()]{{0,20}}+){{1,2}}(?=\\))?){{1,30}}+\\?
            | {_FOLDER}(?:\\[nrt]\w{{0,60}}+){{0,9}}+\\(?![nrt]){_FOLDER}(?:\\{_FOLDER}){{0,30}}+   # Not `runs\nand`
            | (?<![^\s("'“‘«=>]) (?:~|\.\.?)? (?:/(?!\d){_FOLDER}){{1,30}}+/?
            | (?:{_FOLDER}[/\\]){{0,30}}+ [\p{{Latin}}0-9_*-]{{0,60}}+(?:\.[A-Za-z0-9_-]{{1,30}}){{0,3}}
                \.(?:{_EXTENSIONS}){_END}
        )(?<!\.)
    """,
    "variable": rf"""
        {_MESSAGE_START} {_in_braces(8)} \}}                                                  # ICU MessageFormat
        | [$%\#]?\{{(?:[^{{}}]|\{{(?:[^{{}}]|\{{[^{{}}]{{0,200}}+\}}){{0,200}}+\}}){{0,300}}+\}}  # {{name}}
    """
    + r"""
        | <%.{1,200}?%> | \[\[[\w.\ -]{1,60}+\]\]
        | \[X\d{1,7}X\]   # What Weblate sends for a placeholder in plain text
        | (?<!\d)%[A-Z][A-Z0-9_]{1,60}+% | (?<!\p{Lu})\$[A-Za-z_][A-Za-z0-9_]{1,60}+
        | (?<!\d)%(?:\d{1,2}\$|\(\w{1,60}\))?[-+\#0']{0,2}(?:\d{1,3}|\*(?:\d{1,2}\$)?)?
            (?:\.(?:\d{1,3}|\*(?:\d{1,2}\$)?))?(?:hh?|ll?|[zjtL])?[sdifouxXeEgGcpr@]
        | (?<!\d)%[1-9](?![\d.,]?\d) | %%
    """,
    "break": rf"(?:(?<!{BLANK}){BLANK}++)?{_BREAK}(?:{_BREAK}|{BLANK})*+ | (?<!{BLANK}){BLANK}{{3,}}+",
    "entity": r"&(?:[A-Za-z][A-Za-z0-9]{1,30}|\#\d{1,7}|\#[xX][0-9A-Fa-f]{1,6});",
    # \X takes a whole sequence, with its joiners, skin tones or second half of a flag. Private use is icon fonts.
    "emoji": r"""
        (?:(?=[\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}\p{Co}]|[0-9\#*]\ufe0f?\u20e3)\X)++
    """,
    "name": rf"""
        {_START} (?: [@\#]\p{{Latin}}[\p{{Latin}}0-9_]++\#?              # @handle, #hashtag
        | (?<!-)--[a-z][a-z0-9-]{{1,60}}+                               # --option
            (?:=(?:\w{{1,60}}+|<(?P<value>\w{{1,60}}+)>(?!.{{0,500}}?</(?P=value)>)))?   # =<file>, but not =<b>x</b>
        | (?<![^\s\[(])-[A-Za-z](?![\w'’-])
        | _{{0,2}}[A-Za-z][A-Za-z0-9]*+(?:_++[A-Za-z0-9]*+)++            # snake_case
        | _{{1,2}}[A-Za-z][A-Za-z0-9]*+ )
    """,
    "code": rf"{_START}(?<![A-Za-z0-9][-./])[A-Za-z0-9]++(?:[-_./][A-Za-z0-9]++)*+{_END}",
}
_SPAN = regex.compile(
    "|".join(f"(?P<{kind}_>{pattern}\n)" for kind, pattern in _PATTERNS.items()), regex.VERBOSE | regex.V1
)
# A cheap test that spares most lines the full search.
_TRIGGER = regex.compile(
    rf"[0-9<\[`\\@{{$%&#_*~{WORD_MASK}{INLINE_MASK}\t{regex.escape(LINE_BREAKS)}\u20e3"
    r"\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}\p{Co}]"
    rf"|\.\w|(?<!\w)[/-][\w-]|\s{{3}}|(?<!\S)\S{{{_LONGEST_WORD}}}"
)

_SHORTEST_CODE = 4  # A4, CO2 and MP3 are words.
_NUMBER_WITH_WORDS = regex.compile(
    r"""
    (?:[A-Za-z]{2,}+-){0,3} (?:1[5-9]|20)\d\d[sS]? (?:-[A-Za-z]{2,}+)*      # mid-1990s, post-2015
    | (?i:mid|early|late|top|under|over)-\d{1,3}[sS]?
    | [\d.,/-]++ (?:[A-Za-z]{1,2}|[a-z]++) (?<!-[A-Z]{1,2}) (?:[-/.][A-Za-z]++)*  # 21st, 10km/h, 20-year-old
    | \d{1,3}(?:\.\d++)? (?:-[A-Za-z]{3,}+) (?:-[A-Za-z]++)*                # 20-YEAR-OLD
    | [\d.]*+[a-z]++/[\d.]++[a-z]*+                                         # micrograms/0.5
    | \d++[hx]\d++ | \d++-[A-Za-z]{2,3}-\d++                                # 10h30, 1-on-1
    """,
    regex.VERBOSE,
)
_LOWER_CASE_CODE = regex.compile(r"\d{3}|\d[a-z]+\d|\d\.\d")
_WORDS_AFTER_CODE = regex.compile(r"(?:-[a-z]{3,}+)++$")  # CO2-intensive
_WORDS_BEFORE_CODE = regex.compile(r"(?:[A-Z]?[a-z]{2,}+-)++(?=[A-Z])")  # anti-CD20
_EMPHASIS = regex.compile(r"(?<!\\)(?:(?<!\*)\*{1,3}+(?!\*)|(?<!_)_{1,3}+(?!_)|~~)")
_WORD_CHARACTER = regex.compile(rf"[[\p{{L}}\d]--{UNSPACED_SCRIPTS}]", regex.V1)


@dataclass(frozen=True)
class Span:
    """`text` is what the translation must contain for the source's characters from `start` to `end`."""

    kind: Kind
    start: int
    end: int
    text: str


def _is_code(word: str) -> bool:
    """Whether a run of letters, digits and hyphens is like XK-4821, and not like 21st or 20-year-old."""
    has_digit, has_letter = any(map(str.isdigit, word)), any(map(str.isalpha, word))
    if not (has_digit and has_letter) or len(word) < _SHORTEST_CODE or _NUMBER_WITH_WORDS.fullmatch(word):
        return False
    return not word.islower() or bool(_LOWER_CASE_CODE.search(word))


def _code_in(line: str, start: int, end: int) -> Span | None:
    """The code in a run of letters, digits and hyphens, without the words that form a compound with it."""
    if not _is_code(line[start:end]):
        return None
    if end - start < _LONGEST_WORD and not line[start:end].islower():
        before, after = _WORDS_BEFORE_CODE.match(line, start, end), _WORDS_AFTER_CODE.search(line, start, end)
        start, end = before.end() if before else start, after.start() if after else end
    return Span("code", start, end, line[start:end]) if _is_code(line[start:end]) else None


def _search(line: str) -> Iterator[Span]:
    for match in _SPAN.finditer(line):
        kind = cast(Kind, str(match.lastgroup).removesuffix("_"))
        span = _code_in(line, *match.span()) if kind == "code" else Span(kind, match.start(), match.end(), match[0])
        if span is not None:
            yield span


def _emphasis(line: str, spans: list[Span]) -> list[Span]:
    """Markdown's emphasis delimiters `**`, `_` and `~~`, where one opens before a word and its pair closes."""
    inside_spans = {offset for span in spans if span.kind != "name" for offset in range(span.start, span.end)}
    found: list[Span] = []
    unclosed: dict[str, Span] = {}
    for run in _EMPHASIS.finditer(line):
        before, after = line[run.start() - 1 : run.start()] or " ", line[run.end() : run.end() + 1] or " "
        if run.start() in inside_spans:
            continue
        if run[0] in unclosed and not before.isspace() and not _WORD_CHARACTER.match(after):
            opening = unclosed.pop(run[0])
            is_python_name = run[0] == "__" and line[opening.end : run.start()].isidentifier()
            found += [] if is_python_name else [opening, Span("closing", run.start(), run.end(), run[0])]
        elif not after.isspace() and not _WORD_CHARACTER.match(before):
            unclosed[run[0]] = Span("opening", run.start(), run.end(), run[0])
    return found


def find_spans(line: str) -> list[Span]:
    """The line's protected spans, in order. No two overlap."""
    if not _TRIGGER.search(line):
        return []
    spans = list(_search(line))
    if not _EMPHASIS.search(line) or not (emphasis := _emphasis(line, spans)):
        return spans
    # `_red_` was taken for a name, so the names are found again without the emphasis around them.
    characters = list(line)
    for span in emphasis:
        characters[span.start : span.end] = "'" * len(span.text)
    names = [span for span in _search("".join(characters)) if span.kind == "name"]
    others = [span for span in spans if span.kind != "name"]
    taken = {offset for span in others for offset in range(span.start, span.end)}
    names = [span for span in names if taken.isdisjoint(range(span.start, span.end))]
    return sorted([*others, *names, *emphasis], key=lambda span: span.start)
