"""One attempt at translating a sentence: search with one variant of the input, and check the hypotheses."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from raynmt.translation.memory.examples import EXAMPLES, are_relevant, as_example
from raynmt.translation.memory.index import Index
from raynmt.translation.memory.leaks import LARGEST_LEAD, MISFIT, LeakChecker, differs_in_words, is_translated_in
from raynmt.translation.memory.match import Unit
from raynmt.translation.search.alignment import are_translated, score_tokens
from raynmt.translation.search.generator import Generator, Hypothesis, SearchSettings
from raynmt.translation.search.unknown_tokens import generate_whole_words
from raynmt.translation.text.checks.answers import SEVERAL_LINES, AnswerChecker
from raynmt.translation.text.checks.checker import Checker, Violation
from raynmt.translation.text.coverage import VocabularyCoverage
from raynmt.translation.text.placeholders import Placeholders, fill_masks, miscopied_placeholders
from raynmt.translation.text.postprocessing.draft import Draft
from raynmt.translation.text.preprocessing.masking import Masked
from raynmt.translation.text.preprocessing.model_input import InputBuilder, InputVariant
from raynmt.translation.text.sentence import Sentence
from raynmt.translation.text.words import LATIN, LETTER, WORD_MASK

SHORTEST_SUBSTITUTE = 0.8
"""A translation shorter than this fraction of the one it would replace has passed the checks only by omission."""
_MADE_UP_NAMES = ("Kowalczyk", "Zubiri Okonkwo", "Marta Vukelich.")


@dataclass(frozen=True)
class Attempt:
    """The `original` sentence, and the `sentence` that the model read in this `variant`, with its `placeholders`.

    `violations` are those of the first hypothesis.
    """

    original: Sentence
    variant: InputVariant
    sentence: Sentence
    placeholders: tuple[str, ...] = ()
    hypotheses: list[Hypothesis] = field(default_factory=list)
    violations: list[Violation] = field(default_factory=list)

    def draft(self, rank: int = 0) -> Draft:
        return Draft(self.sentence, self.placeholders, self.hypotheses[rank].text)


class Attempter:
    """Makes attempts. The languages are base languages, such as `en`, or blank. `tag` starts every source."""

    def __init__(
        self, generator: Generator, coverage: VocabularyCoverage, source_lang: str, target_lang: str, tag: str | None
    ) -> None:
        self.generator, self.target_lang, self._tag = generator, target_lang, tag
        self.checker = Checker(source_lang, target_lang, coverage, lambda: self.copies_names)
        self._leaks = LeakChecker(source_lang, target_lang)
        self._answers = AnswerChecker(generator.prompt, source_lang, target_lang) if generator.prompt else None
        self._inputs = InputBuilder(coverage, source_lang, self.checker.in_target_form)
        self._placeholders = Placeholders(coverage, source_lang, target_lang)

    @cached_property
    def copies_names(self) -> bool:
        """Whether the model copies names that it has never seen, as one that was trained on a large corpus does.

        A model that transliterates them into another script counts too, since it may still copy a code.
        """
        if self._answers:  # Every language model was.
            return True
        pairs = zip(_MADE_UP_NAMES, self.generator.translate_greedily(_MADE_UP_NAMES, self._tag), strict=True)
        return any(name.strip(".") in written or not LATIN.search(written) for name, written in pairs)

    def units_for(self, sentence: Sentence, memory: Index) -> tuple[Unit, ...]:
        """The near matches that are to steer this sentence's search."""
        text = Masked(sentence.text, sentence.masked_spans).unmask()
        units = tuple(unit for unit in memory.covering(text, EXAMPLES) if self._leaks.is_checkable(sentence.text, unit))
        return units if are_relevant(units, text) else ()

    def attempt(self, variants: Mapping[Sentence, InputVariant], settings: SearchSettings) -> dict[Sentence, Attempt]:
        """Translate each sentence, and retry with the next placeholder for each one that the model did not copy."""
        attempts = {
            original: Attempt(original, each, self._inputs.build(original, each)) for original, each in variants.items()
        }
        untried = {original: self._candidates(attempt.sentence) for original, attempt in attempts.items()}
        while untried:
            chosen = [
                replace(attempts[original], placeholders=tuple(listed[0] for listed in candidates))
                for original, candidates in untried.items()
            ]
            for attempt, beam in self._generate(chosen, settings):
                attempts[attempt.original] = attempt = self.rerank(attempt, beam, settings)
                candidates = untried.pop(attempt.original)
                if not candidates:
                    continue
                failed = miscopied_placeholders(attempt.hypotheses[0].text, attempt.placeholders)
                advanced = [listed[1:] if listed[0] in failed and len(listed) > 1 else listed for listed in candidates]
                if advanced != candidates:
                    untried[attempt.original] = advanced
        return self._with_misfits(self._without_translated_names(attempts))

    def _candidates(self, sentence: Sentence) -> list[list[str]]:
        if not LETTER.search(sentence.text):  # Every word is masked, so the sentence is its own output.
            return [[WORD_MASK] for _ in sentence.masked_spans]
        if not sentence.masked_spans:
            return []
        return self._placeholders.candidates(sentence.text, sentence.masked_spans, self.copies_names)

    def _generate(
        self, attempts: list[Attempt], settings: SearchSettings
    ) -> Iterator[tuple[Attempt, Iterator[Hypothesis]]]:
        """Each attempt with its whole beam, since a later hypothesis may pass the checks where the first fails."""
        to_search = []
        for attempt in attempts:
            if LETTER.search(attempt.sentence.text):
                to_search.append(attempt)
            else:
                yield attempt, itertools.repeat(Hypothesis(attempt.sentence.text, 0.0, 0.0), settings.nbest)
        for has_raised_limit in (False, True):
            group = [each for each in to_search if each.variant.has_raised_limit == has_raised_limit]
            sources = [fill_masks(each.sentence.text, each.placeholders) for each in group]
            examples = {
                source: [as_example(unit, each.sentence, each.placeholders) for unit in each.variant.units]
                for each, source in zip(group, sources, strict=True)
            }
            # Of two attempts with one source, that without units is not checked for leaks, so it must not be steered.
            examples |= {source: [] for each, source in zip(group, sources, strict=True) if not each.variant.units}
            own_settings = replace(
                settings, has_raised_limit=has_raised_limit, examples=examples, keeps_lines=bool(self._answers)
            )
            beams = generate_whole_words(self.generator, sources, own_settings)
            for attempt, source in zip(group, sources, strict=True):
                beam, beams[source] = itertools.tee(beams[source])  # Two attempts may have the same source.
                yield attempt, map(partial(self._as_copied, attempt), map(partial(self._without_chatter, source), beam))

    def _without_chatter(self, source: str, hypothesis: Hypothesis) -> Hypothesis:
        if not self._answers:
            return hypothesis
        stripped = self._answers.chatter.strip(hypothesis.text, source)
        warnings = tuple(each for each in hypothesis.warnings if not (stripped.has_ended and each.kind == "cut"))
        warnings += (SEVERAL_LINES,) * stripped.has_several_lines
        is_cut = hypothesis.is_cut and not stripped.has_ended
        return replace(hypothesis, text=stripped.text, is_cut=is_cut, warnings=warnings)

    def _as_copied(self, attempt: Attempt, hypothesis: Hypothesis) -> Hypothesis:
        if not attempt.placeholders:
            return hypothesis
        text = self._placeholders.as_copied(hypothesis.text, attempt.sentence.text, attempt.placeholders)
        return replace(hypothesis, text=text)

    def violations(self, attempt: Attempt, hypothesis: Hypothesis, prose: str) -> list[Violation]:
        """`prose` is the hypothesis's text, in the form that `Checker.violations` takes."""
        from_search = [Violation(each.kind, each.message) for each in hypothesis.warnings]
        found = from_search + self.check(attempt.original, prose)
        if units := attempt.variant.units:
            found = [
                each
                for each in found
                if not (each.kind == "name" and each.span and is_translated_in(each.span.text, units))
            ]
            found += self._leaks.violations(attempt.original.text, prose, units)
        return found

    def check(self, sentence: Sentence, prose: str) -> list[Violation]:
        """A language model's answer has more checks to pass."""
        violations = self.checker.violations(sentence, prose)
        if self._answers:
            kinds = {each.kind for each in violations}
            violations += (each for each in self._answers.violations(sentence.text, prose) if each.kind not in kinds)
        return violations

    def _judge(self, attempt: Attempt, hypothesis: Hypothesis) -> tuple[list[Violation], bool]:
        """The hypothesis's violations, and whether it has all its placeholders."""
        if attempt.sentence.is_plain:
            return self.violations(attempt, hypothesis, hypothesis.text), True
        draft, variant = Draft(attempt.sentence, attempt.placeholders, hypothesis.text), attempt.variant
        # The variant's emphasis and terms are restored later, by `Draft.finish`.
        violations = [
            violation
            for violation in self.violations(attempt, hypothesis, draft.prose)
            if violation.span not in variant.emphasis and violation.term not in variant.terms
        ]
        return violations, not any(attempt.placeholders[index] for index in draft.missing_masks)

    def rerank(self, attempt: Attempt, beam: Iterable[Hypothesis], settings: SearchSettings) -> Attempt:
        """The attempt with the beam's first `nbest` hypotheses. If the best fails, the first that passes is promoted.

        The rest of the beam is consumed, and so decoded to text, only in that case.
        """
        remaining = iter(beam)
        hypotheses = list(itertools.islice(remaining, settings.nbest))
        best = hypotheses[0]
        violations, has_placeholders = self._judge(attempt, best)
        kinds = {violation.kind for violation in violations if violation.certainty != "maybe_translated"}
        needs_a_higher_limit = kinds == {"cut"} and not attempt.variant.has_raised_limit
        if (kinds or not has_placeholders) and not needs_a_higher_limit:
            hypotheses += remaining
            shortest = 0 if kinds & {"loop", "length", "cut"} else SHORTEST_SUBSTITUTE * len(best.text)
            if "chatter" in kinds:  # Then the best is no measure of a whole translation.
                shortest = SHORTEST_SUBSTITUTE * min(len(best.text), len(attempt.original.text))
            # A copy of the source would pass most checks, but is no translation.
            whole = (
                each for each in hypotheses[1:] if len(each.text) >= shortest and each.text != attempt.original.text
            )
            passing = (each for each in whole if self._judge(attempt, each) == ([], True))
            if substitute := next(passing, None):
                hypotheses, violations = [substitute, *(each for each in hypotheses if each is not substitute)], []
        return replace(attempt, hypotheses=hypotheses[: settings.nbest], violations=violations)

    def _with_misfits(self, attempts: dict[Sentence, Attempt]) -> dict[Sentence, Attempt]:
        """Add a violation where the model finds a steered translation likelier for a close unit's source than its own.

        That shows a leak of any kind and in any language, such as `avant` for `after` where the unit has `before`.
        """
        pairs = [
            (attempt, example.source)
            for attempt in attempts.values()
            for example in (as_example(unit, attempt.sentence, attempt.placeholders) for unit in attempt.variant.units)
            # A unit that differs only in case or punctuation has nothing to leak.
            if example.is_close and differs_in_words(attempt.draft().source, example.source)
        ]
        if not pairs:
            return attempts
        sources = [fill_masks(attempt.sentence.text, attempt.placeholders) for attempt, _ in pairs]
        targets = self.generator.target.encode([attempt.hypotheses[0].text for attempt, _ in pairs] * 2)
        scores = score_tokens(self.generator, sources + [source for _, source in pairs], targets, self._tag)
        for (attempt, _), for_own, for_unit in zip(pairs, scores, scores[len(pairs) :], strict=False):
            if for_unit.sum() - for_own.sum() > LARGEST_LEAD and MISFIT not in attempt.violations:
                attempt.violations.append(MISFIT)
        return attempts

    def _without_translated_names(self, attempts: dict[Sentence, Attempt]) -> dict[Sentence, Attempt]:
        """Drop the violation for a rare capitalized word if the model is confident of a translation for it."""
        doubted = [
            (attempt, violation, violation.span.text)
            for attempt in attempts.values()
            for violation in attempt.violations
            if violation.certainty == "maybe_translated" and violation.span and attempt.hypotheses[0].text
        ]
        drafts, words = [attempt.draft() for attempt, _, _ in doubted], [word for _, _, word in doubted]
        results = are_translated(self.generator, drafts, words, self._tag)
        for (attempt, violation, _), is_translated in zip(doubted, results, strict=True):
            if is_translated:
                attempt.violations.remove(violation)
        return attempts
