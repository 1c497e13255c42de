"""How much of a test set a translation memory has, and scores by how close each line's best match is."""

from collections.abc import Sequence
from dataclasses import dataclass

from raynmt.config.languages import base_language
from raynmt.evaluation.metrics import Metrics, TextMetric
from raynmt.evaluation.text_table import aligned_lines
from raynmt.storage.text import normalize
from raynmt.translation.memory.index import plain
from raynmt.translation.memory.match import BANDS, EXACT, Match, band_of
from raynmt.translation.memory.memory import Memory
from raynmt.translation.memory.parts import best_match


@dataclass(frozen=True)
class Coverage:
    """Of a test set's `lines`, how many have their source in the memory, and how many their reference with it."""

    units: int
    lines: int
    sources_in_memory: int
    pairs_in_memory: int

    def __str__(self) -> str:
        share = self.sources_in_memory / self.lines
        text = (
            f"The memory has {self.units:,} units. It has the source of {self.sources_in_memory:,} of the "
            f"{self.lines:,} test lines ({share:.1%}), and for {self.pairs_in_memory:,} of them the reference too."
        )
        return text + " Those lines say nothing about a model." * bool(self.sources_in_memory)


@dataclass(frozen=True)
class BandScores:
    """`bleu` and `chrf` have a score for each system. The `pasted_` ones are those of the best units' translations."""

    band: str
    lines: int
    bleu: list[float]
    chrf: list[float]
    pasted_bleu: float
    pasted_chrf: float


@dataclass(frozen=True)
class MemoryScores(Coverage):
    """`bands` has those with any lines, from the closest down. `systems` has the names."""

    systems: list[str]
    bands: list[BandScores]


@dataclass(frozen=True)
class MatchedSet:
    """A test set's best `matches` in a memory, one for each line. They do not depend on any system."""

    coverage: Coverage
    matches: list[Match | None]

    @classmethod
    def of(cls, memory: Memory, sources: Sequence[str], references: Sequence[Sequence[str]]) -> "MatchedSet":
        """`references` has a list of sentences for each reference translation."""
        index, language = memory.current_index(), base_language(memory.languages[0] or "")
        matches = [best_match(index, source, language) for source in sources]
        exact = [
            (match, own)
            for match, *own in zip(matches, *references, strict=True)
            if match and match.similarity == EXACT
        ]
        same = sum(plain(match.target) in map(plain, own) for match, own in exact)
        return cls(Coverage(len(index), len(sources), len(exact), same), matches)

    @property
    def bands(self) -> dict[str, list[int]]:
        """The rows in each band that has any."""
        rows = {band: [row for row, match in enumerate(self.matches) if band_of(match) == band] for band in BANDS}
        return {band: own for band, own in rows.items() if own}

    def scores(self, metrics: Metrics, systems: Sequence[tuple[str, list[str]]]) -> MemoryScores:
        """`systems` has each one's name and translations."""
        pasted = [normalize(match.target) if match else "" for match in self.matches]
        texts, bands = [pasted, *(translations for _, translations in systems)], self.bands

        def by_band(metric: TextMetric) -> list[list[float]]:
            counts = [metrics.statistics(metric, each) for each in texts]
            return [[metrics.score_of(metric, each[rows].sum(axis=0)) for each in counts] for rows in bands.values()]

        rows = [
            BandScores(band, len(bands[band]), bleu[1:], chrf[1:], bleu[0], chrf[0])
            for band, bleu, chrf in zip(bands, by_band("bleu"), by_band("chrf"), strict=True)
        ]
        return MemoryScores(**vars(self.coverage), systems=[name for name, _ in systems], bands=rows)


def describe(scores: MemoryScores) -> str:
    """The scores as plain text."""
    bands = scores.bands
    rows = [["BLEU / chrF by best match", *(f"{each.band}%" for each in bands)]]
    rows.append(["Lines", *(f"{each.lines:,}" for each in bands)])
    for index, name in enumerate(scores.systems):
        rows.append([name, *(f"{each.bleu[index]:.1f} / {each.chrf[index]:.1f}" for each in bands)])
    rows.append(["Pasting the match", *(f"{each.pasted_bleu:.1f} / {each.pasted_chrf:.1f}" for each in bands)])
    return "\n".join([*aligned_lines(rows), "", str(scores)])
