"""Many directions in one run. Both experiments resume.

`transfer` trains Multi30k En-Fr in full with 1,500 pairs of En-De, both ways, and those 1,500 pairs alone as De-En.
`balance` is a sweep on Europarl En-Fr, subtitles En-De and Tatoeba En-Zh: proportional shares, T = 5 and competence.
"""

import argparse
import functools
import json
import statistics
from pathlib import Path

import raynmt
from benchmarks.common import RAYNMT, arguments, flags, measured, multi30k, saved
from raynmt.storage.location import Location
from raynmt.storage.text import read_aligned
from raynmt.training.run_folder import RunFolder

FEW_PAIRS = 1500
SMALL_MODEL = {f"model.{key}": 2 for key in ("encoder_layers", "decoder_layers")}
SMALL_MODEL |= {"model.width": 128, "model.inner": 384, "model.heads": 4, "model.dropout": 0.0, "vocab.size": 10_000}
SMALL_MODEL |= {"train.learning_rate": 0.007, "train.warmup_steps": 20, "curriculum.competence": "none"}
SMALL_MODEL |= {"train.guided_alignment": 3.0, "train.sampled_softmax": 640}
ARMS = {"baseline": {}, "proportional": {"balance.temperature": 1}, "competence": {"balance.by": "competence"}}


def few_german_captions(data: Path, out: Path) -> list[Path]:
    """Evenly spaced, since the captions are in no random order."""
    files = [out / f"few.{language}" for language in ("en", "de")]
    for file, lines in zip(files, read_aligned(multi30k(data, "de")["data.train"]), strict=True):
        file.write_text("".join(f"{line}\n" for line in lines[:: len(lines) // FEW_PAIRS][:FEW_PAIRS]))
    return files


def train(keys: dict[str, object], run: Path) -> dict[str, object]:
    measured([*RAYNMT, "train", "auto", *flags(keys), "--out", run])
    summary = RunFolder(Location.of(run)).read_summary().to_json()
    return {key: summary[key] for key in ("steps", "seconds", "valid_bleu", "test_bleu", "directions")}


def transfer(options: argparse.Namespace) -> None:
    data, few = options.data, few_german_captions(options.data, options.out)
    sets = {"data.valid": "val", "data.test": "test2016"}
    together = {
        key: {"files": {language: f"{data}/multi30k/{name}.{language}" for language in ("en", "fr", "de")}}
        for key, name in sets.items()
    }
    together |= {"data.train": multi30k(data)["data.train"], "data.extra": [{"corpus": few}]}
    together |= {"data.directions": ["en>fr", "fr>en", "en>de", "de>en"], "train.max_minutes": options.minutes}
    alone = {key: [f"{data}/multi30k/{name}.{language}" for language in ("de", "en")] for key, name in sets.items()}
    alone |= {"data.train": few[::-1], "data.source_lang": "de", "data.target_lang": "en"}
    runs = {"together": together} | {f"alone-{each}": alone | {"train.max_minutes": each} for each in options.alone}
    for name, keys in runs.items():
        result = saved(options.out / f"{name}.json", functools.partial(train, keys, options.out / name))
        print(name, json.dumps(result), flush=True)


def updates_to(target: float, curve: dict[int, float]) -> float | None:
    """Where the curve first reaches the target, by linear interpolation."""
    before = 0, 0.0
    for step, score in curve.items():
        if score >= target:
            return round(before[0] + (step - before[0]) * (target - before[1]) / (score - before[1]))
        before = step, score
    return None


def balance(options: argparse.Namespace) -> None:
    data, folder = options.data, options.out / "sweep"

    def entry(corpus: object, target: str) -> dict[str, object]:
        return {"corpus": corpus, "source_lang": "en", "target_lang": target}

    keys = {
        "data.train": [f"{data}/europarl/europarl.{language}.gz" for language in ("en", "fr")],
        "data.extra": [
            entry([f"{data}/subtitles/subtitles.{language}.gz" for language in ("en", "de")], "de"),
            entry({"file": f"{data}/tatoeba/cmn.txt", "columns": [1, 2]}, "zh"),
        ],
        "data.directions": ["en>fr", "en>de", "en>zh"],
        "train.auto": False,
        "train.max_minutes": None,
        **SMALL_MODEL,
        "train.max_steps": options.steps,
        "train.batch_tokens": 1024,
        "train.validate_every": options.steps // 6,
        "train.valid_pairs": 900,
        "decode.valid_beam": 1,
        "sweep.arms": ARMS,
        "sweep.seeds": list(range(1, options.seeds + 1)),
    }
    measured([*RAYNMT, "sweep", "auto", *flags(keys), "--out", folder])
    raynmt.report([folder], out=options.out / "report.html")

    runs = {arm: [RunFolder(Location.of(each)) for each in sorted(folder.glob(f"trials/{arm}-seed*/"))] for arm in ARMS}
    for metric in ("valid_bleu", "valid_chrf"):
        curves = {}
        for arm, seeds in runs.items():
            rows = [[row for row in run.metric_rows() if row.valid_bleu is not None] for run in seeds]
            curves[arm] = {
                at[0].step: statistics.mean(getattr(row, metric) for row in at) for at in zip(*rows, strict=True)
            }
            print(arm, metric, "by seed:", [round(getattr(each[-1], metric), 2) for each in rows])
        target = curves["baseline"][options.steps]
        print(f"Updates to a {metric} of {target:.2f}:", {arm: updates_to(target, curves[arm]) for arm in ARMS})


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("experiment", choices=["transfer", "balance"])
    parser.add_argument("--minutes", type=float, default=10, help="for the run in four directions")
    parser.add_argument("--alone", type=float, nargs="*", default=[1, 3], help="minutes for the 1,500 pairs alone")
    parser.add_argument("--steps", type=int, default=1200, help="for each run of the sweep; a multiple of 6")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    {"transfer": transfer, "balance": balance}[options.experiment](options)


if __name__ == "__main__":
    main()
