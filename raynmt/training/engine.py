"""One optimizer step, as each actor of any layout takes it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from raynmt.curriculum.batching import Batch, micro_batches
from raynmt.models.initialization import derive_seed, initialize
from raynmt.models.precision import Precision
from raynmt.models.spec import ModelSpec
from raynmt.parallel import sharing
from raynmt.parallel.mesh import Mesh
from raynmt.parallel.pipeline import MicroBatch, Pipeline
from raynmt.training.optimizers import Optimizer, OptimizerSettings

_MICRO_BATCHES_PER_STAGE = 2  # Fewer leave stages idle; more make the matrix products small.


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
class StepResult:
    """`loss` is per target token of the global batch, and `gradient_norm` the whole model's, before clipping."""

    loss: float
    gradient_norm: float

    @property
    def applied(self) -> bool:
        """A step that is not finite changes nothing."""
        return math.isfinite(self.loss + self.gradient_norm)


class Engine:
    def __init__(self, spec: ModelSpec, settings: EngineSettings, mesh: Mesh) -> None:
        self.settings, self.mesh = settings, mesh
        self.precision = Precision.named(settings.precision, mesh.device)
        self.model = sharing.build_part(spec, mesh.layout, mesh.rank_in_replica)
        initialize(self.model, settings.seed)
        self.model.to(mesh.device, self.precision.weights)
        sharing.broadcast_tied_weights(self.model, mesh)
        self.parameters = self.model.owned_parameters()

        # All gradients lie in one buffer, so that one call sums, measures or scales them.
        sizes = [parameter.numel() for parameter in self.parameters.values()]
        self._gradients = torch.zeros(sum(sizes), dtype=self.precision.weights, device=mesh.device)
        for parameter, gradient in zip(self.parameters.values(), self._gradients.split(sizes), strict=False):
            parameter.grad = gradient.view_as(parameter)
        if self.model.borrows_output:
            self.model.output.grad = torch.zeros_like(self.model.output)

        self.optimizer = Optimizer(self.parameters, settings.optimizer, self.precision.compute)
        self.pipeline = Pipeline(self.model, mesh, self.precision, settings.label_smoothing)

    def sync_after_loading(self) -> None:
        """Call this after setting the weights of a new engine from outside."""
        sharing.broadcast_tied_weights(self.model, self.mesh)
        for name, average in self.optimizer.slots["average"].items():
            average.copy_(self.parameters[name].detach())

    def step(self, batch: Batch, step: int, rate: float) -> StepResult:
        """Train on the global `batch`, after `step` earlier steps."""
        mesh, settings, layout = self.mesh, self.settings, self.mesh.layout
        divisor = batch.tokens if settings.normalize_by == "tokens" else len(batch)
        fewest = 1 if layout.depth == 1 else _MICRO_BATCHES_PER_STAGE * layout.depth
        pieces = micro_batches(batch, mesh.replica, layout.replicas, settings.micro_batch_tokens, fewest)

        self._gradients.zero_()
        loss = self.pipeline.run(
            [
                MicroBatch(p.source, p.target, p.weights / divisor, derive_seed(settings.seed, step, index, mesh.rank))
                for index, p in enumerate(pieces)
            ]
        )
        sharing.reduce_tied_gradients(self.model, mesh)
        if self.parameters:
            mesh.sum_over_replicas(self._gradients)
        totals = torch.stack([loss, self._squared_norm() if mesh.replica == 0 else torch.zeros_like(loss)])
        mesh.sum_over_everyone(totals)
        total_loss, squared_norm = totals.tolist()
        result = StepResult(total_loss * divisor / batch.tokens, math.sqrt(squared_norm))

        if result.applied:
            if settings.clip_norm and result.gradient_norm > settings.clip_norm:
                self._gradients.mul_(settings.clip_norm / result.gradient_norm)
            self.optimizer.step(rate, step)
            sharing.broadcast_tied_weights(self.model, mesh)
        return result

    def _squared_norm(self) -> Tensor:
        # One float32 sum over a whole large model would lose digits.
        return torch.stack([torch.dot(piece, piece) for piece in self._gradients.split(2**22)]).sum()

    def embedding_norm(self) -> float:
        """`m` of Liu et al.: the sum of the source embedding's row norms. Only stage 0 has it."""
        return float(self.model.source_embedding.detach().norm(dim=1).sum())

    def state(self) -> dict[str, dict[str, Tensor]]:
        """slot -> name -> tensor, for all that a checkpoint holds of this actor."""
        return {"weights": {name: p.detach() for name, p in self.parameters.items()}, **self.optimizer.slots}

    def evaluation_weights(self) -> dict[str, Tensor]:
        """The weights to translate with: their average, if one is kept."""
        return self.optimizer.slots["average"] or self.state()["weights"]
