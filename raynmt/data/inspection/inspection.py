"""The one pass over a prepared corpus's verdicts, which lists every pair and gathers all that the report shows."""

from dataclasses import dataclass

from raynmt.config.schema import Config
from raynmt.data import inputs
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.inspection import pairs_file
from raynmt.data.inspection.blocks import BlockDescription, describe_blocks, file_names
from raynmt.data.inspection.examples import ExamplePair, for_display
from raynmt.data.inspection.overlap import Overlap, Overlaps
from raynmt.data.inspection.rule_effects import RuleEffect, RuleEffects
from raynmt.data.inspection.statistics import CorpusStatistics
from raynmt.data.quality.records import CAUSES, CorpusAssessment
from raynmt.data.verdicts import KEPT, USED, has_verdict
from raynmt.storage.ownership import OwnedFolder

_REPEATED_PAIRS = 10
_DETAILED_BITEXTS = 6
_CUTOFFS = (0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98)
_EXAMPLES_PER_CUTOFF = 3
_MIN_PAIRS_FOR_CUTOFFS = 200  # With fewer, two cutoffs would show the same examples.


@dataclass(frozen=True)
class RepeatedPair:
    """`number` is that of its first copy."""

    number: int
    copies: int
    source: str
    target: str


@dataclass(frozen=True)
class Cutoff:
    """The lowest-scoring pairs that this value of `quality.keep` would keep, so that a user can choose by reading."""

    keep: float
    examples: list[ExamplePair]


@dataclass(frozen=True)
class InspectedCorpus:
    """`data.train`, one of `data.extra`, or under `data.directions` a bitext of one.

    `assessment` is None without scores, and `files` with `data.prepared`.
    """

    stats: CorpusStatistics
    files: str | None
    assessment: CorpusAssessment | None
    blocks: list[BlockDescription]
    cutoffs: list[Cutoff]
    repeated: list[RepeatedPair]


@dataclass(frozen=True)
class Inspection:
    config: Config
    prepared: PreparedCorpus
    corpora: list[InspectedCorpus]
    overlaps: list[Overlap]
    rules: list[RuleEffect]

    @property
    def pairs_read(self) -> int:
        return self.prepared.manifest.pairs_read

    @property
    def detailed(self) -> list[InspectedCorpus]:
        """The corpora that get sections of their own. Of many bitexts, they are those that lose the most pairs."""
        if not self.prepared.manifest.bitexts:
            return self.corpora
        by_loss = sorted(self.corpora, key=lambda each: sum(each.stats.counts[v] for v in USED) - each.stats.pairs)
        return sorted(by_loss[:_DETAILED_BITEXTS], key=lambda each: each.stats.index)

    def count(self, *verdicts: str) -> int:
        return sum(corpus.stats.counts[verdict] for corpus in self.corpora for verdict in verdicts)


def _most_repeated(prepared: PreparedCorpus, stats: CorpusStatistics) -> list[RepeatedPair]:
    copies = stats.repeats.most_repeated(_REPEATED_PAIRS)
    texts = zip(copies, prepared.look_up(stats.index, list(copies)), strict=True)
    return [RepeatedPair(number, copies[number], *map(for_display, pair)) for number, pair in texts]


def _cutoffs(prepared: PreparedCorpus, stats: CorpusStatistics) -> list[Cutoff]:
    """They are estimated from the sample that is plotted. The corpus must have scores."""
    plotted = stats.plotted
    best_first = plotted.filter(has_verdict(plotted, KEPT, *CAUSES)).sort_by([("score", "descending")])
    if len(best_first) < _MIN_PAIRS_FOR_CUTOFFS:
        return []
    cutoffs = []
    for keep in _CUTOFFS:
        rows = best_first.slice(round(keep * len(best_first)) - _EXAMPLES_PER_CUTOFF, _EXAMPLES_PER_CUTOFF).to_pylist()
        texts = prepared.look_up(stats.index, [row["number"] for row in rows])
        examples = [
            ExamplePair(stats.index, row["number"], row["score"], row["verdict"], *map(for_display, pair))
            for row, pair in zip(rows, texts, strict=True)
        ]
        cutoffs.append(Cutoff(keep, examples))
    return cutoffs


def inspect_and_list(prepared: PreparedCorpus, config: Config, files: OwnedFolder) -> Inspection:
    """Write each corpus's table of pairs into `files`, and gather statistics. One part is in memory at a time."""
    manifest = prepared.manifest
    overlaps, rules, corpora = Overlaps(prepared), RuleEffects(config.data, manifest.rule_matches), []
    for index, name in enumerate(pairs_file.names_in(manifest)):
        entry = manifest.bitexts[index].entry if manifest.bitexts else index
        parts = [number for number, part in enumerate(manifest.text_parts) if part.corpus == index]
        stats = CorpusStatistics(
            index, sum(manifest.text_parts[part].pairs for part in parts), manifest.name_of_corpus(index)
        )
        with files.writing(name) as path, path.open("w", encoding="utf-8", newline="") as listing:
            listing.write(pairs_file.HEADER)
            for part in parts:
                verdicts = prepared.verdicts(part, config)
                listing.writelines(pairs_file.lines(verdicts))
                stats.add(verdicts)
                overlaps.add(verdicts, index)
                rules.add(verdicts)
        corpora.append(
            InspectedCorpus(
                stats,
                files=None if config.data.prepared else file_names(inputs.training_corpora(config.data)[entry].corpus),
                assessment=manifest.quality.corpora[index] if manifest.quality else None,
                blocks=describe_blocks(prepared, config.data, index),
                cutoffs=_cutoffs(prepared, stats) if manifest.quality else [],
                repeated=_most_repeated(prepared, stats),
            )
        )
    return Inspection(config, prepared, corpora, overlaps.sets, rules.effects)
