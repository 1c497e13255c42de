"""Model folders with the shapes of published language models, and a small tokenizer."""

import dataclasses
import math

import torch

from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.blocks import row_blocks
from raynmt.models.initialization import whole_shapes
from raynmt.models.tensor_files import header_bytes
from tests.support.language_models import imported_language_model


def _gemma3(layers, window, **sizes):
    local = tuple(layer for layer in range(layers) if (layer + 1) % 6)
    return sizes | {"decoder_layers": layers, "head_width": 256, "local_layers": local, "sliding_window": window}


# Each one's variant in `language_models`, its vocabulary, and its sizes.
SHAPES = {
    "gemma-3-1b": ("gemma3", 262_144, _gemma3(26, 512, width=1152, inner=6912, heads=4, key_value_heads=1)),
    "gemma-3-12b": ("gemma3", 262_208, _gemma3(48, 1024, width=3840, inner=15_360, heads=16, key_value_heads=8)),
    "llama-2-7b": (
        "llama",
        32_000,
        {"decoder_layers": 32, "width": 4096, "inner": 11_008, "heads": 32, "key_value_heads": None}
        | {"head_width": 128, "tie": "inputs"},
    ),
}


def _random_blocks(spec, shapes):
    generator = torch.Generator().manual_seed(0)
    for shape in shapes.values():
        for rows in row_blocks(shape):
            block = torch.empty(rows.stop - rows.start, *shape[1:])
            yield (
                block.uniform_(-0.03, 0.03, generator=generator)
                if len(shape) == 2
                else block.fill_(1 - spec.norm_offset)
            )


def large_model(name, folder, is_random=False):
    """Returns `folder/model`, in bfloat16. Unless it `is_random`, its weights are zeros in a sparse file."""
    variant, vocabulary, sizes = SHAPES[name]
    small = ModelFolder.open(imported_language_model(variant, folder, vocab_size=vocabulary))
    large = dataclasses.replace(small, spec=dataclasses.replace(small.spec, attention_scale=None, **sizes))
    shapes = whole_shapes(large.spec)
    if is_random:
        large.write_blocks(_random_blocks(large.spec, shapes), torch.bfloat16)
        return folder / "model"
    with large.writing_weights() as path, path.open("wb") as file:
        file.write(header_bytes(shapes, torch.bfloat16))
        file.truncate(file.tell() + 2 * sum(map(math.prod, shapes.values())))
    return folder / "model"
