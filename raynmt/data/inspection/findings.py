"""The report's prose: its headline, its findings with advice, and what each verdict means.

Config keys and commands are written between backticks, which the page sets as code.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from raynmt.config.schema import Config
from raynmt.data import verdicts
from raynmt.data.inspection.blocks import BlockDescription
from raynmt.data.inspection.inspection import InspectedCorpus, Inspection
from raynmt.data.quality.records import CAUSES, LOW_SCORE, SHIFTED, TOO_FEW_KNOWN_WORDS, TOO_SMALL, WRONG_LANGUAGE
from raynmt.data.verdicts import KEPT, USED

# A verdict is a finding once it has this fraction of a corpus: for the scorer's verdicts, and for the filters'.
_NOTABLE_BAD, _NOTABLE_FILTERED = 0.01, 0.05
_NOTABLE_OVERLAP = 0.01  # As a fraction of a validation or test set.


@dataclass(frozen=True)
class CorpusFinding:
    """`section` is the id of the part of the page that has the details."""

    fact: str
    advice: str
    section: str


@dataclass(frozen=True)
class Explanation:
    """What a verdict means. `advice` is given if many pairs have this verdict."""

    verdict: str
    meaning: str
    advice: str | None = None


def percent(count: int, total: int) -> str:
    """A few pairs are never rounded to 0%, nor all but a few to 100%."""
    fraction = count / max(total, 1)
    if 0 < fraction < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= fraction < 1 else f"{fraction:.1%}"


def plural(count: int, noun: str = "pair") -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def explanations(config: Config) -> list[Explanation]:
    """Every verdict that this config can give: those of the used pairs, and then the others as they are checked."""
    data, keep = config.data, config.quality.keep
    overlap = "One of its sentences, or a translation in its row, is" if data.directions else "Its source is"
    rules = [
        Explanation(name, "One of your `data.rules` drops it.", "Check that the rule matches no more than you meant.")
        for name, rule in data.named_rules.items()
        if rule.drop
    ]
    return [
        Explanation(KEPT, "The pair is used for training."),
        Explanation(verdicts.HELD_OUT, "It is held out for validation, since `data.valid` is not set."),
        *rules,
        Explanation(verdicts.EMPTY, "A side is blank.", "Check that the right columns or languages were read."),
        Explanation(
            verdicts.UNTRANSLATED,
            "The target is a copy of the source, and has four words or more.",
            "Such pairs often come from an export of unfinished translations.",
        ),
        Explanation(
            verdicts.LENGTH_RATIO,
            f"Its length ratio differs from the corpus's median by a factor of more than {data.max_ratio or 0:g}.",
            "Such pairs are often misaligned. If yours are correct, raise `data.max_ratio`.",
        ),
        Explanation(verdicts.SOURCE_IN_TEST, f"{overlap} in the test set, whose score it would inflate."),
        Explanation(verdicts.SOURCE_IN_VALID, f"{overlap} in a validation set, whose score it would inflate."),
        Explanation(
            verdicts.DUPLICATE,
            "The corpus has the same pair elsewhere, and only one copy is kept.",
            "That does no harm. To train on every copy, set `data.deduplicate=false`.",
        ),
        Explanation(
            verdicts.TOO_LONG,
            f"A side has more than {data.max_length:,} tokens.",
            "Split them into sentences, or raise `data.max_length`.",
        ),
        Explanation(WRONG_LANGUAGE, "The source or the target seems to be in the wrong language."),
        Explanation(SHIFTED, "It is in a misaligned block, whose targets are shifted by some lines."),
        Explanation(
            LOW_SCORE,
            "It seems to be misaligned, only partly translated, or scrambled."
            if keep == "auto"
            else f"Its score is not among the best {keep:.0%}, which `quality.keep` selects.",
        ),
    ]


def headline(inspection: Inspection) -> str:
    read, kept, bad = inspection.pairs_read, inspection.count(KEPT), inspection.count(*CAUSES)
    summary = f"Training uses {kept:,} of the {plural(read)} ({percent(kept, read)})."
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
    return f"The scorer finds little noise. {summary}"


def _score_findings(inspection: Inspection, corpus: InspectedCorpus, of_corpus: str) -> Iterator[CorpusFinding]:
    stats, assessment, quality = corpus.stats, corpus.assessment, inspection.config.quality
    scores_section, sample_section = f"scores-{stats.index}", f"sample-{stats.index}"
    if assessment is None:
        return
    bitexts = inspection.prepared.manifest.bitexts
    if quality.scorer == "column" and (bitexts[stats.index].entry if bitexts else stats.index) > 0:
        fact = f"`quality.column` has no scores for `{stats.key}`, so none of its pairs is left out for its score."
        yield CorpusFinding(fact, "Read its sample of kept pairs.", sample_section)
    elif quality.keep != "auto":
        judged_bad = inspection.prepared.manifest.corpora[stats.index].bad_pairs
        yield CorpusFinding(
            f"`quality.keep={quality.keep:g}` leaves out {plural(stats.judged_bad)}{of_corpus}, "
            f"while the scorer's own threshold would leave out {judged_bad:,}.",
            "Read the pairs on both sides of the threshold. `quality.keep=auto` uses the scorer's threshold.",
            scores_section,
        )
    elif assessment.note in (TOO_SMALL, TOO_FEW_KNOWN_WORDS):
        reason = "the corpus is too small to learn from" if assessment.note == TOO_SMALL else TOO_FEW_KNOWN_WORDS
        yield CorpusFinding(
            f"No pair{of_corpus} is judged by its score, since {reason}.",
            "Read the pairs yourself. Those with the lowest scores are the likeliest to be wrong.",
            scores_section,
        )
    elif assessment.note and quality.scorer == "column":
        yield CorpusFinding(
            f"Your scores show no separate group of bad pairs{of_corpus}, so none is left out for its score.",
            "To train only on the best pairs, give the fraction to keep, as in `quality.keep=0.8`.",
            scores_section,
        )
    elif assessment.note:
        yield CorpusFinding(
            f"The scores cannot tell the pairs{of_corpus} from sentences paired at random, so none is left out for its "
            "score. Either the scorer does not suit this text, or nearly all of the corpus is misaligned.",
            "Read the sample of kept pairs before you train. If they are not translations, realign the files.",
            sample_section,
        )
    elif (low := stats.counts[LOW_SCORE]) >= _NOTABLE_BAD * stats.pairs:
        yield CorpusFinding(
            f"{plural(low)}{of_corpus} ({percent(low, stats.pairs)}) score too low to be used for training.",
            "Read the pairs on both sides of the threshold. To move it, set `quality.keep` to the fraction that you "
            f"want to keep. That fraction is now {stats.counts[KEPT] / (stats.counts[KEPT] + stats.judged_bad):.2f}.",
            scores_section,
        )
    if (foreign := stats.counts[WRONG_LANGUAGE]) >= _NOTABLE_BAD * stats.pairs:
        yield CorpusFinding(
            f"{plural(foreign)}{of_corpus} ({percent(foreign, stats.pairs)}) seem to be in the wrong language.",
            "They are left out. Check whether they come from one file or one range of lines, which you could remove.",
            sample_section,
        )


def _block_findings(corpus: InspectedCorpus, of_corpus: str) -> Iterator[CorpusFinding]:
    def finding(blocks: list[BlockDescription], problem: str, advice: str) -> CorpusFinding:
        pairs = sum(each.block.pairs for each in blocks)
        place = f"{'The longest' if len(blocks) > 1 else 'The'} block is {blocks[0].place}."
        fact = f"{plural(pairs)}{of_corpus}, in {plural(len(blocks), 'block')}, {problem}. {place}"
        return CorpusFinding(fact, advice, f"blocks-{corpus.stats.index}")

    if shifted := [each for each in corpus.blocks if each.block.offset]:
        advice = "To recover them, check the examples, and shift the targets by the offset shown."
        yield finding(shifted, "are misaligned by a few lines", advice)
    if others := [each for each in corpus.blocks if not each.block.offset]:
        advice = "No offset realigns them. Check whether their sides come from different documents."
        yield finding(others, "are mostly bad", advice)


def _filter_findings(inspection: Inspection, corpus: InspectedCorpus, of_corpus: str) -> Iterator[CorpusFinding]:
    stats = corpus.stats
    for each in explanations(inspection.config):
        count = stats.counts[each.verdict]
        if each.advice and count >= _NOTABLE_FILTERED * stats.pairs:
            fact = f"{plural(count)}{of_corpus} ({percent(count, stats.pairs)}) are dropped as `{each.verdict}`."
            section = "repeats" if each.verdict == verdicts.DUPLICATE else "sample"
            yield CorpusFinding(fact, each.advice, f"{section}-{stats.index}")


def _overlap_findings(inspection: Inspection) -> Iterator[CorpusFinding]:
    for overlap in inspection.overlaps:
        same, near = int(overlap.same_source.sum()), int(overlap.near_source.sum())
        if not overlap.is_held_out and same >= _NOTABLE_OVERLAP * overlap.pairs:
            yield CorpusFinding(
                f"The training data has {same:,} of the {plural(overlap.pairs, 'source')} of `{overlap.key}`.",
                "raynmt leaves those pairs out. A model that was trained on the same files elsewhere has seen them.",
                "overlap",
            )
        if near >= _NOTABLE_OVERLAP * overlap.pairs:
            name = "the held-out validation set" if overlap.is_held_out else f"`{overlap.key}`"
            yield CorpusFinding(
                f"{near:,} of the {plural(overlap.pairs, 'source')} of {name} are trained on, "
                "with different case or punctuation.",
                "That inflates its score. For a fair score, use a set from other documents.",
                "overlap",
            )


def findings(inspection: Inspection) -> list[CorpusFinding]:
    found: list[CorpusFinding] = []
    if inspection.prepared.manifest.quality is None:
        action = "prepare the corpus again with" if inspection.config.data.prepared else "set"
        section = f"sample-{inspection.detailed[0].stats.index}"
        fact = "The pairs have no scores, so misaligned ones are kept unless the length ratio filter drops them."
        found.append(CorpusFinding(fact, f"To find them, {action} `quality.scorer=lexical`.", section))
    for corpus in inspection.detailed:
        of_corpus = f" of `{corpus.stats.key}`" if len(inspection.corpora) > 1 else ""
        found += _block_findings(corpus, of_corpus)
        found += _score_findings(inspection, corpus, of_corpus)
        found += _filter_findings(inspection, corpus, of_corpus)
    if (detailed := len(inspection.detailed)) < (bitexts := len(inspection.corpora)):
        fact = f"Of the {bitexts:,} pairs of languages, only the {detailed} that lose the most are described in detail."
        found.append(CorpusFinding(fact, "A table has the counts of all, and links to their pairs.", "bitexts"))
    found += _overlap_findings(inspection)
    for effect in inspection.rules:
        if not effect.pairs:
            found.append(CorpusFinding(f"`{effect.name}` matched no pair.", "Check its pattern and its side.", "rules"))
    return found
