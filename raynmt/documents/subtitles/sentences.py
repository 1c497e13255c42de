"""SRT and WebVTT. A sentence that runs over lines or cues is translated whole, and spread over them again."""

import html
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from raynmt.documents.content import Code, Content, find_pairs, has_words, markup_of, merged, peel, text_of
from raynmt.documents.document import (
    NOTE_AUTHOR,
    UNKNOWN_LANGUAGES,
    Document,
    Edit,
    Languages,
    Translations,
    language_tag,
)
from raynmt.documents.segments import Segment
from raynmt.documents.subtitles.cues import Cue, read_cues
from raynmt.documents.tree import TAG_NAME, escape
from raynmt.documents.wrapping import split, visible_width
from raynmt.storage.text import without_breaks
from raynmt.translation.text.preprocessing.sentence_splitting import ends_in_abbreviation

_LONGEST_LINE = 42  # Characters, by the usual style guides.
_LONGEST_PAUSE, _SHORT_PAUSE = 2.0, 0.5  # Seconds between two cues of one sentence.
_MOST_CUES, _MOST_LINES = 6, 24  # In one sentence. Automatic captions have no punctuation to end one.

_ELLIPSIS = r"(?:\.{2,3}|…|--)"
_SPEAKER = r"[A-ZÀ-Þ][A-ZÀ-Þ.'-]{1,20}(?: [A-ZÀ-Þ'-]{2,20})?(?: #?\d)?:(?=\s|$)"  # As in DR. NO: and MAN 2:
_LEAD = re.compile(rf"(?P<ellipsis>{_ELLIPSIS})|[-–—](?!\d)|>>|&gt;&gt;|[♪♫]|#(?!\w)|{_SPEAKER}")
_TRAIL = re.compile(rf"(?:(?P<ellipsis>{_ELLIPSIS})|[♪♫]{{1,9}}|(?<=\s)#)$")
_SOUND = re.compile(r"\[[^\[\]]+\]|\([^()]+\)")
_SENTENCE_END = re.compile(r"""[.!?。！？؟।]["'”’»)\]]{0,3}$""")
_ENDS_IN_COMMON_WORD = re.compile(r"(?:\S+ ){2}[a-zà-ÿ']+$")


@dataclass
class _Line:
    """A line of a cue. `before` and `after` are copied: tags, a dash, a speaker's name, an ellipsis or brackets."""

    cue: Cue
    start: int
    end: int
    body: Content
    before: str = ""
    after: str = ""
    starts_turn: bool = False
    ends_turn: bool = False
    resumes: bool = False
    """Whether an ellipsis starts it. `trails_off` if one ends it."""
    trails_off: bool = False

    def take_off_frame(self) -> None:
        while True:
            before, self.body, after = peel(self.body)
            self.before, self.after = self.before + markup_of(before), markup_of(after) + self.after
            first, last = text_of(self.body[:1]), text_of(self.body[-1:])
            if lead := _LEAD.match(first):
                self.resumes |= bool(lead["ellipsis"])
                self.starts_turn |= not lead["ellipsis"]
                self._move(lead.end(), 0)
            elif trail := _TRAIL.search(last):
                self.trails_off |= bool(trail["ellipsis"])
                self.ends_turn |= not trail["ellipsis"]
                self._move(0, len(trail[0]))
            elif len(self.body) == 1 and _SOUND.fullmatch(first):
                self.starts_turn = self.ends_turn = True
                self._move(1, 0)
                self._move(0, 1)
            else:
                return

    def _move(self, leading: int, trailing: int) -> None:
        """Move so many characters from the body's start, or from its end, into the frame."""
        first, last = text_of(self.body[:1]), text_of(self.body[-1:])
        if leading:
            self.before, self.body = self.before + first[:leading], merged([first[leading:], *self.body[1:]])
        else:
            self.after, self.body = last[-trailing:] + self.after, merged([*self.body[:-1], last[:-trailing]])

    @property
    def has_loose_codes(self) -> bool:
        """A time stamp, or half of a pair, belongs to its cue."""
        return sum(isinstance(each, Code) for each in self.body) > 2 * len(find_pairs(self.body))

    def is_continued_by(self, line: "_Line") -> bool:
        text, following = text_of(self.body), text_of(line.body)
        # Between two cues, `Hmm.` is likelier than `Mr.`, and the next speaker's words must not move.
        is_ended = _SENTENCE_END.search(text) and not (line.cue is self.cue and ends_in_abbreviation(text))
        if self.ends_turn or line.starts_turn or is_ended:
            return False
        if self.trails_off and not (line.resumes or following[:1].islower()):
            return False
        if line.cue is self.cue:
            return True
        pause = line.cue.begins - self.cue.ends
        if not -_SHORT_PAUSE <= pause <= _LONGEST_PAUSE or line.cue.voice != self.cue.voice:
            return False
        # A capital may start a name or `I`. Otherwise it starts a sentence, after a title that has no full stop.
        is_unfinished = text.endswith(",") or (pause <= _SHORT_PAUSE and _ENDS_IN_COMMON_WORD.search(text[-200:]))
        return line.resumes or not following[:1].isupper() or bool(is_unfinished)


def _balanced(parts: list[Content]) -> Iterator[Content]:
    """A tag lasts no longer than its cue, so a pair that is cut is closed, and opened again."""
    pairs = find_pairs(itertools.chain(*parts))
    unclosed: list[Code] = []
    for part in parts:
        reopened = list(unclosed)
        for code in (each for each in part if isinstance(each, Code)):
            if code in pairs:
                unclosed.append(code)
            elif unclosed and pairs[unclosed[-1]] is code:
                unclosed.pop()
        yield [*reopened, *part, *(pairs[code] for code in reversed(unclosed))]


class Srt(Document):
    _is_vtt = False
    _TAG = re.compile(r"(</?[a-zA-Z][^<>]*>|\{(?:\\|[a-zA-Z]:)[^{}]*\}|\\N)")

    def __init__(self, text: str, name: str, languages: Languages = UNKNOWN_LANGUAGES) -> None:
        super().__init__(text, name, languages)
        self._sentences: dict[Segment, list[_Line]] = {}
        sentence: list[_Line] = []
        for cue in read_cues(text, self._is_vtt, self._error):
            for start, end in cue.lines:
                line = self._read_line(cue, start, end)
                if sentence and not self._continues(sentence, line):
                    self._add_sentence(sentence)
                    sentence = []
                if has_words(line.body):
                    sentence.append(line)
        if sentence:
            self._add_sentence(sentence)

    def _unescape(self, text: str) -> str:
        return text

    def _escape(self, text: str) -> str:
        """SRT has no escapes, so what a player would obey is written with characters that only look the same."""
        return self._TAG.sub(lambda tag: tag[0].translate(str.maketrans("<>{}\\", "＜＞｛｝＼")), text).replace(
            "-->", "→"
        )

    def _code(self, markup: str) -> Code:
        tag = TAG_NAME.match(markup)
        name = tag[1].lower().partition(".")[0] if tag else ""
        if not name.isalpha() or name == "br" or markup.startswith("<rt"):
            return Code("break" if markup == r"\N" or name == "br" else "point", markup)
        return Code("close" if markup.startswith("</") else "open", markup, name)

    def _read_line(self, cue: Cue, start: int, end: int) -> _Line:
        pieces = self._TAG.split(self.text[start:end])
        line = _Line(cue, start, end, merged(self._code(each) if i % 2 else each for i, each in enumerate(pieces)))
        line.take_off_frame()
        line.starts_turn |= start > cue.lines[0][0] and bool(re.search(r"<v[\s.]", line.before))
        return line

    def _continues(self, sentence: list[_Line], line: _Line) -> bool:
        if not has_words(line.body) or len(sentence) >= _MOST_LINES:
            return False
        cues = {each.cue for each in [*sentence, line]}
        is_tied_to_cue = any(each.has_loose_codes for each in [*sentence, line])
        return len(cues) <= (1 if is_tied_to_cue else _MOST_CUES) and sentence[-1].is_continued_by(line)

    def _add_sentence(self, lines: list[_Line]) -> None:
        pieces = [piece for line in lines for piece in [" ", *line.body]][1:]
        content = (self._unescape(each) if isinstance(each, str) else each for each in pieces)
        self._sentences[self._add(content, lines[0].start, flows=True)] = lines

    def _edits(self, translations: Translations) -> Iterator[Edit]:
        for segment, lines in self._sentences.items():
            if (content := translations[segment].content) == segment.content:
                continue
            cues = [list(group) for _, group in itertools.groupby(lines, lambda line: line.cue)]
            weights = [sum(len(text_of(line.body)) for line in group) for group in cues]
            parts = list(_balanced(split(content, weights, visible_width, between_characters=True)))
            # If the translation has fewer words than cues, its last word stays on the screen.
            for group, part in zip(cues, itertools.chain(parts, itertools.repeat(parts[-1])), strict=False):
                yield Edit(group[0].start, group[-1].end, self._laid_out(group, part))

    def _laid_out(self, lines: list[_Line], content: Content) -> str:
        """The content on these lines of one cue. A cue's only line becomes two if it has grown too long."""
        has_grown = len(text_of(lines[0].body)) <= _LONGEST_LINE < len(text_of(content))
        count = 2 if has_grown and len(lines[0].cue.lines) == 1 else len(lines)
        parts = split(content, [1] * count, visible_width, between_characters=True)
        texts = [markup_of(part, self._escape) for part in parts]
        texts = [self._newline.join(texts)] if len(lines) == 1 else texts
        written = ""
        for line, text in itertools.zip_longest(lines, texts, fillvalue=""):
            assert isinstance(line, _Line) and isinstance(text, str)
            text = text.rstrip(".,… ") if line.trails_off and text.strip(".,… ") else text
            written += (self._newline if written and text else "") + line.before + text + line.after
        return written


class WebVtt(Srt):
    _is_vtt = True
    _TAG = re.compile(r"(<rt>[^<>]*</rt>|<[^<>\s][^<>]*>)")
    _LANGUAGE = re.compile(r"WEBVTT[^\r\n]*+(?:\r?\n[^\r\n]++)*?\r?\nLanguage: *([\w-]+)")

    def __init__(self, text: str, name: str, languages: Languages = UNKNOWN_LANGUAGES) -> None:
        super().__init__(text, name, languages)
        if stated := self._LANGUAGE.match(text):
            self._check_languages(stated.start(1), stated[1])

    def _unescape(self, text: str) -> str:
        return without_breaks(html.unescape(text))

    def _escape(self, text: str) -> str:
        return escape(text, {"\xa0": "&nbsp;", "\u200e": "&lrm;", "\u200f": "&rlm;"})

    def _edits(self, translations: Translations) -> Iterator[Edit]:
        if (stated := self._LANGUAGE.match(self.text)) and self.languages.target:
            yield Edit(*stated.span(1), language_tag(self.languages.target))
        for segment, lines in self._sentences.items():
            for note in translations[segment].notes if lines[0].cue.starts_block else ():
                block = f"NOTE {NOTE_AUTHOR}: {note.replace('-->', '→')}{self._newline * 2}"
                yield Edit(lines[0].cue.start, lines[0].cue.start, block)
        yield from super()._edits(translations)
