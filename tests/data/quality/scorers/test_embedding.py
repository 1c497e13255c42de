import importlib.util
import json
import shutil
import string
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

from raynmt.errors import InputError

PAIRS = [("a cat", "un chat"), ("a dog sees a cat", "un chien"), ("a cat", "a cat"), ("a cat " * 5000, "un")]
MODULES = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense"}
needs_extra = pytest.mark.skipif(not importlib.util.find_spec("sentence_transformers"), reason="no `embedding` extra")


def _write_modules(folder, types):
    modules = [{"idx": n, "name": str(n), "path": path, "type": kind} for n, (path, kind) in enumerate(types.items())]
    (folder / "modules.json").write_text(json.dumps(modules))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A random model in the shape of LaBSE: BERT, the first token's state, and a dense layer."""
    transformers = pytest.importorskip("transformers")
    folder = tmp_path_factory.mktemp("embedding")
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
    pieces += [f"##{letter}" for letter in string.ascii_lowercase]
    transformers.BertTokenizer(vocab={piece: n for n, piece in enumerate(pieces)}).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(pieces), initializer_range=1.0, **sizes)
    transformers.BertModel(config).save_pretrained(folder)

    _write_modules(folder, {path: f"sentence_transformers.models.{kind}" for path, kind in MODULES.items()})
    settings = {
        "sentence_bert_config.json": {"max_seq_length": 16},
        "1_Pooling/config.json": {
            "word_embedding_dimension": 8,
            "pooling_mode_cls_token": True,
            "pooling_mode_mean_tokens": False,
        },
        "2_Dense/config.json": {"in_features": 8, "out_features": 4, "activation_function": "torch.nn.Tanh"},
    }
    for name, content in settings.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    dense = {"linear.weight": torch.randn(4, 8) / 3, "linear.bias": torch.randn(4) / 10}
    safetensors.torch.save_file(dense, folder / "2_Dense/model.safetensors")
    return folder


def _keys(model):
    return {"quality.scorer": "embedding", "quality.models": [str(model)]}


@needs_extra
def test_the_score_is_the_cosine_under_the_models_own_pooling(score, model):
    import transformers

    tokenizer, bert = transformers.AutoTokenizer.from_pretrained(model), transformers.AutoModel.from_pretrained(model)
    dense = safetensors.torch.load_file(model / "2_Dense/model.safetensors")

    def vector(text):
        states = bert(**tokenizer(text, truncation=True, max_length=16, return_tensors="pt")).last_hidden_state
        return torch.tanh(dense["linear.weight"] @ states[0, 0] + dense["linear.bias"])

    expected = [torch.cosine_similarity(vector(source), vector(target), dim=0).item() for source, target in PAIRS]
    assert np.ptp(expected) > 1e-3
    assert score(_keys(model), [*PAIRS, ("a", "")]) == pytest.approx([*expected, np.nan], abs=1e-5, nan_ok=True)


@needs_extra
def test_code_pickles_and_damage_are_refused(score, model, tmp_path):
    with_code, with_pickle, damaged = (shutil.copytree(model, tmp_path / name) for name in "abc")
    (with_code / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    _write_modules(with_code, {"": "own.Module"})
    with pytest.raises(InputError, match="code of its own"):
        score(_keys(with_code), PAIRS)
    assert not (tmp_path / "ran").exists()

    (with_pickle / "2_Dense/model.safetensors").rename(with_pickle / "2_Dense/pytorch_model.bin")
    with pytest.raises(InputError, match="a pickle could run code"):
        score(_keys(with_pickle), PAIRS)
    (damaged / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match=r"cannot load .* save the model again"):
        score(_keys(damaged), PAIRS)


@needs_extra
def test_what_is_no_model_is_refused(score, tmp_path):
    (tmp_path / "file").touch()
    causes = {tmp_path: "has no modules.json", tmp_path / "file": "is not a local folder"}
    causes |= {tmp_path / "missing": "neither a folder nor a name on the Hub", "nobody/nothing": "HF_HUB_OFFLINE"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"quality.models: .*{cause}"):
            score(_keys(name), PAIRS)


def test_without_the_extra_the_error_names_it(score, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(InputError, match="`embedding` extra"):
        score({"quality.scorer": "embedding"}, PAIRS)
