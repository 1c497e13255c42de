"""How to ask the export of a multilingual model for each of its directions."""

from pathlib import Path

from raynmt.config.directions import Direction
from raynmt.model_io.families.registry import family_of
from raynmt.model_io.languages import ModelLanguages, pair_of
from raynmt.model_io.model_folder import ModelFolder
from raynmt.storage.location import Location
from raynmt.storage.records import JsonObject
from raynmt.vocab.prompted import PromptedSource
from raynmt.vocab.prompts import SOURCE
from raynmt.vocab.tokenizer_record import SPACE_MARK

DIRECTIONS_FILE = "directions.json"

CARD_SECTION = f"""
## Directions

The model translates in several directions, and `{DIRECTIONS_FILE}` says how to ask for each. Put one sentence in the
place of `{SOURCE}` in its `prompt`. Where it has a `src_lang`, set the tokenizer's to that, and give `generate` its
`forced_bos_token_id`, or CTranslate2 its `target_prefix`.
"""


def _request(folder: ModelFolder, direction: Direction) -> JsonObject:
    source, target = folder.vocabularies.source, folder.vocabularies.target
    if isinstance(source, PromptedSource):
        prompt = source.prompt_for(pair_of(direction))
        return {
            "prompt": prompt.text.before + SOURCE + prompt.text.after,
            "add_special_tokens": bool(prompt.start),
            "chat_message": prompt.text.message if source.record.prompt.chat else None,
        }
    tokens = ModelLanguages.of(folder).tokens_for(direction)
    if folder.origin and (code := family_of(folder.origin).tokenizer_language(folder.vocabularies, pair_of(direction))):
        (forced,) = tokens.forced_prefix
        return {
            "prompt": SOURCE,
            "src_lang": code,
            "forced_bos_token_id": forced,
            "target_prefix": [target.pieces[forced]],
        }
    default_tag = [source.tag_id(folder.defaults.tag)] if folder.defaults.tag else []
    pieces = [source.pieces[token] for token in (*tokens.source_prefix, *default_tag)]
    return {"prompt": f"{''.join(pieces).replace(SPACE_MARK, ' ')} {SOURCE}".strip(), "source_prefix": pieces}


def write(folder: ModelFolder, out: Path) -> None:
    requests = {direction.name: _request(folder, direction) for direction in folder.defaults.directions}
    (Location.of(out) / DIRECTIONS_FILE).write_json(requests)
