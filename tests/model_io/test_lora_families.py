"""Each family of published models with and without LoRA: on a layout with everything, and against PEFT."""

import dataclasses
import functools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers

from raynmt.engine.layout import Layout
from raynmt.model_io.families.registry import family_of
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.layers import Linear
from tests.engine.test_step import ALONE
from tests.model_io.engines import LORA, engine_for, random_batch, train_all
from tests.support.language_models import imported_language_model
from tests.support.ranks import on_ranks

LANGUAGE_MODELS = ("llama-scaled", "mistral", "qwen2", "qwen3", "gemma2", "gemma3", "hunyuan")
FAMILIES = (*LANGUAGE_MODELS, "marian", "nllb", "flan-t5")


@pytest.fixture(scope="module")
def folders(imported, saved, tmp_path_factory):
    """A family's name -> transformers' folder and raynmt's. The language models are published in bfloat16."""

    @functools.cache
    def folders_of(name):
        if name not in LANGUAGE_MODELS:
            return saved(name), imported(name)
        folder = tmp_path_factory.mktemp(name)
        return folder / "published", imported_language_model(name, folder, dtype=torch.bfloat16)

    return folders_of


@pytest.fixture(scope="module")
def alone_and_spread(folders):
    models = {name: folders(name)[1] for name in FAMILIES}
    return train_all(ALONE, models), on_ranks(Layout(2, 2, 2), train_all, models)[0]


@pytest.mark.xdist_group("families_on_a_layout")
@pytest.mark.parametrize("lora", [None, LORA], ids=["all weights", "lora"])
@pytest.mark.parametrize("name", FAMILIES)
def test_replicas_of_stages_and_shards_train_as_one_actor_does(alone_and_spread, name, lora):
    (steps, weights), (spread_steps, spread_weights) = (each[name, lora] for each in alone_and_spread)
    np.testing.assert_allclose(spread_steps, steps, rtol=1e-9)
    np.testing.assert_allclose(spread_weights, weights, rtol=0, atol=1e-7)


def loss_of_transformers(model, spec, batch):
    tokens, total = spec.tokens, 0
    for source, target in zip(batch.source.tolist(), batch.target.tolist(), strict=True):
        source, read = [*tokens.source_prefix, *source, *tokens.source_suffix], [*tokens.decoder_prefix, *target]
        if spec.arch == "decoder_only":
            logits = model(input_ids=torch.tensor([source + read])).logits
        else:
            logits = model(input_ids=torch.tensor([source]), decoder_input_ids=torch.tensor([read])).logits
        total += F.cross_entropy(logits[0, -len(target) - 1 :], torch.tensor([*target, tokens.eos]), reduction="sum")
    return total / batch.tokens


@pytest.mark.parametrize(
    ("name", "targets"),
    [(name, LORA.targets) for name in FAMILIES] + [("qwen2", ("query", "value")), ("marian", ("value", "down"))],
)
def test_the_loss_and_the_gradients_are_those_of_peft(folders, name, targets):
    peft = pytest.importorskip("peft")
    published, folder = folders(name)
    engine, batch = engine_for(ALONE, folder, dataclasses.replace(LORA, targets=targets)), random_batch(3, 0)
    spec, family = engine.model.spec, family_of(ModelFolder.open(folder).origin)
    their_names = {}
    for layer_name, layer in engine.model.named_modules():
        if isinstance(layer, Linear) and layer.lora:
            layer.lora.b.data.normal_(0, 0.1, generator=torch.Generator().manual_seed(len(their_names)))
            names = family.hf_names(f"{layer_name}.weight", spec)
            fused = dict(zip(["value", "key", "query"], reversed(names), strict=False)) if len(names) > 1 else {}
            for part in layer.lora.parts:
                their_names[fused.get(part.target, names[0]).removesuffix(".weight")] = layer.lora, part

    auto = transformers.AutoModelForCausalLM if spec.arch == "decoder_only" else transformers.AutoModelForSeq2SeqLM
    theirs = auto.from_pretrained(published, dtype=torch.float64, attn_implementation="eager")
    peft.inject_adapter_in_model(peft.LoraConfig(r=2, lora_alpha=3, target_modules=list(their_names)), theirs)
    pairs = []
    for their_name, (lora, part) in their_names.items():
        layer = theirs.get_submodule(their_name)
        pairs += [(lora.a, part.rows_of_a, layer.lora_A["default"]), (lora.b, part.rows_of_b, layer.lora_B["default"])]
    for ours, rows, module in pairs:
        module.weight.data.copy_(ours[rows])

    expected = loss_of_transformers(theirs.eval(), spec, batch)
    expected.backward()
    # transformers computes its norms, its rotations and its softmax in float32 even here.
    assert engine.compute_gradients(batch, 0).loss == pytest.approx(expected.item(), rel=1e-6)
    for ours, rows, module in pairs:
        assert (ours.grad[rows] - module.weight.grad).norm() < 1e-4 * module.weight.grad.norm()
