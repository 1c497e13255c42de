"""Settings and fixtures for all tests. `support/scheduling.py` decides which process runs a test, and when."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import torch
from filelock import FileLock
from hypothesis import HealthCheck, settings

from raynmt.data.corpus import PreparedCorpus
from raynmt.storage.location import Location
from tests.support import noisy_pairs, runs

pytest_plugins = ["tests.support.scheduling"]

os.environ.update(RAY_USAGE_STATS_ENABLED="0", MLFLOW_DISABLE_TELEMETRY="true", HF_HUB_OFFLINE="1")
os.environ.update(AWS_EC2_METADATA_DISABLED="true", RAY_ADDRESS="local")
# For xdist's workers and the commands. A thread that spins while it waits takes the core from another test.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", OPENBLAS_NUM_THREADS="1")
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ.pop("RAYNMT_SPOT_METADATA_URL", None)
# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
torch.set_num_threads(1)
# Preparing even a tiny corpus writes hundreds of files. No test cuts the power, and the commands' own processes sync.
os.fsync = lambda descriptor: None
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Keep a test from finding the head that a test in another process has started. Ray's sockets need a short path."""
    folder = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    os.environ["RAY_TMPDIR"] = folder.name


@pytest.fixture(autouse=True)
def restored_environment():
    """Calls such as `mlflow.set_tracking_uri` set variables and a global, which later tests would inherit.

    So do calls that choose the number of threads. Two threads on a busy machine are many times slower than one.
    """
    torch.set_num_threads(1)
    with mock.patch.dict(os.environ):
        yield
        if mlflow := sys.modules.get("mlflow"):
            mlflow.set_tracking_uri(None)


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """`built_once(name, build)` calls `build(folder)` in the first of xdist's workers that asks, and returns a copy.

    Each worker has its own copy, so that a test which adds to it cannot disturb a test that runs at the same time.
    """
    own = tmp_path_factory.getbasetemp()
    shared = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "built-once"
    shared.mkdir(exist_ok=True)

    def copy_of(name, build):
        with FileLock(shared / f"{name}.lock"):
            if not (is_built := shared / f"{name}.built").exists():
                shutil.rmtree(shared / name, ignore_errors=True)  # Another worker's attempt may have failed.
                (shared / name).mkdir()
                build(shared / name)
                is_built.touch()
        return shutil.copytree(shared / name, tmp_path_factory.mktemp(name), dirs_exist_ok=True)

    return copy_of


@pytest.fixture(scope="session")
def corpus(built_once):
    """The demo's text, prepared."""
    return PreparedCorpus.open(Location.of(built_once("corpus", lambda folder: runs.prepare(folder, {}))))


@pytest.fixture(scope="session")
def prepared(corpus):
    """The override with which a run trains on `corpus`, and so prepares none of its own."""
    return {"data.prepared": str(corpus.folder)}


@pytest.fixture(scope="session")
def noisy_corpus(built_once):
    """The pairs of `tests/support/noisy_pairs.py`, prepared."""
    folder = built_once("noisy", lambda folder: runs.prepare(folder / "corpus", noisy_pairs.corpus_keys(folder)))
    return PreparedCorpus.open(Location.of(folder / "corpus"))


def _trained(built_once, name, overrides):
    keys = {"model.width": 32, "model.inner": 64, "train.precision": "float32", "train.checkpoint_every": None}
    keys |= {"train.max_steps": 120, "train.batch_tokens": 300, "train.learning_rate": 0.015, "decode.beam": 3}
    return str(
        built_once(name, lambda folder: runs.train(folder, keys | {"curriculum.competence": "none"} | overrides))
    )


@pytest.fixture(scope="session")
def transformer(built_once, prepared):
    """A run folder whose model has learnt much of the demo's grammar. Copy it before you change it."""
    return _trained(built_once, "transformer", prepared)


@pytest.fixture(scope="session")
def lstm(built_once, prepared):
    """The same for an LSTM."""
    return _trained(built_once, "lstm", prepared | {"model.arch": "lstm", "model.reverse_source": True})


@pytest.fixture
def command(capfd):
    """Runs the command line in this process. Returns its exit code, output and errors."""
    from raynmt.cli.main import main

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        return ending.value.code, *capfd.readouterr()

    return run


@pytest.fixture(scope="session")
def t5_small():
    """The real model's files. RAYNMT_TEST_T5 may name a folder that holds them, for a machine without a network."""
    if folder := os.environ.get("RAYNMT_TEST_T5"):
        return Path(folder)
    download = """from huggingface_hub import snapshot_download
print(snapshot_download("google-t5/t5-small", allow_patterns=["*.json", "*.model", "*.md", "model.safetensors"]))"""
    online = os.environ | {"HF_HUB_OFFLINE": "0"}  # The tests' own process is kept offline.
    result = subprocess.run([sys.executable, "-c", download], env=online, capture_output=True, text=True)
    if result.returncode:
        pytest.skip(f"Cannot download t5-small, and RAYNMT_TEST_T5 is not set: {result.stderr.splitlines()[-1][:200]}")
    return Path(result.stdout.strip())
