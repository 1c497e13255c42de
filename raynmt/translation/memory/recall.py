"""The path of a line when there is a memory. What the memory has is taken from it, and the rest goes to the model.

The whole line is looked up first, then each passage between its tabs and line breaks, and then each sentence. Stored
text passes through no pre- or post-processing, so it comes back byte for byte.
"""

import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from raynmt.storage.text import without_breaks
from raynmt.translation.memory.adaptation import Adapter
from raynmt.translation.memory.index import Index, plain, words_of
from raynmt.translation.memory.leaks import is_pasted
from raynmt.translation.memory.match import EXACT, Match, Unit
from raynmt.translation.memory.parts import best_matches, closest, combined, split_line
from raynmt.translation.pipeline import TextPipeline
from raynmt.translation.search.alignment import align
from raynmt.translation.search.generator import Generator, Hypothesis, SearchSettings, join
from raynmt.translation.text.checks.checker import TranslationWarning
from raynmt.translation.text.format_strings import arguments_of, embedded_in
from raynmt.translation.text.glossary import Glossary
from raynmt.translation.text.postprocessing.draft import Draft
from raynmt.translation.text.preprocessing.masking import Masked, extract_inlines, is_word_like, mask
from raynmt.translation.text.sentence import Sentence
from raynmt.translation.text.spans import find_spans
from raynmt.translation.text.words import LETTER, fold, split_words

_LONGEST_ADAPTED = 2000  # Characters.
_FARTHEST_SENTENCE = 5
_PASTED = TranslationWarning("memory", "the translation is that of a near match, whose source has other words")
_OTHER_ARGUMENTS = TranslationWarning("memory", "the stored translation has other format arguments than the source")


@dataclass(frozen=True)
class _Piece:
    """A stretch of a line. Unless it `is_layout` or is `recalled` from the memory, the model translates it."""

    text: str
    recalled: Hypothesis | None = None
    is_layout: bool = False
    is_attached: bool = True

    @property
    def needs_model(self) -> bool:
        return self.recalled is None and not self.is_layout


def _in_margins_of(text: str, translation: str) -> str:
    """The translation, with the white space that the text starts and ends with."""
    return text[: len(text) - len(text.lstrip())] + translation.strip() + text[len(text.rstrip()) :]


def _has_layout(text: str) -> bool:
    return "\t" in text.strip() or without_breaks(text.strip()) != text.strip()


def _is_attached(before: str, sentence: str) -> bool:
    """Whether no space may come between two sentences, as at `</p><p>`. Elsewhere the target's script decides."""
    has_space = before[-1:].isspace() or sentence[:1].isspace()
    return not before or (not has_space and (before.endswith(">") or sentence.startswith("<")))


def _arguments(text: str) -> list[str]:
    return arguments_of(find_spans(text))


def _stored(text: str, units: Sequence[Unit]) -> Hypothesis | None:
    """The translation of the newest unit that has exactly this text, or else of one that differs in white space."""
    composed = unicodedata.normalize("NFC", text)
    same = [unit for unit in units if unicodedata.normalize("NFC", unit.source) == composed]
    alike = [unit for unit in units if not _has_layout(text) or unit.source.strip() == composed.strip()]
    for unit in (same or alike)[:1]:
        has_own_layout = _has_layout(unit.source) and not _has_layout(text)
        target = " ".join(unit.target.split()) if has_own_layout else unit.target
        match = Match(EXACT, unit.source, unit.target, is_stored=True)
        return Hypothesis(unit.target if same else _in_margins_of(text, target), 0.0, 0.0, match=match)
    return None


def _missing_terms(text: str, translation: str, glossary: Glossary | None) -> Iterator[TranslationWarning]:
    for term in glossary.find(split_words(plain(text))) if glossary else ():
        if not any(fold(plain(target)) in fold(plain(translation)) for target in term.targets):
            yield TranslationWarning("memory", f"the stored translation lacks the term {term.targets[0]:.60}")


class Recaller:
    """Searches as `pipeline` does, with a memory. The languages are base languages, such as `en`, or blank."""

    def __init__(
        self, pipeline: TextPipeline, generator: Generator, source_lang: str, target_lang: str, tag: str | None
    ) -> None:
        self._pipeline, self._generator, self._tag = pipeline, generator, tag
        self._source_lang, self._target_lang = source_lang, target_lang
        self._adapter = Adapter(source_lang, target_lang)

    def search(
        self, lines: Sequence[str], settings: SearchSettings, glossary: Glossary | None, memory: Index
    ) -> list[list[Hypothesis]]:
        def translate(texts: Iterator[str], index: Index | None = memory) -> dict[str, list[Hypothesis]]:
            distinct = list(dict.fromkeys(texts))
            return dict(zip(distinct, self._pipeline.search(distinct, settings, glossary, index), strict=True))

        pieces_of = {line: self._pieces(line, settings, glossary, memory) for line in dict.fromkeys(lines)}
        translated = translate(each.text for pieces in pieces_of.values() for each in pieces if each.needs_model)
        results = {line: self._assemble(line, pieces, translated, memory) for line, pieces in pieces_of.items()}

        # Arguments such as `%s` count by their place in the whole line, so pieces that reorder theirs do not add up.
        broken = (
            line
            for line, pieces in pieces_of.items()
            if len(pieces) > 1 and any(_arguments(each.text) != _arguments(line) for each in results[line])
        )
        for line, hypotheses in translate(broken).items():
            results[line] = self._assemble(line, [_Piece(line)], {line: hypotheses}, memory)

        if settings.nbest > 1:  # The model's own translations fill the list of a line that the memory has answered.
            answered = (line for line, pieces in pieces_of.items() if not any(each.needs_model for each in pieces))
            for line, hypotheses in translate(answered, None).items():
                best = results[line][0]
                match = best.match and replace(best.match, is_stored=False, is_adapted=False)
                others = [replace(each, match=match) for each in hypotheses if each.text != best.text]
                results[line] = [best, *others][: settings.nbest]
        return [results[line] for line in lines]

    def _pieces(self, line: str, settings: SearchSettings, glossary: Glossary | None, memory: Index) -> list[_Piece]:
        """The line in pieces if the memory has any of them, and else whole."""

        def piece(text: str, is_attached: bool = True) -> _Piece:
            recalled = self._recall(text, memory) or self._recall_without_tags(text, settings, memory)
            if recalled is not None:
                warnings = [*recalled.warnings, *_missing_terms(text, recalled.text, glossary)]
                warnings += [_OTHER_ARGUMENTS] * (_arguments(text) != _arguments(recalled.text))
                recalled = replace(recalled, warnings=tuple(warnings))
            return _Piece(text, recalled, is_attached=is_attached)

        whole = piece(line)
        if whole.recalled:
            return [whole]
        pieces = []
        for part in split_line(line, self._source_lang):
            if not part.sentences:
                pieces.append(_Piece(part.text, is_layout=True))
            elif (passage := whole if part.text == line else piece(part.text)).recalled or len(part.sentences) == 1:
                pieces.append(passage)
            else:
                neighbours = itertools.pairwise(["", *part.sentences])
                own = [piece(text.strip(), _is_attached(before, text)) for before, text in neighbours]
                pieces += own if any(each.recalled for each in own) else [passage]
        return pieces if any(each.recalled for each in pieces) else [whole]

    def _recall(self, text: str, memory: Index) -> Hypothesis | None:
        """The stored translation of this text, or one that only needs its numbers, placeholders or tags."""
        if stored := _stored(text, memory.exact(text)):
            return stored
        for match in memory.with_template_of(text) if len(text) <= _LONGEST_ADAPTED else ():
            if adapted := self._adapter.adapt(Unit(match.source, match.target), text):
                return Hypothesis(_in_margins_of(text, adapted), 0.0, 0.0, match=replace(match, is_adapted=True))
        return None

    def _recall_without_tags(self, text: str, settings: SearchSettings, memory: Index) -> Hypothesis | None:
        """Most memories have no formatting. The text's tags are then placed in the stored words, by word alignment."""
        spans = find_spans(text) if len(text) <= _LONGEST_ADAPTED and not _has_layout(text) else []
        if all(map(is_word_like, spans)) or any(map(embedded_in, spans)):
            return None
        masked = mask(text.strip(), find_spans(text.strip()), None)
        words, inlines = extract_inlines(masked)
        sentence = Sentence(words, tuple(filter(is_word_like, masked.spans)), inlines)
        bare = Masked(words, sentence.masked_spans).unmask()
        found = self._recall(bare, memory) if LETTER.search(words) else None
        if found is None or found.match is None or not all(map(is_word_like, find_spans(found.text))):
            return None
        draft = Draft(sentence, [span.text for span in sentence.masked_spans], found.text.strip())
        lengths = (
            self._generator.encode([bare], self._tag)[0].lengths,
            self._generator.target.encode([found.text]).lengths,
        )
        if draft.missing_masks or max(map(max, lengths)) > settings.max_length:
            return None
        alignment = align(self._generator, [draft], self._tag)[0] if draft.needs_alignment else None
        tagged, warnings = draft.finish(alignment, self._target_lang)
        if words_of(tagged) != words_of(found.text):
            return None
        match = replace(
            found.match, similarity=min(found.match.similarity, EXACT - 1), is_stored=False, is_adapted=True
        )
        return Hypothesis(_in_margins_of(text, tagged), 0.0, 0.0, warnings=tuple(warnings), match=match)

    def _warn_if_pasted(self, hypothesis: Hypothesis, matches: Sequence[tuple[str, Match | None]]) -> Hypothesis:
        """The words in which a text differs from its match may be synonyms, or words that the model has ignored."""
        written = [hypothesis.text]
        if len(matches) > 1:
            written = [each for part in split_line(hypothesis.text, self._target_lang) for each in part.sentences]
        # Sentences are compared with their neighbours only, since a line may be a whole book.
        spread = 1 + min(_FARTHEST_SENTENCE, abs(len(written) - len(matches)))
        for place, (text, match) in enumerate(matches):
            nearby = written[max(0, place - spread) : place + spread + 1]
            if match and any(is_pasted(text, each, Unit(match.source, match.target)) for each in nearby):
                return replace(hypothesis, warnings=(*hypothesis.warnings, _PASTED))
        return hypothesis

    def _assemble(
        self, line: str, pieces: list[_Piece], translated: dict[str, list[Hypothesis]], memory: Index
    ) -> list[Hypothesis]:
        if len(pieces) == 1 and pieces[0].recalled:
            return [pieces[0].recalled]
        contents: list[list[Hypothesis] | str] = []
        matches: list[tuple[str, Match | None]] = []
        for piece in pieces:
            if piece.needs_model:
                own = best_matches(memory, piece.text, self._source_lang)
                contents.append([self._warn_if_pasted(each, own) for each in translated[piece.text]])
                matches += own
            else:
                contents.append(piece.recalled.text if piece.recalled else piece.text)
                matches += [(piece.text, piece.recalled.match)] if piece.recalled else []

        match, recalled = combined(matches), [each.recalled for each in pieces if each.recalled]
        if match and recalled:
            is_whole = not any(each.needs_model and LETTER.search(each.text) for each in pieces)
            is_stored = is_whole and all(each.match and each.match.is_stored for each in recalled)
            match = replace(match, is_stored=is_stored, is_adapted=is_whole and not is_stored)
            if not is_whole and (as_one := closest(memory, line)) and as_one.similarity > match.similarity:
                match = as_one
        warnings = [warning for each in recalled for warning in each.warnings]
        return [
            replace(each, warnings=tuple(dict.fromkeys([*warnings, *each.warnings])), match=match)
            for each in join(contents, [each.is_attached for each in pieces])
        ]
