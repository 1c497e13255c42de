"""`raynmt export`: writing a model in another library's format. The writers are in `export`."""

import contextlib
import dataclasses
import functools
import logging
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from raynmt.config.directions import Direction
from raynmt.errors import InputError
from raynmt.model_io.export import directions_file, imported_to_transformers, to_peft
from raynmt.model_io.families.registry import family_of
from raynmt.model_io.languages import ModelLanguages, for_direction
from raynmt.model_io.model_folder import BASIC_SPEC_KEYS, ModelFolder
from raynmt.models.spec import ModelSpec
from raynmt.models.tensor_files import StoredTensor
from raynmt.storage import full_disk
from raynmt.storage.location import Location
from raynmt.storage.ownership import OwnedFolder
from raynmt.vocab.prompted import PromptedSource
from raynmt.vocab.vocabulary import tag_piece

log = logging.getLogger(__name__)

_QUANTIZATIONS = {"ctranslate2": ("float32", "int8"), "transformers": ("float32",), "peft": ("float32",)}
_HALF_TYPES = {torch.bfloat16: "bfloat16", torch.float16: "float16"}  # For a language model's whole weights.
_MAX_CTRANSLATE2_BYTES = 2**32 - 1  # Its format has 32 bits for the size of a tensor.
_SCRATCH = ".exporting"
# What a model needs to become each class of transformers.
_HF_CLASSES: dict[str, dict[str, object]] = {
    "M2M100": {"positions": "fairseq", "norm": "pre", "norm_kind": "layer", "gated_feed_forward": False, "tie": "all"},
    "T5Gemma": {
        "positions": "rotary",
        "norm": "sandwich",
        "norm_kind": "rms",
        "gated_feed_forward": True,
        "tie": "all",
    },
}

Writer = Callable[[ModelFolder, dict[str, StoredTensor], Path], None]
"""Writes a model, given its weights, into an empty local folder."""


@dataclasses.dataclass(frozen=True)
class Exported:
    """What `raynmt.export` returns. `prompt` is all that a language model must read, with `{source}`.

    An export of several `directions` has a file that says how to ask for each, in place of one prompt.
    """

    quantization: str
    prompt: str | None
    directions: list[str]


def _transformers_obstacles(spec: ModelSpec) -> dict[str, bool]:
    name = "T5Gemma" if spec.positions == "rotary" else "M2M100"
    needed = _HF_CLASSES[name].items()
    return {f"{name} needs model.{key}={str(value).lower()}": getattr(spec, key) != value for key, value in needed}


def _obstacle(folder: ModelFolder, library: str) -> str | None:
    """Why the library's format cannot hold this model, or None if it can."""
    if folder.origin:
        scaling = folder.spec.rotary_scaling
        if library == "ctranslate2" and scaling and scaling.kind == "yarn":
            return "it has no RoPE scaling of the type yarn"
        family = family_of(folder.origin)
        return None if library in family.export_formats else f"that export is not available for {family.description}"
    spec = dataclasses.replace(folder.spec, tokens=dataclasses.replace(folder.spec.tokens, source_prefix=()))
    obstacles = {
        "it is an LSTM": spec.arch == "lstm",
        "it reads the source reversed": spec.reverse_source,
        "it has a vocabulary of whole words": folder.vocabularies.source.suffix != ".model",
    }
    if library == "transformers":
        obstacles |= _transformers_obstacles(spec)
    # The writers of raynmt's own models assume the default of every other field, so none is silently dropped.
    for field in dataclasses.fields(spec):
        if field.name not in (*BASIC_SPEC_KEYS, *_HF_CLASSES["T5Gemma"], "rotary_base", "frozen"):
            is_changed = getattr(spec, field.name) != field.default
            obstacles[f"it differs from raynmt's own models in {field.name}"] = is_changed
    return next((reason for reason, applies in obstacles.items() if applies), None)


def _writer(folder: ModelFolder, library: str, quantization: str) -> Writer:
    """Some writers import their library, which is an optional extra."""
    if library == "peft":
        return to_peft.write
    if library == "transformers" and folder.origin:
        return functools.partial(imported_to_transformers.write, dtype=quantization)
    try:
        if library == "transformers":
            from raynmt.model_io.export import own_to_transformers

            return own_to_transformers.write
        from raynmt.model_io.export import language_model_to_ctranslate2, to_ctranslate2

        write = to_ctranslate2.write if folder.spec.encoder_layers else language_model_to_ctranslate2.write
        return functools.partial(write, quantization=quantization)
    except ModuleNotFoundError as error:
        raise InputError(f"This export needs {error.name}. Install raynmt with its `{library}` extra.") from error


def _quantization(folder: ModelFolder, library: str, asked: str | None) -> str:
    """By default nothing is rounded. A language model keeps its 16 bits until training or a merge has added to them."""
    half_types = _HALF_TYPES if folder.spec.arch == "decoder_only" and library != "peft" else {}
    choices = (*_QUANTIZATIONS[library], *half_types.values())
    if asked is None:
        with folder.open_weights() as weights:
            stored = functools.reduce(torch.promote_types, {each.dtype or torch.float32 for each in weights.values()})
        asked = half_types.get(stored, "float32")
    if asked not in choices:
        raise InputError(f"{library} takes the quantization {' or '.join(choices)}, not {asked}.")
    embedding_bytes = 4 * folder.spec.target_vocab * folder.spec.width
    if (library, asked) == ("ctranslate2", "float32") and embedding_bytes > _MAX_CTRANSLATE2_BYTES:
        raise InputError(
            "ctranslate2 cannot hold so large an embedding in float32. Give --quantization bfloat16 or int8."
        )
    return asked


def _narrowed(folder: ModelFolder, asked: Direction) -> ModelFolder:
    """The model of the one direction that is asked for, or else of all that it was trained or imported for."""
    if not (asked.source_lang or asked.target_lang or folder.defaults.needs_languages):
        return folder
    languages = ModelLanguages.of(folder)
    direction = languages.choose(asked)
    if direction.tag and not folder.defaults.directions:
        raise InputError(
            f"{folder.folder} is told its languages by a tag, and an export has all its tags. Leave out the languages, "
            f"and start each source with {tag_piece(direction.tag)}."
        )
    if caveat := languages.caveat(direction):
        log.warning("%s", caveat)
    return for_direction(folder, direction)


def export(
    folder: ModelFolder, library: str, out: Location, quantization: str | None = None, asked: Direction | None = None
) -> Exported:
    if library not in _QUANTIZATIONS:
        raise InputError(f"There is no format {library}. Use {' or '.join(_QUANTIZATIONS)}.")
    quantization = _quantization(folder, library, quantization)
    if library == "peft":
        if reason := to_peft.obstacle(folder):
            raise InputError(
                f"peft cannot hold {folder.folder}: {reason}. Export it whole, with --format transformers."
            )
    elif reason := _obstacle(folder, library):
        raise InputError(f"{library} cannot hold {folder.folder}: {reason}. Use it with `raynmt translate`.")
    folder = _narrowed(folder, asked or Direction())
    source, directions = folder.vocabularies.source, [each.name for each in folder.defaults.directions]
    prompt = source.prompt_text if isinstance(source, PromptedSource) and not directions else None
    if out.exists() and not out.is_folder():
        raise InputError(f"{out} is a file. Give --out a new folder.")
    files = OwnedFolder(out, "export")
    files.check_unused()
    write = _writer(folder, library, quantization)
    with folder.open_weights() as weights, _all_or_nothing(files), _scratch(files) as scratch:
        write(folder, weights, scratch)
        if directions:
            directions_file.write(folder, scratch)
        for file in sorted(scratch.iterdir()):
            with files.reserve(file.name).writing() as path:
                shutil.move(file, path)
    return Exported(quantization, prompt, directions)


@contextlib.contextmanager
def _scratch(files: OwnedFolder) -> Iterator[Path]:
    """A local folder for the writer. It lies inside a local output, where the next export finds and deletes it."""
    if not files.folder.is_local:
        with full_disk.scratch_folder() as scratch:
            yield scratch
        return
    (inside := Path(files.reserve(_SCRATCH).path)).mkdir()
    with full_disk.naming(files.folder):
        yield inside
    inside.rmdir()


@contextlib.contextmanager
def _all_or_nothing(files: OwnedFolder) -> Iterator[None]:
    """The files are recorded as raynmt's until the last is written, so the next export deletes a killed one's."""

    def clear() -> None:
        files.delete(_SCRATCH, ".*")
        files.delete_all()

    is_new = not files.folder.exists()
    try:
        clear()
        yield
    except BaseException:
        clear()
        raise
    finally:
        files.hand_over()
        if is_new:
            files.folder.delete_empty_folders()
