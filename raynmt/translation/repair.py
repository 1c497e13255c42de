"""Translating sentences so that they pass the checks. A sentence that fails is retried with each repair in turn."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from raynmt.translation.attempts import Attempt, Attempter
from raynmt.translation.memory.index import Index
from raynmt.translation.search.alignment import align
from raynmt.translation.search.generator import Hypothesis, SearchSettings
from raynmt.translation.search.terminology import force_terms
from raynmt.translation.text.checks.checker import NO_WORDS, TranslationWarning, Violation
from raynmt.translation.text.preprocessing.model_input import InputVariant
from raynmt.translation.text.sentence import Sentence
from raynmt.translation.text.spans import Span
from raynmt.translation.text.truecasing import to_lower

Attempts = dict[Sentence, Attempt]

_CAPITALIZING_NOUNS = ("de", "lb")


def _with_a_higher_limit(attempt: Attempt) -> InputVariant:
    """Raise the length limit for a truncated translation, unless it loops, and so would only loop for longer."""
    kinds = {violation.kind for violation in attempt.violations}
    if "cut" in kinds and "loop" not in kinds:
        return replace(attempt.variant, has_raised_limit=True)
    return attempt.variant


def _in_another_case(attempt: Attempt) -> InputVariant:
    """Lower the words in capitals that were lost, or else switch between the truecased and the original sentence."""
    variant = attempt.variant
    if emphasis := tuple(each.span for each in attempt.violations if each.span and each.certainty == "emphasis"):
        return replace(variant, emphasis=emphasis)
    if attempt.original.case == "plain" or all(violation.span or violation.term for violation in attempt.violations):
        return variant
    return replace(variant, is_truecased=not variant.is_truecased)


def _with_a_capital(attempt: Attempt) -> InputVariant:
    """A model that has seen only whole sentences may write nothing for `password`, and yet know `Password`."""
    is_needed = NO_WORDS in attempt.violations and attempt.original.text[:1].islower()
    return replace(attempt.variant, is_capitalized=True) if is_needed else attempt.variant


def _without_added_capital(text: str, attempt: Attempt, language: str) -> str:
    """Undo `_with_a_capital` in the translation, unless its first word may need the capital."""
    first = text.partition(" ")[0]
    is_own = language in _CAPITALIZING_NOUNS or attempt.sentence.terms or attempt.sentence.masked_spans
    if not attempt.variant.is_capitalized or is_own or any(map(str.isupper, first[1:])):
        return text
    return to_lower(text[:1], language) + text[1:]


def _with_words_masked(attempt: Attempt) -> InputVariant:
    """Mask the names, numbers and signs that the model lost, so that postprocessing restores them."""
    lost = (violation.span for violation in attempt.violations if violation.span and violation.certainty != "emphasis")
    return replace(attempt.variant, masked_words=tuple(dict.fromkeys([*attempt.variant.masked_words, *lost])))


def _with_constraints(attempt: Attempt) -> InputVariant:
    """Require, as a glossary term would be, the name of each unit that the model changed."""
    return replace(attempt.variant, terms=tuple(violation.term for violation in attempt.violations if violation.term))


def _has_leak(attempt: Attempt) -> bool:
    return any(violation.kind == "memory" for violation in attempt.violations)


def _without_leaking_units(attempt: Attempt) -> InputVariant:
    """Translate without the near matches, if the translation has taken over something that only they say."""
    return _without_units(attempt) if _has_leak(attempt) else attempt.variant


def _without_units(attempt: Attempt) -> InputVariant:
    """Translate without the near matches, which may be the cause of any violation."""
    return replace(attempt.variant, units=())


# They are tried in this order. Masking one word may make the model drop another, so that repair comes several times.
_REPAIRS: Sequence[Callable[[Attempt], InputVariant]] = (
    _without_leaking_units,
    _with_a_higher_limit,
    _in_another_case,
    _with_a_capital,
    *[_with_words_masked] * 3,
    _without_units,
    _with_constraints,
)


def _cost(attempt: Attempt) -> tuple[bool, bool, int]:
    """A leak from a near match is the worst, since it reads well. Next is what is no whole translation."""
    is_broken = any(violation.kind in ("cut", "loop", "chatter", "language") for violation in attempt.violations)
    return _has_leak(attempt), is_broken, len(attempt.violations)


def translate_sentences(
    attempter: Attempter,
    sentences: Sequence[Sentence],
    settings: SearchSettings,
    memory: Index | None = None,
) -> dict[Sentence, list[Hypothesis]]:
    """Each original sentence's hypotheses. Their warnings are the violations that no repair could fix.

    The near matches in a `memory` steer every attempt at a sentence, until a repair leaves them out.
    """
    first = {each: _first_variant(attempter, each) for each in sentences}
    if memory is not None:
        first = {each: replace(variant, units=attempter.units_for(each, memory)) for each, variant in first.items()}
    attempts = attempter.attempt(first, settings)
    for repair in _REPAIRS:
        variants = {original: repair(attempt) for original, attempt in attempts.items() if attempt.violations}
        changed = {original: variant for original, variant in variants.items() if variant != attempts[original].variant}
        for original, attempt in attempter.attempt(changed, settings).items():
            # A masked word cannot be lost, so that repair is kept even if the model has now lost something else.
            if repair is _with_words_masked or _cost(attempt) < _cost(attempts[original]):
                attempts[original] = attempt
    attempts |= attempter.attempt(_with_named_terms_masked(attempter, attempts), settings)
    return _finish(attempter, attempts | _force_terms(attempter, attempts, settings), settings)


def _first_variant(attempter: Attempter, original: Sentence) -> InputVariant:
    """A model that copies names has seen headlines and emphasis in its large corpus, so it gets those unchanged."""
    if original.case == "plain":
        emphasis = attempter.checker.emphasis(original)
        return InputVariant(emphasis=emphasis) if emphasis and not attempter.copies_names else InputVariant()
    is_sentence_in_capitals = original.case == "upper" and " " in original.text
    return InputVariant(is_truecased=not attempter.copies_names or is_sentence_in_capitals)


def _with_named_terms_masked(attempter: Attempter, attempts: Attempts) -> dict[Sentence, InputVariant]:
    """A missing term with a capital is a name. No word must agree with it, so it is masked and not forced."""
    variants = {}
    for original, attempt in attempts.items():
        missing = {term.targets for term in attempt.draft().missing_terms} if original.terms else set()
        spans = tuple(
            Span("term", start, end, term.targets[0])
            for term, (start, end) in zip(original.terms, original.term_offsets(), strict=True)
            if term.targets in missing and term.targets[0][0].isupper() and original.text[start].isupper()
        )
        if spans and original.case != "upper" and attempter.copies_names:
            variants[original] = replace(attempt.variant, masked_words=attempt.variant.masked_words + spans)
    return variants


def _force_terms(attempter: Attempter, attempts: Attempts, settings: SearchSettings) -> Attempts:
    """New attempts for the sentences whose translation lacks a term, where a constrained search does better."""
    drafts = {original: attempt.draft() for original, attempt in attempts.items() if attempt.sentence.terms}
    drafts = {original: draft for original, draft in drafts.items() if draft.missing_terms and draft.words}
    forced, results = {}, force_terms(attempter.generator, list(drafts.values()), settings)
    for original, hypotheses in zip(drafts, results, strict=True):
        free = attempts[original]
        attempt = attempter.rerank(free, hypotheses, settings) if hypotheses else None
        if attempt and len(attempt.violations) <= len(free.violations):
            forced[original] = replace(attempt, hypotheses=[*attempt.hypotheses, *free.hypotheses][: settings.nbest])
    return forced


def _warnings(violations: list[Violation], attempt: Attempt) -> list[TranslationWarning]:
    """A name that may be translated counts only if the attempt did not find it so. Lost emphasis never counts."""
    return [
        violation.warning
        for violation in violations
        if violation.certainty == "certain"
        or (violation.certainty == "maybe_translated" and violation in attempt.violations)
    ]


def _finish(attempter: Attempter, attempts: Attempts, settings: SearchSettings) -> dict[Sentence, list[Hypothesis]]:
    """Postprocess each hypothesis, and check the result once more."""
    drafts = {
        original: [attempt.draft(rank) for rank in range(len(attempt.hypotheses))]
        for original, attempt in attempts.items()
        if not attempt.sentence.is_plain
    }
    unaligned = [draft for listed in drafts.values() for draft in listed if draft.needs_alignment]
    alignments = dict(zip(unaligned, align(attempter.generator, unaligned, settings.tag), strict=True))
    finished: dict[Sentence, list[Hypothesis]] = {original: [] for original in attempts}
    for original, attempt in attempts.items():
        in_lower = [word for word in original.words if not word.isupper()] if original.case == "upper" else []
        for rank, hypothesis in enumerate(attempt.hypotheses):
            if original in drafts:
                draft = drafts[original][rank]
                text, guessed = draft.finish(alignments.get(draft), attempter.target_lang, in_lower)
                violations = attempter.violations(attempt, hypothesis, draft.prose)
            else:
                text, guessed = hypothesis.text, []
                violations = attempter.violations(attempt, hypothesis, text) if rank else attempt.violations
            warnings = tuple(dict.fromkeys([*_warnings(violations, attempt), *guessed]))
            text = _without_added_capital(text, attempt, attempter.target_lang)
            finished[original].append(replace(hypothesis, text=text, warnings=warnings))
    return finished
