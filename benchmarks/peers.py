"""eole, Marian and Sockeye, on the very tokens that raynmt trains on. docs/performance.md says how to install them."""

import json
import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import sacrebleu
import torch

from raynmt.config.schema import ModelConfig
from raynmt.corpus import parts
from raynmt.corpus.prepared import PreparedCorpus
from raynmt.models.precision import Precision
from raynmt.ragged import Ragged

NAMES = ("eole", "marian", "sockeye")
_REPORT_EVERY, _PROBE_STEPS = 20, 100


def write_tokens(file: Path, sentences: Ragged) -> None:
    """A token's id is its word, so no toolkit's quoting gets in the way."""
    file.write_text("".join(" ".join(f"w{token}" for token in row) + "\n" for row in sentences.tolist()))


def read_tokens(file: Path) -> list[list[int]]:
    return [[int(token) for token in re.findall(r"w(\d+)", line)] for line in file.read_text().splitlines()]


def _options(**values: object) -> list[object]:
    return [part for name, value in values.items() for part in ("--" + name.replace("_", "-"), value)]


@dataclass(frozen=True)
class EoleSettings:
    """What `benchmarks.peer_search` varies."""

    rate: float = 0.003
    """The peak, under every schedule."""
    warmup: float = 0.125
    """As a share of the steps."""
    batch_tokens: int = 2200
    """With padding, so about 2,048 real target tokens."""
    dropout: float = 0.1
    schedule: Literal["cosine", "noam"] = "cosine"
    bfloat16: bool = Precision.named("auto", torch.device("cpu")).compute == torch.bfloat16

    def training_keys(self, steps: int, width: int) -> dict[str, object]:
        warmup = max(2, round(steps * self.warmup))
        rate = self.rate * (width * warmup) ** 0.5 if self.schedule == "noam" else self.rate
        keys = {"train_steps": steps, "save_checkpoint_steps": steps, "batch_size": self.batch_tokens}
        keys |= {"decay_method": self.schedule, "warmup_steps": warmup, "learning_rate": rate}
        return keys | {"dropout": [self.dropout], "compute_dtype": "bf16" if self.bfloat16 else "fp32"}


@dataclass(frozen=True)
class Peers:
    """`programs` is the `bin` folder of their environment."""

    programs: Path
    folder: Path
    corpus: PreparedCorpus
    model: ModelConfig

    def __post_init__(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        pairs = pa.concat_tables(map(self.corpus.read_part, range(self.corpus.manifest.parts)))
        assert len(pairs) == self.corpus.manifest.train_pairs
        pairs = pairs.take(np.random.default_rng(0).permutation(len(pairs)))  # eole shuffles only within a bucket.
        for side in ("source", "target"):
            write_tokens(self.folder / side, parts.from_column(pairs[side]))
        words = [f"w{token}" for token in range(4, len(self.corpus.vocabularies.source))]
        (self.folder / "eole.vocab").write_text("".join(f"{word}\t1\n" for word in words))
        specials = {"marian.yml": ["</s>", "<unk>"], "sockeye.json": ["<pad>", "<unk>", "<s>", "</s>"]}
        for file, first in specials.items():
            (self.folder / file).write_text(json.dumps({word: index for index, word in enumerate(first + words)}))

    def _run(self, program: str, *arguments: object) -> tuple[float, str]:
        """Its seconds and its output."""
        began, log = time.monotonic(), self.folder / "last.log"
        with log.open("w") as output:
            command = [self.programs / program, *map(str, arguments)]
            subprocess.run(command, cwd=self.folder, stdout=output, stderr=output, check=True)
        return time.monotonic() - began, log.read_text()

    def train_eole(self, steps: int, settings: EoleSettings) -> dict[str, float]:
        """Returns its seconds in all, and its speeds after the first report."""
        shape = self.model
        model = {"layers": shape.encoder_layers, "hidden_size": shape.width, "share_embeddings": True}
        model |= {"share_decoder_embeddings": True, "embeddings": {"word_vec_size": shape.width}}
        if shape.arch == "lstm":
            model |= {"architecture": "rnn", "input_feed": 0, "decoder": {"global_attention": None}}
        else:
            model |= {"architecture": "transformer", "transformer_ff": shape.inner, "heads": shape.heads}
            model["embeddings"]["position_encoding_type"] = "SinusoidalInterleaved"
        training = settings.training_keys(steps, shape.width) | {"model_path": "eole", "num_workers": 0}
        training |= {"batch_type": "tokens", "normalization": "tokens", "bucket_size": 32_768}
        training |= {"optim": "adam", "adam_beta2": 0.98, "max_grad_norm": 1, "label_smoothing": 0.1}
        training |= {"attention_dropout": [0], "param_init_method": "xavier_uniform", "log_attention_entropy": False}
        config = {"src_vocab": "eole.vocab", "share_vocab": True, "src_vocab_size": 10**6, "seed": 1}
        config |= {"data": {"corpus": {"path_src": "source", "path_tgt": "target"}}, "report_every": _REPORT_EVERY}
        (self.folder / "eole.yaml").write_text(json.dumps(config | {"model": model, "training": training}))
        seconds, log = self._run("eole", "train", "-config", "eole.yaml")
        reports = [(int(size), int(speed)) for size, speed in re.findall(r"bsz: *\d+/ *(\d+)/.*/ *(\d+) tok/s", log)][
            1:
        ]
        if not reports:
            return {"seconds": seconds}
        spent = sum(size / speed for size, speed in reports)
        speeds = {"step_seconds": spent / len(reports), "tokens_per_second": sum(size for size, _ in reports) / spent}
        return {"seconds": seconds, "steps": steps, **speeds}

    def eole_steps_in(self, minutes: float, settings: EoleSettings) -> int:
        """How many steps a command of this length has time for, going by a short run."""
        probe = self.train_eole(_PROBE_STEPS, settings)
        return _PROBE_STEPS + round((60 * minutes - probe["seconds"]) / probe["step_seconds"])

    def eole_bleu(self, part: Literal["valid", "test"]) -> float:
        """Of the model that was trained last."""
        (sources, references), vocabulary = self.corpus.text(part), self.corpus.vocabularies.source
        _, translations = self.translate("eole", vocabulary.encode(sources), 150)
        return sacrebleu.corpus_bleu(list(map(vocabulary.decode, translations)), [references]).score

    def make_untrained(self, name: str) -> None:
        """A Transformer that hardly ever ends a sentence, so that a limit sets the output's length."""
        shape, rate = self.model, 1e-9
        if name == "eole":
            self.train_eole(1, EoleSettings(rate=rate))
        elif name == "marian":
            size = _options(enc_depth=shape.encoder_layers, dec_depth=shape.decoder_layers, dim_emb=shape.width)
            size += _options(transformer_dim_ffn=shape.inner, transformer_heads=shape.heads, type="transformer")
            rest = _options(model="marian.npz", cpu_threads=2, learn_rate=rate, after="1u", workspace=512)
            files = ["--train-sets", "source", "target", "--vocabs", "marian.yml", "marian.yml"]
            self._run("pymarian", "train", *size, *rest, *files, "--tied-embeddings-all", "--sync-sgd")
        else:
            size = _options(num_layers=shape.encoder_layers, transformer_model_size=shape.width)
            size += _options(transformer_feed_forward_num_hidden=shape.inner, transformer_attention_heads=shape.heads)
            rest = _options(output="sockeye", max_updates=1, initial_learning_rate=rate, decode_and_evaluate=0)
            rest += _options(source="few", target="few", validation_source="few", validation_target="few")
            rest += _options(source_vocab="sockeye.json", target_vocab="sockeye.json", batch_size=256)
            (self.folder / "few").write_text("w5 w6 w7\n" * 100)
            self._run(
                "python", "-m", "sockeye.train", *size, *rest, "--use-cpu", "--shared-vocab", "--overwrite-output"
            )

    def translate(self, name: str, sources: Ragged, longest: int, batch: int = 64) -> tuple[float, list[list[int]]]:
        """The command's seconds, and its translations with beam 5 in float32."""
        write_tokens(self.folder / "input", sources)
        if name == "eole":
            command = ["eole", "predict", "--model_path", "eole", "--src", "input", "--output", "output"]
            command += ["--beam_size", 5, "--batch_size", batch, "--compute_dtype", "fp32"]
            command += ["--max_length", longest, "--max_length_ratio", 0]
        elif name == "marian":
            command = ["pymarian", "decode", "--vocabs", "marian.yml", "marian.yml", "--quiet-translation"]
            command += _options(models="marian.npz", input="input", output="output", beam_size=5, cpu_threads=2)
            command += _options(mini_batch=batch, max_length_factor=longest / (sources.lengths.max() + 1))
        else:
            command = ["python", "-m", "sockeye.translate", "--use-cpu"]
            command += _options(models="sockeye", input="input", output="output", beam_size=5, batch_size=batch)
            command += _options(max_output_length=longest, dtype="float32")
        return self._run(*command)[0], read_tokens(self.folder / "output")
