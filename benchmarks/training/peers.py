r"""eole and Marian, on the very tokens that raynmt trains on.

They get an environment of their own, since their pins pull in CUDA. eole's LSTM without attention needs one word
changed, which the `sed` line does. `DATA` is a folder of the public corpora.

    python -m venv peers
    peers/bin/pip install torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu
    peers/bin/pip install sentencepiece sacrebleu pyyaml pydantic numpy rich safetensors protobuf huggingface_hub \
        pandas uvicorn fastapi waitress tqdm requests six aiohttp pillow
    peers/bin/pip install --no-deps --ignore-requires-python eole==0.6.4 pymarian ctranslate2 configargparse \
        pyonmttok pyahocorasick rapidfuzz tensorboard absl-py subword-nmt torch-optimi tokenizers plotly
    sed -i '250s/\.view(/.reshape(/' peers/lib/python*/site-packages/eole/utils/loss.py
    python -m benchmarks.training.versus --data DATA --out results --peers peers/bin
"""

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
from raynmt.data import parts
from raynmt.data.corpus import PreparedCorpus
from raynmt.models.precision import Precision
from raynmt.models.ragged import Ragged

_REPORT_EVERY, _PROBE_STEPS = 20, 200
_EOLE_REPORT = re.compile(r"bsz: *\d+/ *(\d+)/.*/ *(\d+) tok/s")  # Target tokens in a batch, and in a second.
_MARIAN_REPORT = re.compile(r"Time ([\d.]+)s : ([\d.]+) words/s")  # Since the last report, of target tokens.


def write_tokens(file: Path, sentences: Ragged) -> None:
    """A token's id is its word, so no toolkit's quoting gets in the way."""
    file.write_text("".join(" ".join(f"w{token}" for token in row) + "\n" for row in sentences.tolist()))


def read_tokens(file: Path) -> list[list[int]]:
    return [[int(token) for token in re.findall(r"w(\d+)", line)] for line in file.read_text().splitlines()]


def _options(**values: object) -> list[object]:
    return [part for name, value in values.items() for part in ("--" + name.replace("_", "-"), value)]


@dataclass(frozen=True)
class EoleSettings:
    """What `benchmarks.training.peer_search` varies."""

    rate: float = 0.003
    """The peak learning rate, under every schedule."""
    warmup: float = 0.125
    """As a fraction of the steps."""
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


TUNED = EoleSettings(rate=0.003, warmup=0.3, batch_tokens=1100, dropout=0)
"""From `benchmarks.training.peer_search`. Half the batch is as good in float32, but gains few steps in bfloat16."""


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
        marian_words = ["</s>", "<unk>", *words]
        (self.folder / "marian.yml").write_text(json.dumps({word: index for index, word in enumerate(marian_words)}))

    def _run(self, program: str, *arguments: object) -> tuple[float, str]:
        """Returns the program's seconds and its output."""
        began, log = time.monotonic(), self.folder / "last.log"
        with log.open("w") as output:
            command = [self.programs / program, *map(str, arguments)]
            subprocess.run(command, cwd=self.folder, stdout=output, stderr=output, check=True)
        return time.monotonic() - began, log.read_text()

    def train_eole(self, steps: int, settings: EoleSettings) -> dict[str, float]:
        """Returns the total seconds, and the throughput in the second half, since bfloat16 starts slowly."""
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
        reports = [(int(size), int(speed)) for size, speed in _EOLE_REPORT.findall(log)]
        reports = reports[len(reports) // 2 :]
        spent = sum(size / speed for size, speed in reports)
        speeds = {"step_seconds": spent / len(reports), "tokens_per_second": sum(size for size, _ in reports) / spent}
        return {"seconds": seconds, "steps": steps, **speeds}

    def eole_steps_in(self, minutes: float, settings: EoleSettings) -> int:
        """How many steps a command of this length has time for, going by a short run."""
        probe = self.train_eole(_PROBE_STEPS, settings)
        return _PROBE_STEPS + round((60 * minutes - probe["seconds"]) / probe["step_seconds"])

    def eole_bleu(self, part: Literal["valid", "test"]) -> float:
        """Of the model that was trained last, with beam 5 in float32."""
        (sources, references), vocabulary = self.corpus.text(part), self.corpus.vocabularies.source
        write_tokens(self.folder / "input", vocabulary.encode(sources))
        options = ["--model_path", "eole", "--src", "input", "--output", "output", "--compute_dtype", "fp32"]
        options += ["--beam_size", 5, "--batch_size", 64, "--max_length", 150, "--max_length_ratio", 0]
        self._run("eole", "predict", *options)
        translations = list(map(vocabulary.decode, read_tokens(self.folder / "output")))
        return sacrebleu.corpus_bleu(translations, [references]).score

    def train_marian(self, steps: int) -> dict[str, float]:
        """A Transformer's speed after the first report."""
        shape = self.model
        options = _options(enc_depth=shape.encoder_layers, dec_depth=shape.decoder_layers, dim_emb=shape.width)
        options += _options(transformer_dim_ffn=shape.inner, transformer_heads=shape.heads, type="transformer")
        options += _options(transformer_ffn_activation="relu", transformer_dropout=0.1, label_smoothing=0.1)
        options += _options(mini_batch_words=1820, maxi_batch=1000, cpu_threads=2, workspace=512)
        options += _options(model="marian.npz", after=f"{steps}u", disp_freq=_REPORT_EVERY, cost_type="ce-mean-words")
        options += ["--train-sets", "source", "target", "--vocabs", "marian.yml", "marian.yml"]
        _, log = self._run("pymarian", "train", *options, "--tied-embeddings-all", "--sync-sgd", "--no-reload")
        reports = [(float(seconds), float(speed)) for seconds, speed in _MARIAN_REPORT.findall(log)[1:]]
        seconds, tokens = sum(seconds for seconds, _ in reports), sum(seconds * speed for seconds, speed in reports)
        return {"tokens_per_second": tokens / seconds, "batch_tokens": tokens / len(reports) / _REPORT_EVERY}
