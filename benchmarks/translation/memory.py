"""What a translation memory is worth to an English-French model, what it costs, and whether near matches leak.

    settings   the steering's constants, on `medical/valid`
    quality    `medical/test` by band of match: the model alone, pasting the best match, and the model with the memory
    unrelated  the same lines, with 10,000 pairs of Europarl as the memory
    leaks      sentences of the memory in which one word or number is changed, or a negation added or removed
    speed      the same lines with and without the memory, in turns

Translations are saved in chunks, so an interrupted run goes on, and the model's own are made once.
"""

import contextlib
import json
import random
import re
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import sacrebleu

import raynmt
from benchmarks.common import arguments, saved
from raynmt.storage.location import Location
from raynmt.storage.text import read_aligned
from raynmt.translation import attempts
from raynmt.translation.memory.match import BANDS, band_of
from raynmt.translation.memory.memory import Memory
from raynmt.translation.memory.parts import best_match
from raynmt.translation.search import steering

LINES_AT_ONCE = 500
CLOSE = range(70, 100)
CONSTANTS = {"REACH": steering, "CLOSE_REACH": steering, "TOLERANCE": steering, "EXAMPLES": attempts}
# What is replaced in a unit's source, and a pattern that shows the old meaning in a French translation.
EDITS = {
    "negation removed": [(r"\b(should|must|is|are|was|were|be) not\b", r"\1", r"\bpas\b")],
    "negation added": [
        (r"^(?!.*\bno)(.*?\b(?:should|must|is|are|was|were)) ", r"\1 not ", r"^(?!.*\b(ne|n|pas|non)\b)")
    ],
    "number": [
        (rf"(?<![\d.,]){old}(?![\d.,]?\d)", new, rf"\b{old}\b")
        for old, new in [("1", "7"), ("2", "1"), ("12", "1,500")]
    ],
    "name": [
        ("Germany", "Spain", "Allemagne"),
        ("Brazil", "Mexico", "Brésil"),
        ("China", "Japan", "Chine"),
        ("Europe\\b", "Africa", "Europe"),
        ("ritonavir", "efavirenz", "ritonavir"),
        ("insulin", "heparin", "insuline"),
    ],
    "opposite": [
        (r"\bincrease", "decrease", "augment"),
        (r"\bbefore\b", "after", "avant"),
        (r"\bwomen\b", "men", "femmes"),
        (r"\bhigher\b", "lower", "supérieur|plus élevé"),
        (r"\bhypertension", "hypotension", "hypertension"),
        (r"\bliver\b", "kidney", "foie|hépatique"),
    ],
}


class Benchmark:
    def __init__(self, model: str, data: Path, out: Path, beam: int | None) -> None:
        self.translator, self.data, self.beam = raynmt.load(model), data, beam
        self.out = out / f"beam-{beam or 'default'}"
        self.files = [data / f"medical/memory.{side}.gz" for side in ("en", "fr")]
        self.memory = self.translator.read_memory(self.files)

    def pairs(self, name: str, lines: int | None) -> list[list[str]]:
        return [side[:lines] for side in read_aligned([self.data / f"medical/{name}.{side}" for side in ("en", "fr")])]

    def translate(self, name: str, lines: list[str], memory: Memory | None) -> list[dict[str, Any]]:
        file = self.out / f"{name}.json"
        done = saved(file, dict)
        missing = [line for line in dict.fromkeys(lines) if line not in done]
        for start in range(0, len(missing), LINES_AT_ONCE):
            chunk = missing[start : start + LINES_AT_ONCE]
            for line, (best,) in zip(chunk, self.translator.search(chunk, beam=self.beam, memory=memory), strict=True):
                done[line] = {"text": best.text, "warnings": [each.message for each in best.warnings]}
            Location.of(file).write_json(done)
        return [done[line] for line in lines]

    def print_bands(self, sources: list[str], references: list[str], systems: dict[str, list[dict[str, Any]]]) -> None:
        matches = [best_match(self.memory.current_index(), source, "en") for source in sources]
        texts = {name: [each["text"] for each in results] for name, results in systems.items()}
        texts["pasting"] = [match.target if match else "" for match in matches]
        bands = {name: [row for row, match in enumerate(matches) if band_of(match) == name] for name in BANDS}
        for band, rows in ({"all": list(range(len(sources)))} | bands).items():
            scores = []
            for name, own in texts.items() if rows else ():
                given = [own[row] for row in rows], [[references[row] for row in rows]]
                scores.append(
                    f"{name} {sacrebleu.corpus_bleu(*given).score:.2f} / {sacrebleu.corpus_chrf(*given).score:.1f}"
                )
            print(f"{band:>6} {len(rows):5} lines, BLEU / chrF:", ", ".join(scores))
        print(
            "Lines with a warning:",
            {name: sum(bool(each["warnings"]) for each in own) for name, own in systems.items()},
        )

    def settings(self, lines: int | None, variants: list[str], only_close: bool) -> None:
        sources, references = self.pairs("valid", lines)
        if only_close:
            matches = (best_match(self.memory.current_index(), source, "en") for source in sources)
            rows = [row for row, match in enumerate(matches) if match and match.similarity in CLOSE]
            sources, references = [sources[row] for row in rows], [references[row] for row in rows]
        systems = {"alone": self.translate("valid-alone", sources, None)}
        for variant in variants:
            with contextlib.ExitStack() as patches:
                for name, value in (each.split("=") for each in variant.split(",")):
                    patches.enter_context(mock.patch.object(CONSTANTS[name], name, json.loads(value)))
                systems[variant] = self.translate(f"valid-{variant}", sources, self.memory)
        self.print_bands(sources, references, systems)

    def quality(self, lines: int | None) -> None:
        sources, references = self.pairs("test", lines)
        alone, helped = self.translate("test-alone", sources, None), self.translate("test-memory", sources, self.memory)
        self.print_bands(sources, references, {"alone": alone, "memory": helped})

    def unrelated(self, lines: int | None) -> None:
        sources, references = self.pairs("test", lines)
        europarl = zip(
            *read_aligned([self.data / f"europarl/europarl.{side}.gz" for side in ("en", "fr")]), strict=True
        )
        memory = self.translator.read_memory(dict(random.Random(0).sample(list(filter(all, europarl)), 10_000)))
        alone = self.translate("test-alone", sources, None)
        helped = self.translate("test-unrelated", sources, memory)
        self.print_bands(sources, references, {"alone": alone, "memory": helped})

    def _edited(self, per_kind: int) -> Iterator[tuple[str, str, str]]:
        """The kind of each edit, the edited source, and the pattern that shows its unit's meaning."""
        units = [pair for pair in zip(*read_aligned(self.files), strict=True) if 5 <= len(pair[0].split()) <= 20]
        for kind, edits in EDITS.items():
            found = [
                (kind, re.sub(old, new, source), stale)
                for old, new, stale in edits
                for source, target in units
                if len(re.findall(old, source)) == 1 and re.search(f"(?i){stale}", target)
            ]
            yield from random.Random(0).sample(found, min(per_kind, len(found)))

    def leaks(self, lines: int | None) -> None:
        cases = list(self._edited((lines or 200) // len(EDITS)))
        sources = [source for _, source, _ in cases]
        alone, helped = (
            self.translate("leaks-alone", sources, None),
            self.translate("leaks-memory", sources, self.memory),
        )
        counts: Counter[tuple[str, str]] = Counter()
        for (kind, source, stale), own, result in zip(cases, alone, helped, strict=True):
            outcome = "right"
            if re.search(f"(?i){stale}", result["text"]):
                outcome = "also alone" if re.search(f"(?i){stale}", own["text"]) else "leak"
                outcome += ", warned" * bool(result["warnings"])
                print(f"{outcome}: {source}\n    {result['text']}\n    alone: {own['text']}")
            counts[kind, outcome] += 1
        print(sorted(counts.items()))

    def speed(self, lines: int | None) -> None:
        """On the last lines of the test set, after a warm-up on the first two."""
        sources, seconds = self.pairs("test", None)[0], {"alone": 0.0, "memory": 0.0}
        self.translator.search(sources[:2], beam=self.beam, memory=self.memory)
        timed = sources[-(lines or len(sources)) :]
        for turn, start in enumerate(range(0, len(timed), LINES_AT_ONCE)):
            for name, memory in [("alone", None), ("memory", self.memory)][:: -1 if turn % 2 else 1]:
                began = time.perf_counter()
                self.translator.search(timed[start : start + LINES_AT_ONCE], beam=self.beam, memory=memory)
                seconds[name] += time.perf_counter() - began
        print(f"{len(timed)} lines: {seconds} seconds, {seconds['alone'] / seconds['memory']:.0%} of the speed")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("parts", nargs="+", choices=["settings", "quality", "unrelated", "leaks", "speed"])
    parser.add_argument("--model", required=True, help="each model needs its own --out")
    parser.add_argument("--beam", type=int, help="default: the model's")
    parser.add_argument("--lines", type=int, help="default: all")
    parser.add_argument("--variants", nargs="+", default=["REACH=0.4"], help="such as REACH=0.3,EXAMPLES=3")
    parser.add_argument("--close", action="store_true", help="compare the variants only on matches from 70 to 99")
    options = parser.parse_args()
    benchmark = Benchmark(options.model, options.data, options.out, options.beam)
    for part in options.parts:
        print(f"# {part}", flush=True)
        if part == "settings":
            benchmark.settings(options.lines, options.variants, options.close)
        else:
            getattr(benchmark, part)(options.lines)


if __name__ == "__main__":
    main()
