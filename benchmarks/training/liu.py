"""The ablation of Liu et al. 2020 with `tiny` on Europarl En-Fr, through `raynmt sweep`. It resumes."""

import statistics
import subprocess
from pathlib import Path

import sacrebleu

import raynmt
from benchmarks.common import NORM_CURRICULUM, PLAIN_TINY, RAYNMT, arguments, europarl_with_held_out, flags, saved
from raynmt.storage.location import Location
from raynmt.storage.text import read_aligned
from raynmt.training.run_folder import RunFolder

SEEDS = (1, 2, 3)
VALIDATIONS = 12
PAPERS_FRACTION = 0.29  # In the paper, the norm brought competence to 1 near step 29,000 of 100,000.
TRAINING = {"train.batch_tokens": 1536, "train.learning_rate": 0.008, "train.warmup_steps": 150, "model.dropout": 0.0}
TRAINING |= {"train.schedule": "inverse_sqrt", "train.max_minutes": None, "decode.beam": 1}
TRAINING |= PLAIN_TINY | NORM_CURRICULUM | {"curriculum.c0": 0.01, "curriculum.deadline": None}


def curriculum_lengths(keys: dict[str, object], run: Path) -> dict[str, object]:
    """From a pilot without a curriculum: Platanios's `T`, and the `lambda_m` that ends where the paper's did."""
    pilot = {"curriculum.competence": "none", "train.seed": 0, "train.log_every": 1, "parallel.cpus_per_actor": 1}
    keys = {key: value for key, value in keys.items() if key != "curriculum.deadline"}  # It would have no effect.
    subprocess.run([*RAYNMT, "train", "tiny", *flags(keys | pilot), "--out", run], check=True)
    rows = RunFolder(Location.of(run)).metric_rows()
    norms = [row.embedding_norm for row in rows if row.embedding_norm is not None]
    scores = {row.step: row.valid_bleu for row in rows if row.valid_bleu is not None}
    last_bleu = scores[max(scores)]
    return {
        "curriculum.steps": next(step for step, bleu in scores.items() if bleu >= 0.9 * last_bleu),
        "curriculum.lambda_m": round(norms[int(PAPERS_FRACTION * len(norms))] / norms[0] - 1, 1),
    }


def arms() -> dict[str, dict[str, object]]:
    platanios = {"curriculum.competence": "sqrt", "curriculum.difficulty": "rarity"}
    return {
        "baseline": {"curriculum.competence": "none"},
        "platanios": platanios | {"curriculum.lambda_w": 0},
        "platanios-weights": platanios | {"curriculum.lambda_w": 0.5},
        "norm": {"curriculum.difficulty": "norm", "curriculum.lambda_w": 0},
        "norm-weights": {"curriculum.difficulty": "norm", "curriculum.lambda_w": 0.5},
    }


def newstest(data: Path, run: Path) -> float:
    sources, references = read_aligned([data / f"wmt/newstest2014.en-fr.{lang}" for lang in ("en", "fr")])
    return sacrebleu.corpus_bleu(raynmt.translate(run, sources), [references]).score


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--steps", type=int, default=1800)
    options = parser.parse_args()
    data, out = options.data, options.out
    raynmt.prepare("tiny", europarl_with_held_out(data, out) | {"quality.scorer": "none"}, out=out / "corpus")
    keys = TRAINING | {"data.prepared": out / "corpus", "train.max_steps": options.steps}
    keys["train.validate_every"] = keys["train.checkpoint_every"] = options.steps // VALIDATIONS
    keys |= saved(out / "paces.json", lambda: curriculum_lengths(keys, out / "pilot"))
    ablation = flags(keys | {"sweep.arms": arms(), "sweep.seeds": SEEDS})
    subprocess.run([*RAYNMT, "sweep", "tiny", *ablation, "--out", out / "sweep"], check=True)
    print(raynmt.report(out / "sweep", out=out / "report.html"))
    for arm in arms():
        runs = [out / f"sweep/trials/{arm}-seed{seed}" for seed in SEEDS]
        scores = [saved(out / f"newstest/{run.name}.json", lambda run=run: newstest(data, run)) for run in runs]
        print(f"{arm}: newstest2014 {statistics.mean(scores):.2f} +- {statistics.stdev(scores):.2f}", flush=True)


if __name__ == "__main__":
    main()
