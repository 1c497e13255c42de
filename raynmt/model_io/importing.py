"""`raynmt import`: converting a published model into a model folder."""

import contextlib
import dataclasses
import logging
import math
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from raynmt.errors import InputError
from raynmt.model_io.families.family import Family
from raynmt.model_io.families.registry import TOKENIZER_FILES, family_of, read_origin
from raynmt.model_io.model_folder import DecodingDefaults, ModelFolder
from raynmt.model_io.origin import ModelOrigin, fingerprint
from raynmt.model_io.repository import Repository
from raynmt.model_io.weight_files import WeightFiles
from raynmt.models.initialization import build
from raynmt.models.spec import ModelSpec, SpecialTokens
from raynmt.storage.location import Location
from raynmt.storage.locking import LOCK_FILE, locked
from raynmt.storage.ownership import OwnedFolder
from raynmt.vocab.language_codes import LanguagePair, MissingLanguage, check_script
from raynmt.vocab.prompted import PromptedSource
from raynmt.vocab.published import PublishedVocabulary
from raynmt.vocab.vocabulary import Vocabularies

log = logging.getLogger(__name__)
# The tokenizer names every embedding row before the weights can show that the config's size is wrong.
_MAX_VOCABULARY_SIZE = 2**24


@dataclass(frozen=True)
class _Generation:
    """The keys of generation_config.json that raynmt's search has too. Older models keep them in config.json."""

    num_beams: int | None = None
    length_penalty: float | None = None
    decoder_start_token_id: int | None = None


@dataclass(frozen=True)
class Imported:
    """What `raynmt.import_model` returns."""

    name: str
    revision: str | None
    license: str | None
    family: str
    source_lang: str | None
    target_lang: str | None
    parameters: int
    prompt: str | None
    """All that a language model reads, with `{source}`. Until it knows its languages, this is the template."""
    needs_languages: bool
    """Whether the model has no languages of its own, so that each command must give them."""


def import_model(
    name_or_folder: str,
    out: Location,
    asked: LanguagePair,
    revision: str | None,
    prompt: str | None = None,
    chat: bool | None = None,
) -> Imported:
    """The config and the tokenizer are checked before the weights are downloaded."""
    if out.exists() and not out.is_folder():
        raise InputError(f"{out} is a file. Give --out a new folder.")
    OwnedFolder(out, "import").check_unused()

    log.info("Reading %s", name_or_folder)
    repository = Repository.open(name_or_folder, revision, TOKENIZER_FILES)
    origin = read_origin(repository)
    family = family_of(origin)
    spec = family.spec_from_hf(repository)
    _check(spec, repository)
    vocabularies = family.with_prompt(family.tokenizer_from_hf(repository, spec), repository, prompt, chat)
    try:
        languages, vocabularies, tokens = _set_up(family, vocabularies, asked)
        needs_languages = isinstance(vocabularies.source, PromptedSource) and not vocabularies.source.record.encoded
    except MissingLanguage:
        if asked.source or asked.target:
            raise
        # The spec needs some tokens. These only stand in, since each use of the model must name its languages.
        first_listed = LanguagePair(*(next(iter(side), None) for side in family.listed_languages(vocabularies)))
        languages, tokens, needs_languages = asked, family.special_tokens(vocabularies, first_listed), True
    spec = dataclasses.replace(spec, tokens=tokens)
    _check(spec, repository)
    defaults = _decoding_defaults(repository, origin, spec, languages)
    defaults = dataclasses.replace(defaults, needs_languages=needs_languages)

    weights = WeightFiles(repository, family.usual_name)
    spec, embeddings = family.embeddings_from_hf(spec, weights, vocabularies)
    if spec.layers > len(weights.file_of):  # An absurd number of layers would take forever to build.
        raise repository.damaged("config.json", "it has more layers than the weights")
    with torch.device("meta"):
        shapes = {name: tuple(parameter.shape) for name, parameter in build(spec).named_parameters()}
    parts = {
        name: {embeddings[name]: range(rows)} if name in embeddings else family.hf_parts(name, rows, spec)
        for name, (rows, *_) in shapes.items()
    }
    used = [part for names in parts.values() for part in names]
    weights.check_used({*used, *family.tied_tensors}, family.unused_tensors)
    dtype = weights.common_dtype(used) if family.keeps_dtype else torch.float32
    first_rows = {name: weights.read(next(iter(parts[name])))[:1].clone() for name in shapes if len(shapes[name]) == 2}
    origin = dataclasses.replace(origin, fingerprint=fingerprint(first_rows, vocabularies))

    with _new_folder(out) as files:
        folder = ModelFolder(files.folder, spec, vocabularies, defaults, trained={}, origin=origin)
        for name in folder.file_names:
            files.reserve(name)
        with folder.writing_weights() as path:
            weights.convert(shapes, parts, dtype, path)
    parameters = sum(math.prod(shape) for shape in shapes.values())
    shown = None
    if isinstance(source := vocabularies.source, PromptedSource):
        shown = source.record.prompt.template if needs_languages else source.prompt_text
    about = origin.name, origin.revision, origin.license, origin.family
    return Imported(*about, languages.source, languages.target, parameters, shown, needs_languages)


def _set_up(
    family: Family, vocabularies: Vocabularies, asked: LanguagePair
) -> tuple[LanguagePair, Vocabularies, SpecialTokens]:
    """The languages that the model is imported for, and its vocabularies and tokens for them."""
    languages = family.languages_from_hf(vocabularies, asked)
    if isinstance(vocabularies.source, PublishedVocabulary):
        check_script(languages.target, vocabularies.source.record.codes)
    vocabularies = family.for_languages(vocabularies, languages)
    return languages, vocabularies, family.special_tokens(vocabularies, languages)


def _check(spec: ModelSpec, repository: Repository) -> None:
    try:
        spec.check()
        if max(spec.source_vocab, spec.target_vocab) > _MAX_VOCABULARY_SIZE:
            raise ValueError(f"the vocabulary has over {_MAX_VOCABULARY_SIZE:,} entries")
    except ValueError as error:
        raise repository.damaged("config.json", error) from error


def _decoding_defaults(
    repository: Repository, origin: ModelOrigin, spec: ModelSpec, languages: LanguagePair
) -> DecodingDefaults:
    generation = repository.parse("generation_config.json", origin.config | origin.generation_config, _Generation)
    if spec.encoder_layers and generation.decoder_start_token_id not in (None, spec.tokens.decoder_start):
        raise InputError(
            f"The decoder of {origin.name} starts from the id {generation.decoder_start_token_id}, and its family's "
            f"from {spec.tokens.decoder_start}. Save the model with its own tokenizer."
        )
    defaults = DecodingDefaults(languages.source, languages.target)
    if generation.num_beams and generation.num_beams > 1:  # 1 is only transformers' default.
        defaults = dataclasses.replace(defaults, beam=generation.num_beams)
    if generation.length_penalty is not None:
        defaults = dataclasses.replace(defaults, length_penalty=generation.length_penalty)
    return defaults


@contextlib.contextmanager
def _new_folder(out: Location) -> Iterator[OwnedFolder]:
    """Yield an empty folder that becomes `out`, or is left with nothing in it if the block fails.

    A new local folder is filled under a hidden name and then renamed, so that a killed import leaves no partial model.
    In any case the files are recorded as raynmt's until the last is written, so the next import can delete them.
    """
    can_move_lock = out.is_local and sys.platform != "win32"  # Windows moves no open file, and deletes the lock itself.
    is_renamed = can_move_lock and not os.path.lexists(out.path)
    folder = out.parent / f".{out.name}.importing" if is_renamed else out
    files = OwnedFolder(folder, "import")
    with locked(folder):
        files.check_unused()
        try:
            files.delete_all()
            if folder.is_local:
                for partial in filter(lambda file: file.is_partial, folder.files_below()):
                    partial.delete()
            yield files
            if is_renamed:
                os.rename(folder.path, out.path)
                files = OwnedFolder(out, "import")
        except BaseException:
            files.delete_all()
            raise
        finally:
            files.hand_over()
            if can_move_lock:
                (files.folder / LOCK_FILE).delete()
            if is_renamed:
                folder.delete_empty_folders()
