"""Sentence splitting. sentencex proposes the boundaries, and the rules here reject the doubtful ones.

A missed boundary is the lesser harm: a model usually copes with two sentences, but completes half of one at random.
"""

from collections.abc import Iterator

import regex
import sentencex

from raynmt.translation.text.words import UNSPACED

# The full stops and question marks that sentencex misses, or knows only if it is told the language.
_END_IN_ITS_SCRIPT = regex.compile(
    r"""
    (?: [។៕።፧။।॥۔؟։]++ | ፡፡ | (?<=\p{Greek}\p{M}?);(?=\s) | (?<=\p{Armenian}):(?=\s++\p{Lu})
    | [།༎]++(?:\s[།༎]++)?(?=\s) )
    (?<!។ល។)(?!ល។) ["”»)\]]*+ \s*+
    """,
    regex.VERBOSE,
)
_INNER_END = regex.compile(r"(?:[\p{Sentence_Terminal}…។፡།༎]|[\p{Greek}\p{Armenian}][;:]).")
_WINDOW = 2000  # Characters. On Chinese, sentencex takes quadratic time.
_CONTEXT = 40  # Characters on either side of a boundary that are looked at.
_QUOTES = str.maketrans(dict.fromkeys('"“”„«»()[]', " "))
_CLOSING = regex.compile(r"""(?:["”»)\]]|\s[»”)\]])*+\s*+""")
_MIN_QUOTED_WORDS = 3  # In a sentence inside quotation marks. Shorter ones are slogans, titles and cries.

_LOST_SPACE = regex.compile(r"(?<=\s\p{Ll}{3,}[.!?])\p{Lu}\p{Ll}*\s")  # It runs.Then it stops.
_ENDS_IN_QUOTE = regex.compile(r"""["”»)\]」』]\s*$""")
_QUOTING_PARTICLES = ("と", "って")  # Japanese: 「ねこだ。」と言った is one sentence.
_CONTINUES = regex.compile(r"""["“„«(\[\s]*+(?!\p{Georgian})\p{Ll}++(?!\p{Lu})|\s*(?:[,;:]|$)""")
_COMMA = regex.compile(r"[၊፣፤፥،、，]\s*$")
_ABBREVIATION = regex.compile(
    r"""
    (?<![\p{L}\d'’/°]) (?:
        (?<!\d\s)\p{LC} | (?:\p{LC}{1,2}\.)+\p{LC}{1,2}                            # An initial, or p.m.
        | (?<!\d\s) [[A-Za-z]--[AEIOUYaeiouy]] [[a-z]--[aeiouy]]{1,3}     # No vowel, as in Dr. and tbsp., but not 5 mg.
        | (?i: abb|abs|adm|approx|apr|apt|asst|aug|ave?|avda|bzw|ca|capt|cf|chap|col|corp|dec|dept|doc|dott|dra|ej|env
            |esp|evtl|excl|feb|fig|gen|gov|hon|inc|incl|ing|inkl|jan|lic|maj|messrs|mlle|mme|nov|oct|prof|ref|rep
            |resp|rev|sen|sept|sig|sog|sra|srta|ste|tel|univ|viz|vol|ул|проф|акад|напр )
    ) \.\s*$
    """,
    regex.VERBOSE | regex.V1,
)
_SHORT_WORD = regex.compile(r"(?<![\p{L}\d])\p{LC}{1,4}\.\s*$")  # Before a number, as in `No. 5` and `Art. 12`.
_ORDINAL = regex.compile(r"(?<![\p{L}\d.,])(?:\d{1,3}|[IVX]{1,5})\.\s*$")
# These languages write `3.` for `3rd`. The empty alternative is for a model that names no language.
_ORDINALS_HAVE_A_DOT = regex.compile("|bs|cs|da|de|et|eu|fi|fo|hr|hu|is|lb|lv|nb|nn|no|pl|sk|sl|sr|tr")


def _library_boundaries(text: str, language: str) -> Iterator[int]:
    """Where each sentence but the first starts."""
    offset = 0
    while True:
        window = text[offset : offset + _WINDOW]
        ends = [found["end_index"] for found in sentencex.get_sentence_boundaries(language, window)]
        inner = [offset + end for end in ends if 0 < end < len(window)]
        yield from inner
        if offset + _WINDOW >= len(text):
            return
        offset = max([*inner, offset + _WINDOW // 2])


def ends_in_abbreviation(text: str) -> bool:
    return bool(_ABBREVIATION.search(text[-_CONTEXT:]))


def _is_boundary(before: str, after: str, language: str) -> bool:
    """Overrule the library where it would cut `Node.Js`, `M. Dupont`, `3. Stock` or `"Stop!" he said`."""
    if before[-1].isascii() and not before[-1].isspace() and not (UNSPACED.match(after) and after[0].isalpha()):
        return bool(_LOST_SPACE.match(before + after, len(before)))
    if _CONTINUES.match(after) or _COMMA.search(before) or ends_in_abbreviation(before):
        return False
    if after.lstrip()[0].isdigit() and _SHORT_WORD.search(before):
        return False
    if _ORDINALS_HAVE_A_DOT.fullmatch(language) and _ORDINAL.search(before):
        return False
    return not (_ENDS_IN_QUOTE.search(before) and after.lstrip().startswith(_QUOTING_PARTICLES))


def _quoted_boundaries(text: str, language: str) -> Iterator[int]:
    """Boundaries inside quotations. sentencex keeps a quotation whole, but a model would drop some of its sentences."""
    unquoted = text.translate(_QUOTES)
    if unquoted == text:
        return
    boundaries = [0, *_library_boundaries(unquoted, language), len(text)]
    for start, boundary, end in zip(boundaries, boundaries[1:], boundaries[2:], strict=False):
        before, after = unquoted[start:boundary], unquoted[boundary:end]
        if min(len(before.split()), len(after.split())) >= _MIN_QUOTED_WORDS and after.lstrip()[0].isupper():
            yield start + len(before.rstrip())


def sentence_starts(text: str, language: str) -> list[int]:
    """Where each sentence but the first starts."""
    if not _INNER_END.search(text):
        return []
    ends = [found.span() for found in _END_IN_ITS_SCRIPT.finditer(text)]
    inside_ends = {boundary for start, end in ends for boundary in range(start, end)}
    boundaries = set(_library_boundaries(text, language)) - inside_ends | {end for _, end in ends}
    for end in _quoted_boundaries(text, language):
        closing = _CLOSING.match(text, end)
        boundaries.add(closing.end() if closing else end)
    return [
        boundary
        for boundary in sorted(boundaries)
        if _is_boundary(text[max(0, boundary - _CONTEXT) : boundary], text[boundary : boundary + _CONTEXT], language)
    ]
