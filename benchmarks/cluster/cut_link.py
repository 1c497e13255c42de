"""How long a run of two replicas on two hosts stands still when one host's link is cut. It needs Linux and root."""

import json
import os
import shutil
import time
from pathlib import Path

from benchmarks.common import arguments, saved
from tests.support import clusters, network_namespaces, runs
from tests.support.commands import await_line, await_step, kill_process_tree, start

KEYS = {"parallel.replicas": "auto", "parallel.max_replicas": 2, "train.max_steps": 10**6}
KEYS |= {"train.checkpoint_every": 10, "train.validate_every": None, "train.precision": "float32"}


def measure(work: Path, settings: dict[str, str]) -> dict[str, object]:
    """Seconds from the cut until the command says so, and until it has trained a step on the host that is left."""
    shutil.rmtree(work, ignore_errors=True)
    environment, run = clusters.private_environment(work / "home") | settings, work / "run"
    keys = KEYS | {"data.prepared": str(runs.prepare(work / "corpus", {}).folder)}
    with network_namespaces.two_hosts(environment, work) as (head, worker, joining):
        process = start(run, keys, env=joining, wrapper=head.wrapper)
        try:
            await_step(process, run, 15)
            before = clusters.actors_of(run)
            network_namespaces.cut_link(worker)
            cut_at = time.monotonic()
            await_line(process, "An actor was lost")
            noticed_at = time.monotonic()
            clusters.await_restart(process, run, before)
            await_step(process, run, len((run / "metrics.jsonl").read_bytes().splitlines()) + 1)
            return {
                "seconds_to_notice": round(noticed_at - cut_at),
                "seconds_to_train_again": round(time.monotonic() - cut_at),
                "replicas": [len(before), len(clusters.actors_of(run))],
                "load_average": round(os.getloadavg()[0], 1),
            }
        finally:
            kill_process_tree(process)


def main() -> None:
    cases = {"cluster.yaml": network_namespaces.health_check_settings(), "ray-defaults": {}}
    parser = arguments(__doc__, data=False)
    parser.add_argument("--settings", nargs="+", choices=cases, default=list(cases), help="of the head's health check")
    options = parser.parse_args()
    if reason := network_namespaces.missing_requirement():
        parser.error(reason)
    for name in options.settings:
        result = saved(options.out / f"cut-link-{name}.json", lambda n=name: measure(options.out / "work", cases[n]))
        print(name, json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
