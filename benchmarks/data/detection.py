"""How well the default scorer finds bad pairs, and how many clean ones it keeps. Nothing is trained.

A pair counts as left out if a rule-based filter or the scorer rejects it, as in `prepare`.
"""

import gzip
import json
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.common import arguments, saved
from benchmarks.data.noise import CLEAN, DEVELOPMENT_KINDS, HELD_OUT_KINDS, add_noise
from raynmt.config.directions import Direction
from raynmt.config.schema import Corpus, DataConfig
from raynmt.data import parts
from raynmt.data.formats import ReadOptions, read_pairs
from raynmt.data.manifest import TextPart
from raynmt.data.preparation import filters
from raynmt.data.quality.assessment import assess, read_scores
from raynmt.data.quality.records import Assessment
from raynmt.data.quality.scorer import ScoringInput
from raynmt.data.quality.scorers.lexical.scorer import LexicalScorer
from raynmt.data.verdicts import RowFilter
from raynmt.storage.location import Location
from raynmt.storage.text import read_aligned

LABELLER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TMX = "tmx/tico19.en-fr.tmx"
# The files of each corpus that is scored as it is, and its languages.
REAL = {
    "Multi30k En-Fr": (("multi30k/train.en", "multi30k/train.fr"), "en", "fr"),
    "Multi30k En-De": (("multi30k/train.en", "multi30k/train.de"), "en", "de"),
    **{
        f"newstest{year} {a}-{b}": ((f"wmt/newstest{year}.{a}-{b}.{a}", f"wmt/newstest{year}.{a}-{b}.{b}"), a, b)
        for year, a, b in [(y, "en", t) for y in (2013, 2014) for t in ("fr", "de")] + [(2017, "zh", "en")]
    },
    "Tatoeba En-Zh": ("tatoeba/cmn.txt", "en", "zh"),
    "Tatoeba En-Fr": ("tatoeba/fra-eng.zip", "en", "fr"),
    "Subtitles En-De": (("subtitles/subtitles.en.gz", "subtitles/subtitles.de.gz"), "en", "de"),
    "Europarl En-Fr": (("europarl/europarl.en.gz", "europarl/europarl.fr.gz"), "en", "fr"),
}

Sentences = Sequence[str]


@dataclass(frozen=True)
class Result:
    """`verdicts` [pairs] has `kept`, `rule` or the scorer's cause."""

    assessment: Assessment
    scores: np.ndarray
    verdicts: np.ndarray

    @property
    def kept(self) -> np.ndarray:
        return self.verdicts == "kept"


def judge(sources: Sentences, targets: Sentences, source_lang: str, target_lang: str) -> Result:
    table = pa.table({"source": sources, "target": targets, "score": np.full(len(sources), np.nan)})
    median = filters.median_ratio(filters.ratio_histogram(table))
    filters.filter_pairs(table, rules := RowFilter(len(table)), median, DataConfig().max_ratio)
    eligible = rules.kept
    table = table.append_column("eligible", pa.array(eligible))
    tables = [table.slice(first, parts.PART_PAIRS) for first in range(0, len(table), parts.PART_PAIRS)]
    text_parts = [TextPart(0, 1 + index * parts.PART_PAIRS, len(each)) for index, each in enumerate(tables)]
    with tempfile.TemporaryDirectory() as folder:
        work = Location.of(folder)
        corpora = ScoringInput(text_parts, tables.__getitem__, [Direction(source_lang, target_lang)])
        assessment = assess(corpora, LexicalScorer(), parts.in_turn, work)
        found = pa.concat_tables(read_scores(work, index) for index in range(len(tables)))
    verdicts = np.where(eligible, found["cause"].fill_null("kept").to_numpy(), "rule")
    return Result(assessment, found["score"].to_numpy(), verdicts)


def read(data: Path, files: Corpus, source_lang: str, target_lang: str) -> tuple[Sentences, Sentences]:
    corpus = f"{data}/{files}" if isinstance(files, str) else tuple(f"{data}/{file}" for file in files)
    config = DataConfig(source_lang=source_lang, target_lang=target_lang)
    sources, targets = zip(*read_pairs(corpus, ReadOptions.from_config(config, "data.train")), strict=True)
    return sources, targets


def percent(chosen: np.ndarray) -> float:
    return round(100 * float(chosen.mean()), 1)


def with_noise(data: Path, rate: float, kinds: Sequence[str], languages: Sequence[str] = ("en", "fr", "de")) -> dict:
    sides = read_aligned([data / f"multi30k/train.{language}" for language in languages])
    sources, targets, names = add_noise(*sides, rate, kinds, seed=0)
    result, labels = judge(sources, targets, *languages[:2]), np.array(names)
    found = {kind: percent(~result.kept[labels == kind]) for kind in kinds}
    return {"clean_kept": percent(result.kept[labels == CLEAN]), "found": found}


def real(data: Path, name: str, examples: Path) -> dict:
    """Also writes a random sample of what the scorer left out, to be read."""
    sources, targets = read(data, *REAL[name])
    result = judge(sources, targets, *REAL[name][1:])
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~result.kept & (result.verdicts != "rule")))[:50]
    examples.parent.mkdir(parents=True, exist_ok=True)
    examples.write_text("".join(f"{row + 1}\t{result.verdicts[row]}\t{sources[row]}\t{targets[row]}\n" for row in rows))
    verdicts = Counter(result.verdicts.tolist())
    return {"kept": percent(result.kept), "verdicts": verdicts, "blocks": result.assessment.block_count}


def label_shifted_units(data: Path) -> list[int]:
    """The TMX's rows whose source is much nearer to a nearby target than to its own, by a sentence-embedding model."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(LABELLER), AutoModel.from_pretrained(LABELLER)

    @torch.inference_mode()
    def embed(sentences: Sentences) -> np.ndarray:
        order, vectors = np.argsort([len(sentence) for sentence in sentences]), []
        for rows in np.array_split(order, len(order) // 64):
            batch = [sentences[row] for row in rows]
            inputs = tokenizer(batch, padding=True, truncation=True, max_length=32, return_tensors="pt")
            sums = (model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)
            vectors.append(torch.nn.functional.normalize(sums).numpy())
        return np.concatenate(vectors)[np.argsort(order)]

    sources, targets = map(embed, read(data, TMX, "en", "fr"))
    cosines = sources @ targets.T
    nearby = np.triu(np.tril(cosines, 20), -20).max(1)
    return np.flatnonzero(nearby > cosines.diagonal() + 0.15).tolist()


def tmx(data: Path, shifted_rows: list[int]) -> dict:
    result = judge(*read(data, TMX, "en", "fr"), "en", "fr")
    shifted = np.isin(np.arange(len(result.kept)), shifted_rows)
    return {
        "shifted": len(shifted_rows),
        "shifted_found": percent(~result.kept[shifted]),
        "others_kept": percent(result.kept[~shifted]),
        "blocks": [[block.first, block.last, block.offset] for block in result.assessment.blocks],
    }


def area_under_curve(good: np.ndarray, bad: np.ndarray) -> float:
    return float(np.sign(good[:, None] - bad).mean() / 2 + 0.5)


def paracrawl(data: Path, language: str) -> dict:
    """The labelled pairs are scored alone. The file is sorted by Bicleaner's score, so it is shuffled first."""
    with gzip.open(data / f"paracrawl/en-{language}.tsv.gz", "rt", newline="\n") as lines:
        rows = [line.rstrip("\n").split("\t") for line in lines][1:]
    generator = np.random.default_rng(0)
    sources, targets, bicleaner, names = zip(*(rows[row] for row in generator.permutation(len(rows))), strict=True)
    result, labels = judge(sources, targets, "en", language), np.array(names)
    scores = {"default": result.scores, "bicleaner": np.array(bicleaner, float)}
    valid, misaligned = np.flatnonzero(labels == "V"), np.flatnonzero(labels == "A")

    def lead(good: np.ndarray, bad: np.ndarray) -> float:
        ours, theirs = (area_under_curve(each[good], each[bad]) for each in scores.values())
        return ours - theirs

    leads = [lead(*(generator.choice(each, len(each)) for each in (valid, misaligned))) for _ in range(400)]
    return {
        "against_misaligned": {key: round(area_under_curve(s[valid], s[misaligned]), 3) for key, s in scores.items()},
        "lead_95_percent_interval": np.quantile(leads, [0.025, 0.975]).round(3).tolist(),
        "against_all": {key: round(area_under_curve(s[valid], s[labels != "V"]), 3) for key, s in scores.items()},
        "valid_kept": percent(result.kept[valid]),
        "misaligned_found": percent(~result.kept[misaligned]),
    }


def main() -> None:
    options = arguments(__doc__).parse_args()
    data, out = options.data, options.out
    tasks = {
        f"{name}-{rate:.0%}": lambda s=rate, k=kinds: with_noise(data, s, k)
        for name, kinds in {"development": DEVELOPMENT_KINDS, "held-out": HELD_OUT_KINDS}.items()
        for rate in (0.2, 0.4, 0.6)
    }
    tasks |= {
        f"{kind}-alone-{rate:.0%}": lambda s=rate, k=kind: with_noise(data, s, [k])
        for kind, rate in [("misaligned", 0.6), ("wrong_language", 0.6), ("half_replaced", 0.6)]
    }
    tasks |= {name: lambda n=name: real(data, n, out / f"left-out/{n}.tsv") for name in REAL}
    tasks |= {f"paracrawl-{language}": lambda lang=language: paracrawl(data, lang) for language in ("de", "fr")}
    tasks["tmx"] = lambda: tmx(data, saved(out / "tmx-labels.json", lambda: label_shifted_units(data)))
    for name, task in tasks.items():
        print(name, json.dumps(saved(out / f"{name}.json", task)), flush=True)


if __name__ == "__main__":
    main()
