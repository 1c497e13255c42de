"""The 1F1B pipeline schedule (Narayanan et al. 2021, section 2.2), as plain data.

NCCL has no tags, and transfers between two ranks queue in order. So transfers that cross are in one `Exchange`.
"""

from dataclasses import dataclass

from raynmt.parallel.layout import Layout


@dataclass(frozen=True)
class Transfer:
    """A micro-batch's states going forward, or their gradient coming back, to or from the `peer` seat."""

    sending: bool
    gradient: bool
    micro: int
    peer: int


@dataclass(frozen=True)
class Exchange:
    transfers: tuple[Transfer, ...]


@dataclass(frozen=True)
class Forward:
    """On the seats of the output layer this includes the loss, for which the shards meet."""

    micro: int


@dataclass(frozen=True)
class Backward:
    micro: int


Action = Exchange | Forward | Backward


def schedule(layout: Layout, seat: int, micro_batches: int) -> list[Action]:
    """What one seat does in a step."""
    place = min(seat, layout.stages)
    before = [place - 1] if place else []
    after = [] if place == layout.depth - 1 else [place + 1] if place + 1 < layout.stages else layout.output_ranks

    def states(micro: int, sending: bool) -> list[Transfer]:
        peers = after if sending else before
        return [Transfer(sending, False, micro, peer) for peer in peers if micro < micro_batches]

    def gradient(micro: int, sending: bool) -> list[Transfer]:
        return [Transfer(sending, True, micro, peer) for peer in (before if sending else after)]

    actions: list[Action] = []

    def exchange(transfers: list[Transfer]) -> None:
        if transfers:
            actions.append(Exchange(tuple(transfers)))

    ahead = min(layout.depth - 1 - place, micro_batches)
    exchange(states(0, sending=False))
    for micro in range(ahead):
        actions.append(Forward(micro))
        exchange(states(micro, sending=True))
        exchange(states(micro + 1, sending=False))
    for micro in range(micro_batches):
        newest = micro + ahead
        if newest < micro_batches:
            actions.append(Forward(newest))
        exchange(states(newest, sending=True) + gradient(micro, sending=False))
        actions.append(Backward(micro))
        exchange(gradient(micro, sending=True) + states(newest + 1, sending=False))
    return actions
