import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.support import runs
from tests.support.dirty import dirty_keys

os.environ.update(RAY_USAGE_STATS_ENABLED="0", MLFLOW_DISABLE_TELEMETRY="true", HF_HUB_OFFLINE="1")
os.environ.update(AWS_EC2_METADATA_DISABLED="true", RAY_ADDRESS="local")
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ.pop("RAYNMT_SPOT_METADATA_URL", None)
# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
torch.set_num_threads(1)
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_ray_folder():
    """So that no test finds the head that a test in another process has started. Ray's sockets need a short path."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        os.environ["RAY_TMPDIR"] = folder
        yield


@pytest.fixture(autouse=True)
def own_environment():
    """Calls such as `mlflow.set_tracking_uri` set variables and a global, which later tests would inherit.

    So do calls that choose the number of threads. Two threads on a busy machine are many times slower than one.
    """
    torch.set_num_threads(1)
    with mock.patch.dict(os.environ):
        yield
        if mlflow := sys.modules.get("mlflow"):
            mlflow.set_tracking_uri(None)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """The demo's text, prepared."""
    return runs.prepare(tmp_path_factory.mktemp("corpus"), {})


@pytest.fixture(scope="session")
def prepared(corpus):
    return {"data.prepared": str(corpus.folder)}


@pytest.fixture(scope="session")
def dirty_corpus(tmp_path_factory):
    """The pairs of `tests/support/dirty.py`, prepared."""
    folder = tmp_path_factory.mktemp("dirty")
    return runs.prepare(folder / "corpus", dirty_keys(folder))


def _trained(folder, overrides):
    keys = {"model.width": 32, "model.inner": 64, "train.precision": "float32", "train.checkpoint_every": None}
    keys |= {"train.max_steps": 120, "train.batch_tokens": 300, "train.learning_rate": 0.015, "decode.beam": 3}
    return str(runs.train(folder, keys | {"curriculum.competence": "none"} | overrides)[0].folder)


@pytest.fixture(scope="session")
def transformer(tmp_path_factory, prepared):
    """A run folder whose model has learnt much of the demo's grammar."""
    return _trained(tmp_path_factory.mktemp("transformer"), prepared)


@pytest.fixture(scope="session")
def lstm(tmp_path_factory, prepared):
    return _trained(tmp_path_factory.mktemp("lstm"), prepared | {"model.arch": "lstm", "model.reverse_source": True})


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
