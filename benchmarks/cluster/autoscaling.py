"""`ray job submit` trains and sweeps under Ray's real autoscaler, whose nodes are processes on this machine."""

import json
import shutil
import threading
import time
from pathlib import Path

import psutil
import yaml

from benchmarks.common import arguments, saved
from tests.support import clusters, runs
from tests.support.commands import assert_equal_runs, flags, free_port, wait_until

HEAD_ID = "f" * 51 + "0" * 5
PORT = 6379  # The provider knows no other, and no other name for the head's type.
CLUSTER = {
    "cluster_name": "fake",
    "max_workers": 2,
    "idle_timeout_minutes": 0.3,
    "provider": {
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "head_node_id": HEAD_ID,
        **dict.fromkeys(["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True),
        "launch_multiple": True,
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {"resources": {"CPU": 1, "object_store_memory": 2 * 10**8}, "node_config": {}, "max_workers": 2},
    },
    "auth": {},
    "file_mounts": {},
    **{
        key: [] for key in ("initialization_commands", "setup_commands", "head_setup_commands", "worker_setup_commands")
    },
    **{key: [] for key in ("head_start_ray_commands", "worker_start_ray_commands", "cluster_synced_files")},
}


def workers_of(head: psutil.Process) -> int:
    """Each node has one raylet, and one of them is the head's."""
    names = [child.info["name"] for child in psutil.process_iter(["name"]) if head in child.parents()]
    return names.count("raylet") - 1


def measure(out: Path) -> dict[str, object]:
    work = out / "work"
    shutil.rmtree(work, ignore_errors=True)
    environment = clusters.private_environment(work) | {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1"}
    identity = dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], HEAD_ID)
    (work / "cluster.yaml").write_text(yaml.safe_dump(CLUSTER))
    port, agent = free_port(), free_port()
    keys = {"train.max_steps": 100, "train.checkpoint_every": 50}
    options = [f"--port={PORT}", f"--dashboard-port={port}", f"--dashboard-agent-listen-port={agent}", "--num-cpus=0"]
    options += ["--head", f"--autoscaling-config={work / 'cluster.yaml'}"]
    with clusters.node(environment | identity, work / "head.log", agent, *options) as head:
        began, history = time.monotonic(), [[0, workers_of(head)]]

        def watch() -> None:
            while head.is_running():
                if (count := workers_of(head)) != history[-1][1]:
                    history.append([round(time.monotonic() - began), count])
                time.sleep(1)

        def run_job(name: str, overrides: dict[str, object]) -> str:
            command = [clusters.ROOT / f"jobs/{name}.py", "demo", *flags(keys | overrides), "--out", work / name]
            # These nodes share one folder for the job's files, and each new node replaces it. So run in another.
            done = clusters.submit(environment, port, *command, wrapper=("env", f"--chdir={work}"))
            if done.returncode:
                raise RuntimeError(done.stdout + done.stderr)
            wait_until(lambda: history[-1][1] == 0)
            return done.stdout

        threading.Thread(target=watch, daemon=True).start()
        output = run_job("train", {"parallel.replicas": 2})
        assert_equal_runs(work / "train", runs.train(work / "plain", keys)[0])
        found = {"train": {"seconds_and_workers": list(history), "output": output.splitlines()}}
        del history[:-1]
        run_job("sweep", {"sweep.trials": 2, "sweep.concurrency": 2})
        trials = json.loads((work / "sweep/summary.json").read_text())["trials"]
        return found | {"sweep": {"seconds_and_workers": list(history), "trials": trials}}


def main() -> None:
    out = arguments(__doc__, data=False).parse_args().out
    print(json.dumps(saved(out / "autoscaling.json", lambda: measure(out)), indent=1))


if __name__ == "__main__":
    main()
