"""A search for eole's best settings in ten minutes on Multi30k En-Fr, judged by validation BLEU.

A probe on the idle machine finds how many steps fit the time. The score depends on those steps and not on the clock,
so the trials themselves may share the machine.
"""

import dataclasses
import json
from pathlib import Path

from benchmarks.common import arguments, saved
from benchmarks.training.peers import EoleSettings
from benchmarks.training.versus import Contest

MINUTES = 10
# Learning rate, warm-up, batch size, dropout and schedule. Each trial differs from an earlier one in one of them.
TRIALS = (
    EoleSettings(0.003, 0.125, 2200, 0.1, "cosine"),
    EoleSettings(0.003, 0.125, 1100, 0.1, "cosine"),
    EoleSettings(0.0015, 0.125, 1100, 0.1, "cosine"),
    EoleSettings(0.003, 0.125, 1100, 0, "cosine"),
    EoleSettings(0.003, 0.3, 1100, 0, "cosine"),
    EoleSettings(0.006, 0.3, 1100, 0, "cosine"),
    EoleSettings(0.0045, 0.3, 1100, 0, "cosine"),
    EoleSettings(0.003, 0.3, 1100, 0, "noam"),
    EoleSettings(0.003, 0.3, 550, 0, "cosine"),
)


def _name(*values: object) -> str:
    return "-".join(map(str, values)) + ".json"


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="the bin folder of their environment")
    parser.add_argument("--probes-only", action="store_true", help="stop after the part that needs an idle machine")
    options = parser.parse_args()
    contest = Contest(options.data, options.out, options.peers.absolute())
    peers = contest.peers_for("fr", contest.corpus("fr"))

    def steps_of(trial: EoleSettings) -> int:
        file = options.out / "probes" / _name(trial.batch_tokens, trial.dropout > 0, trial.bfloat16)
        return saved(file, lambda: peers.eole_steps_in(MINUTES, trial))

    def score(trial: EoleSettings) -> dict[str, object]:
        peers.train_eole(steps_of(trial), trial)
        return dataclasses.asdict(trial) | {"steps": steps_of(trial), "valid_bleu": peers.eole_bleu("valid")}

    print("Steps:", [steps_of(trial) for trial in TRIALS], flush=True)
    for trial in () if options.probes_only else TRIALS:
        file = options.out / "trials" / _name(*dataclasses.astuple(trial))
        print(json.dumps(saved(file, lambda trial=trial: score(trial))), flush=True)


if __name__ == "__main__":
    main()
