"""Importing each family of language models, against transformers."""

import json
import shutil

import pytest
import safetensors.torch
import torch

import raynmt
from raynmt.model_io.model_folder import ModelFolder
from tests.model_io import families
from tests.model_io.language_model_peer import LanguageModelPeer, assert_same_ids, assert_same_scores
from tests.support.language_models import BARE_PROMPT, VARIANTS, WINDOW

EN_FR = {"source_lang": "en", "target_lang": "fr"}
YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256, "beta_fast": 8, "beta_slow": 2}


def with_config(model, folder, change):
    """A copy of the model's published files, in which `change` has edited the config."""
    shutil.copytree(model.parent / "published", folder)
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("chat", [True, False], ids=["chat", "bare"])
@pytest.mark.parametrize("name", VARIANTS)
def test_ids_and_scores_are_those_of_transformers(language_model, name, chat):
    model = language_model(name, chat)
    peer = LanguageModelPeer(model.parent / "published", chat)
    assert_same_ids(model, peer)
    assert_same_scores(model, peer)
    assert len(peer.ids("The cat.")) > WINDOW


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("llama", {"rope_theta": 300.0, "rope_scaling": {"type": "linear", "factor": 2.0}}),
        ("mistral", {"sliding_window": None}),
        ("qwen2", {"rope_theta": 300, "rope_scaling": YARN | {"mscale": 2.0, "mscale_all_dim": 1.0}}),
        ("qwen2", {"use_sliding_window": False, "sliding_window": 3, "rope_scaling": YARN | {"truncate": False}}),
        ("gemma2", {}),
        ("gemma3", {"rope_local_base_freq": 50.0, "rope_scaling": {"rope_type": "linear", "factor": 2.0}}),
        ("hunyuan", {"rope_theta": 300.0, "rope_scaling": {"type": "dynamic", "alpha": 9.0, "factor": 1.0}}),
    ],
)
def test_a_config_of_transformers_4_means_the_same_as_in_transformers(language_model, tmp_path, name, keys):
    def change(config):
        for key in ("rope_parameters", "layer_types"):
            config.pop(key, None)
        config.update(keys)

    published = with_config(language_model(name, True), tmp_path / "old", change)
    raynmt.import_model(published, out=tmp_path / "model", **EN_FR)
    assert_same_scores(tmp_path / "model", LanguageModelPeer(published, chat=True))


def test_gemma_3_has_its_text_model_under_either_name(language_model, tmp_path):
    model = language_model("gemma3-multimodal", True)
    published = shutil.copytree(model.parent / "published", tmp_path / "renamed")
    tensors = safetensors.torch.load_file(published / "model.safetensors")
    assert any(name.startswith("language_model.model.") for name in tensors)
    renamed = {
        "model." + name.replace("language_model.model.", "language_model."): each for name, each in tensors.items()
    }
    safetensors.torch.save_file(renamed, tmp_path / "weights")
    shutil.move(tmp_path / "weights", published / "model.safetensors")
    raynmt.import_model(published, out=tmp_path / "model", **EN_FR)
    assert (tmp_path / "model/model.safetensors").read_bytes() == (model / "model.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("name", "keys", "named"),
    [
        ("llama", {"quantization_config": {"quant_method": "gptq"}}, "sets quantization_config, .* unquantized"),
        ("llama", {"rope_parameters": {"rope_type": "longrope"}}, 'sets rope_type="longrope"'),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, 'sets rope_type="dynamic"'),
        ("llama", {"partial_rotary_factor": 0.5}, "sets partial_rotary_factor=0.5"),
        ("llama", {"hidden_act": "xielu"}, "the activation xielu"),
        ("llama", {"model_type": "qwen3_moe"}, "architecture of .* is qwen3_moe"),
        ("llama", {"num_attention_heads": 0}, "no model has its sizes"),
        ("llama", {"num_key_value_heads": 4}, r"k_proj.weight has the shape \[12, 16\], not \[24, 16\]"),
        ("llama", {"tie_word_embeddings": False}, "lack lm_head.weight"),
        ("llama", {"vocab_size": 300}, "tokenizer of .* does not fit its model"),
        ("mistral", {"num_local_experts": 8}, "sets num_local_experts=8"),
        ("qwen3", {"layer_types": ["linear_attention", "full_attention"]}, 'sets layer_types="linear_attention"'),
        ("gemma3", {"use_bidirectional_attention": True}, "sets use_bidirectional_attention=true"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "sets attn_logit_softcapping=50.0"),
        ("hunyuan", {"use_cla": True}, "sets use_cla=true"),
    ],
)
def test_an_option_that_is_not_implemented_is_refused_by_name(language_model, tmp_path, name, keys, named):
    published = with_config(language_model(name, True), tmp_path / "odd", lambda config: config.update(keys))
    with pytest.raises(raynmt.InputError, match=named):
        raynmt.import_model(published, out=tmp_path / "model", **EN_FR)
    assert not (tmp_path / "model").exists()


def test_an_output_layer_that_differs_from_its_tied_embedding_is_kept(language_model, tmp_path):
    model = language_model("mistral", True)
    published = with_config(model, tmp_path / "tied", lambda config: config.update(tie_word_embeddings=True))
    raynmt.import_model(published, out=tmp_path / "model", **EN_FR)
    assert ModelFolder.open(tmp_path / "model").spec.tie == "inputs"
    assert_same_scores(tmp_path / "model", LanguageModelPeer(published, chat=True))


def test_a_model_with_only_a_sentencepiece_file_imports_and_keeps_it(language_model, tmp_path):
    """ALMA is published so, and in pickled shards. llama.cpp's converter reads that file from an export."""
    published = shutil.copytree(language_model("llama-scaled", False).parent / "published", tmp_path / "old")
    torch.save(safetensors.torch.load_file(published / "model.safetensors"), published / "pytorch_model.bin")
    for name in ("tokenizer.json", "model.safetensors", "chat_template.jinja"):
        (published / name).unlink()
    pieces = families._sentencepiece("both", "bpe")
    (published / "tokenizer.model").write_bytes(pieces)
    (published / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer", "add_bos_token": true}')
    raynmt.import_model(published, out=tmp_path / "model", prompt=BARE_PROMPT, **EN_FR)
    raynmt.export(tmp_path / "model", format="transformers", out=tmp_path / "exported")
    for folder in (published, tmp_path / "exported"):
        assert_same_ids(tmp_path / "model", LanguageModelPeer(folder, chat=False), ["The cat."], ["Le chat."])
    assert (tmp_path / "exported/tokenizer.model").read_bytes() == pieces
