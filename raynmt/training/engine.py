"""One optimizer step, as each actor of any layout takes it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from raynmt.curriculum.batching import Batch, micro_batches
from raynmt.models.initialization import check_frozen, derive_seed, initialize
from raynmt.models.precision import Precision
from raynmt.models.spec import ModelSpec
from raynmt.parallel import sharing
from raynmt.parallel.mesh import Mesh
from raynmt.parallel.pipeline import MicroBatch, Pipeline
from raynmt.training.optimizers import Optimizer, OptimizerSettings

_MICRO_BATCHES_PER_STAGE = 2  # Fewer leave stages idle; more make the matrix products small.
_NORM_BLOCK = 2**22  # One float32 sum over a whole large model would lose digits.


@dataclass(frozen=True)
class EngineSettings:
    optimizer: OptimizerSettings
    seed: int = 1
    precision: str = "auto"
    micro_batch_tokens: int = 8192
    label_smoothing: float = 0.1
    clip_norm: float | None = 1.0
    normalize_by: str = "tokens"


@dataclass(frozen=True)
class PreparedBatch:
    """This replica's share of a global batch, on the device."""

    micro_batches: list[MicroBatch]
    loss_divisor: int
    """What the summed loss is divided by: the global batch's target tokens, or its sentences."""
    target_tokens: int


@dataclass(frozen=True)
class StepResult:
    """`loss` is per target token of the global batch, and `gradient_norm` the whole model's, before clipping."""

    loss: float
    gradient_norm: float

    @property
    def applied(self) -> bool:
        """A step that is not finite changes nothing."""
        return math.isfinite(self.loss + self.gradient_norm)


def agree_on_precision(name: str, mesh: Mesh) -> Precision:
    """One precision for all ranks: the widest that any would choose. Every rank must call this.

    Each replica computes Muon's update for itself, so replicas that computed in different formats would drift apart.
    """
    choices = mesh.all_gather_object(Precision.named(name, mesh.device))
    return max(choices, key=lambda precision: precision.compute.itemsize)


class Engine:
    """`parameters` are those that this rank owns, frozen ones included. Every rank must construct its engine."""

    def __init__(self, spec: ModelSpec, settings: EngineSettings, mesh: Mesh) -> None:
        check_frozen(spec)
        self.settings, self.mesh = settings, mesh
        self.precision = agree_on_precision(settings.precision, mesh)
        self.model = sharing.build_part(spec, mesh.layout, mesh.rank_in_replica)
        initialize(self.model, settings.seed)
        self.model.to(mesh.device, self.precision.weights)
        sharing.broadcast_tied_weights(self.model, mesh)
        self.parameters = self.model.owned_parameters()
        self._flat_gradients = self._allocate_gradients()
        self.optimizer = Optimizer(self.parameters, settings.optimizer, self.precision.compute)
        self.pipeline = Pipeline(self.model, mesh, self.precision, settings.label_smoothing)

    def _allocate_gradients(self) -> Tensor:
        """Give each trainable parameter a `.grad`. The owned ones lie in one buffer, for one call to sum or scale."""
        trainable = [parameter for parameter in self.parameters.values() if parameter.requires_grad]
        sizes = [parameter.numel() for parameter in trainable]
        flat = torch.zeros(sum(sizes), dtype=self.precision.weights, device=self.mesh.device)
        for parameter, gradient in zip(trainable, flat.split(sizes), strict=True):
            parameter.grad = gradient.view_as(parameter)
        for copy in map(self.model.get_parameter, self.model.tied_copies):
            if copy.requires_grad:
                copy.grad = torch.zeros_like(copy)
        return flat

    def step(self, batch: Batch, step: int, rate: float) -> StepResult:
        """Train on the global `batch`, after `step` earlier steps."""
        prepared = self.prepare(batch, step)
        loss = self.forward_backward(prepared)
        self.reduce_gradients()
        result = self.measure(loss, prepared)
        if result.applied:
            self.update(result.gradient_norm, step, rate)
        return result

    def prepare(self, batch: Batch, step: int) -> PreparedBatch:
        """All of a step's work on the host: take this replica's share, split it, pack it and copy it to the device."""
        mesh, settings, layout = self.mesh, self.settings, self.mesh.layout
        divisor = batch.tokens if settings.normalize_by == "tokens" else len(batch)
        min_count = 1 if layout.depth == 1 else _MICRO_BATCHES_PER_STAGE * layout.depth
        pieces = micro_batches(batch, mesh.replica, layout.replicas, settings.micro_batch_tokens, min_count)
        prepared = []
        for index, piece in enumerate(pieces):
            dropout_seed = derive_seed(settings.seed, step, index, mesh.rank)
            prepared.append(self.pipeline.prepare(piece.source, piece.target, piece.weights / divisor, dropout_seed))
        return PreparedBatch(prepared, divisor, batch.tokens)

    def forward_backward(self, batch: PreparedBatch) -> Tensor:
        """Compute this rank's gradients, and return its term of the loss. This uses no numpy and reads no tensor."""
        self._flat_gradients.zero_()
        return self.pipeline.run(batch.micro_batches)

    def reduce_gradients(self) -> None:
        """Sum the gradients: those of tied copies into their owners', and then over the replicas."""
        sharing.reduce_tied_gradients(self.model, self.mesh)
        for matrix, row in self.model.zero_rows():
            if matrix.grad is not None:
                matrix.grad[row].zero_()
        if len(self._flat_gradients):
            self.mesh.sum_over_replicas(self._flat_gradients)

    def measure(self, loss: Tensor, batch: PreparedBatch) -> StepResult:
        """Sum the loss and the gradient's norm over all ranks. Only here does a step wait for the device."""
        if self.mesh.replica == 0:
            blocks = self._flat_gradients.split(_NORM_BLOCK)
            squared_norm = torch.stack([torch.dot(block, block) for block in blocks]).sum()
        else:  # The other replicas have the same gradients, which count once.
            squared_norm = torch.zeros_like(loss)
        totals = torch.stack([loss, squared_norm])
        self.mesh.sum_over_world(totals)
        total_loss, total_squared_norm = totals.tolist()
        return StepResult(total_loss * batch.loss_divisor / batch.target_tokens, math.sqrt(total_squared_norm))

    def update(self, gradient_norm: float, step: int, rate: float) -> None:
        """Clip the gradients, apply them, and refresh the tied copies."""
        clip_norm = self.settings.clip_norm
        if clip_norm and gradient_norm > clip_norm:
            self._flat_gradients.mul_(clip_norm / gradient_norm)
        self.optimizer.step(rate, step)
        sharing.broadcast_tied_weights(self.model, self.mesh, include_frozen=False)

    def sync_after_loading(self) -> None:
        """Call this after setting the weights of a new engine from outside."""
        sharing.broadcast_tied_weights(self.model, self.mesh)
        for name, average in self.optimizer.slots["average"].items():
            average.copy_(self.parameters[name].detach())

    def embedding_norm(self) -> float:
        """`m` of Liu et al.: the sum of the source embedding's row norms. Only stage 0 has it."""
        return float(self.model.source_embedding.detach().norm(dim=1).sum())

    def state(self) -> dict[str, dict[str, Tensor]]:
        """slot -> name -> tensor, for all that a checkpoint holds of this actor."""
        weights = {name: parameter.detach() for name, parameter in self.parameters.items()}
        return {"weights": weights, **self.optimizer.slots}

    def evaluation_weights(self) -> dict[str, Tensor]:
        """The weights to translate with: their moving average, for those that have one."""
        return self.state()["weights"] | self.optimizer.slots["average"]
