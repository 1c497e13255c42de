"""Tiny models with the architectures of the pretrained families."""

import dataclasses

import torch

from raynmt.models.initialization import build, initialize
from raynmt.models.spec import ModelSpec, SpecialTokens

TRANSFORMER = ModelSpec("transformer", 37, 37, 2, 2, 8, 12, 2, "all")
MARIAN = dataclasses.replace(
    TRANSFORMER,
    tokens=SpecialTokens(pad=36, eos=0, decoder_start=36, source_prefix=(5,), source_suffix=(0,), forbidden=(36,)),
    norm="post",
    activation="swish",
    linear_bias=True,
    output_bias=True,
    positions="marian",
    zero_pad_embedding=True,
)
NLLB = dataclasses.replace(
    TRANSFORMER,
    tokens=SpecialTokens(pad=1, eos=2, decoder_start=2, source_prefix=(34,), source_suffix=(2,), forced_prefix=(35,)),
    linear_bias=True,
)
T5 = dataclasses.replace(
    TRANSFORMER,
    tokens=SpecialTokens(pad=0, eos=1, decoder_start=0, source_prefix=(7, 8, 9), source_suffix=(1,)),
    head_width=3,
    norm_kind="rms",
    norm_epsilon=1e-6,
    positions="relative",
    relative_buckets=8,
    relative_max_distance=7,
    scale_embedding=False,
    scale_attention=False,
    scale_output=True,
)
MADLAD = dataclasses.replace(
    T5,
    tokens=SpecialTokens(pad=1, eos=2, decoder_start=0, source_prefix=(7,), source_suffix=(2,)),
    tie="inputs",
    activation="gelu_tanh",
    gated_feed_forward=True,
    scale_output=False,
)
T5GEMMA = dataclasses.replace(
    TRANSFORMER,
    norm="sandwich",
    norm_kind="rms",
    positions="rotary",
    rotary_base=100.0,
    activation="gelu_tanh",
    gated_feed_forward=True,
)
LLAMA = dataclasses.replace(
    T5GEMMA,
    arch="decoder_only",
    encoder_layers=0,
    decoder_layers=3,
    tokens=SpecialTokens(pad=0, eos=2, decoder_start=9, source_prefix=(1, 7, 8), source_suffix=(2, 1)),
    tie="inputs",
    norm="pre",
    activation="swish",
    scale_embedding=False,
    heads=6,
    key_value_heads=2,
    head_width=4,
    biased=("query_key_value", "feed_forward"),
)
HUNYUAN = dataclasses.replace(LLAMA, tie="all", biased=(), query_key_norm="after_rotation", key_value_heads=None)
# All that Gemma 2 and Gemma 3 have between them. Only some of the tests' batches are longer than the window.
GEMMA = dataclasses.replace(
    LLAMA,
    tie="all",
    norm="sandwich",
    activation="gelu_tanh",
    scale_embedding=True,
    key_value_heads=1,
    biased=(),
    query_key_norm="before_rotation",
    norm_offset=1.0,
    attention_scale=0.8,
    attention_soft_cap=2.0,
    logit_soft_cap=1.5,
    sliding_window=15,
    local_layers=(0, 2),
    local_rotary_base=10.0,
)
LANGUAGE_MODELS = {"llama": LLAMA, "hunyuan": HUNYUAN, "gemma": GEMMA}
PUBLISHED = {"marian": MARIAN, "nllb": NLLB, "t5": T5, "madlad": MADLAD, "t5gemma": T5GEMMA}


def random_model(spec, seed=1):
    """A whole model in float64, with no bias at zero and no norm's gain at one."""
    model = build(spec)
    initialize(model, seed)
    generator = torch.Generator().manual_seed(seed)
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.data += 0.2 * torch.randn(parameter.shape, generator=generator)
    return model.double()
