"""Translating lines as people write them: preprocess, search, align where spans or terms need it, and postprocess."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from raynmt.decoding.alignment import align
from raynmt.decoding.generator import Generator, Hypothesis, SearchSettings, join
from raynmt.processing import stand_ins
from raynmt.processing.checks import check_loop, check_numbers
from raynmt.processing.glossary import Glossary
from raynmt.processing.postprocessing import Draft
from raynmt.processing.preprocessing import Preprocessor, Sentence

_ATTEMPTS = 3  # With other stand-ins each time, while the model loses one.


@dataclass(frozen=True)
class _Attempt:
    """What the model wrote for `source`, which is a sentence with these `stand_ins` in its slots."""

    source: str
    stand_ins: tuple[str, ...]
    hypotheses: list[Hypothesis]

    @property
    def errors(self) -> int:
        return stand_ins.count_errors(self.hypotheses[0].text, self.stand_ins) if self.stand_ins else 0


class RealText:
    """The languages are base languages, such as `en`, or blank."""

    def __init__(self, generator: Generator, source_lang: str, target_lang: str) -> None:
        self._generator, self._target_lang = generator, target_lang
        self._preprocessor = Preprocessor(generator.sources[0], source_lang)

    def search(
        self, lines: Sequence[str], settings: SearchSettings, glossary: Glossary | None
    ) -> list[list[Hypothesis]]:
        def cut(sentence: str) -> list[str]:
            could_be_long = len(sentence.encode()) >= settings.max_length  # No token is shorter than a byte.
            return self._generator.cut([sentence], settings.max_length)[0] if could_be_long else [sentence]

        segmented = [self._preprocessor.segments(line, glossary, cut) for line in lines]
        contents = (segment.content for line in segmented for segment in line)
        sentences = list(dict.fromkeys(content for content in contents if isinstance(content, Sentence)))
        found = self._finish(self._generate(sentences, settings), settings)
        return [
            join(
                [each.content if isinstance(each.content, str) else found[each.content] for each in line],
                [each.is_attached for each in line],
            )
            for line in segmented
        ]

    def _generate(self, sentences: list[Sentence], settings: SearchSettings) -> dict[Sentence, _Attempt]:
        best: dict[Sentence, _Attempt] = {}
        for number in range(_ATTEMPTS):
            chosen = [stand_ins.choose(sentence.text, sentence.slots, number) for sentence in sentences]
            sources = [stand_ins.fill(sentence.text, each) for sentence, each in zip(sentences, chosen, strict=True)]
            found = self._generator.generate(sources, settings)
            for sentence, source, each in zip(sentences, sources, chosen, strict=True):
                attempt = _Attempt(source, each, found[source])
                if sentence not in best or attempt.errors < best[sentence].errors:
                    best[sentence] = attempt
            sentences = [sentence for sentence in sentences if best[sentence].errors]
            if not sentences:
                break
        return best

    def _finish(self, attempts: dict[Sentence, _Attempt], settings: SearchSettings) -> dict[Sentence, list[Hypothesis]]:
        drafts = {
            sentence: [Draft(sentence, attempt.stand_ins, each.text) for each in attempt.hypotheses]
            for sentence, attempt in attempts.items()
            if not sentence.is_plain
        }
        unaligned = [draft for listed in drafts.values() for draft in listed if draft.needs_alignment]
        alignments = dict(zip(unaligned, align(self._generator, unaligned, settings.tag), strict=True))
        finished: dict[Sentence, list[Hypothesis]] = {sentence: [] for sentence in attempts}
        for sentence, attempt in attempts.items():
            for rank, hypothesis in enumerate(attempt.hypotheses):
                text = prose = hypothesis.text
                warnings = [*hypothesis.warnings]
                if not sentence.is_plain:
                    draft = drafts[sentence][rank]
                    text, unplaced = draft.finish(alignments.get(draft), self._target_lang)
                    prose, warnings = draft.prose, warnings + unplaced
                warnings += filter(None, [check_numbers(sentence.text, prose), check_loop(sentence.text, prose)])
                finished[sentence].append(replace(hypothesis, text=text, warnings=tuple(warnings)))
        return finished
