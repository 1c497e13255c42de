"""Moving weights between the seats of a replica: tied rows, and the whole model for validation."""

import torch
from torch import Tensor

from raynmt.models.base import Model
from raynmt.models.initialization import build
from raynmt.models.spec import ModelSpec
from raynmt.parallel.layout import Layout
from raynmt.parallel.mesh import Mesh


def build_part(spec: ModelSpec, layout: Layout, seat: int) -> Model:
    return build(spec, layout.layers(seat, spec), layout.output_rows(seat, spec.target_vocab))


def build_meta_part(spec: ModelSpec, layout: Layout, seat: int) -> Model:
    """A seat's part with shapes, but no memory."""
    with torch.device("meta"):
        return build_part(spec, layout, seat)


def _lent(model: Model, layout: Layout, matrix: Tensor) -> list[tuple[Tensor, int]]:
    """The slices of the tied `matrix` that other seats copy, each with its seat."""
    ranges = {seat: layout.output_rows(seat, model.spec.target_vocab) for seat in layout.output_ranks if seat}
    return [(matrix[rows.start : rows.stop], seat) for seat, rows in ranges.items()]


@torch.no_grad()
def reduce_tied_gradients(model: Model, mesh: Mesh) -> None:
    """Add the output layer's gradient to the embedding's, on stage 0, which alone updates the tied matrix."""
    if model.borrows_output:
        assert model.output.grad is not None
        mesh.exchange([(model.output.grad, 0)], [])
        model.output.grad.zero_()
    elif model.embeds and model.spec.tie != "none":
        assert model.output_weight.grad is not None
        slices = _lent(model, mesh.layout, model.output_weight.grad)
        arrivals = [(torch.empty_like(rows), seat) for rows, seat in slices]
        mesh.exchange([], arrivals)
        for (rows, _), (arrived, _) in zip(slices, arrivals, strict=True):
            rows += arrived


def broadcast_tied_weights(model: Model, mesh: Mesh) -> None:
    """Refresh the copies of the tied matrix from stage 0."""
    if model.borrows_output:
        mesh.exchange([], [(model.output.detach(), 0)])
    elif model.embeds and model.spec.tie != "none":
        mesh.exchange(_lent(model, mesh.layout, model.output_weight.detach()), [])


@torch.no_grad()
def gather_full_model(spec: ModelSpec, weights: dict[str, Tensor], mesh: Mesh) -> Model | None:
    """Join each seat's own `weights` into a whole model on stage 0. The other seats get None."""
    if mesh.rank_in_replica:
        mesh.exchange([(weight.detach(), 0) for weight in weights.values()], [])
        return None
    whole = build(spec).to(mesh.device, weights["source_embedding"].dtype).eval()
    for seat in range(mesh.layout.ranks_per_replica):
        part = build_meta_part(spec, mesh.layout, seat)
        places = {
            name: whole.get_parameter(name).detach().narrow(0, part.row_offset(name), len(shape))
            for name, shape in part.owned_parameters().items()
        }
        if seat:
            mesh.exchange([], [(place, seat) for place in places.values()])
        else:
            for name, place in places.items():
                place.copy_(weights[name])
    return whole
