"""Whole runs with what large models need. No actor, and no export, may hold all the weights."""

import json

import pytest

import raynmt
from raynmt.data import demo
from raynmt.engine import loss_scale
from raynmt.training.worker import Worker
from tests.support import runs
from tests.support.runs import train, write_pairs
from tests.support.tensor_memory import LiveBytes
from tests.training.test_loop import assert_same_weights, steady

_train_on_rank = runs._train


def train_and_count_bytes(mesh, job, pause_at):
    """Notes by how much a rank's tensors ever exceed those of its engine, outside the steps."""
    execute = Worker.execute
    with LiveBytes() as live, pytest.MonkeyPatch.context() as patch:
        engines = []

        def watched(worker, command):
            engines.append(worker.engine)
            peak, result = live.peak, execute(worker, command)
            if type(command).__name__ == "TrainStep":
                live.peak = peak
            return result

        patch.setattr(Worker, "execute", watched)
        ended = _train_on_rank(mesh, job, pause_at)
    held = sum(tensor.nbytes for slot in engines[0].state().values() for tensor in slot.values())
    held += engines[0].gradients.flat.nbytes
    (job.run.folder.parent / f"extra-{mesh.rank}.json").write_json(live.peak - held)
    return ended


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A run whose weights are far larger than what translating its few sentences needs, and its keys."""
    folder = tmp_path_factory.mktemp("wide")
    pairs = sorted(demo.generate("demo:valid"), key=lambda pair: len(pair[0]))
    keys = {"data.train": write_pairs(folder, pairs[2:]), "data.valid": write_pairs(folder, pairs[:1], "valid")}
    keys |= {"data.test": write_pairs(folder, pairs[1:2], "test"), "vocab.size": 150, "train.max_steps": 1}
    keys |= {"model.width": 64, "model.inner": 1024, "train.precision": "float32", "train.optimizer": "adam"}
    train(folder / "run", keys)
    return folder / "run", keys, (folder / "run/model/model.safetensors").stat().st_size


def test_no_actor_holds_the_whole_model_to_load_validate_save_or_test(wide, tmp_path, monkeypatch):
    parent, keys, model_bytes = wide
    monkeypatch.setattr(runs, "_train", train_and_count_bytes)
    keys = keys | {"train.init_from": parent, "parallel.stages": 2, "train.average_decay": 0.5}
    for steps in (1, 2):
        _, summary = train(tmp_path / "run", keys | {"train.max_steps": steps})
        extras = [json.loads(file.read_text()) for file in tmp_path.glob("extra-*.json")]
        assert len(extras) == 2
        assert 0 < min(extras) <= max(extras) < model_bytes / 3
    assert summary["resumed_from"] == [1] and summary["test_bleu"] is not None


@pytest.mark.parametrize("library", ["transformers", "ctranslate2"])
def test_an_export_holds_one_tensor_at_a_time(wide, tmp_path, library):
    run, _, model_bytes = wide
    with LiveBytes() as live:
        raynmt.export(run, format=library, out=tmp_path / "out")
    # CTranslate2's export also computes a table of positions, in float64.
    assert live.peak < model_bytes * (0.75 if library == "ctranslate2" else 0.25)
    assert sum(file.stat().st_size for file in (tmp_path / "out").iterdir()) > model_bytes


def test_a_sharded_optimizer_is_cut_anew_on_resuming(tmp_path, prepared):
    keys = prepared | {"model.tie": "none", "train.average_decay": 0.9, "train.max_steps": 6}
    whole, _ = train(tmp_path / "whole", keys)
    train(tmp_path / "cut", keys | {"parallel.replicas": 3}, pause_at=3)
    assert len(list(tmp_path.glob("cut/checkpoints/*/rank-*"))) == 3
    cut, _ = train(tmp_path / "cut", keys | {"parallel.replicas": 2, "parallel.softmax_shards": 1})
    assert_same_weights(cut, whole, 1e-8)
    assert cut.translations("test") == whole.translations("test")


def test_a_run_in_float16_resumes_with_its_loss_scale_and_with_activation_checkpointing(
    tmp_path, prepared, monkeypatch, caplog
):
    monkeypatch.setattr(loss_scale, "_GROWTH_INTERVAL", 2)  # So that the scale grows until it overflows.
    keys = prepared | {"train.precision": "float16", "model.dropout": 0.1, "decode.beam": 1}
    whole, _ = train(tmp_path / "whole", keys)
    train(tmp_path / "parts", keys, pause_at=5)
    parts, _ = train(tmp_path / "parts", keys | {"train.activation_checkpointing": True})
    assert steady(parts) == steady(whole)
    assert len(steady(whole)) == 12 and "skipped" not in caplog.text
    scale, same = ((run.checkpoints.folder(12) / "manifest.json").read_json()["loss_scale"] for run in (whole, parts))
    assert scale == same
    assert 2**16 < scale["factor"] < 2 ** (16 + 12 / 2)
