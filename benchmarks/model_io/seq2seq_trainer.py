"""The peer of `benchmarks.model_io.finetuning`: transformers' Seq2SeqTrainer, on batches grouped by length."""

import argparse
import json
import math
import resource
import time
from pathlib import Path

import torch
import transformers

BATCH_TOKENS, WARMUP_STEPS = 1024, 5


class TimedTrainer(transformers.Seq2SeqTrainer):
    """Stops after `seconds`, and decays the learning rate over them. `history` has each step's start and tokens."""

    seconds: float
    history: list[tuple[float, int]]

    def fraction_done(self) -> float:
        return (time.monotonic() - self.history[0][0]) / self.seconds if self.history else 0.0

    def create_scheduler(self, num_training_steps, optimizer=None):
        def factor(step: int) -> float:
            return max(0.0, min(1.0, (step + 1) / WARMUP_STEPS, (1 - self.fraction_done()) / 0.7))

        self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer or self.optimizer, factor)
        return self.lr_scheduler

    def training_step(self, model, inputs, *arguments, **options):
        self.history.append((time.monotonic(), int((inputs["labels"] >= 0).sum())))
        loss = super().training_step(model, inputs, *arguments, **options)
        self.control.should_training_stop = self.fraction_done() >= 1
        return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "source", "target", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--prompt", default="")
    parser.add_argument("--seconds", type=float, default=math.inf)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--rate", type=float, required=True)
    options = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(options.model)
    sources, targets = (file.read_text().removesuffix("\n").split("\n") for file in (options.source, options.target))
    rows = [dict(tokenizer(options.prompt + s, text_target=t)) for s, t in zip(sources, targets, strict=True)]
    rows = [row for row in rows if max(len(row["input_ids"]), len(row["labels"])) <= 200]  # As raynmt's max_length.
    settings = transformers.Seq2SeqTrainingArguments(
        str(options.out),
        per_device_train_batch_size=round(BATCH_TOKENS * len(rows) / sum(len(row["labels"]) for row in rows)),
        train_sampling_strategy="group_by_length",
        learning_rate=options.rate,
        num_train_epochs=options.epochs,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        use_cpu=True,
    )
    collator = transformers.DataCollatorForSeq2Seq(tokenizer, model)
    trainer = TimedTrainer(model, settings, collator, train_dataset=rows)
    trainer.seconds, trainer.history = options.seconds, []
    trainer.train()
    seconds = time.monotonic() - trainer.history[0][0]
    result = {
        "steps": len(trainer.history),
        "seconds": seconds,
        "tokens_per_second": sum(tokens for _, tokens in trainer.history) / seconds,
        "peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }
    model.save_pretrained(options.out)
    tokenizer.save_pretrained(options.out)
    (options.out / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
