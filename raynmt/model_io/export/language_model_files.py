"""What an exported language model needs beside its weights: its prompt, and settings that end an answer as ours do."""

import json

from raynmt.model_io.families.decoder_only import prompted_source
from raynmt.model_io.families.known_prompts import PROMPT_FILE
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.spec import longest_translation
from raynmt.storage import records
from raynmt.storage.records import JsonObject
from raynmt.vocab.prompts import SOURCE

# Of the published settings, only these are kept. The others are for sampling, which a translation does without.
_KEPT_SETTINGS = ("bos_token_id", "num_beams", "length_penalty", "transformers_version")


def describe_prompt(folder: ModelFolder) -> JsonObject:
    """The content of `PROMPT_FILE`. Of several directions it has the first."""
    vocabulary, direction = prompted_source(folder.vocabularies), folder.defaults.stored_direction
    text, template = vocabulary.prompt.text, vocabulary.record.prompt
    return {
        "source_lang": direction.source_lang,
        "target_lang": direction.target_lang,
        "prompt": text.before + SOURCE + text.after,
        "add_special_tokens": bool(vocabulary.prompt.start),
        "chat_message": text.message if template.chat else None,
        "raynmt": records.to_json(template),
    }


def card_section(folder: ModelFolder) -> str:
    """The model card's account of the prompt."""
    about = describe_prompt(folder)
    return (
        f"\n## Prompt\n\nThe model translates well only after this text, which is also `prompt` in `{PROMPT_FILE}`:\n\n"
        f"    {json.dumps(about['prompt'], ensure_ascii=False)}\n\n"
        f"Put one sentence in the place of `{SOURCE}`, tokenize the text with "
        f"`add_special_tokens={about['add_special_tokens']}`, and generate without sampling.\n"
    )


def generation_config(folder: ModelFolder, published: JsonObject) -> JsonObject:
    tokens = folder.spec.tokens
    settings = {key: published[key] for key in _KEPT_SETTINGS if key in published}
    settings |= {"eos_token_id": [tokens.eos, *tokens.other_ends], "pad_token_id": tokens.pad}
    settings |= {"min_new_tokens": 1, "max_new_tokens": longest_translation(folder.defaults.max_length, folder.spec)}
    suppressed = folder.vocabularies.target.suppressed_ids
    return settings | ({"suppress_tokens": suppressed} if suppressed else {})
