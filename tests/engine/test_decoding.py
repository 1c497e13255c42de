"""A model that is spread over ranks must search and score as the whole one does."""

import dataclasses

import pytest
import torch

from raynmt.engine.decoding import whole_model
from raynmt.engine.layout import Layout
from raynmt.engine.parts import build_part
from raynmt.engine.tied_weights import broadcast_tied_weights
from raynmt.models.precision import Precision
from raynmt.models.ragged import Ragged
from raynmt.translation.search.beam import beam_search
from raynmt.translation.search.ensemble import Ensemble
from tests.engine.test_equality import FROZEN, LSTM
from tests.support.model_shapes import MADLAD, MARIAN, NLLB, random_model
from tests.support.ranks import on_ranks

SPECS = [dataclasses.replace(spec, dropout=0.3) for spec in (MARIAN, NLLB, FROZEN, MADLAD, LSTM)]
SOURCES, TARGETS = Ragged.of([[4, 5], [7], [8, 9]]), Ragged.of([[10], [11, 12, 13], [14, 15]])


def decode_with_each_spec(mesh):
    results = []
    for spec in SPECS:
        whole, part = random_model(spec), build_part(spec, mesh.layout, mesh.rank_in_replica).double()
        for name, parameter in part.owned_parameters().items():
            parameter.data.copy_(whole.get_parameter(name).data.narrow(0, part.row_offset(name), len(parameter)))
        broadcast_tied_weights(part.to(mesh.device), mesh)
        is_trained = [parameter.requires_grad for parameter in part.parameters()]
        with whole_model(part, mesh, Precision.named("float64", mesh.device)) as model, torch.no_grad():
            if model is not None:
                ensemble = Ensemble([model])
                found = [each for sentence in beam_search(ensemble, [SOURCES], 3, 1.0, []) for each in sentence]
                scores = ensemble.score(ensemble.encode([SOURCES]), TARGETS)
                results.append(([each.tokens for each in found], [*scores, *(each.score for each in found)]))
                assert mesh.layout.actors == 1 or len(model._rank.states) <= 1, "the search's caches were not freed"
        assert part.training and is_trained == [parameter.requires_grad for parameter in part.parameters()]
    return results


@pytest.mark.parametrize("layout", [Layout(1, 3, 0, (1, 2, 1)), Layout(1, 1, 2)], ids=str)
def test_a_layout_translates_and_scores_as_one_actor_does(layout):
    (expected,) = on_ranks(Layout(), decode_with_each_spec)
    for results in on_ranks(layout, decode_with_each_spec)[:: layout.ranks_per_replica]:
        for (tokens, scores), (expected_tokens, expected_scores) in zip(results, expected, strict=True):
            assert tokens == expected_tokens
            assert scores == pytest.approx(expected_scores, rel=1e-10)
