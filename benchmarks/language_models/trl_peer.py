"""The peer for fine-tuning a language model: TRL's SFTTrainer with PEFT's LoRA, in float32, on Multi30k En-Fr.

It needs `pip install trl`. The defaults are the fastest settings that were found on one thread of a CPU.

    python -m benchmarks.language_models.trl_peer --data DATA --out OUT [--bare]                # Speed and memory.
    python -m benchmarks.language_models.trl_peer --data DATA --out OUT --seconds 600 --lines 200    # And BLEU.

On a CPU, TRL's own loss computes the prompt's logits too, and it skips them only on a GPU. `--loss completion` skips
them here as well, which makes the peer faster than any of its settings can.
"""

import argparse
import json
import random
import time
from pathlib import Path

import datasets
import peft
import sacrebleu
import torch
import transformers
import trl

from benchmarks.common import arguments
from raynmt.devices.allocator import keep_freed_memory, peak_mib
from raynmt.storage.text import read_aligned

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT_PROMPT = "Translate the following text from English into French. Reply with the translation alone.\n{source}"
BARE_PROMPT = "English: {source}\nFrench:"
IGNORED, RANK, WARMUP_STEPS = -100, 16, 5
BATCHES_PER_GROUP = 50  # transformers' `group_by_length` sorts so many batches at a time.


class TimedTrainer(trl.SFTTrainer):
    """`history` has each step's start and target tokens. With `seconds`, the rate decays over them and it stops."""

    loss_positions: str
    seconds: float | None
    history: list[tuple[float, int]]

    def fraction_done(self) -> float:
        return (time.monotonic() - self.history[0][0]) / self.seconds if self.seconds and self.history else 0.0

    def create_scheduler(self, num_training_steps, optimizer=None):
        def factor(step: int) -> float:
            return max(0.0, min(1.0, (step + 1) / WARMUP_STEPS, (1 - self.fraction_done()) / 0.7))

        self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer or self.optimizer, factor)
        return self.lr_scheduler

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        if self.loss_positions == "trl":
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        return completion_loss(model, inputs) / num_items_in_batch

    def training_step(self, model, inputs, *arguments, **options):
        self.history.append((time.monotonic(), int((inputs["labels"] != IGNORED).sum())))
        loss = super().training_step(model, inputs, *arguments, **options)
        self.control.should_training_stop = self.fraction_done() >= 1
        return loss


def completion_loss(model: peft.PeftModel, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    """The summed cross-entropy, from the logits of the labelled positions alone."""
    base, labels = model.get_base_model(), inputs["labels"][:, 1:]
    hidden = base.model(**{key: each for key, each in inputs.items() if key != "labels"}, use_cache=False)[0]
    is_labelled = labels != IGNORED
    logits = base.lm_head(hidden[:, :-1][is_labelled])
    return torch.nn.functional.cross_entropy(logits, labels[is_labelled], reduction="sum")


def prompt_text(tokenizer, source: str, options: argparse.Namespace) -> str:
    text = (options.prompt or (BARE_PROMPT if options.bare else CHAT_PROMPT)).format(source=source)
    if options.bare:
        return text
    return tokenizer.apply_chat_template(
        [{"role": "user", "content": text}], tokenize=False, add_generation_prompt=True
    )


def example(tokenizer, source: str, target: str, options: argparse.Namespace) -> dict[str, list[int]]:
    prompt = tokenizer.encode(prompt_text(tokenizer, source, options))
    completion = [*tokenizer.encode(" " * options.bare + target, add_special_tokens=False), tokenizer.eos_token_id]
    return {"input_ids": prompt + completion, "labels": [IGNORED] * len(prompt) + completion}


def typical_batches(examples: list[dict], options: argparse.Namespace) -> list[dict]:
    """A warm-up batch, and `steps` batches that are as long and as padded as those of a long run.

    `group_by_length` starts with its longest batches, so its own first steps would not be typical. The warm-up batch
    is the longest, so that no later step waits for fresh memory.
    """
    size = options.batch
    group = sorted(examples[: BATCHES_PER_GROUP * size], key=lambda each: len(each["input_ids"]))
    picks = [BATCHES_PER_GROUP - 1]
    picks += [int((step + 0.5) * BATCHES_PER_GROUP / options.steps) for step in range(options.steps)]
    return [each for pick in picks for each in group[pick * size : (pick + 1) * size]]


def read(options: argparse.Namespace, name: str) -> list[tuple[str, str]]:
    files = [f"{options.data}/multi30k/{name}.{language}" for language in ("en", "fr")]
    return list(zip(*read_aligned(files), strict=True))


def train(tokenizer, options: argparse.Namespace) -> tuple[peft.PeftModel, dict[str, float]]:
    transformers.set_seed(0)
    pairs = random.Random(0).sample(read(options, "train"), options.pairs)
    examples = [example(tokenizer, *pair, options) for pair in pairs]
    settings = trl.SFTConfig(
        str(options.out),
        per_device_train_batch_size=options.batch,
        train_sampling_strategy="group_by_length" if options.seconds else "sequential",
        padding_free=options.padding_free,
        max_length=None,
        gradient_checkpointing=options.checkpointing,
        learning_rate=options.rate,
        num_train_epochs=100 if options.seconds else 1,
        bf16=False,
        use_cpu=True,
        save_strategy="no",
        logging_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = TimedTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(
            options.model, dtype=torch.float32, attn_implementation=options.attention
        ),
        settings,
        train_dataset=datasets.Dataset.from_list(examples if options.seconds else typical_batches(examples, options)),
        processing_class=tokenizer,
        peft_config=peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear", task_type="CAUSAL_LM"),
    )
    trainer.loss_positions, trainer.seconds, trainer.history = options.loss, options.seconds, []
    trainer.train()
    ended, history = time.monotonic(), trainer.history
    return trainer.model, {
        "steps": len(history),
        "seconds": round(ended - history[0][0], 1),
        "target_tokens_per_second": round(sum(tokens for _, tokens in history[1:]) / (ended - history[1][0]), 1),
        "peak_mib": peak_mib(),
    }


@torch.no_grad()
def translate(model, tokenizer, sources: list[str], options: argparse.Namespace, batch: int = 50) -> list[str]:
    """A greedy search, with raynmt's limit on a translation's length."""
    order, translations = sorted(range(len(sources)), key=lambda row: len(sources[row])), {}
    for first in range(0, len(order), batch):
        rows = order[first : first + batch]
        prompts = [prompt_text(tokenizer, sources[row], options) for row in rows]
        inputs = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
        limit = 2 * max(len(tokenizer.encode(sources[row])) for row in rows) + 10
        ids = model.generate(**inputs, do_sample=False, max_new_tokens=limit)[:, inputs.input_ids.shape[1] :]
        translations |= dict(zip(rows, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True))
    return [" ".join(translations[row].split()) for row in range(len(sources))]


def parser() -> argparse.ArgumentParser:
    parser = arguments(__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--bare", action="store_true", help="use no chat template")
    parser.add_argument("--prompt", help="text with {source}")
    parser.add_argument("--loss", choices=["completion", "trl"], default="completion")
    parser.add_argument("--batch", type=int, default=8, help="sentences")
    parser.add_argument("--rate", type=float, default=2e-3)
    parser.add_argument("--attention", choices=["sdpa", "eager"], default="sdpa")
    parser.add_argument("--padding-free", action="store_true")
    parser.add_argument("--checkpointing", action="store_true")
    parser.add_argument("--pairs", type=int, default=6000, help="the size of the random training sample")
    parser.add_argument("--steps", type=int, default=5, help="the steps to time, without --seconds")
    parser.add_argument("--seconds", type=float, help="train for so long, and save the adapter")
    parser.add_argument("--lines", type=int, default=0, help="score so many lines of --set")
    parser.add_argument("--set", choices=["val", "test2016"], default="val")
    return parser


def main() -> None:
    options = parser().parse_args()
    keep_freed_memory()  # raynmt sets this for itself, so the peer gets it too.
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model, result = train(tokenizer, options)
    out: Path = options.out
    if options.seconds:
        model.save_pretrained(out / "adapter")
    if options.lines:
        sources, references = zip(*read(options, options.set)[: options.lines], strict=True)
        translations = translate(model.merge_and_unload().eval(), tokenizer, list(sources), options)
        (out / f"{options.set}.fr").write_text("".join(line + "\n" for line in translations))
        result["bleu"] = round(sacrebleu.corpus_bleu(translations, [references]).score, 2)
    (out / "result.json").write_text(json.dumps(result) + "\n")
    print(json.dumps(result))


if __name__ == "__main__":
    main()
