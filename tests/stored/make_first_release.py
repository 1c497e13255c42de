"""Stores a corpus, a paused run, an interrupted sweep and a model, made by the first release's real commands.

`first-release.tar.xz` came from running this file with a checkout of commit 4fa7084 as the working folder:

    PYTHONPATH=$PWD python PATH/TO/make_first_release.py PATH/TO/first-release

It uses that commit's test helpers, and is not meant to run against later code.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import raynmt
from raynmt.data import demo
from tests.support import commands, runs

FOLDER = Path("/tmp/first-release")
KEYS = {"data.valid": None, "data.test": "demo:test", "curriculum.difficulty": "norm", "train.learning_rate": 0.02}
KEYS |= {"model.encoder_layers": 1, "model.decoder_layers": 1, "model.width": 8, "model.inner": 16}
KEYS |= {"model.dropout": 0.1, "train.checkpoint_every": None, "data.train": ["train.en", "train.fr"]}
RUN = {"train.max_steps": 400, "train.validate_every": 20}
SWEEP = {"sweep.arms": {"narrow": {"model.inner": 8}, "wide": {"model.inner": 32}}, "sweep.concurrency": 1}
SOURCES = ["The black cat sees a goat.", "My wolf hears this hen on the hill."]
TARGETS = ["Le chat noir voit une chèvre.", "Mon loup entend cette poule sur la colline."]


def losses(run):
    return [json.loads(line)["loss"] for line in (run / "metrics.jsonl").read_text().splitlines()]


def main(archive):
    FOLDER.mkdir()
    os.chdir(FOLDER)
    runs.write_pairs(FOLDER, demo.generate("demo:valid"))
    prepare = [sys.executable, "-m", "raynmt", "prepare", "demo", *commands.flags(KEYS), "--out", "corpus"]
    subprocess.run(prepare, check=True)

    commands.await_step(process := commands.start("run", KEYS | RUN), "run", 25)
    process.send_signal(signal.SIGINT)
    assert commands.finish(process)[0] == 130
    shutil.copytree("run/model", "model")

    process = commands.start("sweep", KEYS | SWEEP, "sweep")
    commands.wait_until((FOLDER / "sweep/trials/wide-seed1/run.json").exists, seconds=900)
    commands.kill_family(process)

    kept = shutil.copytree(FOLDER, f"{FOLDER}-kept", ignore=shutil.ignore_patterns("mlflow.db*", "mlflow-artifacts"))
    for log in Path(kept).rglob("ray.log"):
        log.write_text("")
    paused_at = len(losses(FOLDER / "run"))
    runs.train("run", KEYS | RUN, pause_at=paused_at + 6)
    runs.train("wide", KEYS | SWEEP["sweep.arms"]["wide"])
    model = raynmt.load("model", precision="float64")
    expected = {
        "keys": {"corpus": runs.SMALL | KEYS, "run": runs.SMALL | KEYS | RUN, "sweep": runs.SMALL | KEYS | SWEEP},
        "paused_at": paused_at,
        "run_losses": losses(FOLDER / "run"),
        "last_trial_losses": losses(FOLDER / "wide"),
        "sources": SOURCES,
        "targets": TARGETS,
        "translations": model.translate(SOURCES),
        "scores": model.score(SOURCES, TARGETS),
    }
    Path(kept, "expected.json").write_text(json.dumps(expected))
    shutil.make_archive(archive, "xztar", kept)


if __name__ == "__main__":
    main(sys.argv[1])
