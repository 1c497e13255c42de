"""One optimizer step, as each actor of any layout takes it."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from raynmt.engine.batching import Batch, even_micro_batches, micro_batches
from raynmt.engine.compilation import compile_step, speed_up_on_a_gpu
from raynmt.engine.gradients import Gradients
from raynmt.engine.loss import LossFactory
from raynmt.engine.loss_scale import LossScale
from raynmt.engine.mesh import Mesh
from raynmt.engine.optimizer_sharding import OptimizerSharding, shard_views
from raynmt.engine.optimizers import Optimizer, OptimizerSettings
from raynmt.engine.parts import build_part
from raynmt.engine.pipeline import MicroBatch, Pipeline
from raynmt.engine.sampled_softmax import SampledCrossEntropy
from raynmt.engine.schedule import fewest_micro_batches
from raynmt.engine.tied_weights import broadcast_tied_weights
from raynmt.models.base import Model
from raynmt.models.blocks import row_blocks
from raynmt.models.initialization import allocate, check_frozen, derive_seed, initialize, initialize_factors
from raynmt.models.lora_spec import is_factor
from raynmt.models.precision import Precision
from raynmt.models.spec import ModelSpec

_CHECKED_LOSS_SCALE = 2.0**10  # At which the compiled step is checked in float16. The first scale may overflow.


@dataclass(frozen=True)
class EngineSettings:
    optimizer: OptimizerSettings
    seed: int = 1
    precision: str | Precision = "auto"
    """A name for `Precision.named`, or every dtype."""
    micro_batch_tokens: int = 8192
    label_smoothing: float = 0.1
    clip_norm: float | None = 1.0
    normalize_by: str = "tokens"
    activation_checkpointing: bool = False
    shard_optimizer: bool = True
    bfloat16_traffic: bool = False
    compile: bool = False
    """Whether to compile the step, if the architecture allows it. See `compilation`."""
    base_dtype: torch.dtype | None = None
    """That in which the frozen matrices under LoRA were published. They stay in it, and are converted for each use."""

    def frozen_dtype(self, spec: ModelSpec, precision: Precision) -> torch.dtype | None:
        """`base_dtype`, if the model has LoRA and that is narrower than its other weights."""
        is_narrower = self.base_dtype and self.base_dtype.itemsize < precision.weights.itemsize
        return self.base_dtype if spec.lora and is_narrower else None


@dataclass(frozen=True)
class PreparedBatch:
    """This replica's sentences of a global batch, on the device."""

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
        """A step whose loss or gradient is not finite is skipped."""
        return math.isfinite(self.loss + self.gradient_norm)


def agree_on_precision(precision: str | Precision, mesh: Mesh) -> Precision:
    """One precision for all ranks: the widest that any would choose. Every rank must call this.

    Otherwise a run's numbers would depend on which node got which rank, and replicas that each compute Muon's whole
    update would drift apart.
    """
    own_choice = Precision.named(precision, mesh.device) if isinstance(precision, str) else precision
    return max(mesh.all_gather_object(own_choice), key=lambda choice: choice.compute.itemsize)


class Engine:
    """`parameters` are those that this rank owns, frozen ones included. Every rank must construct its engine.

    `make_loss` puts another loss in the place of label-smoothed cross-entropy. `load` sets the weights that the rank's
    part of a model owns, which are then never drawn at random. It may leave LoRA's factors as it finds them.
    """

    def __init__(
        self,
        spec: ModelSpec,
        settings: EngineSettings,
        mesh: Mesh,
        make_loss: LossFactory | None = None,
        load: Callable[[Model], None] | None = None,
    ) -> None:
        check_frozen(spec)
        self.settings, self.mesh = settings, mesh
        self.precision = agree_on_precision(settings.precision, mesh)
        if settings.bfloat16_traffic:
            self.precision = replace(self.precision, traffic=torch.bfloat16)
        self.model = self._initial_model(spec, load)
        broadcast_tied_weights(self.model, mesh)
        self.model.checkpoints_activations = settings.activation_checkpointing
        self.parameters = self.model.owned_parameters()
        self.sharding = OptimizerSharding(self.model, mesh, settings.shard_optimizer)
        self.gradients = Gradients(self.model, mesh, self.precision, self.sharding.buckets)
        own_parameters = shard_views(self.sharding.shard, self.parameters)
        self.optimizer = Optimizer(own_parameters, settings.optimizer, self.precision.compute)
        self.loss_scale = LossScale() if self.precision.compute == torch.float16 else None
        make_loss = make_loss or functools.partial(SampledCrossEntropy, smoothing=settings.label_smoothing)
        self.pipeline = Pipeline(self.model, make_loss(self.model, mesh, self.precision), mesh, self.precision)
        self._compiles_next = settings.compile
        self._frozen_embedding_norm: float | None = None

    def _initial_model(self, spec: ModelSpec, load: Callable[[Model], None] | None) -> Model:
        mesh, settings = self.mesh, self.settings
        model = build_part(spec, mesh.layout, mesh.rank_in_replica)
        allocate(model, mesh.device, self.precision.weights, settings.frozen_dtype(spec, self.precision))
        if load:
            initialize_factors(model, settings.seed)
            load(model)
        else:
            initialize(model, settings.seed)
        return model

    @property
    def runs_ahead(self) -> bool:
        """Whether `start_step` only queues the work. It cannot in float16, whose loss scale needs each result."""
        return self.mesh.device.type == "cuda" and not self.loss_scale

    @property
    def _loss_factor(self) -> float:
        return self.loss_scale.factor if self.loss_scale else 1.0

    @property
    def _micro_batch_limits(self) -> tuple[int, int]:
        """The most tokens in a micro-batch, and the fewest micro-batches in a step."""
        return self.settings.micro_batch_tokens, fewest_micro_batches(self.mesh.layout)

    def step(self, batch: Batch, step: int, learning_rate: float) -> StepResult:
        """Train on the global `batch`, after `step` earlier steps."""
        return self.start_step(batch, step, learning_rate)()

    def start_step(self, batch: Batch, step: int, learning_rate: float) -> Callable[[], StepResult]:
        """Begin `step`, and return the function that waits for its result. See `runs_ahead`."""
        if self._compiles_next:
            self._compiles_next = False
            self._compile(batch)
        if self.runs_ahead:
            return self._queue_step(batch, step, learning_rate)
        result = self._step_and_wait(batch, step, learning_rate)
        return lambda: result

    def _compile(self, batch: Batch) -> None:
        scale = min(self._loss_factor, _CHECKED_LOSS_SCALE)
        scaled = replace(batch, weights=batch.weights / batch.tokens * scale)
        first_replica = scaled, 0, self.mesh.layout.replicas, *self._micro_batch_limits
        compile_step(self.pipeline, self.gradients, micro_batches(*first_replica)[0])
        if self.model.is_compiled:
            speed_up_on_a_gpu(self.pipeline, self.gradients, self.optimizer, even_micro_batches(*first_replica)[0])

    def _queue_step(self, batch: Batch, step: int, learning_rate: float) -> Callable[[], StepResult]:
        """Here the GPU itself clips the gradient, and skips a step that is not finite."""
        prepared = self.prepare(batch, step)
        loss = self.forward_backward(prepared)
        self.reduce_gradients()
        totals = self._all_reduce_totals(loss)
        totals_on_host, copied = totals.to("cpu", non_blocking=True), torch.cuda.Event()
        copied.record()

        is_finite, clip_norm = totals.isfinite().all(), self.settings.clip_norm
        factor = (clip_norm * totals[1].rsqrt()).clamp(max=1) if clip_norm else torch.ones_like(loss)
        self.gradients.scale_on_device(factor.masked_fill(~is_finite, 0))
        self.optimizer.step(
            learning_rate, step, is_finite.to(self.precision.weights), self.sharding.start_gathering_tables
        )
        self._share_trained_weights()

        def wait() -> StepResult:
            copied.synchronize()
            return self._read_result(totals_on_host, prepared)

        return wait

    def _step_and_wait(self, batch: Batch, step: int, learning_rate: float) -> StepResult:
        """If the gradients overflow in float16, the batch is computed again with half the loss scale."""
        first_scale = self.loss_scale
        result = self.compute_gradients(batch, step)
        while self.loss_scale and math.isfinite(result.loss) and not result.applied:
            if (lowered := self.loss_scale.lowered()) is None:
                break
            self.loss_scale = lowered
            result = self.compute_gradients(batch, step)
        if result.applied:
            self.update(result.gradient_norm, step, learning_rate)
        else:  # The scale was not the cause.
            self.loss_scale = first_scale
        return result

    def compute_gradients(self, batch: Batch, step: int) -> StepResult:
        prepared = self.prepare(batch, step)
        loss = self.forward_backward(prepared)
        self.reduce_gradients()
        return self.reduce_loss_and_norm(loss, prepared)

    def prepare(self, batch: Batch, step: int) -> PreparedBatch:
        """All of a step's work on the host: take this replica's sentences, split and pack them, and copy them over."""
        mesh, settings, layout = self.mesh, self.settings, self.mesh.layout
        divisor = batch.tokens if settings.normalize_by == "tokens" else len(batch)
        split = micro_batches if self.model.pads_sentences else even_micro_batches
        own_batches = split(batch, mesh.replica, layout.replicas, *self._micro_batch_limits)
        prepared = []
        for index, micro_batch in enumerate(own_batches):
            dropout_seed = derive_seed(settings.seed, step, index, mesh.rank)
            scaled = replace(micro_batch, weights=micro_batch.weights / divisor * self._loss_factor)
            prepared.append(self.pipeline.prepare(scaled, dropout_seed))
        return PreparedBatch(prepared, divisor, batch.tokens)

    def forward_backward(self, batch: PreparedBatch) -> Tensor:
        """Compute this rank's gradients, and return its term of the loss. This uses no numpy and reads no tensor.

        The sum over the replicas begins here, and `reduce_gradients` must follow.
        """
        self.gradients.zero()
        return self.pipeline.run(batch.micro_batches, self.gradients)

    def reduce_gradients(self) -> None:
        """Add the gradients of tied copies to their owners', and finish the sum over the replicas."""
        self.gradients.reduce()

    def _all_reduce_totals(self, loss: Tensor) -> Tensor:
        """[2]: the loss and the squared gradient norm of the whole model."""
        totals = torch.stack([loss, self.gradients.squared_norm(loss.dtype)])
        self.mesh.all_reduce_world(totals)
        return totals

    def reduce_loss_and_norm(self, loss: Tensor, batch: PreparedBatch) -> StepResult:
        """All-reduce the loss and the gradient norm over all ranks, and wait for the device."""
        return self._read_result(self._all_reduce_totals(loss), batch)

    def _read_result(self, totals: Tensor, batch: PreparedBatch) -> StepResult:
        total_loss, total_squared_norm = totals.tolist()
        loss_per_token = total_loss * batch.loss_divisor / batch.target_tokens
        return StepResult(loss_per_token / self._loss_factor, math.sqrt(total_squared_norm) / self._loss_factor)

    def update(self, gradient_norm: float, step: int, learning_rate: float) -> None:
        """Unscale and clip the gradients, update this replica's optimizer shard, and gather the new weights."""
        clip_norm = self.settings.clip_norm
        factor = (clip_norm / gradient_norm if clip_norm and gradient_norm > clip_norm else 1) / self._loss_factor
        if factor != 1:
            self.gradients.scale(factor)
        self.optimizer.step(learning_rate, step, before_muon=self.sharding.start_gathering_tables)
        self._share_trained_weights()
        if self.loss_scale:
            self.loss_scale = self.loss_scale.after_finite_step()

    def _share_trained_weights(self) -> None:
        self.sharding.gather_weights()
        broadcast_tied_weights(self.model, self.mesh, include_frozen=False)

    def embedding_norm(self) -> float:
        """`m` of Liu et al.: the sum of the source embedding's row norms. Only stage 0 has it."""
        embedding = self.model.source_embedding.detach()
        if not self.model.spec.lora:
            return float(embedding.norm(dim=1).sum())
        if self._frozen_embedding_norm is None:
            norms = (embedding[rows].float().norm(dim=1) for rows in row_blocks(embedding.shape))
            self._frozen_embedding_norm = float(torch.cat(list(norms)).sum())
        return self._frozen_embedding_norm

    def state(self) -> dict[str, dict[str, Tensor]]:
        """slot -> name -> tensor, for all that this actor needs of a checkpoint. Under LoRA that lacks the base."""
        is_whole = self.model.spec.lora is None
        weights = {name: each.detach() for name, each in self.parameters.items() if is_whole or is_factor(name)}
        return {"weights": weights, **self.optimizer.slots}

    def row_offset(self, slot: str, name: str) -> int:
        """Where a tensor of `state` starts in the rows of the whole model's."""
        return self.model.row_offset(name) + (0 if slot == "weights" else self.sharding.shard[name].start)

    @contextlib.contextmanager
    def averaged_weights(self) -> Iterator[None]:
        """For this block, `model` has the moving average of the weights, if there is one. Every rank must enter it.

        An exception leaves the two swapped, since the other ranks would not join in swapping them back.
        """
        self._swap_in_average()
        yield
        self._swap_in_average()

    def _swap_in_average(self) -> None:
        if not self.settings.optimizer.average_decay:
            return
        for name, average in self.optimizer.slots["average"].items():
            weight = self.optimizer.parameters[name].detach()
            for rows in row_blocks(weight.shape):
                before = weight[rows].clone()
                weight[rows] = average[rows]
                average[rows] = before
        self.mesh.all_gather_object(None)  # The leader may be writing a file, which only this timeout allows for.
        self._share_trained_weights()
