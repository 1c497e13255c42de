"""The 1F1B pipeline schedule (Narayanan et al. 2021, section 2.2), as plain data.

NCCL has no tags, and transfers between two ranks queue in order. So transfers that cross are in one `Exchange`.
"""

from dataclasses import dataclass

from raynmt.engine.layout import Layout

MICRO_BATCHES_PER_STAGE = 2  # Fewer leave stages idle; more make the matrix products small.


@dataclass(frozen=True)
class Transfer:
    """A micro-batch's activations going forward, or their gradient coming back. `peer` is a rank in the replica."""

    is_send: bool
    is_gradient: bool
    micro_batch: int
    peer: int


@dataclass(frozen=True)
class Exchange:
    """Transfers that are posted together, as by `batch_isend_irecv`."""

    transfers: tuple[Transfer, ...]


@dataclass(frozen=True)
class Forward:
    """On the ranks of the output layer this includes the loss, which is a collective of the shards."""

    micro_batch: int


@dataclass(frozen=True)
class Backward:
    micro_batch: int


Action = Exchange | Forward | Backward


def fewest_micro_batches(layout: Layout) -> int:
    return 1 if layout.depth == 1 else MICRO_BATCHES_PER_STAGE * layout.depth


def deferred_micro_batches(layout: Layout, rank_in_replica: int, micro_batches: int) -> int:
    """How many of a step's last micro-batches defer their weight gradients until the schedule has ended.

    That work fills the time in which the earlier stages finish. A stage then holds as many micro-batches as the first.
    Nothing is deferred if the batch is split further to save memory, since there is then less idle time to fill.
    """
    is_later_stage = 0 < rank_in_replica < layout.stages
    return rank_in_replica + 1 if is_later_stage and micro_batches <= fewest_micro_batches(layout) else 0


def schedule(layout: Layout, rank_in_replica: int, micro_batches: int) -> list[Action]:
    """What one rank does in a step."""
    stage = layout.stage_of(rank_in_replica)
    previous_ranks, next_ranks = layout.ranks_of_stage(stage - 1), layout.ranks_of_stage(stage + 1)

    def recv_forward(index: int) -> tuple[Transfer, ...]:
        return tuple(
            Transfer(is_send=False, is_gradient=False, micro_batch=index, peer=peer)
            for peer in previous_ranks
            if index < micro_batches
        )

    def send_forward(index: int) -> tuple[Transfer, ...]:
        return tuple(Transfer(is_send=True, is_gradient=False, micro_batch=index, peer=peer) for peer in next_ranks)

    def recv_backward(index: int) -> tuple[Transfer, ...]:
        return tuple(Transfer(is_send=False, is_gradient=True, micro_batch=index, peer=peer) for peer in next_ranks)

    def send_backward(index: int) -> tuple[Transfer, ...]:
        return tuple(Transfer(is_send=True, is_gradient=True, micro_batch=index, peer=peer) for peer in previous_ranks)

    warm_up = min(layout.depth - 1 - stage, micro_batches)
    actions: list[Action] = []

    # Warm-up: forward passes only, one for each later stage, to fill the pipeline.
    for index in range(warm_up):
        actions += [Exchange(recv_forward(index)), Forward(index), Exchange(send_forward(index))]

    # Steady state: one forward pass, then one backward pass, of the oldest micro-batch in flight.
    actions.append(Exchange(recv_forward(warm_up)))
    for newest in range(warm_up, micro_batches):
        oldest = newest - warm_up
        actions += [Forward(newest), Exchange(send_forward(newest) + recv_backward(oldest))]
        actions += [Backward(oldest), Exchange(send_backward(oldest) + recv_forward(newest + 1))]

    # Cool-down: the backward passes that are left.
    for index in range(micro_batches - warm_up, micro_batches):
        actions += [Exchange(recv_backward(index)), Backward(index), Exchange(send_backward(index))]

    # The first and the last stage have nobody on one side.
    return [action for action in actions if action != Exchange(())]
