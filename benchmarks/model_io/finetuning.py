"""Fine-tuning and translating with a published model, against transformers. Each part is saved, so this resumes."""

import itertools
import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sacrebleu
import torch
import transformers

import raynmt
from benchmarks.common import RAYNMT, arguments, flags, measured, saved, tico
from benchmarks.model_io import published_shapes
from raynmt.devices.allocator import keep_freed_memory
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.spec import longest_translation
from raynmt.storage.location import Location
from raynmt.storage.text import read_aligned
from raynmt.training.run_folder import RunFolder

PROMPTS = {"t5": "translate English to French: ", "marian": ""}
NEWS_LINES, BEAM_LINES, GENERATE_BATCH, SAMPLE_STRIDE = 150, 32, 16, 14
SHORT_RUN = {"train.learning_rate": 0.00094, "train.label_smoothing": 0.1}
PARTS = ("t5", "t5_peer", "test", "news", "beam_score", "t5_speed", "marian_speed", "t5_beam", "marian_beam", "nllb")


@dataclass(frozen=True)
class Contest:
    data: Path
    out: Path
    t5_small: Path

    def original(self, family: str) -> Path:
        folder = self.t5_small if family == "t5" else self.out / f"{family}-original"
        if not (folder / "config.json").exists():
            getattr(published_shapes, f"save_{family}")(folder, tico(self.data)["data.train"])
        return folder

    def imported(self, name: str, original: Path | None = None) -> Path:
        if not (folder := self.out / f"{name}-imported").exists():
            raynmt.import_model(original or self.original(name), out=folder, source_lang="en", target_lang="fr")
        return folder

    def greedy_bleu(self, model: Path, files: list[Any], lines: int | None = None) -> dict[str, float]:
        """Every model is decoded by raynmt, whose greedy lines are transformers' own.

        TICO-19 has curly apostrophes, where the news and `t5-small` have straight ones. So BLEU is also given with
        all of them straight.
        """
        sources, references = (side[:lines] for side in read_aligned(files))
        written = raynmt.translate(model, sources, beam=1, raw=True)
        straight = [[line.replace("’", "'") for line in side] for side in (written, references)]
        return {
            "bleu": sacrebleu.corpus_bleu(written, [references]).score,
            "with_straight_apostrophes": sacrebleu.corpus_bleu(straight[0], [straight[1]]).score,
        }

    def compared_models(self) -> dict[str, Path]:
        peer = self.imported("t5-peer", self.out / "t5-peer")
        return {"before": self.imported("t5"), "raynmt": self.out / "t5-run", "peer": peer}

    def train(self, family: str, name: str, keys: dict[str, Any]) -> dict[str, Any]:
        run, keys = self.out / name, tico(self.data) | {"train.init_from": self.imported(family)} | SHORT_RUN | keys
        cost = measured([*RAYNMT, "train", "finetune", *flags(keys | {"train.log_every": 1}), "--out", run])
        rows = [row for row in RunFolder(Location.of(run)).metric_rows() if row.step]
        tokens = [later - earlier for earlier, later in itertools.pairwise([0, *(row.tokens for row in rows)])]
        seconds = sum(count / row.tokens_per_second for count, row in zip(tokens, rows, strict=True))  # No validation.
        return json.loads((run / "summary.json").read_text()) | cost | {"tokens_per_second": sum(tokens) / seconds}

    def untrained_keys(self) -> dict[str, Any]:
        """Where only speed and memory are measured, one sentence serves for validation."""
        (valid := self.out / "valid.tsv").write_text("Wash your hands.\tLavez-vous les mains.\n")
        return {"data.valid": valid, "data.test": None, "train.validate_first": False}

    def sample(self) -> list[Path]:
        """Few enough pairs for a whole pass. Part of a pass would give the peer, which starts long, other lengths."""
        files = [self.out / f"sample.{lang}" for lang in ("en", "fr")]
        for file, lines in zip(files, read_aligned(tico(self.data)["data.train"]), strict=True):
            file.write_text("".join(f"{line}\n" for line in lines[::SAMPLE_STRIDE]))
        return files

    def train_peer(self, family: str, name: str, corpus: list[Any], *options: str) -> dict[str, Any]:
        files = [self.original(family), *corpus, self.out / name]
        peer = [
            sys.executable,
            "-m",
            "benchmarks.model_io.seq2seq_trainer",
            *files,
            *options,
            f"--prompt={PROMPTS[family]}",
        ]
        return measured(peer) | json.loads((self.out / name / "result.json").read_text())

    def speed(self, family: str) -> dict[str, Any]:
        keys = self.untrained_keys() | {"data.train": self.sample(), "train.max_epochs": 1}
        return {
            "raynmt": self.train(family, f"{family}-speed", keys),
            "peer": self.train_peer(family, f"{family}-speed-peer", self.sample(), "--epochs=1", "--rate=1e-4"),
        }

    def beam(self, family: str) -> dict[str, float]:
        """Random weights never end a sentence, so there `generate` writes as many tokens as raynmt did."""
        sources = sorted(read_aligned(tico(self.data)["data.test"])[0][:BEAM_LINES], key=len)
        translator = raynmt.load(self.imported(family), device="cpu")
        spec = ModelFolder.open(self.imported(family)).spec
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.original(family))
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(self.original(family))
        began = time.monotonic()
        translator.translate(sources, beam=5, raw=True)
        ours, began = time.monotonic() - began, time.monotonic()
        for start in range(0, len(sources), GENERATE_BATCH):
            lines = [PROMPTS[family] + line for line in sources[start : start + GENERATE_BATCH]]
            batch = tokenizer(lines, padding=True, return_tensors="pt")
            lengths = {"max_new_tokens": 256}
            if family == "marian":
                limits = [longest_translation(len(ids) - 1, spec) for ids in tokenizer(lines).input_ids]
                lengths = dict.fromkeys(["min_new_tokens", "max_new_tokens"], sum(limits) // len(limits))
            with torch.no_grad():
                model.generate(**batch, num_beams=5, **lengths)
        theirs = time.monotonic() - began
        return {"raynmt": len(sources) / ours, "generate": len(sources) / theirs}

    def run(self, part: str) -> dict[str, Any]:
        match part:
            case "t5":
                return self.train("t5", "t5-run", {"train.max_minutes": 3, "data.test": None})
            case "t5_peer":
                rate = RunFolder(Location.of(self.out / "t5-run")).config().train.learning_rate
                corpus = tico(self.data)["data.train"]
                return self.train_peer("t5", "t5-peer", corpus, "--seconds=180", f"--rate={rate}")
            case "test":
                files = tico(self.data)["data.test"]
                return {name: self.greedy_bleu(model, files) for name, model in self.compared_models().items()}
            case "news":
                files = [self.data / f"wmt/newstest2014.en-fr.{lang}" for lang in ("en", "fr")]
                return {
                    name: self.greedy_bleu(model, files, NEWS_LINES) for name, model in self.compared_models().items()
                }
            case "beam_score":
                return raynmt.evaluate(self.out / "t5-run", *tico(self.data)["data.test"], beam=5, raw=True)
            case "nllb":
                keys = self.untrained_keys() | {"parallel.stages": 2, "parallel.softmax_shards": 2}
                keys |= {"train.batch_tokens": 128}
                first = self.train("nllb", "nllb-run", keys | {"train.max_steps": 2})
                return {"first": first, "resumed": self.train("nllb", "nllb-run", keys | {"train.max_steps": 3})}
        family, _, figure = part.partition("_")
        return self.speed(family) if figure == "speed" else self.beam(family)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("t5_small", type=Path, help="a folder with google-t5/t5-small")
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    options = parser.parse_args()
    keep_freed_memory()
    options.out.mkdir(parents=True, exist_ok=True)
    contest = Contest(options.data, options.out, options.t5_small)
    for part in options.parts:
        print(part, saved(options.out / f"{part}.json", lambda part=part: contest.run(part)), flush=True)


if __name__ == "__main__":
    main()
