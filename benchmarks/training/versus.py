"""raynmt's commands against eole and Marian, in one sitting on an idle machine."""

import json
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

import raynmt
from benchmarks.common import RAYNMT, arguments, europarl_with_held_out, flags, multi30k, saved
from benchmarks.training import peers
from benchmarks.training.auto import train
from raynmt.config.loading import load_config
from raynmt.data.corpus import PreparedCorpus
from raynmt.storage.location import Location
from raynmt.training.run_folder import RunFolder
from tests.support.commands import await_step

WIDE = {"vocab.size": 8000, "model.width": 256}
WORKLOADS = {
    "A": WIDE | {"model.encoder_layers": 3, "model.decoder_layers": 3, "model.inner": 1024},
    "B": WIDE | {"model.arch": "lstm", "model.encoder_layers": 2, "model.decoder_layers": 2},
}
LAYOUTS = {"replicas": {"parallel.replicas": 2}, "stages": {"parallel.stages": 2}}
TIMED = {"train.optimizer": "adam", "train.learning_rate": 0.001, "curriculum.competence": "none", "decode.beam": 1}
TIMED |= {"train.max_steps": 81, "train.max_minutes": None, "train.log_every": 1}
TIMED |= {"train.batch_tokens": 2048, "train.batch_by_length": True, "model.dropout": 0.1}  # As the peers batch.
# Minutes. The learning rate's schedule spans the run, so each rung is a new run.
LADDER = (0.5, 1, 1.5, 2, 3, 4, 6, 10)
Result = TypeVar("Result")


@dataclass(frozen=True)
class Contest:
    data: Path
    out: Path
    programs: Path

    def corpus(self, name: str) -> dict[str, object]:
        return europarl_with_held_out(self.data, self.out) if name == "europarl" else multi30k(self.data, name)

    def peers_for(self, name: str, keys: dict[str, object]) -> peers.Peers:
        raynmt.prepare("tiny", keys | {"curriculum.competence": "none"}, out=self.out / name / "corpus")
        corpus = PreparedCorpus.open(Location.of(self.out / name / "corpus"))
        return peers.Peers(self.programs, self.out / name / "peers", corpus, load_config("tiny", keys).model)

    def on_workload(self, workload: str) -> tuple[peers.Peers, dict[str, object]]:
        """The peers, and raynmt's keys for the same corpus. Validation is not timed, so it has one sentence."""
        (valid := self.out / "valid.tsv").write_text("A dog runs.\tUn chien court.\n")
        keys = self.corpus("fr") | {"data.valid": str(valid), "data.test": None} | WORKLOADS[workload]
        others = self.peers_for(workload, keys)
        return others, WORKLOADS[workload] | TIMED | {"data.prepared": str(others.corpus.folder)}

    def run(self, name: str, keys: dict[str, object]) -> tuple[float, Path]:
        """The seconds from the command to the first step, and the run's folder."""
        shutil.rmtree(run := self.out / "runs" / name, ignore_errors=True)
        began = time.monotonic()
        process = psutil.Popen([*RAYNMT, "train", "tiny", *flags(keys), "--out", run], stderr=subprocess.PIPE)
        await_step(process, run, 1)
        waited = time.monotonic() - began
        errors = process.communicate()[1]
        assert not process.returncode, errors
        return waited, run

    def timed(self, name: str, keys: dict[str, object]) -> dict[str, float]:
        _, run = self.run(name, keys)
        rows = RunFolder(Location.of(run)).metric_rows()
        first, last = rows[19], rows[-2]  # The first steps warm up, and the last one validates.
        return {
            "tokens_per_second": (last.tokens - first.tokens) / (last.seconds - first.seconds),
            "actors": json.loads((run / "summary.json").read_text())["actors"],
        }

    def training(self, workload: str) -> dict[str, object]:
        others, keys = self.on_workload(workload)
        found = {"eole": others.train_eole(120, peers.EoleSettings()), "raynmt": self.timed(workload, keys)}
        if workload == "A":  # Marian has no LSTM without attention.
            found |= {name: self.timed(name, keys | layout) for name, layout in LAYOUTS.items()}
            found["marian"] = others.train_marian(60)
        return found

    def start_up(self) -> dict[str, float]:
        """The median of three starts from the raw text, with `tiny` as it is."""
        keys = self.corpus("fr") | {"train.max_steps": 2, "train.log_every": 1, "decode.beam": 1}
        return {
            name: statistics.median(self.run("start-up", keys | layout)[0] for _ in range(3))
            for name, layout in ({"one actor": {}} | LAYOUTS).items()
        }

    def eole_after(self, name: str, minutes: float) -> dict[str, float]:
        """eole's learning rate decays over a number of steps, which a probe finds. The probe's time is not counted."""
        others = self.peers_for(name, self.corpus(name))
        found = others.train_eole(others.eole_steps_in(minutes, peers.TUNED), peers.TUNED)
        return found | {f"{part}_bleu": others.eole_bleu(part) for part in ("valid", "test")}

    def raynmt_after(self, name: str, minutes: float) -> dict[str, object]:
        """The command has no test set to translate, as eole's has none."""
        keys = self.corpus(name) | {"train.max_minutes": minutes, "data.test": None}
        return train("auto", keys, self.out / "runs" / f"{name}-{minutes:g}")

    def race(self, name: str, minutes: float, ladder: Sequence[float]) -> None:
        """Ever longer runs of raynmt, up to the first that reaches what eole has after so many `minutes`."""
        goal = self.once(self.eole_after, name, minutes)["valid_bleu"]
        for rung in ladder:
            if self.once(self.raynmt_after, name, rung)["valid_bleu"] >= goal:
                return

    def once(self, measure: Callable[..., Result], *arguments: str | float) -> Result:
        """Call one of the methods above, unless its result for these arguments is saved."""
        name = "-".join([measure.__name__, *(each if isinstance(each, str) else f"{each:g}" for each in arguments)])
        found = saved(self.out / f"{name}.json", lambda: measure(*arguments))
        print(name, json.dumps(found), flush=True)
        return found


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="the bin folder of their environment")
    parser.add_argument("--minutes", type=float, default=10, help="eole's, on each of fr, de and europarl")
    parser.add_argument("--rung", type=float, action="append", help="raynmt's minutes, in place of the whole ladder")
    parser.add_argument("parts", nargs="*", default=["A", "B", "start-up", "fr", "de", "europarl"])
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    contest = Contest(options.data, options.out, options.peers.absolute())
    for part in options.parts:
        if part in WORKLOADS:
            contest.once(contest.training, part)
        elif part == "start-up":
            contest.once(contest.start_up)
        else:
            contest.race(part, options.minutes, options.rung or LADDER)


if __name__ == "__main__":
    main()
