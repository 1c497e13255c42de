"""The registry of families. This is the only place that lists them: all else is derived from their classes."""

from raynmt.errors import InputError
from raynmt.model_io.families.family import Family
from raynmt.model_io.families.gemma2 import Gemma2
from raynmt.model_io.families.gemma3 import Gemma3, Gemma3Text
from raynmt.model_io.families.hunyuan import Hunyuan
from raynmt.model_io.families.llama import Llama
from raynmt.model_io.families.m2m100 import M2M100
from raynmt.model_io.families.marian import Marian
from raynmt.model_io.families.mistral import Mistral
from raynmt.model_io.families.nllb import Nllb
from raynmt.model_io.families.qwen import Qwen2, Qwen3
from raynmt.model_io.families.t5 import T5
from raynmt.model_io.origin import ModelOrigin
from raynmt.model_io.repository import Repository
from raynmt.storage.records import JsonObject

FAMILIES: tuple[type[Family], ...] = (
    *(Marian, M2M100, Nllb, T5),
    *(Llama, Mistral, Qwen2, Qwen3, Gemma2, Gemma3Text, Gemma3, Hunyuan),
)
"""Of the families that share a model type, the first is chosen for a repository that names no tokenizer class."""

TOKENIZER_FILES = sorted({file for family in FAMILIES for file in family.tokenizer_files})


def family_of(origin: ModelOrigin) -> Family:
    for family in FAMILIES:
        if family.name == origin.family:
            return family(origin)
    raise InputError(f"{origin.name} was imported as the family {origin.family}, which is unknown. Upgrade raynmt.")


def _find_family(name: str, model_type: str, tokenizer_class: str) -> type[Family]:
    """The family of the repository `name`. `tokenizer_class` is blank if the repository names none."""
    supported = "; ".join(f"{family.description} ({', '.join(family.model_types)})" for family in FAMILIES)
    candidates = [family for family in FAMILIES if model_type in family.model_types]
    if not candidates:
        raise InputError(f"The architecture of {name} is {model_type}. raynmt imports {supported}.")
    for family in candidates:
        if not tokenizer_class or family.tokenizer_class in (None, tokenizer_class.removesuffix("Fast")):
            return family
    expected = " or a ".join(str(family.tokenizer_class) for family in candidates)
    raise InputError(f"{name} has a {tokenizer_class}, where its family has a {expected}. raynmt imports {supported}.")


def read_origin(repository: Repository) -> ModelOrigin:
    if repository.has("model.json") and not repository.has("config.json"):
        raise InputError(f"{repository.name} is a raynmt model already. Use it as it is.")
    config = repository.read("config.json", JsonObject)
    tokenizer_config = repository.read_optional("tokenizer_config.json")
    tokenizer_class = str(tokenizer_config.get("tokenizer_class") or config.get("tokenizer_class") or "")
    name = _find_family(repository.name, str(config.get("model_type", "not named")), tokenizer_class).name
    generation_config = repository.read_optional("generation_config.json")
    return ModelOrigin(
        repository.name, repository.revision, repository.license(), name, config, generation_config, tokenizer_config
    )
