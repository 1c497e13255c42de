"""Reading RoPE's settings from config.json, as transformers 4 or 5 wrote them."""

import math
from dataclasses import dataclass

from raynmt.model_io.repository import Repository
from raynmt.models.spec import RotaryScaling
from raynmt.storage.records import JsonObject

DEFAULT_BASE = 10_000.0


@dataclass(frozen=True)
class Rope:
    base: float
    scaling: RotaryScaling | None = None
    local_base: float | None = None


@dataclass(frozen=True)
class RopeParameters:
    rope_type: str
    rope_theta: float = DEFAULT_BASE
    partial_rotary_factor: float = 1.0
    factor: float | None = None
    max_position_embeddings: int = 0
    original_max_position_embeddings: int | None = None
    # Llama 3's
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    # YaRN's
    attention_factor: float | None = None
    beta_fast: float | None = None
    beta_slow: float | None = None
    mscale: float | None = None
    mscale_all_dim: float | None = None
    truncate: bool = True
    # Hunyuan's
    alpha: float | None = None


def read_parameters(repository: Repository, config: JsonObject) -> RopeParameters:
    """transformers 4 has the base beside `rope_scaling`, and transformers 5 has everything in `rope_parameters`."""
    own = repository.parse("config.json", config.get("rope_scaling") or config.get("rope_parameters") or {}, JsonObject)
    keys = {key: config.get(key) for key in ("rope_theta", "partial_rotary_factor", "max_position_embeddings")}
    keys |= {"rope_type": own.get("type", "default")} | own
    if length := config.get("original_max_position_embeddings"):
        keys["original_max_position_embeddings"] = length
    keys = {key: value for key, value in keys.items() if value is not None}
    if any(isinstance(value, dict) for value in keys.values()):
        raise repository.unsupported("rope_parameters", "one for each type of layer")
    parameters = repository.parse("config.json", keys, RopeParameters)
    if parameters.partial_rotary_factor != 1:
        raise repository.unsupported("partial_rotary_factor", parameters.partial_rotary_factor)
    return parameters


def read_rope(repository: Repository, config: JsonObject) -> Rope:
    keys = read_parameters(repository, config)
    if keys.rope_type == "default":
        return Rope(keys.rope_theta)
    if keys.rope_type not in ("linear", "llama3", "yarn"):
        raise repository.unsupported("rope_type", keys.rope_type)
    length = keys.original_max_position_embeddings or keys.max_position_embeddings
    factor = keys.factor or keys.max_position_embeddings / max(1, length)
    if keys.rope_type == "linear":
        scaling = RotaryScaling("linear", factor)
    elif keys.rope_type == "llama3":
        scaling = RotaryScaling("llama3", factor, length, keys.low_freq_factor, keys.high_freq_factor)
    else:
        turns = keys.beta_slow or 1.0, keys.beta_fast or 32.0
        scaling = RotaryScaling("yarn", factor, length, *turns, _attention_factor(keys, factor), keys.truncate)
    return Rope(keys.rope_theta, scaling)


def _attention_factor(keys: RopeParameters, factor: float) -> float:
    """YaRN's 0.1 ln(factor) + 1 (Peng et al. 2023, equation 22), unless the config overrides it."""
    if keys.attention_factor is not None:
        return keys.attention_factor
    growth = 0.1 * math.log(max(1.0, factor))
    if keys.mscale and keys.mscale_all_dim:
        return (keys.mscale * growth + 1) / (keys.mscale_all_dim * growth + 1)
    return growth + 1
