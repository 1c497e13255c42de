"""Finding the protected spans of a line: what must reach the translation unchanged."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, cast

import regex

from raynmt.processing.words import MARK, SLOT

Kind = Literal["tag", "literal", "url", "email", "placeholder", "entity", "emoji", "name", "code", "term"]

# Every repetition is bounded or cannot start twice in one run of characters, so the search takes linear time.
# Boundaries are ASCII ones, since Chinese and Japanese put no space around a span.
_START = r"(?<![\p{Latin}0-9_])"
_END = r"(?![\p{Latin}0-9_])"
_URL_CHARACTER = r"""[^\s<>"()\[\]«»“”\u3000-\u303f\uff00-\uffef\p{Extended_Pictographic}]"""
_URL_REST = rf"""(?:{_URL_CHARACTER}|\({_URL_CHARACTER}{{0,200}}\)|\[\w{{0,40}}\])+(?<![.,;:!?'’…])"""
_ATTRIBUTES = r"""(?:"[^"]{0,2000}+"|'[^']{0,2000}+'|[^<>"']){0,500}+"""
_PATTERNS: dict[Kind, str] = {
    "literal": rf"""
        <code>[^<>]{{1,500}}+</code> | `[^`]{{1,200}}+`
        | [{SLOT}{MARK}]
    """,
    "tag": rf"""
        </?(?:[A-Za-z][A-Za-z0-9:_-]{{0,60}}+|\d{{1,3}})
            (?:\s{{0,9}}+/? | \s(?=[^<>]{{0,200}}=){_ATTRIBUTES})>   # The = tells attributes from `a <b and c> d`
        | <!--.{{0,500}}?-->
        | \[/?(?:b|i|u|url|color|size|quote)(?:=[^\]\s]{{1,500}}+)?\]  # BBCode
        | \[(?=[^\[\]]{{1,200}}+\]\([^\s()]{{1,2000}}+\))             # The two ends of a Markdown link
        | \](?<=\[[^\[\]]{{1,200}}\])\([^\s()]{{1,2000}}+\)
        | \\[nrt](?![a-z])                                            # An escaped line break or tab
    """,
    "email": rf"{_START}(?:mailto:)?[\p{{Latin}}0-9_.+%-]{{1,64}}+@[\p{{Latin}}0-9-]++(?:\.[\p{{Latin}}0-9-]++)++",
    "url": rf"""
        {_START} (?: (?i:[a-z][a-z0-9]{{1,10}}://|www\.) {_URL_REST}
        | (?:[A-Za-z0-9-]{{1,63}}+\.){{1,5}}(?:com|org|net|edu|gov|int|info|io|eu|uk|fr|de|ch|ca|cn|jp|ru){_END}
            (?:/(?:{_URL_REST})?)? )
    """,
    "placeholder": r"""
        [$%\#]?\{(?:[^{}]|\{(?:[^{}]|\{[^{}]{0,200}+\}){0,200}+\}){0,300}+\}   # {name}, ${x}, {{x}}, {% x %}, ICU
        | <%.{1,200}?%> | \[\[[\w.\ -]{1,60}+\]\]
        | (?<!\d)%[A-Z][A-Z0-9_]{1,60}+% | \$[A-Za-z_][A-Za-z0-9_]{1,60}+
        | (?<!\d)%(?:\d{1,2}\$|\(\w{1,60}\))?[-+\#0]?(?:\d{1,3}|\*)?(?:\.(?:\d{1,3}|\*))?(?:hh?|ll?|z)?[sdifuxXeEgGcpr@]
        | (?<!\d)%[1-9](?![\d.,]?\d) | %%
    """,
    "entity": r"&(?:[A-Za-z][A-Za-z0-9]{1,30}|\#\d{1,7}|\#[xX][0-9A-Fa-f]{1,6});",
    # \X takes a whole sequence, with its joiners, skin tones or second half of a flag. Private use is icon fonts.
    "emoji": r"""
        (?:(?=[\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}\p{Co}]|[0-9\#*]\ufe0f?\u20e3)\X)++
    """,
    "name": rf"""
        {_START} (?: [@\#]\p{{Latin}}[\p{{Latin}}0-9_]++                 # @handle, #hashtag
        | _{{0,2}}[A-Za-z][A-Za-z0-9]*+(?:_++[A-Za-z0-9]*+)++ )          # snake_case
    """,
    "code": rf"{_START}(?<![A-Za-z0-9][-./])[A-Za-z0-9]++(?:[-_./][A-Za-z0-9]++)*+{_END}",
}
_SPAN = regex.compile("|".join(f"(?P<{kind}>{pattern}\n)" for kind, pattern in _PATTERNS.items()), regex.VERBOSE)
# Most lines have none of these, and are spared the search.
_TRIGGER = regex.compile(
    rf"[0-9<\[`\\@{{$%&#_{SLOT}{MARK}\p{{Extended_Pictographic}}\p{{Regional_Indicator}}\p{{Emoji_Modifier}}\p{{Co}}"
    r"\u20e3]|\.\w|://"
)

_SHORTEST_CODE = 4  # A4, CO2 and MP3 are words.
_NUMBER_WITH_WORDS = regex.compile(
    r"""
    (?:[A-Za-z]{2,}+-){0,3} (?:1[5-9]|20)\d\d[sS]? (?:-[A-Za-z]{2,}+)*      # mid-1990s, post-2015
    | (?i:mid|early|late|top|under|over)-\d{1,3}[sS]?
    | [\d.,/-]++ (?:[A-Za-z]{1,2}|[a-z]++) (?<!-[A-Z]{1,2}) (?:[-/.][A-Za-z]++)*  # 21st, 10km/h, 20-year-old
    | \d{1,3}(?:\.\d++)? (?:-[A-Za-z]{3,}+) (?:-[A-Za-z]++)*                # 20-YEAR-OLD
    | \d++[hx]\d++ | \d++-[A-Za-z]{2,3}-\d++                                # 10h30, 1-on-1
    """,
    regex.VERBOSE,
)
_LOWER_CASE_CODE = regex.compile(r"\d{3}|\d[a-z]+\d|\d\.\d")


@dataclass(frozen=True)
class Span:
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


def find_spans(line: str) -> Iterator[Span]:
    if not _TRIGGER.search(line):
        return
    for match in _SPAN.finditer(line):
        if match.lastgroup != "code" or _is_code(match[0]):
            yield Span(cast(Kind, match.lastgroup), match.start(), match.end(), match[0])
