"""The default way to translate a line: segment it, translate its sentences, reassemble it, and check the result."""

import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from raynmt.translation import long_lines
from raynmt.translation.attempts import SHORTEST_SUBSTITUTE, Attempter
from raynmt.translation.memory.index import Index
from raynmt.translation.repair import translate_sentences
from raynmt.translation.search.generator import Generator, Hypothesis, SearchSettings, join
from raynmt.translation.text import format_strings
from raynmt.translation.text.checks.checker import TranslationWarning, check_line
from raynmt.translation.text.coverage import VocabularyCoverage
from raynmt.translation.text.format_strings import Accelerator, Embedded
from raynmt.translation.text.glossary import Glossary
from raynmt.translation.text.preprocessing.segmentation import Preprocessor, Segment, Splitter
from raynmt.translation.text.sentence import Sentence
from raynmt.translation.text.spans import Span, find_spans

_SHORT = 8  # Words.
_LONGEST_UNSPLIT = 400  # Characters.
_LONGEST_CONJUNCTION = 3  # Letters.
_MAX_HALVED = 5  # Sentences on a line.


@dataclass(frozen=True)
class _Line:
    """`original` and its `spans` are the user's line. `text` has no accelerator, and its arguments are numbered."""

    original: str
    spans: list[Span]
    text: str
    text_spans: list[Span]
    accelerator: Accelerator | None

    @property
    def embedded(self) -> list[Embedded]:
        return list(filter(None, map(format_strings.embedded_in, self.text_spans)))


@dataclass(frozen=True)
class _Result:
    segments: list[Segment]
    hypotheses: list[Hypothesis]

    @property
    def problems(self) -> int:
        return len(self.hypotheses[0].warnings)

    def is_better_than(self, other: "_Result") -> bool:
        """Whether this has fewer warnings, and not because it omits a sentence."""
        best = other.hypotheses[0]
        is_too_long = any(each.kind in ("loop", "cut") for each in best.warnings)
        is_whole = is_too_long or len(self.hypotheses[0].text) >= SHORTEST_SUBSTITUTE * len(best.text)
        return is_whole and self.problems < other.problems


def _sentences(segments: Sequence[Segment]) -> list[Sentence]:
    return [each.content for each in segments if isinstance(each.content, Sentence)]


def _protected_texts(segments: Sequence[Segment]) -> Iterator[str]:
    for sentence in _sentences(segments):
        yield from (each.text for each in sentence.masked_spans)
        yield from (each.text for each in sentence.inlines)


class TextPipeline:
    """Pre- and post-processing around a generator, for one language pair.

    The languages are base languages, such as `en`, or blank. `tag` is the one that every source starts with.
    """

    def __init__(self, generator: Generator, source_lang: str, target_lang: str, tag: str | None) -> None:
        self._generator, self._coverage = generator, VocabularyCoverage(generator.sources)
        self._attempter = Attempter(generator, self._coverage, source_lang, target_lang, tag)
        in_target_form = self._attempter.checker.in_target_form
        self._preprocessor = Preprocessor(self._coverage, source_lang, in_target_form)

    def search(
        self, lines: Sequence[str], settings: SearchSettings, glossary: Glossary | None, memory: Index | None = None
    ) -> list[list[Hypothesis]]:
        """A `memory` only steers the search here. `Recaller` takes the exact matches from it beforehand."""
        settings = replace(settings, unknown="forbid")
        parsed = [self._parse(unicodedata.normalize("NFC", line).lstrip("\ufeff")) for line in lines]
        return self._search(parsed, settings, glossary, memory)

    def check(self, source: str, translation: str) -> list[TranslationWarning]:
        """The warnings that are certain, for a translation that `search` did not make."""
        violations = self._attempter.check(Sentence(source), translation)
        return [each.warning for each in violations if each.certainty == "certain"]

    def _parse(self, original: str) -> _Line:
        text, spans = original, find_spans(original)
        text_spans = spans
        if accelerator := format_strings.find_accelerator(original, spans, self._coverage.is_word):
            text = original[: accelerator.offset] + original[accelerator.offset + 1 :]
            text_spans = find_spans(text)
        if text_spans and (numbered := format_strings.number_arguments(text, text_spans)) != text:
            text, text_spans = numbered, find_spans(numbered)
        return _Line(original, spans, text, text_spans, accelerator)

    def _search(
        self, lines: list[_Line], settings: SearchSettings, glossary: Glossary | None, memory: Index | None
    ) -> list[list[Hypothesis]]:
        found = self._translate_lines(lines, settings, glossary, memory)
        # Text inside a span is translated as a line of its own. Each level has fewer braces, so the recursion ends.
        inner = list(dict.fromkeys(text for line in lines for each in line.embedded for text in each.prose))
        translated = self._search([self._parse(text) for text in inner], settings, glossary, memory) if inner else []
        best_inner = {text: hypotheses[0] for text, hypotheses in zip(inner, translated, strict=True)}
        return [
            [self._restore(line, result.segments, each, best_inner) for each in result.hypotheses]
            for line, result in zip(lines, found, strict=True)
        ]

    def _translate_lines(
        self, lines: list[_Line], settings: SearchSettings, glossary: Glossary | None, memory: Index | None
    ) -> list[_Result]:
        """A line that still has warnings is segmented in two other ways: unsplit, and with its sentences halved."""

        def to_fit(sentence: str) -> list[str]:
            could_be_long = len(sentence.encode()) >= settings.max_length  # No token is shorter than a byte.
            return self._generator.split_long([sentence], settings.max_length)[0] if could_be_long else [sentence]

        def segments(line: _Line, split_long: Splitter = to_fit, split: bool = True) -> list[Segment]:
            return self._preprocessor.segments(line.text, line.text_spans, glossary, split_long, split)

        done: dict[Sentence, list[Hypothesis]] = {}
        results = self._translate([segments(line) for line in lines], settings, memory, done)

        def in_halves(sentence: str) -> list[str]:
            return [piece for half in long_lines.halve_at_a_clause(sentence) for piece in to_fit(half)]

        def whole(line: _Line, result: _Result) -> list[Segment]:
            """A short sentence with a warning may be a fragment of its neighbour."""
            is_doubtful = any(
                done[each][0].warnings and each.text.count(" ") < _SHORT for each in _sentences(result.segments)
            )
            return segments(line, split=False) if is_doubtful and len(line.text) < _LONGEST_UNSPLIT else result.segments

        def halved(line: _Line, result: _Result) -> list[Segment]:
            return segments(line, in_halves) if len(_sentences(result.segments)) <= _MAX_HALVED else result.segments

        for other_way in (whole, halved):
            others = {index: other_way(lines[index], each) for index, each in enumerate(results) if each.problems}
            retried = self._translate(list(others.values()), settings, memory, done)
            for index, other in zip(others, retried, strict=True):
                results[index] = other if other.is_better_than(results[index]) else results[index]
        return results

    def _translate(
        self,
        segmented: Sequence[list[Segment]],
        settings: SearchSettings,
        memory: Index | None,
        done: dict[Sentence, list[Hypothesis]],
    ) -> list[_Result]:
        """`done` caches the sentences that are translated already, and the new ones are added to it."""
        sentences = dict.fromkeys(each for line in segmented for each in _sentences(line) if each not in done)
        done |= translate_sentences(self._attempter, list(sentences), settings, memory)
        results = []
        for line in segmented:
            pieces: list[list[Hypothesis] | str] = []
            for before, content in itertools.pairwise(["", *(each.content for each in line)]):
                pieces.append(content if isinstance(content, str) else self._continuing(before, content, done[content]))
            results.append(_Result(line, join(pieces, [each.is_attached for each in line])))
        return results

    def _continuing(self, before: Sentence | str, sentence: Sentence, hypotheses: list[Hypothesis]) -> list[Hypothesis]:
        """Lower the capital that a model gives the second half of a split sentence, unless it is a name or a noun."""
        if isinstance(before, str) or not before.text.endswith(",") or not sentence.text[0].islower():
            return hypotheses

        def lowered(text: str) -> str:
            first = text.partition(" ")[0]
            as_written, in_lower_case = self._generator.target.for_words.encode([first, first.lower()]).lengths
            is_common = first[1:].islower() and (len(first) <= _LONGEST_CONJUNCTION or in_lower_case <= as_written)
            is_copied = first in sentence.text or any(text.startswith(masked.text) for masked in sentence.masked_spans)
            return text[0].lower() + text[1:] if is_common and not is_copied else text

        return [replace(each, text=lowered(each.text)) for each in hypotheses]

    def _restore(
        self, line: _Line, segments: Sequence[Segment], hypothesis: Hypothesis, inner: dict[str, Hypothesis]
    ) -> Hypothesis:
        text, warnings = hypothesis.text, list(hypothesis.warnings)
        if line.text_spans or len(segments) > 1:
            warnings += [
                each.warning for each in check_line(line.text, line.text_spans, _protected_texts(segments), text)
            ]
        for embedded in line.embedded:
            text = text.replace(embedded.text, embedded.filled([inner[each].text for each in embedded.prose]))
            warnings += [warning for each in embedded.prose for warning in inner[each].warnings]
        if line.text != line.original:
            text = format_strings.unnumber_arguments(text, line.spans)
        if line.accelerator:
            text = line.accelerator.put_into(text)
        return replace(hypothesis, text=text, warnings=tuple(dict.fromkeys(warnings)))
