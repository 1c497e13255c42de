"""Runs on a language model and with LoRA, through the real loop: what they store, and the model that they hand back."""

import shutil

import pytest
import safetensors.torch
import torch

import raynmt
from raynmt.commands.config import load_resolved
from raynmt.errors import InputError
from raynmt.model_io.model_folder import ModelFolder
from raynmt.storage.ownership import MODEL_FILES
from raynmt.training.planning.finetune import devices_here
from raynmt.training.sweeps.checks import check_effects
from raynmt.training.sweeps.trials import search_space
from tests.model_io import families
from tests.support import runs
from tests.support.language_models import imported_language_model

SHORT = {"train.max_steps": 4, "train.batch_tokens": 60, "train.precision": "float64", "train.log_every": 1}
SHORT |= {"train.best_by": "perplexity", "train.learning_rate": 0.01, "train.validate_every": 2, "decode.beam": 1}
SHORT |= {"train.valid_pairs": 2, "lora.rank": 2, "quality.scorer": "none"}
PAIRS = [
    (" ".join(source.split()[:2]), " ".join(target.split()[:2]))
    for source, target in zip(families.text(families.ENGLISH, 44), families.text(families.FRENCH, 44), strict=True)
]
VALID = [(f"{word} 1", f"{word} 2") for word in "abcd"]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return imported_language_model("gemma3", tmp_path_factory.mktemp("base"), dtype=torch.bfloat16)


@pytest.fixture(scope="module")
def keys(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    sets = {"train": PAIRS, "valid": VALID}
    text = {f"data.{name}": runs.write_pairs(folder, pairs, name, ("src", "tgt")) for name, pairs in sets.items()}
    return SHORT | text | {"train.init_from": base}


def finetune(folder, keys, pause_at=None):
    return runs.train_with(
        load_resolved("finetune", keys, folder, find_devices=devices_here), folder, pause_at, "finetune"
    )


@pytest.fixture(scope="module")
def tuned(keys, tmp_path_factory):
    return finetune(tmp_path_factory.mktemp("tuned") / "run", keys)


def tensors(file):
    return safetensors.torch.load_file(str(file))


def perplexity(folder, **options):
    translator = raynmt.load(str(folder), device="cpu", **options)
    sources, references = map(list, zip(*VALID[::2], strict=True))
    log_probability = sum(translator.score(sources, references))
    return torch.tensor(-log_probability / sum(translator.target_tokens(references)), dtype=torch.float64).exp().item()


@pytest.mark.parametrize("rank", [0, 2])
def test_a_run_resumes_on_another_layout_as_if_it_had_never_stopped(keys, tuned, tmp_path, rank):
    keys = keys | {"lora.rank": rank}
    alone, summary = tuned if rank else finetune(tmp_path / "alone", keys)
    finetune(tmp_path / "moved", keys | {"parallel.stages": 2, "parallel.softmax_shards": 1}, pause_at=3)
    moved, _ = finetune(tmp_path / "moved", keys | {"parallel.stages": 1, "parallel.softmax_shards": 0})
    assert summary["valid_perplexity"] < summary["initial"]["valid_perplexity"]
    for name in ModelFolder.open(alone.model).weight_file_names:
        torch.testing.assert_close(tensors(moved.model / name), tensors(alone.model / name), rtol=0, atol=1e-8)


def test_the_base_is_in_no_checkpoint_and_in_the_model_as_it_was_published(base, tuned):
    run, _ = tuned
    stored = tensors(run.checkpoints.folder(4) / "rank-0.safetensors")
    assert stored and all(".lora." in name for name in stored)
    assert {name.partition("/")[0] for name in stored} == {"weights", "adam_mean", "adam_square"}
    published, kept = tensors(base / "model.safetensors"), tensors(run.model / "model.safetensors")
    torch.testing.assert_close(kept, published, rtol=0, atol=0, check_dtype=False)
    assert {each.dtype for each in kept.values() if each.dim() == 2} == {torch.bfloat16}
    assert all(MODEL_FILES.fullmatch(file.name) for file in run.model.children())  # MLflow's hash covers those.


def test_the_base_is_written_once_and_the_run_notices_if_it_changes_or_goes(base, keys, tmp_path):
    own_base, folder = shutil.copytree(base, tmp_path / "base"), tmp_path / "run"
    keys = keys | {"train.init_from": own_base, "train.optimizer": "muon"}
    finetune(folder, keys, pause_at=1)
    files = [folder / "model" / name for name in ("model.safetensors", "adapter.safetensors")]
    before = [file.stat().st_mtime_ns for file in files]

    weights = own_base / "model.safetensors"
    content = weights.read_bytes()
    weights.write_bytes(content[:-2] + bytes([content[-2] ^ 1]) + content[-1:])
    with pytest.raises(InputError, match="have changed since"):
        finetune(folder, keys)
    weights.write_bytes(content)
    _, summary = finetune(folder, keys)
    assert [file.stat().st_mtime_ns == then for file, then in zip(files, before, strict=True)] == [True, False]

    shutil.rmtree(own_base)
    with pytest.raises(InputError, match="base does not exist"):
        finetune(folder, keys | {"train.max_steps": 6})
    assert perplexity(folder, precision="float64") == pytest.approx(summary["valid_perplexity"], rel=1e-9)


def test_a_lost_model_is_restored_with_its_base(keys, tmp_path):
    run, summary = finetune(tmp_path / "run", keys)
    (tmp_path / "run/model/adapter.safetensors").unlink()
    with pytest.raises(InputError, match=r"adapter\.safetensors is missing"):
        raynmt.load(tmp_path / "run")
    (tmp_path / "run/model/model.safetensors").unlink()
    finetune(tmp_path / "run", keys)
    assert perplexity(run.model, precision="float64") == pytest.approx(summary["valid_perplexity"], rel=1e-9)


def test_an_update_is_merged_in_float32_and_kept_apart_in_bfloat16(tuned):
    folder, cpu = ModelFolder.open(tuned[0].model), torch.device("cpu")
    merged, apart = folder.load(cpu, torch.float32), folder.load(cpu, torch.float32, torch.bfloat16)
    assert merged.spec.lora is None and apart.spec.lora == folder.lora
    x, layers = torch.randn(5, 16), [model.decoder["1"].attention.query_key_value for model in (merged, apart)]
    with torch.no_grad():
        torch.testing.assert_close(layers[0](x), layers[1](x))
        assert not torch.allclose(layers[0].weight, layers[1].weight.float(), atol=1e-3)
    with folder.open_weights() as weights:  # These rows end among the keys'.
        rows = weights["decoder.1.attention.query_key_value.weight"][3:][17:27].read()
    torch.testing.assert_close(rows.float(), layers[0].weight[20:30].detach())


@pytest.mark.parametrize("lora", [{"lora.rank": 0}, {"lora.rank": 3, "lora.alpha": 5}], ids=["merged", "wider"])
def test_a_tuned_model_is_tuned_again_from_where_it_is(keys, tuned, tmp_path, lora):
    run, summary = tuned
    _, again = finetune(tmp_path / "again", keys | lora | {"train.init_from": str(run.model), "train.max_steps": 1})
    assert again["initial"]["valid_perplexity"] == pytest.approx(summary["valid_perplexity"], rel=1e-9)


def test_validation_keeps_to_its_sample_wherever_it_is_read(tuned):
    run, _ = tuned
    assert run.open_corpus().text("valid") == (["a 1", "c 1"], ["a 2", "c 2"])
    assert len(run.translations("valid")) == 2


def test_raynmts_own_transformer_takes_lora_and_its_lstm_does_not(corpus, tmp_path):
    own = {"data.prepared": str(corpus.folder), "train.max_steps": 1}
    transformer, lstm = (runs.train(tmp_path / arch, own | {"model.arch": arch})[0] for arch in ("transformer", "lstm"))
    keys = SHORT | {"data.prepared": str(corpus.folder), "train.freeze": ["encoder"]}
    del keys["quality.scorer"]
    run, summary = finetune(tmp_path / "run", keys | {"train.init_from": str(transformer.model)})
    assert summary["valid_perplexity"] < summary["initial"]["valid_perplexity"]
    for name, factors in ModelFolder.open(run.model).read_factors().items():
        assert all(each.b.any() == name.startswith("decoder") for each in factors)
    with pytest.raises(InputError, match="is an LSTM"):
        load_resolved("finetune", keys | {"train.init_from": str(lstm.model)})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lora.rank": 17}, "above the model's width"),
        ({"lora.targets": ["q_proj"]}, "'query', 'key'"),
        ({"lora.rank": 0, "lora.dropout": 0.1}, "no effect, since lora.rank is 0"),
        ({"curriculum.competence": "norm"}, "which LoRA freezes"),
        ({"train.guided_alignment": 0.1}, "no cross-attention"),
        ({"train.init_from": None}, "needs a model to start from"),
    ],
)
def test_what_cannot_work_is_refused_early(keys, changes, message):
    with pytest.raises(InputError, match=message):
        load_resolved("finetune", keys | changes)


def test_an_adapter_cannot_shrink(keys, tuned):
    with pytest.raises(InputError, match="at least its rank, 2"):
        load_resolved("finetune", keys | {"train.init_from": str(tuned[0].model), "lora.rank": 1})


def test_a_resumed_run_keeps_what_finetune_chose(keys, tmp_path, caplog):
    keys = {key: value for key, value in keys.items() if key not in ("lora.rank", "train.batch_tokens")}
    caplog.set_level("INFO")
    run, _ = finetune(tmp_path / "run", keys, pause_at=1)
    assert "Training LoRA of rank 16, since it is quicker" in caplog.text
    stored = run.config()
    assert (stored.lora.rank, stored.model.dropout, stored.train.batch_tokens) == (16, 0, 128)

    def refuse(parallel):
        raise AssertionError("It chose again.")

    assert load_resolved("finetune", keys, tmp_path / "run", find_devices=refuse) == stored


def test_a_search_under_lora_leaves_out_the_competence_that_needs_a_trained_embedding(keys):
    config = load_resolved("finetune", keys)
    assert "norm" not in search_space(config)["curriculum.competence"]
    check_effects(load_resolved("finetune", keys | {"sweep.space": {"lora.rank": [2, 4], "lora.alpha": [4, 8]}}))


def test_a_sampled_softmax_is_refused_where_it_would_be_ignored(keys, tmp_path):
    sampled = keys | {"train.sampled_softmax": 10}
    load_resolved("finetune", sampled)
    with pytest.raises(InputError, match="capped logits"):
        load_resolved("finetune", sampled | {"train.init_from": imported_language_model("gemma2", tmp_path)})
