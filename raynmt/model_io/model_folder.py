"""The model folder: weights, vocabularies and `model.json`, whatever layout trained it. See `docs/formats.md`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors
import torch

from raynmt.config.directions import Direction
from raynmt.errors import InputError
from raynmt.model_io.adapter import Factors, MergedTensor, read_factors
from raynmt.model_io.origin import ModelOrigin
from raynmt.models.base import POSITION_BIASES, Model
from raynmt.models.initialization import build_for_decoding, whole_shapes
from raynmt.models.lora_spec import LoraSpec, is_factor
from raynmt.models.spec import ModelSpec
from raynmt.models.tensor_files import Dtypes, StoredTensor, open_tensors, write_blocks
from raynmt.storage import records
from raynmt.storage.full_disk import is_full_disk
from raynmt.storage.location import Location, PathLike, read_versioned
from raynmt.vocab.vocabulary import Vocabularies

FORMAT_VERSION = 3

BASIC_SPEC_KEYS = (
    *("arch", "source_vocab", "target_vocab", "encoder_layers", "decoder_layers", "width", "inner", "heads"),
    *("tie", "norm", "activation", "dropout", "reverse_source", "init_range"),
)
"""Every stored spec has these fields, and an older one may lack the others."""
_BASIC_USAGE_KEYS = ("source_lang", "target_lang", "tag", "max_length", "beam", "length_penalty")

_DESCRIPTION, _WEIGHTS, _ADAPTER = "model.json", "model.safetensors", "adapter.safetensors"


@dataclass(frozen=True)
class DecodingDefaults:
    """The languages and search settings that a model is used with by default. `model.json` has them as `usage`."""

    source_lang: str | None = None
    target_lang: str | None = None
    tag: str | None = None
    max_length: int = 200
    beam: int = 5
    length_penalty: float = 1.0
    tag_directions: dict[str, Direction] = dataclasses.field(default_factory=dict, hash=False)
    """The languages of each tag's training corpus. An older model folder may lack this key, and those below."""
    directions: tuple[Direction, ...] = ()
    """Those of a model that was trained on several. None of them is a default, and tags then name only domains."""
    needs_languages: bool = False
    """Whether a multilingual model was imported for no direction. The tokens of its spec then only stand in."""

    @property
    def stored_direction(self) -> Direction:
        """The direction whose tokens and prompt the folder stores: the default, or the first of several."""
        return self.directions[0] if self.directions else self.direction()

    def only(self, direction: Direction) -> DecodingDefaults:
        """The defaults of the same model, with this direction as its default."""
        return dataclasses.replace(self, **vars(direction), directions=(), needs_languages=False)

    def direction(self, tag: str | None = None) -> Direction:
        """The languages that the model reads and writes under `tag`, or under its default tag."""
        default = Direction(self.source_lang, self.target_lang, self.tag)
        return default if tag in (None, self.tag) else default.under_tag(tag, self.tag_directions)


@dataclass(frozen=True)
class _ModelJson:
    """The content of `model.json`."""

    format_version: int
    spec: ModelSpec
    vocabularies: tuple[str, str]
    usage: DecodingDefaults
    trained: dict[str, object]
    origin: ModelOrigin | None = None

    def __post_init__(self) -> None:
        self.spec.check()
        if self.usage.max_length < 1 or self.usage.beam < 1:
            raise ValueError("max_length and beam must be at least 1")


def _read_description(file: Location) -> _ModelJson:
    stored = read_versioned(file, FORMAT_VERSION)
    description = records.parse(_ModelJson, stored, file)
    spec, usage = (records.parse(records.JsonObject, stored[key], file) for key in ("spec", "usage"))
    # A missing or misspelt key would otherwise take its default, and the model would silently translate wrongly.
    spec_keys = [field.name for field in dataclasses.fields(ModelSpec)]
    problems = [f"it lacks spec.{key}" for key in BASIC_SPEC_KEYS if key not in spec]
    problems += [f"it lacks usage.{key}" for key in _BASIC_USAGE_KEYS if key not in usage]
    problems += [f"there is no key spec.{key}" for key in spec if key not in spec_keys]
    if problems:
        raise InputError(f"{file} is damaged: {problems[0]}. Restore it from a copy.")
    return description


def _weights_problem(weights: Mapping[str, StoredTensor], spec: ModelSpec) -> str | None:
    """The first mismatch between the file's tensors and a model of `spec`, if any. Only the file's header is read."""
    shapes = {name: tensor.shape for name, tensor in weights.items()}

    # Absurd sizes would overflow, or take forever to build, even on the meta device.
    largest = max((max(shape, default=0) for shape in shapes.values()), default=0)
    sizes = [spec.source_vocab, spec.target_vocab, spec.width, spec.inner, spec.attention_width]
    if spec.arch == "lstm":
        sizes = sizes[:3]
    if spec.positions == "relative":
        sizes.append(spec.relative_buckets)
    if spec.layers > len(shapes) or max(sizes) > largest:
        return "it holds a smaller model"
    return _shapes_problem(weights, whole_shapes(spec))


def _shapes_problem(weights: Mapping[str, StoredTensor], expected: Mapping[str, tuple[int, ...]]) -> str | None:
    shapes = {name: tensor.shape for name, tensor in weights.items()}
    for name in sorted(expected.keys() | shapes.keys()):
        if name not in shapes:
            return f"it lacks {name}"
        if name not in expected:
            return f"such a model has no {name}"
        if shapes[name] != expected[name]:
            return f"{name} has the shape {list(shapes[name])}, not {list(expected[name])}"
        if weights[name].dtype is None:
            return f"{name} does not hold floating-point numbers"
    return None


@dataclass(frozen=True)
class ModelFolder:
    """An opened model folder. `trained` holds the step that the weights are from, and their validation scores.

    `origin` is set in an imported model, and in every model that is fine-tuned from one. With `lora`, the weights
    file has the frozen base, and a second file the adapter. `spec` never has it, and describes the two merged.
    """

    folder: Location
    spec: ModelSpec
    vocabularies: Vocabularies
    defaults: DecodingDefaults
    trained: Mapping[str, object]
    origin: ModelOrigin | None = None
    lora: LoraSpec | None = None

    @staticmethod
    def exists(folder: Location) -> bool:
        return (folder / _DESCRIPTION).exists()

    @classmethod
    def open(cls, where: PathLike | Location) -> ModelFolder:
        """Open a model folder, or the one inside a run folder. The weights are not read yet: see `verify`."""
        given = Location.of(where)
        folder = given if cls.exists(given) else given / "model"
        if not cls.exists(folder):
            state = f"holds no {_DESCRIPTION}" if given.exists() else "does not exist"
            raise InputError(f"{given} {state}. Name a model folder, or a run that has been validated once.")
        try:
            description = _read_description(folder / _DESCRIPTION)
        except OSError as error:
            raise InputError(f"Cannot read {folder / _DESCRIPTION}: {error}. Copy the whole folder again.") from error
        vocabularies = Vocabularies.load(folder, description.vocabularies)
        spec, lora = dataclasses.replace(description.spec, lora=None), description.spec.lora
        opened = cls(folder, spec, vocabularies, description.usage, description.trained, description.origin, lora)
        opened._check_vocabularies(*description.vocabularies)
        return opened

    def _check_vocabularies(self, source_file: str, target_file: str) -> None:
        spec, source, target = self.spec, self.vocabularies.source, self.vocabularies.target
        if len(source) != spec.source_vocab:
            problem = f"{source_file} has {len(source)} entries, and the model {spec.source_vocab}"
        elif len(target) != spec.target_vocab:
            problem = f"{target_file} has {len(target)} entries, and the model {spec.target_vocab}"
        elif target.special_ids.eos != spec.tokens.eos:
            problem = f"a sentence ends with {target.special_ids.eos} in {target_file}, not with {spec.tokens.eos}"
        else:
            return
        raise InputError(f"{self.folder} has another model's vocabulary: {problem}. Copy the whole folder again.")

    @property
    def unmerged_spec(self) -> ModelSpec:
        return dataclasses.replace(self.spec, lora=self.lora)

    @property
    def factor_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: shape for name, shape in whole_shapes(self.unmerged_spec).items() if is_factor(name)}

    @property
    def weight_file_names(self) -> list[str]:
        return [_WEIGHTS, _ADAPTER] if self.lora else [_WEIGHTS]

    @property
    def file_names(self) -> list[str]:
        return [_DESCRIPTION, *self.weight_file_names, *dict.fromkeys(self.vocabularies.file_names)]

    def write(self, model: Model) -> None:
        self.write_blocks(model.parameters(), model.dtype)

    def write_blocks(self, blocks: Iterable[torch.Tensor], dtype: Dtypes) -> None:
        """`blocks` yields the whole model's parameters in order, each in blocks of rows."""
        with self.writing_weights() as path:
            write_blocks(path, whole_shapes(self.spec), dtype, blocks)

    def write_base(self, blocks: Iterable[torch.Tensor], dtypes: Dtypes) -> None:
        """Under LoRA, write the frozen weights. The folder is no model until `write_adapter` has followed."""
        (self.folder / _DESCRIPTION).delete()
        with (self.folder / _WEIGHTS).writing() as path:
            write_blocks(path, whole_shapes(self.spec), dtypes, blocks)

    def write_adapter(self, blocks: Iterable[torch.Tensor], dtype: torch.dtype) -> None:
        """Write all but the base, which stays as it is. `blocks` yields those of `factor_shapes` in order."""
        with (self.folder / _ADAPTER).writing() as path:
            write_blocks(path, self.factor_shapes, dtype, blocks)
        self._write_description()

    @contextlib.contextmanager
    def writing_weights(self) -> Iterator[Path]:
        """Yield the safetensors file to fill, and then write the other files."""
        with (self.folder / _WEIGHTS).writing() as path:
            yield path
        self._write_description()

    def _write_description(self) -> None:
        """`model.json` comes last, so a folder that has it has the other files too."""
        source_file, target_file = self.vocabularies.save(self.folder)
        spec, files = self.unmerged_spec, (source_file, target_file)
        description = _ModelJson(FORMAT_VERSION, spec, files, self.defaults, dict(self.trained), self.origin)
        (self.folder / _DESCRIPTION).write_json(records.to_json(description))

    @contextlib.contextmanager
    def _open_checked(
        self, file: Location, find_problem: Callable[[Mapping[str, StoredTensor]], str | None]
    ) -> Iterator[dict[str, StoredTensor]]:
        with contextlib.ExitStack() as stack:
            try:
                weights = stack.enter_context(open_tensors(stack.enter_context(file.reading())))
            except (OSError, safetensors.SafetensorError) as error:
                if is_full_disk(error):  # A remote file is downloaded first.
                    raise
                raise InputError(f"{file} is missing or damaged: {error}. Copy the whole folder again.") from error
            if problem := find_problem(weights):
                raise InputError(f"{file} does not fit {_DESCRIPTION}: {problem}. Copy the whole folder again.")
            yield weights

    def open_base(self) -> contextlib.AbstractContextManager[dict[str, StoredTensor]]:
        """The weights file as it is, without the update of any adapter."""
        return self._open_checked(self.folder / _WEIGHTS, lambda weights: _weights_problem(weights, self.spec))

    def _open_adapter(self) -> contextlib.AbstractContextManager[dict[str, StoredTensor]]:
        if self.lora is None:
            return contextlib.nullcontext({})
        return self._open_checked(self.folder / _ADAPTER, lambda factors: _shapes_problem(factors, self.factor_shapes))

    def _read_factors(self, base: Mapping[str, StoredTensor]) -> dict[str, list[Factors]]:
        with self._open_adapter() as adapter:
            return read_factors(self.spec, self.lora, base, adapter) if self.lora else {}

    def read_factors(self) -> dict[str, list[Factors]]:
        """The adapter's factors, by the name of the matrix that they update. Empty without LoRA."""
        with self.open_base() as base:
            return self._read_factors(base)

    @contextlib.contextmanager
    def open_weights(self) -> Iterator[dict[str, StoredTensor]]:
        """The weights, checked against the spec and with any adapter merged, for a caller that reads their rows."""
        with self.open_base() as base:
            scale = self.lora.scale if self.lora else 0
            factors = self._read_factors(base)
            yield base | {name: MergedTensor.of(base[name], each, scale) for name, each in factors.items()}

    @property
    def base_dtype(self) -> torch.dtype:
        """The dtype in which the matrices are stored, beside any adapter, or one that holds them all if they differ."""
        with self.open_base() as weights:
            matrices = [each for name, each in weights.items() if len(each.shape) == 2 and name not in POSITION_BIASES]
        return functools.reduce(torch.promote_types, {each.dtype for each in matrices if each.dtype})

    def verify(self) -> None:
        """Raise an InputError unless the weights' files are whole and fit the spec. This loads no tensor."""
        with self.open_base(), self._open_adapter():
            pass

    def fill(self, model: Model) -> None:
        """Load these weights into a model, or into the stage or shard of one that a rank holds.

        A model with LoRA must have this folder's base already, and gets the adapter alone.
        """
        with self._open_adapter() if model.spec.lora else self.open_weights() as weights:
            _copy_weights(weights, model)

    def load(self, device: torch.device, dtype: torch.dtype, matrix_dtype: torch.dtype | None = None) -> Model:
        """The whole model, ready to decode with. `build_for_decoding` explains the dtypes.

        An adapter is merged, unless the matrices are held in 16 bits, whose rounding would lose much of its update.
        """
        if self.lora and (matrix_dtype or dtype).itemsize == 2:
            with self.open_base() as base, self._open_adapter() as adapter:
                model = build_for_decoding(self.unmerged_spec, device, dtype, matrix_dtype)
                _copy_weights(base | adapter, model)
            return model
        with self.open_weights() as weights:
            model = build_for_decoding(self.spec, device, dtype, matrix_dtype)
            _copy_weights(weights, model)
        return model


def _copy_weights(weights: Mapping[str, StoredTensor], model: Model) -> None:
    for name, parameter in model.owned_parameters().items():
        if name in weights:
            first = model.row_offset(name)
            weights[name][first : first + len(parameter)].copy_to(parameter)
