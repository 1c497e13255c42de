"""eole, Marian and Sockeye, on the very tokens that raynmt trains on. docs/performance.md says how to install them."""

import json
import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from raynmt.config.schema import ModelConfig
from raynmt.corpus import parts
from raynmt.corpus.prepared import PreparedCorpus
from raynmt.models.precision import Precision
from raynmt.ragged import Ragged

NAMES = ("eole", "marian", "sockeye")
_REPORT_EVERY = 20


def write_tokens(file: Path, sentences: Ragged) -> None:
    """A token's id is its word, so no toolkit's quoting gets in the way."""
    file.write_text("".join(" ".join(f"w{token}" for token in row) + "\n" for row in sentences.tolist()))


def read_tokens(file: Path) -> list[list[int]]:
    return [[int(token) for token in re.findall(r"w(\d+)", line)] for line in file.read_text().splitlines()]


def _options(**values: object) -> list[object]:
    return [part for name, value in values.items() for part in ("--" + name.replace("_", "-"), value)]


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

    def train_eole(self, steps: int, rate: float = 0.003) -> dict[str, float]:
        """Returns its seconds in all, and its speeds after the first report."""
        shape = self.model
        model = {"layers": shape.encoder_layers, "hidden_size": shape.width, "share_embeddings": True}
        model |= {"share_decoder_embeddings": True, "embeddings": {"word_vec_size": shape.width}}
        if shape.arch == "lstm":
            model |= {"architecture": "rnn", "input_feed": 0, "decoder": {"global_attention": None}}
        else:
            model |= {"architecture": "transformer", "transformer_ff": shape.inner, "heads": shape.heads}
            model["embeddings"]["position_encoding_type"] = "SinusoidalInterleaved"
        low = Precision.named("auto", torch.device("cpu")).compute == torch.bfloat16
        training = {"model_path": "eole", "train_steps": steps, "save_checkpoint_steps": steps, "num_workers": 0}
        training |= {"batch_type": "tokens", "batch_size": 2200, "normalization": "tokens", "bucket_size": 32_768}
        training |= {"optim": "adam", "adam_beta2": 0.98, "learning_rate": rate, "max_grad_norm": 1}
        training |= {"decay_method": "cosine", "warmup_steps": max(2, steps // 8), "label_smoothing": 0.1}
        training |= {"dropout": [shape.dropout], "attention_dropout": [0], "param_init_method": "xavier_uniform"}
        training |= {"log_attention_entropy": False, "compute_dtype": "bf16" if low else "fp32"}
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

    def make_untrained(self, name: str) -> None:
        """A Transformer that hardly ever ends a sentence, so that a limit sets the output's length."""
        shape, rate = self.model, 1e-9
        if name == "eole":
            self.train_eole(1, rate)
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
