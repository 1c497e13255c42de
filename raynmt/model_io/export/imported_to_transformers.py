"""Exporting an imported model, fine-tuned or not, as its own family. This does not need transformers installed."""

from pathlib import Path

import torch
import yaml

from raynmt.model_io.export import directions_file, language_model_files
from raynmt.model_io.families.known_prompts import PROMPT_FILE
from raynmt.model_io.families.registry import family_of
from raynmt.model_io.languages import pair_of, shared_language
from raynmt.model_io.model_folder import ModelFolder
from raynmt.model_io.origin import ModelOrigin
from raynmt.models.spec import longest_translation
from raynmt.models.tensor_files import StoredTensor, write_tensors
from raynmt.storage.location import Location
from raynmt.storage.records import JsonObject
from raynmt.vocab.language_codes import LanguagePair

# Settings that hold ids, which a change of the vocabulary may have moved.
_ID_KEYS = ("bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "forced_bos_token_id", "forced_eos_token_id")
_STALE_KEYS = ("_name_or_path", "_from_model_config", "auto_map")
# What older models keep in config.json, where transformers ignores it once there is a generation_config.json.
_SEARCH_KEYS = ("num_beams", "length_penalty", "max_length", "early_stopping", "no_repeat_ngram_size")


def _languages(folder: ModelFolder) -> LanguagePair:
    return pair_of(folder.defaults.stored_direction)


def _with_ids(original: JsonObject, folder: ModelFolder) -> JsonObject:
    """The settings of `original`, with this model's special token ids."""
    tokens = folder.spec.tokens
    settings = {key: value for key, value in original.items() if key not in (*_ID_KEYS, *_STALE_KEYS)}
    settings |= {"pad_token_id": tokens.pad, "eos_token_id": tokens.eos, "decoder_start_token_id": tokens.decoder_start}
    if original.get("forced_eos_token_id") is not None:
        settings["forced_eos_token_id"] = tokens.eos
    return settings


def _generation_config(folder: ModelFolder, origin: ModelOrigin) -> JsonObject:
    """The original model's generation settings, so that a service behaves as before, and the forced target language."""
    tokens = folder.spec.tokens
    in_config = {key: value for key, value in origin.config.items() if key in (*_SEARCH_KEYS, "forced_eos_token_id")}
    original = origin.generation_config or {key: value for key, value in in_config.items() if value is not None}
    settings = _with_ids(original, folder) | {"pad_token_id": folder.vocabularies.target.special_ids.pad}
    if "max_new_tokens" not in settings:  # transformers would stop after 20 tokens.
        settings.setdefault("max_length", longest_translation(folder.defaults.max_length, folder.spec))
    if (positions := family_of(origin).max_positions) is not None:
        # Past its table of positions, transformers raises an IndexError. The start token takes one position.
        for key, most in (("max_length", positions), ("max_new_tokens", positions - 1)):
            if isinstance(limit := settings.get(key), int):
                settings[key] = min(limit, most)
    directions = folder.defaults.directions
    if tokens.forced_prefix and (not directions or shared_language(directions, "target")):
        settings["forced_bos_token_id"] = tokens.forced_prefix[0]
    if tokens.forbidden:
        settings["bad_words_ids"] = [[token] for token in tokens.forbidden]
    return settings


def write_tokenizer(folder: ModelFolder, origin: ModelOrigin, out: Path) -> None:
    """Write the tokenizer's files, any prompt, and a model card that names the base model and its licence."""
    files = family_of(origin).tokenizer_to_hf(folder.vocabularies, folder.spec.tokens, _languages(folder))
    for name, content in files.items():
        (out / name).write_bytes(content)
    card = {"license": origin.license, "base_model": origin.hub_name, "base_model_revision": origin.revision}
    front_matter = yaml.safe_dump({key: value for key, value in card.items() if value}, sort_keys=False)
    text = f"---\n{front_matter}---\n\nExported by raynmt.\n"
    if folder.spec.arch == "decoder_only":
        text += "" if folder.defaults.directions else language_model_files.card_section(folder)
        (Location.of(out) / PROMPT_FILE).write_json(language_model_files.describe_prompt(folder))
    (Location.of(out) / "README.md").write_text(text + directions_file.CARD_SECTION * bool(folder.defaults.directions))


def write_generation_config(folder: ModelFolder, origin: ModelOrigin, out: Path) -> None:
    if folder.spec.arch == "decoder_only":
        settings = language_model_files.generation_config(folder, origin.generation_config)
    else:
        settings = _generation_config(folder, origin)
    (Location.of(out) / "generation_config.json").write_json(settings)


def write(folder: ModelFolder, weights: dict[str, StoredTensor], out: Path, dtype: str = "float32") -> None:
    origin = folder.origin
    assert origin is not None
    family = family_of(origin)
    write_tensors(out / "model.safetensors", family.weights_to_hf(folder.spec, weights), getattr(torch, dtype))
    config = family.config_to_hf(folder.spec, [*map(pair_of, folder.defaults.directions)] or [_languages(folder)])
    if folder.spec.arch == "decoder_only":
        config = {key: value for key, value in config.items() if key not in _STALE_KEYS}
        config["torch_dtype"] = dtype  # transformers 4 and vLLM read this key, and transformers 5 either.
    else:
        config = _with_ids(origin.config, folder) | config
    config |= {key: dtype for key in ("dtype", "torch_dtype") if key in config}
    config.pop("tokenizer_class", None)  # tokenizer_config.json names it.
    (Location.of(out) / "config.json").write_json(config)
    write_generation_config(folder, origin, out)
    write_tokenizer(folder, origin, out)
