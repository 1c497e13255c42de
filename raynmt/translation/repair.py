"""Translating sentences so that they pass the checks. One that fails is tried again, with each repair that may help."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from raynmt.translation.attempts import Attempt, Attempter
from raynmt.translation.search.alignment import align
from raynmt.translation.search.generator import Hypothesis, SearchSettings
from raynmt.translation.search.terms import force_terms
from raynmt.translation.text.checks import Loss, TranslationWarning
from raynmt.translation.text.reading import Reading
from raynmt.translation.text.sentence import Sentence
from raynmt.translation.text.spans import Span
from raynmt.translation.text.words import split_words

Attempts = dict[Sentence, Attempt]


def _with_a_higher_limit(attempt: Attempt) -> Reading:
    """A translation that loops would only loop for longer."""
    kinds = {loss.kind for loss in attempt.losses}
    return replace(attempt.reading, is_long=True) if "cut" in kinds and "loop" not in kinds else attempt.reading


def _in_another_case(attempt: Attempt) -> Reading:
    reading = attempt.reading
    if emphasis := tuple(loss.span for loss in attempt.losses if loss.span and loss.doubt == "emphasis"):
        return replace(reading, emphasis=emphasis)
    if attempt.typed.case == "plain" or all(loss.span or loss.term for loss in attempt.losses):
        return reading
    return replace(reading, case="lower" if reading.case == "typed" else "typed")


def _with_words_protected(attempt: Attempt) -> Reading:
    lost = (loss.span for loss in attempt.losses if loss.span and loss.doubt != "emphasis")
    return replace(attempt.reading, carried=tuple(dict.fromkeys([*attempt.reading.carried, *lost])))


def _with_constraints(attempt: Attempt) -> Reading:
    return replace(attempt.reading, terms=tuple(loss.term for loss in attempt.losses if loss.term))


# In this order. Protecting one word may make the model lose another, so that repair comes several times.
_REPAIRS: Sequence[Callable[[Attempt], Reading]] = (
    _with_a_higher_limit,
    _in_another_case,
    *[_with_words_protected] * 3,
    _with_constraints,
)


def _cost(attempt: Attempt) -> tuple[bool, int]:
    """A translation that ends by itself is better than any that does not."""
    return any(loss.kind in ("cut", "loop") for loss in attempt.losses), len(attempt.losses)


def translate_sentences(
    attempter: Attempter, sentences: Sequence[Sentence], settings: SearchSettings
) -> dict[Sentence, list[Hypothesis]]:
    """For each sentence as it was typed, its hypotheses. Their warnings say what no repair could mend."""
    attempts = attempter.attempt({each: _first_reading(attempter, each) for each in sentences}, settings)
    for repair in _REPAIRS:
        readings = {typed: repair(attempt) for typed, attempt in attempts.items() if attempt.losses}
        changed = {typed: reading for typed, reading in readings.items() if reading != attempts[typed].reading}
        for typed, attempt in attempter.attempt(changed, settings).items():
            # Protection cannot fail, so it stands even if the model has lost something else meanwhile.
            if repair is _with_words_protected or _cost(attempt) < _cost(attempts[typed]):
                attempts[typed] = attempt
    attempts |= attempter.attempt(_with_named_terms_protected(attempter, attempts), settings)
    return _finish(attempter, attempts | _force_terms(attempter, attempts, settings), settings)


def _first_reading(attempter: Attempter, typed: Sentence) -> Reading:
    """A model of a large corpus has read headlines, names and emphasis, so it gets those as they were typed."""
    if typed.case == "plain":
        emphasis = attempter.checker.emphasis(typed)
        return Reading(emphasis=emphasis) if emphasis and not attempter.copies_names else Reading()
    if not attempter.copies_names:
        return Reading("lower")
    return Reading("true" if typed.case == "upper" and " " in typed.text else "typed")


def _with_named_terms_protected(attempter: Attempter, attempts: Attempts) -> dict[Sentence, Reading]:
    """A missing term with a capital is a name, with which nothing must agree. A stand-in suits it best."""
    readings = {}
    for typed, attempt in attempts.items():
        missing = {term.targets for term in attempt.draft().missing_terms} if typed.terms else set()
        spans = tuple(
            Span("term", start, end, term.targets[0])
            for term, (start, end) in zip(typed.terms, typed.term_places(), strict=True)
            if term.targets in missing and term.targets[0][0].isupper() and typed.text[start].isupper()
        )
        if spans and typed.case != "upper" and attempter.copies_names:
            readings[typed] = replace(attempt.reading, carried=attempt.reading.carried + spans)
    return readings


def _force_terms(attempter: Attempter, attempts: Attempts, settings: SearchSettings) -> Attempts:
    """New attempts for the sentences whose free translation lacks a term, where a constrained search does well."""
    drafts = {typed: attempt.draft() for typed, attempt in attempts.items() if attempt.sentence.terms}
    drafts = {typed: draft for typed, draft in drafts.items() if draft.missing_terms and draft.words}
    forced, results = {}, force_terms(attempter.generator, list(drafts.values()), settings)
    for typed, hypotheses in zip(drafts, results, strict=True):
        free = attempts[typed]
        attempt = attempter.best_first(replace(free, hypotheses=hypotheses), settings) if hypotheses else None
        if attempt and len(attempt.losses) <= len(free.losses):
            forced[typed] = replace(attempt, hypotheses=[*attempt.hypotheses, *free.hypotheses][: settings.nbest])
    return forced


def _warnings(losses: list[Loss], attempt: Attempt) -> list[TranslationWarning]:
    """A doubtful name counts only if the attempt did not find it translated. Lost emphasis never counts."""
    return [loss.warning for loss in losses if not loss.doubt or (loss.doubt == "rare" and loss in attempt.losses)]


def _finish(attempter: Attempter, attempts: Attempts, settings: SearchSettings) -> dict[Sentence, list[Hypothesis]]:
    """Put spans, terms and capitals back, and check the result once more."""
    drafts = {
        typed: [attempt.draft(rank) for rank in range(len(attempt.hypotheses))]
        for typed, attempt in attempts.items()
        if not attempt.sentence.is_plain
    }
    unaligned = [draft for listed in drafts.values() for draft in listed if draft.needs_alignment]
    alignments = dict(zip(unaligned, align(attempter.generator, unaligned, settings.tag), strict=True))
    finished: dict[Sentence, list[Hypothesis]] = {typed: [] for typed in attempts}
    for typed, attempt in attempts.items():
        in_lower = [word for word in split_words(typed.text) if not word.isupper()] if typed.case == "upper" else []
        for rank, hypothesis in enumerate(attempt.hypotheses):
            if typed in drafts:
                draft = drafts[typed][rank]
                text, unplaced = draft.finish(alignments.get(draft), attempter.target_lang, in_lower)
                losses = attempter.losses(attempt, hypothesis, draft.prose)
            else:
                text, unplaced = hypothesis.text, []
                losses = attempter.losses(attempt, hypothesis, text) if rank else attempt.losses
            warnings = tuple(dict.fromkeys([*_warnings(losses, attempt), *unplaced]))
            finished[typed].append(replace(hypothesis, text=text, warnings=warnings))
    return finished
