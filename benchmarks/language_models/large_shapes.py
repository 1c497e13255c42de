"""Large language models with random weights: what `--dry-run` plans for them, and Gemma-3-1B's shape in a real run.

`cards` plans 7B and 12B models for GPUs. `gemma` trains with LoRA on 2 stages and 2 shards under Ray, resumes, and
compares each actor's peak memory with the estimate. It needs 10 GB of memory and 8 GB of disk.
"""

import json
import shutil
from pathlib import Path

import raynmt
from benchmarks.common import RAYNMT, arguments, flags, measured
from tests.support.large_models import large_model

TRAIN = [("a dog", "un chien"), ("a cat", "un chat"), ("the man", "l'homme"), ("two dogs", "deux chiens")]
VALID = [("a", "un")]  # A random model never ends a sentence.
GEMMA_RUN = {"parallel.stages": 2, "parallel.softmax_shards": 2, "parallel.device": "cpu", "quality.scorer": "none"}
GEMMA_RUN |= {"lora.rank": 16, "train.batch_sentences": 2, "train.validate_first": False, "decode.beam": 1}


def plan_for_cards(out: Path) -> None:
    for name in ("llama-2-7b", "gemma-3-12b"):
        shutil.rmtree(out / name, ignore_errors=True)
        keys = {"train.init_from": large_model(name, out / name), "train.learning_rate": 1e-5}
        for gpus, gib in ((1, 24), (2, 24), (4, 24), (1, 80), (8, 80)):
            for rank in ("auto", 0):
                asked = keys | {"lora.rank": rank}
                plan = raynmt.dry_run("finetune", asked, gpus=gpus, gpu_memory=gib)
                found = "nothing fits"
                if (changes := plan["suggestion"]) is not None:
                    plan = raynmt.dry_run("finetune", asked | changes, gpus=gpus, gpu_memory=gib)
                    peak = max(actor["peak_mib"] for actor in plan["actors"]) / 1024
                    found = f"{plan['layout']}, fits: {plan['fits']}, {peak:.1f} GiB, {' '.join(flags(changes))}"
                print(f"{name} on {gpus} x {gib} GiB, lora.rank={rank}: {found}", flush=True)
        shutil.rmtree(out / name)


def run_gemma(out: Path) -> None:
    if not (model := out / "gemma-3-1b/model").exists():
        large_model("gemma-3-1b", model.parent, is_random=True)
    text = {"train.init_from": model, "quality.scorer": "none"}
    for name, pairs in {"train": TRAIN, "valid": VALID}.items():
        text[f"data.{name}"] = file = out / f"{name}.jsonl"
        file.write_text("".join(json.dumps({"en": source, "fr": target}) + "\n" for source, target in pairs))
    raynmt.prepare("finetune", text, out=out / "corpus")
    keys = GEMMA_RUN | {"train.init_from": model, "data.prepared": out / "corpus"}
    shutil.rmtree(run := out / "run", ignore_errors=True)
    for steps in (1, 2):
        cost = measured([*RAYNMT, "train", "finetune", *flags(keys | {"train.max_steps": steps}), "--out", run])
        summary = json.loads((run / "summary.json").read_text())
        print({key: summary[key] for key in ("steps", "resumed_from", "valid_perplexity")} | cost)
        for planned, actor in zip(raynmt.dry_run("finetune", keys)["actors"], summary["actors"], strict=True):
            estimate, peak = planned["peak_mib"], actor["peak_mib"]
            print(
                f"{actor['role']}: estimated {estimate:,}, measured {peak:,} MiB: {estimate / peak - 1:+.0%}",
                flush=True,
            )
        shutil.rmtree(out / "mlflow-artifacts", ignore_errors=True)  # MLflow's copy of the model.


def main() -> None:
    parser = arguments(__doc__, data=False)
    parser.add_argument("case", choices=["cards", "gemma"])
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    (plan_for_cards if options.case == "cards" else run_gemma)(options.out)


if __name__ == "__main__":
    main()
