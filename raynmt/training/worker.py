"""One rank's part of the model, and the commands that the leader broadcasts to all ranks, one at a time."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import overload

import torch

from raynmt.devices.allocator import peak_mib
from raynmt.engine.batching import Batch
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.engine.parts import build_meta_part, stream_to_first_stage
from raynmt.engine.step import Engine, EngineSettings, StepResult
from raynmt.engine.tied_weights import broadcast_tied_weights
from raynmt.model_io.inheritance import inherit_weights
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.initialization import matrix_names, whole_shapes
from raynmt.models.spec import ModelSpec
from raynmt.storage import records
from raynmt.training import checkpoints
from raynmt.training.directions import RunDirections
from raynmt.training.planning.dry_run import workload
from raynmt.training.planning.fitting import largest_micro_batch
from raynmt.training.progress import TrainingState
from raynmt.training.records import ActorInfo, ValidatedStep
from raynmt.training.run_folder import Job
from raynmt.training.settings import engine_settings, should_compile, spec_of_run
from raynmt.training.validation import Evaluation, Validator


@dataclass(frozen=True)
class TrainStep:
    """One optimizer step on the global batch. `step` is the number of earlier steps."""

    batch: Batch
    step: int
    learning_rate: float


@dataclass(frozen=True)
class Validate:
    """Score the current weights on the validation set."""


@dataclass(frozen=True)
class Probe:
    """Measure each direction's loss on a few validation pairs."""


@dataclass(frozen=True)
class SaveModel:
    """Write the weights that were just validated into the run's `model/`."""

    scores: ValidatedStep
    has_base: bool
    """Whether the folder is intact, and so has the frozen weights of a run with LoRA already."""


@dataclass(frozen=True)
class ScoreBestModel:
    """Score the run's best model on the set `valid` or `test`. Its weights replace those of the last step."""

    dataset: str


@dataclass(frozen=True)
class SaveCheckpoint:
    state: TrainingState


@dataclass(frozen=True)
class LoadCheckpoint:
    step: int


@dataclass(frozen=True)
class DescribeActors:
    pass


@dataclass(frozen=True)
class Shutdown:
    pass


Command = (
    TrainStep
    | Validate
    | Probe
    | SaveModel
    | ScoreBestModel
    | SaveCheckpoint
    | LoadCheckpoint
    | DescribeActors
    | Shutdown
)


def _settings_on(mesh: Mesh, job: Job, spec: ModelSpec) -> EngineSettings:
    """The engine's settings, with those that depend on the devices. Every rank must call this."""
    config, device = job.config, mesh.device
    settings = dataclasses.replace(
        engine_settings(config), compile=should_compile(config.train, job.corpus, spec, device)
    )
    if config.train.micro_batch_tokens != "auto" or device.type != "cuda":
        return settings
    memory_mib = (torch.cuda.get_device_properties(device).total_memory >> 20) // config.parallel.actors_per_gpu
    tokens = largest_micro_batch(workload(config, job.corpus, device), mesh.layout, memory_mib)
    return dataclasses.replace(settings, micro_batch_tokens=min(mesh.all_gather_object(tokens)))


class Worker:
    def __init__(self, job: Job, mesh: Mesh, node: str) -> None:
        self.job, self.mesh, self._node = job, mesh, node
        self._last_was_a_step = False
        config, vocabularies = job.config, job.corpus.vocabularies
        self.spec = spec_of_run(job)
        self._origin, self._tag_directions, load = None, job.corpus.manifest.tag_directions, None
        if config.train.init_from:
            parent = ModelFolder.open(config.train.init_from)
            self._origin = parent.origin
            self._tag_directions = parent.defaults.tag_directions | self._tag_directions
            load = functools.partial(inherit_weights, parent, vocabularies)
        self.directions = RunDirections.of(job, self.spec, self._origin)
        self.engine = Engine(self.spec, _settings_on(mesh, job, self.spec), mesh, load=load)
        self._validator = Validator(job, self.engine, self.directions.languages)

    @overload
    def on_all_ranks(self, command: TrainStep) -> Callable[[], StepResult]: ...
    @overload
    def on_all_ranks(self, command: Validate | ScoreBestModel) -> Evaluation: ...
    @overload
    def on_all_ranks(self, command: Probe) -> list[float | None]: ...
    @overload
    def on_all_ranks(self, command: SaveCheckpoint) -> bool: ...
    @overload
    def on_all_ranks(self, command: LoadCheckpoint) -> TrainingState | str: ...
    @overload
    def on_all_ranks(self, command: DescribeActors) -> list[ActorInfo]: ...
    @overload
    def on_all_ranks(self, command: SaveModel | Shutdown) -> None: ...
    def on_all_ranks(self, command: Command) -> object:
        """On the leader: have every rank execute the command, and return this rank's result."""
        return self.execute(self._broadcast(command))

    def serve(self) -> None:
        """On the other ranks: execute the leader's commands until it shuts them down."""
        while not isinstance(command := self._broadcast(None), Shutdown):
            self.execute(command)

    def _broadcast(self, command: Command | None) -> Command:
        """The timeout is short after a step, and long after other commands, since the leader may then write files."""
        received = self.mesh.broadcast_object(command, timeout="step" if self._last_was_a_step else "long")
        self._last_was_a_step = isinstance(received, TrainStep)
        return received

    def execute(self, command: Command) -> object:
        job, mesh, engine = self.job, self.mesh, self.engine
        match command:
            case TrainStep(batch, step, learning_rate):
                return engine.start_step(batch, step, learning_rate)
            case Validate():
                with engine.averaged_weights():
                    return self._validator.validate()
            case Probe():
                with engine.averaged_weights():
                    return self._validator.probe()
            case SaveModel(scores, has_base):
                with engine.averaged_weights():
                    self._save_model(scores, has_base)
                return None
            case ScoreBestModel(dataset):
                ModelFolder.open(job.run.model).fill(engine.model)
                broadcast_tied_weights(engine.model, mesh, include_frozen=self.spec.lora is None)
                return self._validator.evaluate(dataset)
            case SaveCheckpoint(state):
                return checkpoints.save(engine, job.run.checkpoints, state)
            case LoadCheckpoint(step):
                return checkpoints.load(engine, job.run.checkpoints.folder(step))
            case DescribeActors():
                parameters = sum(parameter.numel() for parameter in engine.model.parameters())
                own = ActorInfo(mesh.layout.role(mesh.rank), self._node, os.getpid(), parameters, peak_mib())
                return mesh.all_gather_object(own)
            case Shutdown():
                return None

    def _model_folder(self, scores: ValidatedStep) -> ModelFolder:
        job, spec = self.job, dataclasses.replace(self.spec, frozen=(), lora=None)
        defaults = self.directions.languages.defaults
        if not defaults.directions:
            defaults = dataclasses.replace(defaults, tag_directions=self._tag_directions)
        trained = records.to_json(scores)
        return self.directions.as_stored(
            ModelFolder(job.run.model, spec, job.corpus.vocabularies, defaults, trained, self._origin, self.spec.lora)
        )

    def _save_model(self, scores: ValidatedStep, has_base: bool) -> None:
        """The first replica's ranks send their weights to the leader, which writes each block as it arrives."""
        engine, folder, files = self.engine, self._model_folder(scores), self.engine.precision.files

        def write(names: Iterable[str], to_file: Callable[[Iterable[torch.Tensor]], None]) -> None:
            blocks = stream_to_first_stage(self.spec, engine.parameters, self.mesh, names)
            if self.mesh.is_leader:
                to_file(blocks)
            elif self.mesh.replica == 0:
                for _ in blocks:  # Iterating sends this rank's weights.
                    pass

        names = whole_shapes(folder.spec)
        if folder.lora is None:
            write(names, lambda blocks: folder.write_blocks(blocks, files))
            return
        if not has_base:
            matrices = matrix_names(build_meta_part(folder.spec, Layout(), 0))
            matrix_dtype = engine.settings.frozen_dtype(self.spec, engine.precision) or files
            dtypes = {name: matrix_dtype if name in matrices else files for name in names}
            write(names, lambda blocks: folder.write_base(blocks, dtypes))
            self.mesh.all_gather_object(None)  # The others would otherwise wait for that file under a step's timeout.
        write(folder.factor_shapes, lambda blocks: folder.write_adapter(blocks, files))
