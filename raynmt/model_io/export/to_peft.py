"""Exporting a LoRA adapter alone, which PEFT and vLLM load onto the published model. This needs neither installed."""

import re
from pathlib import Path

import torch

from raynmt.model_io.export import imported_to_transformers
from raynmt.model_io.families.registry import family_of
from raynmt.model_io.model_folder import ModelFolder
from raynmt.model_io.origin import fingerprint
from raynmt.models.tensor_files import StoredTensor, write_tensors
from raynmt.storage.location import Location


def obstacle(folder: ModelFolder) -> str | None:
    """Why PEFT cannot rebuild this model from the published one and an adapter, or None if it can."""
    if folder.lora is None:
        return "it has no adapter, which only fine-tuning with a lora.rank above 0 gives"
    if folder.origin is None:
        return "its base was trained by raynmt, and PEFT needs a published one"
    if folder.origin.fingerprint is None:
        return "an earlier release imported its base, so it is not known whether that is still as it was published"
    with folder.open_base() as base:
        first_rows = {name: tensor[:1].read() for name, tensor in base.items() if len(tensor.shape) == 2}
    if fingerprint(first_rows, folder.vocabularies) != folder.origin.fingerprint:
        return (
            f"its base is no longer {folder.origin.name}, since its weights were trained or its vocabulary was "
            "changed, as by vocab.add_characters"
        )
    return None


def write(folder: ModelFolder, weights: dict[str, StoredTensor], out: Path) -> None:
    origin, lora = folder.origin, folder.lora
    assert origin is not None and lora is not None
    family, modules = family_of(origin), []
    tensors: dict[str, torch.Tensor] = {}
    for name, adapted in folder.read_factors().items():
        name_of_rows = {rows: part for part, rows in family.hf_parts(name, len(weights[name]), folder.spec).items()}
        for factors in adapted:
            modules.append(module := name_of_rows[factors.rows].removesuffix(".weight"))
            prefix = f"base_model.model.{family.published_module(module)}"
            tensors |= {f"{prefix}.lora_A.weight": factors.a, f"{prefix}.lora_B.weight": factors.b}
    write_tensors(out / "adapter_model.safetensors", tensors, torch.float32)

    targets: list[str] | str = sorted({module.rpartition(".")[2] for module in modules})
    if family.published_module(modules[0]) != modules[0]:  # A vision tower has modules of the same names.
        targets = rf"{re.escape(family.published_module('model.'))}.*\.({'|'.join(targets)})"
    config = {
        "peft_type": "LORA",
        "task_type": "SEQ_2_SEQ_LM" if folder.spec.encoder_layers else "CAUSAL_LM",
        "base_model_name_or_path": origin.hub_name or origin.name,
        "revision": origin.revision if origin.hub_name else None,
        "r": lora.rank,
        "lora_alpha": int(lora.alpha) if lora.alpha == int(lora.alpha) else lora.alpha,
        "lora_dropout": lora.dropout,
        "target_modules": targets,
        "bias": "none",
        "inference_mode": True,
    }
    (Location.of(out) / "adapter_config.json").write_json(config)
    imported_to_transformers.write_generation_config(folder, origin, out)
    imported_to_transformers.write_tokenizer(folder, origin, out)
