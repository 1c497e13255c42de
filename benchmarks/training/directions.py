"""Many directions in one run. Every experiment resumes.

`transfer` trains Multi30k En-Fr in full with 1,500 pairs of En-De, both ways, and those 1,500 pairs alone as De-En.
`balance` is a sweep on Europarl En-Fr, subtitles En-De and Tatoeba En-Zh: proportional shares, T = 5 and competence.
`repeats` is a sweep on the corpus of `transfer`, in which German is seen so often that it overfits.
`validation` trains on the 25 largest gettext catalogues of a folder, both ways, and times the validations.
"""

import argparse
import functools
import itertools
import json
import random
import shutil
import statistics
from pathlib import Path

import raynmt
from benchmarks.common import RAYNMT, arguments, flags, measured, multi30k, saved
from raynmt.storage.location import Location
from raynmt.storage.text import read_aligned
from raynmt.training.run_folder import RunFolder

FEW_PAIRS, TEST_PAIRS, CATALOGUES = 1500, 500, 25
SMALL_MODEL = {f"model.{key}": 2 for key in ("encoder_layers", "decoder_layers")}
SMALL_MODEL |= {"model.width": 128, "model.inner": 384, "model.heads": 4, "model.dropout": 0.0, "vocab.size": 10_000}
SMALL_MODEL |= {"train.learning_rate": 0.007, "train.warmup_steps": 20, "curriculum.competence": "none"}
SMALL_MODEL |= {"train.guided_alignment": 3.0, "train.sampled_softmax": 640, "train.batch_tokens": 1024}
SMALL_MODEL |= {"train.auto": False, "train.max_minutes": None, "decode.valid_beam": 1}
TEMPERATURE, COMPETENCE = {"balance.by": "temperature"}, {"balance.by": "competence"}
MULTI30K_SETS = {"data.valid": "val", "data.test": "test2016"}

Keys = dict[str, object]


def few_german_captions(data: Path, out: Path) -> list[Path]:
    """Evenly spaced, since the captions are in no random order."""
    files = [out / f"few.{language}" for language in ("en", "de")]
    for file, lines in zip(files, read_aligned(multi30k(data, "de")["data.train"]), strict=True):
        file.write_text("".join(f"{line}\n" for line in lines[:: len(lines) // FEW_PAIRS][:FEW_PAIRS]))
    return files


def captions_in_four_directions(data: Path, out: Path) -> Keys:
    keys: Keys = {
        key: {"files": {language: f"{data}/multi30k/{name}.{language}" for language in ("en", "fr", "de")}}
        for key, name in MULTI30K_SETS.items()
    }
    keys |= {"data.train": multi30k(data)["data.train"], "data.extra": [{"corpus": few_german_captions(data, out)}]}
    return keys | {"data.directions": ["en>fr", "fr>en", "en>de", "de>en"]}


def three_corpora(data: Path, out: Path) -> Keys:
    """The test set is a table with some pairs of each. `prepare` drops the training pairs that have its sentences."""
    files = {
        target: [f"{data}/{name}/{name}.{language}.gz" for language in ("en", target)]
        for target, name in (("fr", "europarl"), ("de", "subtitles"))
    }
    pairs = {target: list(zip(*read_aligned(each), strict=True)) for target, each in files.items()}
    tatoeba = data / "tatoeba/cmn.txt"
    pairs["zh"] = [tuple(line.split("\t")[:2]) for line in tatoeba.read_text().splitlines()]
    with (out / "test.jsonl").open("w") as test:
        for target, own in pairs.items():
            for source, reference in random.Random(0).sample(list(filter(all, own)), TEST_PAIRS):
                print(json.dumps({"en": source} | dict.fromkeys(pairs, "") | {target: reference}), file=test)
    extra = {"de": files["de"], "zh": {"file": tatoeba, "columns": [1, 2]}}
    return {
        "data.train": files["fr"],
        "data.extra": [{"corpus": each, "source_lang": "en", "target_lang": target} for target, each in extra.items()],
        "data.test": out / "test.jsonl",
        "data.directions": [f"en>{target}" for target in pairs],
    }


def train(keys: Keys, run: Path) -> Keys:
    measured([*RAYNMT, "train", "auto", *flags(keys), "--out", run])
    summary = RunFolder(Location.of(run)).read_summary().to_json()
    return {key: summary[key] for key in ("steps", "seconds", "valid_bleu", "test_bleu", "directions")}


def transfer(options: argparse.Namespace) -> None:
    data, out = options.data, options.out
    together = captions_in_four_directions(data, out) | {"train.max_minutes": options.minutes}
    alone = {key: [f"{data}/multi30k/{name}.{side}" for side in ("de", "en")] for key, name in MULTI30K_SETS.items()}
    alone |= {"data.train": few_german_captions(data, out)[::-1], "data.source_lang": "de", "data.target_lang": "en"}
    runs = {"together": together} | {f"alone-{each:g}": alone | {"train.max_minutes": each} for each in options.alone}
    for name, keys in runs.items():
        result = saved(out / f"{name}.json", functools.partial(train, keys, out / name))
        print(name, json.dumps(result), flush=True)


def compare(keys: Keys, arms: dict[str, Keys], options: argparse.Namespace) -> None:
    """Sweep the arms, write their report, and print their scores as means over the seeds."""
    folder = options.out / "sweep"
    keys = SMALL_MODEL | keys | {"sweep.arms": arms, "sweep.seeds": list(range(1, options.seeds + 1))}
    measured([*RAYNMT, "sweep", "auto", *flags(keys), "--out", folder])
    raynmt.report([folder], out=options.out / "report.html")
    for arm in arms:
        summaries = [RunFolder(Location.of(each)).read_summary() for each in folder.glob(f"trials/{arm}-seed*/")]
        scores = {key: [getattr(each, key) for each in summaries] for key in ("valid_bleu", "test_bleu", "test_chrf")}
        scores |= {name: [each.directions[name].test_bleu for each in summaries] for name in summaries[0].directions}
        print(arm, *(f"{name} {statistics.mean(s):.2f} ({min(s):.1f} to {max(s):.1f})" for name, s in scores.items()))


def balance(options: argparse.Namespace) -> None:
    """The last arm has two thirds of the updates, with a learning rate that decays over those."""
    steps = options.steps or 900
    keys = {"train.max_steps": steps, "train.validate_every": steps // 3, "train.valid_pairs": 900}
    arms = {"baseline": TEMPERATURE, "proportional": TEMPERATURE | {"balance.temperature": 1}}
    arms |= {"competence": COMPETENCE, "competence-short": COMPETENCE | {"train.max_steps": 2 * steps // 3}}
    compare(three_corpora(options.data, options.out) | keys, arms, options)


def repeats(options: argparse.Namespace) -> None:
    steps = options.steps or 1800
    keys = {"train.max_steps": steps, "train.validate_every": steps // 3, "train.valid_pairs": 800}
    keys |= {"vocab.size": 8000, "decode.beam": 1}
    arms = {"baseline": TEMPERATURE | {"balance.subword_sampling": 0}, "sampled": TEMPERATURE, "competence": COMPETENCE}
    compare(captions_in_four_directions(options.data, options.out) | keys, arms, options)


def validation(options: argparse.Namespace) -> None:
    """A validated row's time, less that of its steps, is the validation's. It includes saving the best model."""
    out = options.out
    largest = sorted(options.data.glob("*/LC_MESSAGES/django.po"), key=lambda file: -file.stat().st_size)
    (out / "catalogues").mkdir(exist_ok=True)
    for file in [each for each in largest if not each.parts[-3].startswith("en")][:CATALOGUES]:
        shutil.copy(file, out / "catalogues" / f"{file.parts[-3]}.po")
    keys = {"data.train": f"{out}/catalogues/*.po", "data.source_lang": "en", "data.directions": "both"}
    keys |= {"train.max_minutes": options.minutes}
    result = saved(out / "run.json", functools.partial(train, keys, out / "run"))
    rows = RunFolder(Location.of(out / "run")).metric_rows()
    pauses = {
        row.step: row.seconds - before.seconds - (row.tokens - before.tokens) / row.tokens_per_second
        for before, row in itertools.pairwise(rows)
    }
    validations = [pauses[row.step] for row in rows if row.valid_bleu is not None]
    print(f"{len(result['directions'])} directions, {len(validations)} validations, {result['seconds']:.0f} s in all")
    for name, seconds in (("Validations", sum(validations)), ("With probes and checkpoints", sum(pauses.values()))):
        print(f"{name}: {seconds:.1f} s, or {seconds / result['seconds']:.1%}")
    raynmt.report([out / "run"], out=out / "report.html")


def main() -> None:
    experiments = {each.__name__: each for each in (transfer, balance, repeats, validation)}
    parser = arguments(__doc__)
    parser.add_argument("experiment", choices=experiments, help="for validation, --data is Weblate's folder locale")
    parser.add_argument("--minutes", type=float, default=10, help="for a run in many directions")
    parser.add_argument("--alone", type=float, nargs="*", default=[1, 3, 10], help="minutes for the 1,500 pairs alone")
    parser.add_argument("--steps", type=int, help="for each run of a sweep; a multiple of 3")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    experiments[options.experiment](options)


if __name__ == "__main__":
    main()
