"""Exports of language models, and of any imported model's adapter, against the libraries that read them."""

import dataclasses
import json
import shutil

import ctranslate2
import peft
import pytest
import safetensors.torch
import torch
import transformers

import raynmt
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.lora_spec import LoraSpec
from tests.model_io import agreement, families, peers
from tests.model_io.language_model_peer import (
    LanguageModelPeer,
    assert_same_ids,
    assert_same_scores,
    greedy_in_ctranslate2,
    greedy_in_raynmt,
    up_to_the_end,
)
from tests.support.language_models import VARIANTS, imported_language_model

SOURCES, LIMIT = ["The cat.", "A dog sees my old fox!"], 10
NOT_IN_CTRANSLATE2 = {"qwen3": "no RoPE scaling of the type yarn", "hunyuan": "not available for Hunyuan"}


def with_adapter(model, out, **settings):
    """A copy of the model with a random adapter."""
    folder = dataclasses.replace(ModelFolder.open(shutil.copytree(model, out)), lora=LoraSpec(2, 3.0, **settings))
    generator = torch.Generator().manual_seed(2)
    factors = [0.2 * torch.randn(shape, generator=generator) for shape in folder.factor_shapes.values()]
    folder.write_adapter(factors, torch.float32)
    return out


def export(model, library, **options):
    raynmt.export(model, format=library, out=(out := model.with_name(library)), **options)
    return out


@pytest.mark.parametrize(("name", "chat"), [(name, index % 2 == 0) for index, name in enumerate(VARIANTS)])
def test_every_export_of_a_tuned_model_answers_as_it_does(language_model, tmp_path, name, chat):
    base = language_model(name, chat)
    model = with_adapter(base, tmp_path / "model")
    folder = ModelFolder.open(model)
    tokens = folder.spec.tokens
    ours = up_to_the_end(greedy_in_raynmt(folder, SOURCES, LIMIT), tokens)
    assert ours != up_to_the_end(greedy_in_raynmt(ModelFolder.open(base), SOURCES, LIMIT), tokens)

    merged = LanguageModelPeer(export(model, "transformers"), chat)
    assert_same_ids(model, merged)
    assert_same_scores(model, merged)
    assert up_to_the_end(merged.greedy(SOURCES, max_new_tokens=LIMIT), tokens) == ours

    adapter = export(model, "peft")
    published = LanguageModelPeer(base.parent / "published", chat).model
    adapted = LanguageModelPeer(adapter, chat, peft.PeftModel.from_pretrained(published, adapter))
    assert_same_scores(model, adapted)
    assert peft.get_peft_model_state_dict(adapted.model).keys() == set(
        safetensors.torch.load_file(adapter / "adapter_model.safetensors")
    )

    if name in NOT_IN_CTRANSLATE2:
        with pytest.raises(raynmt.InputError, match=NOT_IN_CTRANSLATE2[name]):
            export(model, "ctranslate2")
    else:
        converted = export(model, "ctranslate2")
        assert up_to_the_end(greedy_in_ctranslate2(converted, SOURCES, max_length=LIMIT), tokens) == ours
        expected = merged.token_scores("The cat.", "Le chat.", tokens.eos).tolist()
        pieces = merged.tokenizer.convert_ids_to_tokens([*merged.ids("The cat.", "Le chat."), tokens.eos])
        (scored,) = ctranslate2.Generator(str(converted), intra_threads=1).score_batch([pieces])
        assert scored.log_probs[-len(expected) :] == pytest.approx(expected, abs=1e-4)


def test_sixteen_bits_stay_as_published_until_an_adapter_is_merged(command, tmp_path):
    model = imported_language_model("qwen3", tmp_path, chat=False, dtype=torch.bfloat16, rope_scaling=None)
    code, output, _ = command("export", model, "--format", "transformers", "--out", tmp_path / "same")
    assert code == 0 and "in bfloat16" in output and "    'English: {source}\\n'\n    'French:'\n" in output
    published, same = (
        safetensors.torch.load_file(tmp_path / each / "model.safetensors") for each in ("published", "same")
    )
    assert published.keys() == same.keys()
    assert all(same[name].dtype == torch.bfloat16 and same[name].equal(published[name]) for name in same)

    folder = ModelFolder.open(model)
    assert raynmt.export(model, format="ctranslate2", out=tmp_path / "half")["quantization"] == "bfloat16"
    answers = (
        greedy_in_raynmt(folder, SOURCES, LIMIT),
        greedy_in_ctranslate2(tmp_path / "half", SOURCES, max_length=LIMIT),
    )
    assert up_to_the_end(answers[0], folder.spec.tokens) == up_to_the_end(answers[1], folder.spec.tokens)
    size = (export(model, "ctranslate2", quantization="int8") / "model.bin").stat().st_size
    assert size < (tmp_path / "half/model.bin").stat().st_size

    tuned = with_adapter(model, tmp_path / "tuned")
    for asked, expected in ((None, torch.float32), ("bfloat16", torch.bfloat16)):
        raynmt.export(tuned, format="transformers", out=tmp_path / str(asked), quantization=asked)
        assert transformers.AutoModelForCausalLM.from_pretrained(tmp_path / str(asked)).dtype == expected


@pytest.mark.parametrize("chat", [True, False])
def test_an_export_names_its_prompt_and_imports_with_it(language_model, tmp_path, chat):
    model, out = language_model("mistral", chat), tmp_path / "exported"
    prompt = raynmt.export(model, format="transformers", out=out)["prompt"]
    about, peer = json.loads((out / "prompt.json").read_text()), LanguageModelPeer(out, chat)
    text = about["prompt"].replace("{source}", "A cat.")
    assert peer.tokenizer(text, add_special_tokens=about["add_special_tokens"]).input_ids == peer.ids("A cat.")
    assert json.dumps(about["prompt"]) in (out / "README.md").read_text()
    assert raynmt.import_model(out, out=tmp_path / "again", source_lang="en", target_lang="fr")["prompt"] == prompt
    assert ModelFolder.open(tmp_path / "again").spec == ModelFolder.open(model).spec


@pytest.mark.parametrize("name", ["marian", "m2m100", "nllb", "t5", "flan-t5"])
def test_an_encoder_decoder_with_lora_reaches_all_three_libraries(saved, imported, tmp_path, name):
    targets = {"targets": ("query", "value", "up")} if name in ("nllb", "t5") else {}
    model, variant = with_adapter(imported(name), tmp_path / "model", **targets), families.VARIANTS[name]
    agreement.assert_same_scores(model, peers.Transformers(export(model, "transformers"), variant.prompt))
    agreement.assert_same_in_ctranslate2(model, peers.CTranslate2(export(model, "ctranslate2"), variant.prompt))
    peer = peers.Transformers(saved(name), variant.prompt, variant.codes)
    peer.model = peft.PeftModel.from_pretrained(peer.model, export(model, "peft"))
    agreement.assert_same_scores(model, peer)


def test_peft_is_refused_without_an_adapter_or_on_another_base(language_model, tmp_path):
    model = language_model("llama", True)
    with pytest.raises(raynmt.InputError, match="it has no adapter"):
        raynmt.export(model, format="peft", out=tmp_path / "peft")
    folder = ModelFolder.open(shutil.copytree(model, tmp_path / "trained"))
    trained = folder.load(torch.device("cpu"), torch.float32)
    trained.get_parameter("decoder.1.up.weight").data += 0.01
    folder.write(trained)
    with pytest.raises(raynmt.InputError, match="its base is no longer"):
        export(with_adapter(tmp_path / "trained", tmp_path / "tuned"), "peft")
    assert not (tmp_path / "peft").exists()
