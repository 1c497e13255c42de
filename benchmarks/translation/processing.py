"""Pre- and post-processing with a Multi30k En-Fr model: robustness, tag projection, glossaries, and speed."""

import random
import re
import statistics
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import sacrebleu

import raynmt
from benchmarks.common import arguments, saved
from raynmt.evaluation import robustness
from raynmt.evaluation.metrics import make_bleu
from raynmt.storage import records
from raynmt.storage.text import read_aligned
from raynmt.translation.translator import Translator

LEAST_DICE = 0.3
SHORTEST_TERM = 4
LARGE_GLOSSARY = 50_000
Result = dict[str, object]


def words(line: str) -> list[str]:
    return re.findall(r"\w+(?:-\w+)*", line.lower())


def bleu(translations: list[str], references: list[str]) -> float:
    return round(sacrebleu.corpus_bleu(translations, [references]).score, 1)


def percent(hits: list[bool]) -> float:
    return round(100 * statistics.mean(hits), 1)


def whole(phrase: str) -> str:
    return rf"(?i)(?<![\w-]){phrase}(?![\w-])"


@dataclass
class Bench:
    translator: Translator
    data: Path
    sources: list[str]
    references: list[str]

    def translate(self, lines: list[str], **options: object) -> list[str]:
        return [best.text for (best,) in self.translator.search(lines, **options)]

    @cached_property
    def plain(self) -> list[str]:
        return self.translate(self.sources)

    @cached_property
    def lexicon(self) -> dict[str, str]:
        """For each source word, the word in all its references that goes with it best, by Dice's coefficient."""
        train = read_aligned([self.data / "multi30k/train.en", self.data / "multi30k/train.fr"])
        sides = (train[0] + self.sources, train[1] + self.references)
        pairs = [(set(words(source)), set(words(target))) for source, target in zip(*sides, strict=True)]
        in_all: dict[str, set[str]] = {}
        for source, target in pairs[len(train[0]) :]:
            for word in source:
                in_all[word] = in_all.get(word, target) & target
        sources, targets = (Counter(word for pair in pairs for word in pair[side]) for side in (0, 1))
        both = Counter(
            (word, other) for ours, theirs in pairs for word in ours for other in theirs & in_all.get(word, set())
        )
        best: dict[str, tuple[float, str]] = {}
        for (word, other), count in both.items():
            dice = 2 * count / (sources[word] + targets[other])
            if count > 1 and dice >= LEAST_DICE and min(len(word), len(other)) >= SHORTEST_TERM:
                best[word] = max(best.get(word, (0.0, "")), (dice, other))
        return {word: other for word, (_, other) in sorted(best.items())}

    def row(self, variant: robustness.PerturbedSet) -> Result:
        """A row of `evaluate --robustness`."""
        outcomes = [
            robustness.score(variant, self.translate(variant.sources, raw=raw), make_bleu("fr"))
            for raw in (True, False)
        ]
        return records.to_json(robustness.RobustnessRow(variant.name, len(variant.sources), *outcomes))

    def tags(self) -> Result:
        """Tags go around a word whose translation is known, and is in the model's output for the plain line."""
        rng, lines, wanted = random.Random(0), [], []
        for source, plain in zip(self.sources, self.plain, strict=True):
            known = [word for word in words(source) if words(source).count(word) == 1 and word in self.lexicon]
            if known := [word for word in known if words(plain).count(self.lexicon[word]) == 1]:
                word = rng.choice(known)
                lines.append(re.sub(whole(word), r"<b>\g<0></b>", source))
                wanted.append(self.lexicon[word])
        held = [words(re.search("<b>(.*)</b>", line)[1]) for line in self.translate(lines)]
        pairs = list(zip(wanted, held, strict=True))
        return {
            "lines": len(lines),
            "hold_the_word": percent([word in found for word, found in pairs]),
            "hold_only_the_word": percent([[word] == found for word, found in pairs]),
        }

    def placeholder_lines(self) -> list[tuple[str, str]]:
        """A placeholder takes the place of a noun and its article, in the source and in the reference."""
        nouns = {"man": "homme", "woman": "femme", "boy": "garçon", "girl": "fille", "dog": "chien"} | self.lexicon
        rng, pairs = random.Random(0), []
        for source, reference in zip(self.sources, self.references, strict=True):
            options = []
            for noun in dict.fromkeys(word for word in words(source) if word in nouns):
                ours, count = re.subn(whole(f"(an?|the) {noun}"), "{name}", source)
                theirs, their_count = re.subn(whole(f"(une? |l[ea] |l'){nouns[noun]}"), "{name}", reference)
                if count == their_count == 1:
                    options.append((ours, re.sub(r"\bd'\{", "de {", theirs)))
            if options:
                pairs.append(rng.choice(options))
        return pairs

    def placeholders(self) -> Result:
        lines, references = map(list, zip(*self.placeholder_lines(), strict=True))
        results = [best for (best,) in self.translator.search(lines)]
        return {
            "lines": len(lines),
            "bleu_raw": bleu(self.translate(lines, raw=True), references),
            "bleu": bleu([each.text for each in results], references),
            "kept": percent([each.text.count("{name}") == 1 for each in results]),
            "reported_as_a_guess": percent([any(w.kind == "span" for w in each.warnings) for each in results]),
        }

    def glossary(self) -> Result:
        result: Result = {"terms": len(self.lexicon)}
        with_terms = self.translate(self.sources, glossary=self.lexicon)
        for name, translations in {"without": self.plain, "with": with_terms}.items():
            hits = [
                self.lexicon[word] in words(translation)
                for source, translation in zip(self.sources, translations, strict=True)
                for word in words(source)
                if word in self.lexicon
            ]
            result[name] = {"uses": len(hits), "appear": percent(hits), "bleu": bleu(translations, self.references)}
        return result

    def speed(self) -> Result:
        """CPU seconds, as medians of three rounds in turn. The large glossary has no term of the text."""
        large = self.translator.read_glossary({f"a term{n}": f"terme{n}" for n in range(LARGE_GLOSSARY)})
        settings = {"raw": {"raw": True}, "default": {}, "large_glossary": {"glossary": large}}
        calls = {name: partial(self.translate, self.sources, **options) for name, options in settings.items()}
        self.translate(self.sources[:100])
        rounds = [{name: seconds(call) for name, call in calls.items()} for _ in range(3)]
        return {name: round(statistics.median(each[name] for each in rounds), 2) for name in calls}


def seconds(call: Callable[[], object]) -> float:
    began = time.process_time()
    call()
    return time.process_time() - began


def load(model: Path, data: Path, test_set: str, lines: int | None = None) -> Bench:
    sources, references = read_aligned([data / f"multi30k/{test_set}.{language}" for language in ("en", "fr")])
    return Bench(raynmt.load(model, device="cpu"), data, sources[:lines], references[:lines])


def main() -> None:
    parts = ["table", "tags", "placeholders", "glossary", "speed"]
    parser = arguments(__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--set", default="test2016", choices=["val", "test2016"])
    parser.add_argument("--lines", type=int, help="use only the first so many")
    parser.add_argument("--parts", nargs="+", default=parts, choices=parts)
    args = parser.parse_args()
    bench = load(args.model, args.data, args.set, args.lines)
    name = f"real-text-{args.set}-{len(bench.sources)}"
    for part in args.parts:
        if part == "table":
            for number, variant in enumerate(robustness.perturbed_sets(bench.sources, [bench.references])):
                print(saved(args.out / f"{name}-row-{number}.json", partial(bench.row, variant)))
        else:
            print(part, saved(args.out / f"{name}-{part}.json", getattr(bench, part)))


if __name__ == "__main__":
    main()
