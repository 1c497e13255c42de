"""The folder that `raynmt inspect` writes. See `docs/formats.md`."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from raynmt.config.schema import Config
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.folder import RANKED
from raynmt.data.inspection import findings, page, pairs_file
from raynmt.data.inspection.inspection import inspect_and_list
from raynmt.data.quality.records import MisalignedBlock
from raynmt.errors import InputError
from raynmt.storage.location import Location
from raynmt.storage.locking import locked
from raynmt.storage.ownership import OwnedFolder

REPORT, CORPUS = "report.html", "inspected-corpus"
_PAIRS_FILES = re.compile(r"pairs(-[\w@-]+)?\.tsv")


@dataclass(frozen=True)
class CorpusSummary:
    """`key` is the corpus's config key, and `pairs` the file that lists its pairs."""

    key: str
    pairs: str
    verdicts: dict[str, int]


@dataclass(frozen=True)
class InspectionSummary:
    """What `raynmt.inspect` returns. `verdicts` counts the pairs of all corpora, most frequent verdict first."""

    report: str
    headline: str
    findings: list[str]
    pairs_read: int
    verdicts: dict[str, int]
    corpora: list[CorpusSummary]
    blocks: list[MisalignedBlock]


@dataclass(frozen=True)
class InspectionFolder:
    folder: Location

    @property
    def files(self) -> OwnedFolder:
        return OwnedFolder(self.folder, "report")

    @property
    def corpus(self) -> Location:
        """The prepared corpus is kept, so that inspecting with another `quality.keep` need not score it again."""
        return self.folder / CORPUS

    @property
    def may_replace_corpus(self) -> bool:
        """Inspecting makes no ranking. So if there is one, a run has trained on this corpus, and needs it to resume."""
        return not (self.corpus / RANKED).exists()

    @contextlib.contextmanager
    def claimed(self, config: Config) -> Iterator[None]:
        """Lock the folder, and refuse it at once if a file of the user's would be replaced."""
        if self.folder.exists() and not self.folder.is_folder():
            raise InputError(f"{self.folder} is a file. Give --out a folder.")
        prepared = config.data.prepared
        if prepared:
            names = pairs_file.names_in(PreparedCorpus.open(Location.of(prepared)).manifest)
        else:  # The names of bitexts are known only once the corpus is read.
            names = [pairs_file.name_for(n) for n in range(0 if config.data.directions else 1 + len(config.data.extra))]
        with locked(self.folder), self.files.tidied():
            self._check_inputs_survive(config)
            self.files.check([REPORT, *names])
            if not prepared:
                self.files.reserve(CORPUS)
            yield

    def _check_inputs_survive(self, config: Config) -> None:
        named = config.model_dump_json(include={"data", "quality"})
        for name in filter(_PAIRS_FILES.fullmatch, self.files.names()):
            if f'"{self.folder / name}"' in named:
                raise InputError(f"{self.folder / name} is an input, and would be replaced. Choose another --out.")

    def write(self, prepared: PreparedCorpus, config: Config, train_command: str | None = None) -> InspectionSummary:
        """Write the report and the tables of pairs. The report suggests `train_command` as the next step."""
        manifest = prepared.manifest
        if not manifest.has_verdicts:
            raise InputError(
                f"{prepared.folder} is from an earlier release, which stored no verdicts. "
                "Name its files in data.train, in place of data.prepared."
            )
        listed = pairs_file.names_in(manifest)
        self.files.check(listed)
        inspection = inspect_and_list(prepared, config, self.files)
        self.files.write_text(REPORT, page.render(inspection, train_command))
        for name in filter(_PAIRS_FILES.fullmatch, self.files.names()):
            if name not in listed:
                self.files.delete(name)

        statistics = [corpus.stats for corpus in inspection.corpora]
        return InspectionSummary(
            report=str(self.folder / REPORT),
            headline=findings.headline(inspection),
            findings=[finding.fact for finding in findings.findings(inspection)],
            pairs_read=manifest.pairs_read,
            verdicts=dict(sum((stats.counts for stats in statistics), Counter[str]()).most_common()),
            corpora=[
                CorpusSummary(stats.key, str(self.folder / name), dict(stats.counts.most_common()))
                for stats, name in zip(statistics, listed, strict=True)
            ],
            blocks=manifest.quality.blocks if manifest.quality else [],
        )
