"""One rank's part of the model, and the leader's commands as that rank carries them out."""

import os
from typing import overload

from raynmt.allocator import peak_mib
from raynmt.decoding.inheritance import inherit_weights
from raynmt.decoding.model_folder import ModelFolder
from raynmt.parallel import sharing
from raynmt.parallel.mesh import Mesh
from raynmt.training import checkpoints, validation
from raynmt.training.commands import (
    Command,
    DescribeActors,
    LoadCheckpoint,
    SaveCheckpoint,
    ScoreBestModel,
    Shutdown,
    TrainStep,
    Validate,
)
from raynmt.training.engine import Engine, StepResult
from raynmt.training.records import ActorInfo
from raynmt.training.run_folder import Job
from raynmt.training.settings import engine_settings, model_spec
from raynmt.training.state import TrainingState
from raynmt.training.validation import Evaluation


class Worker:
    def __init__(self, job: Job, mesh: Mesh, node: str) -> None:
        self.job, self.mesh, self._node = job, mesh, node
        self._last_was_a_step = False
        config, vocabularies = job.config, job.corpus.vocabularies
        self.spec = model_spec(config, vocabularies)
        self.engine = Engine(self.spec, engine_settings(config), mesh)
        if config.train.init_from:
            inherit_weights(ModelFolder.open(config.train.init_from), vocabularies, self.engine.model)
            self.engine.sync_after_loading()

    @overload
    def on_all_ranks(self, command: TrainStep) -> StepResult: ...
    @overload
    def on_all_ranks(self, command: Validate | ScoreBestModel) -> Evaluation: ...
    @overload
    def on_all_ranks(self, command: SaveCheckpoint) -> bool: ...
    @overload
    def on_all_ranks(self, command: LoadCheckpoint) -> TrainingState | str: ...
    @overload
    def on_all_ranks(self, command: DescribeActors) -> list[ActorInfo]: ...
    @overload
    def on_all_ranks(self, command: Shutdown) -> None: ...
    def on_all_ranks(self, command: Command) -> object:
        """On the leader: have every rank execute the command, and return this rank's result."""
        return self.execute(self._broadcast(command))

    def serve(self) -> None:
        """On the other ranks: execute the leader's commands until it shuts them down."""
        while not isinstance(command := self._broadcast(None), Shutdown):
            self.execute(command)

    def _broadcast(self, command: Command | None) -> Command:
        """After a step, the next command is due promptly. After anything else, the leader may have files to write."""
        received = self.mesh.broadcast_object(command, timeout="step" if self._last_was_a_step else "long")
        self._last_was_a_step = isinstance(received, TrainStep)
        return received

    def execute(self, command: Command) -> object:
        job, mesh, engine = self.job, self.mesh, self.engine
        match command:
            case TrainStep(batch, step, learning_rate):
                return engine.step(batch, step, learning_rate)
            case Validate():
                model = sharing.gather_full_model(self.spec, engine.evaluation_weights(), mesh)
                return validation.validate(job, mesh, model)
            case ScoreBestModel(dataset):
                model = None
                if mesh.rank_in_replica == 0:
                    model = ModelFolder.open(job.run.model).load(mesh.device, engine.precision.weights)
                return validation.evaluate(job, mesh, model, dataset)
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
