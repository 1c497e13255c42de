"""One attempt at a sentence: give it to the model in some reading, and check what comes back."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from raynmt.translation.search.alignment import are_translated
from raynmt.translation.search.generator import Generator, Hypothesis, SearchSettings
from raynmt.translation.search.unknown_tokens import generate_whole_words
from raynmt.translation.text import stand_ins
from raynmt.translation.text.casing import Truecaser
from raynmt.translation.text.checks import Checker, Loss
from raynmt.translation.text.coverage import Coverage
from raynmt.translation.text.postprocessing import Draft
from raynmt.translation.text.reading import Reader, Reading
from raynmt.translation.text.sentence import Sentence
from raynmt.translation.text.words import LATIN, LETTER, SLOT

SHORTEST_SUBSTITUTE = 0.8
"""A translation that is shorter than this fraction of the one it would replace has passed by leaving something out."""
_MADE_UP_NAMES = ("Kowalczyk", "Zubiri Okonkwo", "Marta Vukelich.")


@dataclass(frozen=True)
class Attempt:
    """The sentence as it was `typed`, and as the model got it in this `reading`, with `stand_ins` in its slots.

    `losses` are those of the first of `hypotheses`.
    """

    typed: Sentence
    reading: Reading
    sentence: Sentence
    stand_ins: tuple[str, ...] = ()
    hypotheses: list[Hypothesis] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)

    def draft(self, rank: int = 0) -> Draft:
        return Draft(self.sentence, self.stand_ins, self.hypotheses[rank].text)


class Attempter:
    """The languages are base languages, such as `en`, or blank. `tag` is the one that every source starts with."""

    def __init__(
        self, generator: Generator, coverage: Coverage, source_lang: str, target_lang: str, tag: str | None
    ) -> None:
        self.generator, self.target_lang, self._tag = generator, target_lang, tag
        self.checker = Checker(source_lang, target_lang, coverage, lambda: self.copies_names)
        truecaser = Truecaser(generator.sources[0], source_lang)
        self._reader = Reader(coverage, truecaser, source_lang, self.checker.in_target_form)
        self._stand_ins = stand_ins.StandIns(coverage, source_lang, target_lang)

    @cached_property
    def copies_names(self) -> bool:
        """Whether the model copies names that it has never met, as one that was trained on a large corpus does.

        One that writes them in another script counts too, since it may still copy a code.
        """
        pairs = zip(_MADE_UP_NAMES, self.generator.translate_greedily(_MADE_UP_NAMES, self._tag), strict=True)
        return any(name.strip(".") in written or not LATIN.search(written) for name, written in pairs)

    def attempt(self, readings: Mapping[Sentence, Reading], settings: SearchSettings) -> dict[Sentence, Attempt]:
        """Translate each sentence, and again with the next stand-in in each slot whose stand-in was not copied."""
        attempts = {typed: Attempt(typed, each, self._reader.read(typed, each)) for typed, each in readings.items()}
        untried = {typed: self._candidates(attempt.sentence) for typed, attempt in attempts.items()}
        while untried:
            chosen = [
                replace(attempts[typed], stand_ins=tuple(listed[0] for listed in slots))
                for typed, slots in untried.items()
            ]
            for attempt in self._generate(chosen, settings):
                attempts[attempt.typed] = attempt = self.best_first(attempt, settings)
                slots = untried.pop(attempt.typed)
                failed = stand_ins.miscopied(attempt.hypotheses[0].text, attempt.stand_ins) if slots else set()
                advanced = [listed[1:] if listed[0] in failed and len(listed) > 1 else listed for listed in slots]
                if advanced != slots:
                    untried[attempt.typed] = advanced
        return self._without_translated_names(attempts)

    def _candidates(self, sentence: Sentence) -> list[list[str]]:
        if not LETTER.search(sentence.text):  # Every word is carried across, so the sentence is its own output.
            return [[SLOT] for _ in sentence.slots]
        return self._stand_ins.candidates(sentence.text, sentence.slots, self.copies_names) if sentence.slots else []

    def _generate(self, attempts: list[Attempt], settings: SearchSettings) -> list[Attempt]:
        """Each gets the whole beam, since a later hypothesis may pass where the first fails."""
        done = [
            replace(each, hypotheses=[Hypothesis(each.sentence.text, 0.0, 0.0)] * settings.nbest)
            for each in attempts
            if not LETTER.search(each.sentence.text)
        ]
        for is_long in (False, True):
            group = [each for each in attempts if each.reading.is_long == is_long and LETTER.search(each.sentence.text)]
            sources = [stand_ins.fill(each.sentence.text, each.stand_ins) for each in group]
            found = generate_whole_words(self.generator, sources, replace(settings, is_long=is_long))
            for attempt, source in zip(group, sources, strict=True):
                done.append(replace(attempt, hypotheses=[self._as_copied(attempt, each) for each in found[source]]))
        return done

    def _as_copied(self, attempt: Attempt, hypothesis: Hypothesis) -> Hypothesis:
        if not attempt.stand_ins:
            return hypothesis
        text = self._stand_ins.as_copied(hypothesis.text, attempt.sentence.text, attempt.stand_ins)
        return replace(hypothesis, text=text)

    def losses(self, attempt: Attempt, hypothesis: Hypothesis, prose: str) -> list[Loss]:
        """`prose` is the hypothesis's text, in the form that `Checker.losses` takes."""
        from_search = [Loss(each.kind, each.message) for each in hypothesis.warnings]
        return from_search + self.checker.losses(attempt.typed, prose)

    def _judge(self, attempt: Attempt, hypothesis: Hypothesis) -> tuple[list[Loss], bool]:
        """What it loses, and whether it has all its stand-ins."""
        if attempt.sentence.is_plain:
            return self.losses(attempt, hypothesis, hypothesis.text), True
        draft, reading = Draft(attempt.sentence, attempt.stand_ins, hypothesis.text), attempt.reading
        # The reading's emphasis and terms go in when the draft is finished.
        losses = [
            loss
            for loss in self.losses(attempt, hypothesis, draft.prose)
            if loss.span not in reading.emphasis and loss.term not in reading.terms
        ]
        return losses, not any(attempt.stand_ins[slot] for slot in draft.missing_slots)

    def best_first(self, attempt: Attempt, settings: SearchSettings) -> Attempt:
        """The attempt with `nbest` hypotheses. If the best one fails, the first that passes takes the lead."""
        best, *others = attempt.hypotheses
        losses, has_stand_ins = self._judge(attempt, best)
        kinds = {loss.kind for loss in losses if loss.doubt != "rare"}
        needs_a_higher_limit = kinds == {"cut"} and not attempt.reading.is_long
        if (kinds or not has_stand_ins) and not needs_a_higher_limit:
            shortest = 0 if kinds & {"loop", "length", "cut"} else SHORTEST_SUBSTITUTE * len(best.text)
            # A copy of the source loses nothing, but is no translation.
            whole = (each for each in others if len(each.text) >= shortest and each.text != attempt.typed.text)
            passing = (each for each in whole if self._judge(attempt, each) == ([], True))
            if substitute := next(passing, None):
                best, others, losses = substitute, [each for each in attempt.hypotheses if each is not substitute], []
        return replace(attempt, hypotheses=[best, *others][: settings.nbest], losses=losses)

    def _without_translated_names(self, attempts: dict[Sentence, Attempt]) -> dict[Sentence, Attempt]:
        """A rare word with a capital is no loss if the model knows its translation."""
        doubted = [
            (attempt, loss, loss.span.text)
            for attempt in attempts.values()
            for loss in attempt.losses
            if loss.doubt == "rare" and loss.span and attempt.hypotheses[0].text
        ]
        drafts, words = [attempt.draft() for attempt, _, _ in doubted], [word for _, _, word in doubted]
        verdicts = are_translated(self.generator, drafts, words, self._tag)
        for (attempt, loss, _), is_translated in zip(doubted, verdicts, strict=True):
            if is_translated:
                attempt.losses.remove(loss)
        return attempts
