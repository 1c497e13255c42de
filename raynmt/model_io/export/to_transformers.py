"""A folder for transformers' `from_pretrained`. Each family of models has an adapter: a module like `m2m100`."""

from pathlib import Path
from typing import Protocol

import torch
import transformers
from torch import Tensor

from raynmt.errors import InputError
from raynmt.model_io.export import m2m100
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.spec import ModelSpec, longest_translation
from raynmt.models.tensor_files import StoredTensor, write_tensors


class Adapter(Protocol):
    def obstacle(self, folder: ModelFolder) -> str | None:
        """Why the family cannot hold this model, or None if it can."""

    def config_to_hf(self, spec: ModelSpec) -> transformers.PretrainedConfig: ...

    def weights_to_hf(self, spec: ModelSpec, weights: dict[str, StoredTensor]) -> dict[str, Tensor | StoredTensor]: ...

    def tokenizer_to_hf(self, folder: ModelFolder) -> transformers.PreTrainedTokenizerBase: ...


ADAPTERS: list[Adapter] = [m2m100]


def _choose_adapter(folder: ModelFolder) -> Adapter:
    obstacles = []
    for adapter in ADAPTERS:
        obstacle = adapter.obstacle(folder)
        if obstacle is None:
            return adapter
        obstacles.append(obstacle)
    raise InputError(
        f"transformers cannot hold {folder.folder}: {'; '.join(obstacles)}. Use it with `raynmt translate`."
    )


def _generation_config(folder: ModelFolder) -> transformers.GenerationConfig:
    tokens, defaults, target = folder.spec.tokens, folder.defaults, folder.vocabularies.target
    return transformers.GenerationConfig(
        num_beams=defaults.beam,
        length_penalty=defaults.length_penalty if defaults.beam > 1 else None,
        max_length=longest_translation(defaults.max_length, folder.spec),
        min_new_tokens=1,
        suppress_tokens=list(dict.fromkeys([*target.suppressed_ids, *tokens.forbidden])),
        bos_token_id=target.special_ids.bos,
        pad_token_id=tokens.pad,
        eos_token_id=tokens.eos,
        decoder_start_token_id=tokens.decoder_start,
    )


def write(folder: ModelFolder, weights: dict[str, StoredTensor], out: Path, quantization: str) -> None:
    adapter = _choose_adapter(folder)
    write_tensors(out / "model.safetensors", adapter.weights_to_hf(folder.spec, weights), torch.float32)
    config, generation = adapter.config_to_hf(folder.spec), _generation_config(folder)
    config.max_position_embeddings = max(config.max_position_embeddings, generation.max_length)  # They are sinusoids.
    config.save_pretrained(out)
    generation.save_pretrained(out)
    adapter.tokenizer_to_hf(folder).save_pretrained(out)
