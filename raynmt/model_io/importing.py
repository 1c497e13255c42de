"""`raynmt import`: a published model becomes a model folder."""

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
from raynmt.model_io.families.family import MATRICES, Family, sides
from raynmt.model_io.families.language_codes import LanguagePair, check_script
from raynmt.model_io.families.registry import family_of, read_origin
from raynmt.model_io.model_folder import DecodingDefaults, ModelFolder
from raynmt.model_io.origin import ModelOrigin
from raynmt.model_io.repository import Repository
from raynmt.model_io.weight_files import WeightFiles
from raynmt.models.initialization import build
from raynmt.models.spec import ModelSpec
from raynmt.storage.location import Location
from raynmt.storage.locking import LOCK_FILE, locked
from raynmt.storage.ownership import OwnedFolder
from raynmt.vocab.vocabulary import Vocabularies

log = logging.getLogger(__name__)
_MOST_ROWS = 2**24  # Each row gets a name before the weights can show that the config is wrong.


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


def import_model(name_or_folder: str, out: Location, asked: LanguagePair, revision: str | None) -> Imported:
    """All that the small files can show to be wrong is refused before the weights are downloaded."""
    if out.exists() and not out.is_folder():
        raise InputError(f"{out} is a file. Give --out a new folder.")
    OwnedFolder(out, "import").check_unused()

    log.info("Reading %s", name_or_folder)
    repository = Repository.open(name_or_folder, revision)
    origin = read_origin(repository)
    family = family_of(origin)
    spec = family.spec_from_hf(repository)
    _check(spec, repository)
    vocabularies = family.tokenizer_from_hf(repository, spec)
    languages = family.languages_from_hf(vocabularies, asked)
    check_script(languages.target, sides(vocabularies)[0].record.codes)
    spec = dataclasses.replace(spec, tokens=family.special_tokens(vocabularies, languages))
    _check(spec, repository)
    defaults = _decoding_defaults(repository, origin, spec, languages)

    weights = WeightFiles(repository)
    spec, matrices = _with_embeddings(spec, family, weights, vocabularies)
    if spec.layers > len(weights.file_of):  # An absurd number would take for ever to build.
        raise repository.damaged("config.json", "it has more layers than the weights")
    with torch.device("meta"):
        shapes = {name: tuple(parameter.shape) for name, parameter in build(spec).named_parameters()}
    parts = {name: [matrices[name]] if name in MATRICES else family.hf_names(name, spec) for name in shapes}
    used = {part for names in parts.values() for part in names} | set(dataclasses.astuple(family.embeddings))
    weights.check_used(used, family.unused_tensors)

    with _new_folder(out) as files:
        folder = ModelFolder(files.folder, spec, vocabularies, defaults, trained={}, origin=origin)
        for name in folder.file_names:
            files.reserve(name)
        with folder.writing_weights() as path:
            weights.convert(shapes, parts, path)
    parameters = sum(math.prod(shape) for shape in shapes.values())
    return Imported(
        origin.name, origin.revision, origin.license, origin.family, languages.source, languages.target, parameters
    )


def _check(spec: ModelSpec, repository: Repository) -> None:
    try:
        spec.check()
        if max(spec.source_vocab, spec.target_vocab) > _MOST_ROWS:
            raise ValueError(f"the vocabulary has over {_MOST_ROWS:,} entries")
    except ValueError as error:
        raise repository.damaged("config.json", error) from error


def _decoding_defaults(
    repository: Repository, origin: ModelOrigin, spec: ModelSpec, languages: LanguagePair
) -> DecodingDefaults:
    generation = repository.parse("generation_config.json", origin.config | origin.generation_config, _Generation)
    if generation.decoder_start_token_id not in (None, spec.tokens.decoder_start):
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


def _with_embeddings(
    spec: ModelSpec, family: Family, weights: WeightFiles, vocabularies: Vocabularies
) -> tuple[ModelSpec, dict[str, str]]:
    """The spec with its ties, and their name for each of `MATRICES`.

    As in transformers 5, matrices are tied unless the checkpoint holds different values for them, but see
    `Family.may_store_stale_output`.
    """
    names = family.embeddings
    if spec.tie == "all":
        source = weights.first_of(names.encoder, names.shared, names.decoder, names.output)
        target = weights.first_of(names.decoder, source)
    else:
        source, target = weights.first_of(names.encoder), weights.first_of(names.decoder, names.output)
    is_untied = family.origin.config.get("tie_word_embeddings") is False
    output = weights.first_of(names.output) if is_untied else weights.first_of(names.output, target)

    ties_output = weights.are_equal(target, output)
    if not ties_output and not is_untied and family.may_store_stale_output:
        log.warning(
            "%s differs from the embedding that config.json ties it to, a known fault of this family's converter. "
            "The embedding is used. If that layer was really trained, set tie_word_embeddings to false there.",
            output,
        )
        output, ties_output = target, True
    if spec.tie == "all" and weights.are_equal(source, target):
        spec = dataclasses.replace(spec, tie="all" if ties_output else "inputs")
    else:
        spec = dataclasses.replace(spec, tie="target" if ties_output else "none")
    is_zero = family.has_zero_pad_row(weights, [source, target], vocabularies)
    return dataclasses.replace(spec, zero_pad_embedding=is_zero), dict(
        zip(MATRICES, (source, target, output), strict=True)
    )


@contextlib.contextmanager
def _new_folder(out: Location) -> Iterator[OwnedFolder]:
    """Yield an empty folder that becomes `out`, or is left with nothing in it if the block fails.

    A new folder on a disk is filled under a hidden name, so that even a kill leaves no half of it. In any case the
    files have receipts until the last is there, so the next import clears away what a killed one wrote.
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
                for draft in filter(lambda file: file.is_draft, folder.files_below()):
                    draft.delete()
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
