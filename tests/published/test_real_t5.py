"""The real t5-small. RAYNMT_TEST_T5 may name a folder that holds it, for a machine without a network."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import raynmt
from tests.published import agreement
from tests.published.peers import Transformers

SOURCES = ["The house is wonderful.", "Wash your hands often, and stay at home if you are ill."]
TARGETS = ["La maison est merveilleuse.", "Lavez-vous souvent les mains, et restez chez vous si vous êtes malade."]
DOWNLOAD = """from huggingface_hub import snapshot_download
print(snapshot_download("google-t5/t5-small", allow_patterns=["*.json", "*.model", "*.md", "model.safetensors"]))"""


@pytest.fixture(scope="module")
def t5_small():
    if folder := os.environ.get("RAYNMT_TEST_T5"):
        return Path(folder)
    online = os.environ | {"HF_HUB_OFFLINE": "0"}  # The tests' own process is kept offline.
    result = subprocess.run([sys.executable, "-c", DOWNLOAD], env=online, capture_output=True, text=True)
    if result.returncode:
        pytest.skip(f"Cannot download t5-small, and RAYNMT_TEST_T5 is not set: {result.stderr.splitlines()[-1][:200]}")
    return Path(result.stdout.strip())


def test_t5_small_is_the_same_model_as_in_transformers(t5_small, tmp_path):
    assert raynmt.import_model(t5_small, out=tmp_path / "model", target_lang="fr")["license"] == "apache-2.0"
    peer = Transformers(t5_small, "translate English to French: ")
    agreement.assert_same_ids(tmp_path / "model", peer)
    agreement.assert_same_scores(tmp_path / "model", peer, SOURCES, TARGETS)
    ours = raynmt.translate(tmp_path / "model", SOURCES, beam=1, device="cpu", raw=True)
    assert ours == peer.decode(peer.greedy(SOURCES, max_new_tokens=60))
    assert ours[0] == TARGETS[0]
