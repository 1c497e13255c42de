"""The plain verdict at the top of the page, and what to do next. Keys and commands stand between backticks."""

from collections.abc import Iterator
from dataclasses import dataclass

from raynmt.data.inspection.blocks import ShownBlock
from raynmt.data.inspection.causes import USED, causes
from raynmt.data.inspection.inspection import InspectedCorpus, Inspection
from raynmt.data.preparation.cleaning import KEPT
from raynmt.data.quality.records import CAUSES, LOW_SCORE, NO_EVIDENCE, TOO_SMALL, WRONG_LANGUAGE
from raynmt.data.verdicts import DUPLICATE

# Shares of a corpus from which a cause is worth the reader's time.
_NOTABLE_BAD, _NOTABLE_OTHER = 0.01, 0.05
_NOTABLE_OVERLAP = 0.01  # Of a validation or test set.


@dataclass(frozen=True)
class Conclusion:
    """`section` is the id of the part of the page that has the details."""

    fact: str
    action: str
    section: str


def percent(count: int, total: int) -> str:
    """Neither a few pairs nor all but a few are rounded away."""
    share = count / max(total, 1)
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def plural(count: int, noun: str = "pair") -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def headline(inspection: Inspection) -> str:
    read, kept, bad = inspection.pairs_read, inspection.count(KEPT), inspection.count(*CAUSES)
    summary = f"A run trains on {kept:,} of the {plural(read)} ({percent(kept, read)})."
    assessments = [corpus.assessment for corpus in inspection.corpora]
    if inspection.count(*USED) < read / 2:
        return f"Most pairs are left out. {summary}"
    if inspection.config.quality.keep != "auto" and any(assessments):
        return summary
    if bad >= _NOTABLE_BAD * read:
        return f"{plural(bad)} ({percent(bad, read)}) look bad. {summary}"
    is_judged = [assessment is not None and assessment.threshold is not None for assessment in assessments]
    if not all(is_judged):
        return f"{summary} {'Not all' if any(is_judged) else 'None'} were judged by a score, so some may be bad."
    return f"The scores find little that is wrong. {summary}"


def _of_scoring(inspection: Inspection, corpus: InspectedCorpus, of_corpus: str) -> Iterator[Conclusion]:
    survey, assessment, quality = corpus.survey, corpus.assessment, inspection.config.quality
    section = f"scores-{survey.index}"
    if assessment is None:
        return
    if quality.scorer == "column" and survey.index > 0:
        fact = f"`quality.column` has no scores for `{survey.key}`, so none of its pairs is left out for its score."
        yield Conclusion(fact, "Read its sample of kept pairs.", f"sample-{survey.index}")
    elif quality.keep != "auto":
        judged_bad = inspection.prepared.manifest.corpora[survey.index].bad_pairs
        yield Conclusion(
            f"`quality.keep={quality.keep:g}` leaves out {plural(survey.judged_bad)}{of_corpus}, "
            f"where the scores alone would leave out {judged_bad:,}.",
            "Read the pairs on both sides of the threshold. `quality.keep=auto` lets the scores decide.",
            section,
        )
    elif assessment.note in (TOO_SMALL, NO_EVIDENCE):
        reason = "the corpus is too small to learn from" if assessment.note == TOO_SMALL else NO_EVIDENCE
        yield Conclusion(
            f"No pair{of_corpus} is judged by its score, since {reason}.",
            "Read the pairs yourself. Those with the lowest scores are the likeliest to be wrong.",
            section,
        )
    elif assessment.note and quality.scorer == "column":
        yield Conclusion(
            f"Your scores set no group of bad pairs{of_corpus} apart, so none is left out for its score.",
            "To train on the best only, name their share, as in `quality.keep=0.8`.",
            section,
        )
    elif assessment.note:
        yield Conclusion(
            f"The scores cannot tell the pairs{of_corpus} from sentences paired at random, so none is left out for its "
            "score. Either the scorer does not suit this text, or nearly all of the corpus is misaligned.",
            "Read the sample of kept pairs before you train. If they are no translations, realign the files.",
            f"sample-{survey.index}",
        )
    elif (low := survey.counts[LOW_SCORE]) >= _NOTABLE_BAD * survey.pairs:
        yield Conclusion(
            f"{plural(low)}{of_corpus} ({percent(low, survey.pairs)}) score too low to be trained on.",
            "Read the pairs on both sides of the threshold. To move it, set `quality.keep` to the share that you "
            f"want. It is {survey.counts[KEPT] / (survey.counts[KEPT] + survey.judged_bad):.2f} now.",
            section,
        )
    if (foreign := survey.counts[WRONG_LANGUAGE]) >= _NOTABLE_BAD * survey.pairs:
        yield Conclusion(
            f"{plural(foreign)}{of_corpus} ({percent(foreign, survey.pairs)}) seem to have a side in another language.",
            "They are left out. See whether they come from one file or one stretch, which you could remove.",
            f"sample-{survey.index}",
        )


def _of_blocks(corpus: InspectedCorpus, of_corpus: str) -> Iterator[Conclusion]:
    def finding(blocks: list[ShownBlock], fault: str, action: str) -> Conclusion:
        pairs = sum(each.block.pairs for each in blocks)
        place = f"{'The longest' if len(blocks) > 1 else 'It'} is {blocks[0].place}."
        fact = f"{plural(pairs)}{of_corpus}, in {plural(len(blocks), 'block')}, {fault}. {place}"
        return Conclusion(fact, action, f"blocks-{corpus.survey.index}")

    if shifted := [each for each in corpus.blocks if each.block.offset]:
        action = "To win them back, check the examples, and move the targets by the offset shown."
        yield finding(shifted, "face a neighbour's translation", action)
    if others := [each for each in corpus.blocks if not each.block.offset]:
        action = "No offset was found to mend them. See if their sides are of different documents, or need realigning."
        yield finding(others, "are mostly bad", action)


def _of_simple_checks(inspection: Inspection, corpus: InspectedCorpus, of_corpus: str) -> Iterator[Conclusion]:
    survey = corpus.survey
    for cause in causes(inspection.config):
        count = survey.counts[cause.verdict]
        if cause.cure and count >= _NOTABLE_OTHER * survey.pairs:
            fact = f"{plural(count)}{of_corpus} ({percent(count, survey.pairs)}) got the verdict `{cause.verdict}`."
            section = "repeats" if cause.verdict == DUPLICATE else "sample"
            yield Conclusion(fact, cause.cure, f"{section}-{survey.index}")


def _of_overlaps(inspection: Inspection) -> Iterator[Conclusion]:
    for overlap in inspection.overlaps:
        same, near = int(overlap.same_source.sum()), int(overlap.near_source.sum())
        if not overlap.is_held_out and same >= _NOTABLE_OVERLAP * overlap.pairs:
            yield Conclusion(
                f"The training data has {same:,} of the {plural(overlap.pairs, 'source')} of `{overlap.key}`.",
                "raynmt leaves those pairs out. A model that was trained on the same files elsewhere has seen them.",
                "overlap",
            )
        if near >= _NOTABLE_OVERLAP * overlap.pairs:
            name = "the held-out validation set" if overlap.is_held_out else f"`{overlap.key}`"
            yield Conclusion(
                f"{near:,} of the {plural(overlap.pairs, 'source')} of {name} are trained on, "
                "with other case or punctuation.",
                "That flatters its score. For a fair one, use a set from other documents.",
                "overlap",
            )


def findings(inspection: Inspection) -> list[Conclusion]:
    found: list[Conclusion] = []
    if inspection.prepared.manifest.quality is None:
        action = "prepare the corpus again with" if inspection.config.data.prepared else "set"
        fact = "The pairs have no scores, so misaligned ones are kept unless their lengths give them away."
        found.append(Conclusion(fact, f"To find them, {action} `quality.scorer=lexical`.", "sample-0"))
    for corpus in inspection.corpora:
        of_corpus = f" of `{corpus.survey.key}`" if len(inspection.corpora) > 1 else ""
        found += _of_blocks(corpus, of_corpus)
        found += _of_scoring(inspection, corpus, of_corpus)
        found += _of_simple_checks(inspection, corpus, of_corpus)
    found += _of_overlaps(inspection)
    for effect in inspection.rules:
        if not effect.pairs:
            found.append(Conclusion(f"`{effect.name}` matched no pair.", "Check its pattern and its side.", "rules"))
    return found
