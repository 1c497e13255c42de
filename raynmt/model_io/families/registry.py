"""The table of families, and which of them a repository holds."""

from raynmt.errors import InputError
from raynmt.model_io.families.family import Family
from raynmt.model_io.families.language_codes import LanguagePair
from raynmt.model_io.families.m2m100 import M2M100
from raynmt.model_io.families.marian import Marian
from raynmt.model_io.families.nllb import Nllb
from raynmt.model_io.families.t5 import T5
from raynmt.model_io.origin import FamilyName, ModelOrigin
from raynmt.model_io.repository import Repository
from raynmt.models.spec import SpecialTokens
from raynmt.storage.records import JsonObject
from raynmt.vocab.vocabulary import Vocabularies

FAMILIES: dict[FamilyName, type[Family]] = {"marian": Marian, "m2m100": M2M100, "nllb": Nllb, "t5": T5}
_MODEL_TYPES: dict[str, FamilyName] = {"marian": "marian", "m2m_100": "m2m100", "t5": "t5"}
_SUPPORTED = "raynmt imports OPUS-MT (marian), M2M100 and NLLB (m2m_100), and T5, Flan-T5 and MADLAD (t5)."


def family_of(origin: ModelOrigin) -> Family:
    return FAMILIES[origin.family](origin)


def special_tokens(
    origin: ModelOrigin, vocabularies: Vocabularies, source_lang: str | None, target_lang: str | None
) -> SpecialTokens:
    """What an imported model reads around a sentence of these languages. Raises an InputError for a wrong code."""
    return family_of(origin).special_tokens(vocabularies, LanguagePair(source_lang, target_lang))


def read_origin(repository: Repository) -> ModelOrigin:
    if repository.has("model.json") and not repository.has("config.json"):
        raise InputError(f"{repository.name} is a raynmt model already. Use it as it is.")
    config = repository.read("config.json", JsonObject)
    model_type = str(config.get("model_type", "not named"))
    if model_type not in _MODEL_TYPES:
        raise InputError(f"The architecture of {repository.name} is {model_type}. {_SUPPORTED}")

    name = _MODEL_TYPES[model_type]
    tokenizer_config = repository.read_optional("tokenizer_config.json")
    tokenizer_class = str(tokenizer_config.get("tokenizer_class") or config.get("tokenizer_class") or "")
    if name == "m2m100" and tokenizer_class.startswith(Nllb.tokenizer_class):
        name = "nllb"
    expected = FAMILIES[name].tokenizer_class
    if tokenizer_class and tokenizer_class.removesuffix("Fast") != expected:
        raise InputError(f"{repository.name} has a {tokenizer_class}, where its family has a {expected}. {_SUPPORTED}")
    generation_config = repository.read_optional("generation_config.json")
    return ModelOrigin(
        repository.name, repository.revision, repository.license(), name, config, generation_config, tokenizer_config
    )
