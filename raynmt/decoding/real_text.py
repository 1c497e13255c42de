"""Translating lines as people write them: preprocess, search, align where spans or terms need it, and postprocess."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from raynmt.decoding.alignment import align
from raynmt.decoding.generator import Generator, Hypothesis, SearchSettings, join
from raynmt.decoding.terms import force_terms
from raynmt.processing import stand_ins
from raynmt.processing.checks import check_loop, check_numbers
from raynmt.processing.glossary import Glossary
from raynmt.processing.postprocessing import Draft
from raynmt.processing.preprocessing import Preprocessor, Sentence


@dataclass(frozen=True)
class _Attempt:
    """What the model wrote for a sentence with these `stand_ins` in its slots."""

    stand_ins: tuple[str, ...]
    hypotheses: list[Hypothesis]


class RealText:
    """The languages are base languages, such as `en`, or blank."""

    def __init__(self, generator: Generator, source_lang: str, target_lang: str) -> None:
        self._generator, self._source_lang, self._target_lang = generator, source_lang, target_lang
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
        attempts = self._generate(sentences, settings)
        found = self._finish(attempts | self._force_terms(attempts, settings), settings)
        return [
            join(
                [each.content if isinstance(each.content, str) else found[each.content] for each in line],
                [each.is_attached for each in line],
            )
            for line in segmented
        ]

    def _generate(self, sentences: list[Sentence], settings: SearchSettings) -> dict[Sentence, _Attempt]:
        """Translate each sentence, and again with the next stand-in in each slot whose stand-in was not copied."""
        attempts: dict[Sentence, _Attempt] = {}
        untried = {each: stand_ins.candidates(each.text, each.slots, self._source_lang) for each in sentences}
        while sentences:
            chosen = [tuple(listed[0] for listed in untried[sentence]) for sentence in sentences]
            sources = [stand_ins.fill(sentence.text, each) for sentence, each in zip(sentences, chosen, strict=True)]
            found, again = self._generator.generate(sources, settings), []
            for sentence, source, each in zip(sentences, sources, chosen, strict=True):
                attempts[sentence] = _Attempt(each, found[source])
                failed = stand_ins.miscopied(found[source][0].text, each) if each else set()
                if advancing := [listed for listed in untried[sentence] if listed[0] in failed and len(listed) > 1]:
                    again.append(sentence)
                    for listed in advancing:
                        del listed[0]
            sentences = again
        return attempts

    def _force_terms(self, attempts: dict[Sentence, _Attempt], settings: SearchSettings) -> dict[Sentence, _Attempt]:
        """New attempts for the sentences whose free translation lacks a term, where a constrained search does well."""
        drafts = [Draft(s, each.stand_ins, each.hypotheses[0].text) for s, each in attempts.items() if s.terms]
        drafts = [draft for draft in drafts if draft.missing_terms and draft.words]
        forced = {}
        for draft, hypotheses in zip(drafts, force_terms(self._generator, drafts, settings), strict=True):
            if hypotheses:
                free = attempts[draft.sentence]
                forced[draft.sentence] = replace(free, hypotheses=[*hypotheses, *free.hypotheses][: settings.nbest])
        return forced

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
