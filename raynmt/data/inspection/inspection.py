"""All that is known of a prepared corpus after one pass over its verdicts, which also lists every pair."""

from dataclasses import dataclass

from raynmt.config.schema import Config
from raynmt.data import inputs
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.inspection import pairs_file
from raynmt.data.inspection.blocks import ShownBlock, describe_blocks, file_names
from raynmt.data.inspection.cuts import Cut, describe_cuts
from raynmt.data.inspection.examples import shown
from raynmt.data.inspection.overlap import Overlap, Overlaps
from raynmt.data.inspection.rule_effects import RuleEffect, RuleEffects
from raynmt.data.inspection.survey import CorpusSurvey
from raynmt.data.quality.records import CorpusAssessment
from raynmt.storage.ownership import OwnedFolder

_MOST_REPEATED = 10


@dataclass(frozen=True)
class RepeatedPair:
    """`number` is that of its first copy."""

    number: int
    copies: int
    source: str
    target: str


@dataclass(frozen=True)
class InspectedCorpus:
    """`data.train`, or one of `data.extra`. `assessment` is None without scores, and `files` with `data.prepared`."""

    survey: CorpusSurvey
    files: str | None
    assessment: CorpusAssessment | None
    blocks: list[ShownBlock]
    cuts: list[Cut]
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

    def count(self, *verdicts: str) -> int:
        return sum(corpus.survey.counts[verdict] for corpus in self.corpora for verdict in verdicts)


def _most_repeated(prepared: PreparedCorpus, survey: CorpusSurvey) -> list[RepeatedPair]:
    copies = survey.repeats.most_repeated(_MOST_REPEATED)
    texts = zip(copies, prepared.look_up(survey.index, list(copies)), strict=True)
    return [RepeatedPair(number, copies[number], shown(source), shown(target)) for number, (source, target) in texts]


def survey_and_list(prepared: PreparedCorpus, config: Config, files: OwnedFolder) -> Inspection:
    """Write each corpus's file of pairs. One part is in memory at a time."""
    manifest = prepared.manifest
    overlaps, rules, corpora = Overlaps(prepared), RuleEffects(config.data, manifest.rule_matches), []
    for index in range(len(manifest.corpora)):
        parts = [number for number, part in enumerate(manifest.text_parts) if part.corpus == index]
        survey = CorpusSurvey(index, sum(manifest.text_parts[part].pairs for part in parts))
        with files.writing(pairs_file.name_for(index)) as path, path.open("w", encoding="utf-8", newline="") as listing:
            listing.write(pairs_file.HEADER)
            for part in parts:
                verdicts = prepared.verdicts(part, config)
                listing.writelines(pairs_file.lines(verdicts))
                survey.add(verdicts)
                overlaps.add(verdicts)
                rules.add(verdicts)
        corpora.append(
            InspectedCorpus(
                survey,
                files=None if config.data.prepared else file_names(inputs.training_corpora(config.data)[index].corpus),
                assessment=manifest.quality.corpora[index] if manifest.quality else None,
                blocks=describe_blocks(prepared, config.data, index),
                cuts=describe_cuts(prepared, survey) if manifest.quality else [],
                repeated=_most_repeated(prepared, survey),
            )
        )
    return Inspection(config, prepared, corpora, overlaps.sets, rules.effects)
