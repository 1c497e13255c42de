"""Things going wrong on a real cluster of this machine's processes. It needs Linux, and root for two of the cases."""

import contextlib
import functools
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.common import arguments, saved
from raynmt.storage.location import Location
from raynmt.training.run_folder import RunFolder
from tests.support import clusters, runs
from tests.support.clusters import actors_of, await_restart
from tests.support.commands import await_step, finish, start, wait_until

STEPS, SAVE_EVERY = 300, 10
KEYS = {"parallel.stages": 2, "parallel.softmax_shards": 1, "model.dropout": 0.1, "train.precision": "float32"}
KEYS |= {"train.max_steps": STEPS, "train.checkpoint_every": SAVE_EVERY, "data.test": None}
VICTIMS = ("stage", "softmax shard", "node", "driver", "writer of a checkpoint")
Overrides = dict[str, object]
Findings = dict[str, object]


def steps_of(run: Path) -> int:
    return len(RunFolder(Location.of(run)).metric_rows())


def checkpoint_of(run: Path) -> int:
    return RunFolder(Location.of(run)).newest_checkpoint()


class Failures:
    """The head has no CPUs, so every actor lives on a node that can be taken away."""

    def __init__(self, out: Path, joining: dict[str, str], nodes: contextlib.ExitStack) -> None:
        self.out, self.joining, self.nodes = out, joining, nodes
        self.hosts = (f"127.0.0.{number}" for number in range(3, 255))
        self.keys = KEYS | {"data.prepared": str(runs.prepare(out / "corpus", KEYS).folder)}
        runs.train(out / "undisturbed", self.keys)
        self.add_node()

    def add_node(self, wrapper: tuple[str, ...] = ()) -> None:
        host = next(self.hosts)
        self.nodes.enter_context(clusters.worker(self.joining, self.out / "nodes.log", 2, host, wrapper))

    def start(self, run: Path, keys: Overrides | None = None) -> psutil.Popen:
        return start(run, self.keys | (keys or {}), env=self.joining)

    def start_new_run(self, name: str, keys: Overrides | None = None) -> tuple[Path, psutil.Popen]:
        run = self.out / name
        shutil.rmtree(run, ignore_errors=True)
        process = self.start(run, keys)
        await_step(process, run, 2 * SAVE_EVERY + 5)
        return run, process

    def compare_with_undisturbed(self, run: Path, process: psutil.Popen) -> Findings:
        """Let the run end, and compare it bit for bit."""
        code, _, errors = finish(process)
        if code:
            raise RuntimeError(errors)
        both = [RunFolder(Location.of(each)) for each in (run, self.out / "undisturbed")]
        return {
            "same_weights": len({(each.model / "model.safetensors").read_bytes() for each in both}) == 1,
            "same_losses": len({tuple(row.loss for row in each.metric_rows()) for each in both}) == 1,
            "resumed_from": json.loads((run / "summary.json").read_text())["resumed_from"],
        }

    def await_failure(self, run: Path, process: psutil.Popen) -> Findings:
        """How a run that cannot go on ends."""
        began, pids = time.monotonic(), [actor["pid"] for actor in actors_of(run)]
        code, _, errors = finish(process)
        ended = {"code": code, "message": errors.splitlines()[-1], "seconds": round(time.monotonic() - began)}
        wait_until(lambda: not any(map(psutil.pid_exists, pids)), 30)
        return ended | {"steps": steps_of(run), "checkpoint": checkpoint_of(run)}

    def _kill_writer(self, run: Path, leader: int) -> None:
        """Kill the leader between the first file of a checkpoint and its manifest."""

        def half_written() -> bool:
            newest = max((run / "checkpoints").iterdir(), default=None)
            return newest is not None and not (newest / "manifest.json").exists()

        while True:
            if half_written():
                os.kill(leader, signal.SIGSTOP)
                time.sleep(0.05)
                if half_written():
                    os.kill(leader, signal.SIGKILL)
                    return
                os.kill(leader, signal.SIGCONT)
            time.sleep(0.001)

    def kills(self, seed: int) -> Findings:
        """One run, and each kind of victim once, in a random order and at random moments."""
        rng = random.Random(seed)
        run, process = self.start_new_run(f"kills-{seed}")
        kills = []
        for victim in rng.sample(VICTIMS, len(VICTIMS)):
            await_step(process, run, steps_of(run) + rng.randrange(3, 25))
            time.sleep(rng.uniform(0, 0.05))
            actors, step = actors_of(run), steps_of(run)
            if victim == "node":
                self.nodes.close()
                self.add_node()
            elif victim == "driver":
                process.kill()
                process.wait()
                process = self.start(run)
            elif victim == "writer of a checkpoint":
                self._kill_writer(run, actors[0]["pid"])
            else:
                rank = rng.randrange(2) if victim == "stage" else 2
                os.kill(actors[rank]["pid"], signal.SIGKILL)
            began = time.monotonic()
            await_restart(process, run, actors)
            kills.append({"victim": victim, "step": step, "seconds_to_restart": round(time.monotonic() - began)})
        return {"kills": kills, **self.compare_with_undisturbed(run, process)}

    def drain(self) -> Findings:
        run, process = self.start_new_run("drain", {"train.checkpoint_every": None})
        actors = actors_of(run)
        os.kill(actors[0]["pid"], signal.SIGSTOP)  # Hold the run still while the command starts.
        clusters.drain(self.joining, actors[0]["node"])
        os.kill(actors[0]["pid"], signal.SIGCONT)
        wait_until(lambda: checkpoint_of(run) and not psutil.pid_exists(actors[0]["pid"]))
        trained = steps_of(run)
        self.nodes.close()
        self.add_node()
        return {"steps_at_notice": trained, **self.compare_with_undisturbed(run, process)}

    def one_after_another(self) -> Findings:
        """One run hangs, fills its disk and has a checkpoint truncated."""
        with self._small_disk() as disk:
            run, process = self.start_new_run(f"{disk.name}/run", {"parallel.timeout_minutes": 0.25})
            os.kill(actors_of(run)[1]["pid"], signal.SIGSTOP)
            found = {"hang": self.await_failure(run, process)}

            process = self._resume(run)
            with contextlib.suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
                while True:
                    filler.write(bytes(2**20))
            found["full_disk"] = self.await_failure(run, process)
            (disk / "filler").unlink()

            found["truncated"] = checkpoint_of(run)
            os.truncate(run / f"checkpoints/step-{found['truncated']:09}/rank-0.safetensors", 1000)
            return found | self.compare_with_undisturbed(run, self.start(run))

    def memory(self) -> Findings:
        run, process = self.start_new_run("memory", {"train.batch_tokens": 4000, "model.inner": 8192})
        stage = psutil.Process(actors_of(run)[1]["pid"])
        stage.rlimit(resource.RLIMIT_DATA, (2**20, 2**20))
        return self.await_failure(run, process)

    def _resume(self, run: Path) -> psutil.Popen:
        process = self.start(run)
        await_step(process, run, steps_of(run) + 2 * SAVE_EVERY)
        return process

    @contextlib.contextmanager
    def _small_disk(self) -> Iterator[Path]:
        disk = self.out / "disk"
        disk.mkdir(exist_ok=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk], check=True)
        try:
            yield disk
        finally:
            subprocess.run(["umount", "--lazy", disk], check=True)

    def unshared_folder(self) -> Findings:
        """The node sees an empty disk of its own at the run's path."""
        private = self.out / "private"
        private.mkdir(exist_ok=True)
        self.nodes.close()
        self.add_node(("unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', str(private)))
        code, _, errors = finish(self.start(private / "run"))
        return {"code": code, "message": errors.splitlines()[-1]}


def main() -> None:
    out = arguments(__doc__, data=False).parse_args().out
    environment = clusters.private_environment(out / "home") | {"RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "1"}
    with clusters.head(environment, out / "head.log", cpus=0) as joining, contextlib.ExitStack() as nodes:
        failures = Failures(out, joining, nodes)
        cases = {case.__name__: case for case in (failures.one_after_another, failures.memory, failures.drain)}
        cases |= {f"kills-{seed}": functools.partial(failures.kills, seed) for seed in range(4)}
        cases["unshared_folder"] = failures.unshared_folder  # Last, since it leaves a node with a disk of its own.
        for name, case in cases.items():
            print(name, json.dumps(saved(out / "results" / f"{name}.json", case)), flush=True)


if __name__ == "__main__":
    main()
