"""A language model may end a translation with other tokens than EOS."""

import dataclasses
import itertools

import pytest
import torch

from raynmt.models.ragged import Ragged
from raynmt.translation.search.beam import beam_search
from raynmt.translation.search.constrained import constrained_search
from raynmt.translation.search.ensemble import Ensemble
from raynmt.translation.search.generator import batch_limits
from raynmt.translation.search.sampling import Sampling, sample
from tests.support import reference_model
from tests.support.model_shapes import GEMMA, LLAMA, random_model

ENDS, LIMIT = (2, 12, 13, 20, 21, 30), 8
SOURCES = [[11], [14, 15, 16], [17, 5], [25, 26, 27, 28]]


def ending_with(spec, other_ends):
    return dataclasses.replace(spec, tokens=dataclasses.replace(spec.tokens, other_ends=other_ends))


@pytest.fixture(scope="module", params=["one", "with the kernel", "two with ends of their own"])
def models(request):
    if request.param.startswith("two"):
        return [random_model(ending_with(*each)).eval() for each in ((LLAMA, ENDS[1:3]), (GEMMA, ENDS[3:]))]
    model = random_model(ending_with(LLAMA, ENDS[1:])).eval()
    return [model if request.param == "one" else model.float()]


@torch.no_grad()
def plain_log_probabilities(models, source, tokens):
    """[tokens + 1, vocabulary]."""
    rows = [reference_model.logits(each.spec, dict(each.named_parameters()), source, tokens) for each in models]
    return torch.stack([row.softmax(1) for row in rows]).mean(0).log()


def plain_search(models, source, beam):
    live, finished = [(0.0, [])], []
    for length in itertools.count(1):
        options = []
        for total, ids in live:
            row = plain_log_probabilities(models, source, ids)[-1].tolist()
            allowed = [token for token in range(len(row)) if token not in ENDS]
            allowed += [max(ENDS, key=row.__getitem__)] if ids else []
            options += [(total + row[token], [*ids, token]) for token in allowed]
        options.sort(reverse=True)
        ending = options if length > LIMIT else options[:beam]
        finished += [(total / length, ids) for total, ids in ending if ids[-1] in ENDS]
        live = [option for option in options if option[1][-1] not in ENDS][:beam]
        if ending is options or (len(finished) >= beam and live[0][0] / length <= max(finished)[0]):
            return [ids for _, ids in sorted(finished, reverse=True)]


def with_end(hypothesis):
    return [*hypothesis.tokens, hypothesis.other_end.token if hypothesis.other_end else ENDS[0]]


def check_log_probabilities(models, found):
    """`found` has each source's hypotheses. Some of them must have used another end."""
    pairs = [(source, each) for source, listed in zip(SOURCES, found, strict=True) for each in listed]
    assert any(each.other_end for _, each in pairs)
    ensemble = Ensemble(models)
    states = ensemble.encode([Ragged.of([source for source, _ in pairs])] * len(models))
    scores = ensemble.score(states, Ragged.of([each.tokens for _, each in pairs]))
    for (source, each), score in zip(pairs, scores, strict=True):
        assert each.tokens and set(each.tokens).isdisjoint(ENDS)
        plain = plain_log_probabilities(models, source, each.tokens).gather(1, torch.tensor(with_end(each))[:, None])
        assert each.log_probability == pytest.approx(plain.sum().item(), abs=1e-4)
        with_eos = each.other_end.log_probability_with_eos if each.other_end else each.log_probability
        assert with_eos == pytest.approx(score, abs=1e-4)


@pytest.mark.parametrize("beam", [1, 3])
def test_the_beam_search_equals_a_plain_one(models, beam):
    found = beam_search(Ensemble(models), [Ragged.of(SOURCES)] * len(models), beam, 1.0, [], [LIMIT] * len(SOURCES))
    assert [list(map(with_end, each)) for each in found] == [plain_search(models, each, beam) for each in SOURCES]
    check_log_probabilities(models, found)


def test_a_sample_stops_at_any_end(models):
    sources = [Ragged.of(SOURCES)] * len(models)
    drawn = sample(Ensemble(models), sources, Sampling(), ENDS[1:], [3 * LIMIT] * len(SOURCES))
    check_log_probabilities(models, [[each] for each in drawn])


def test_a_constrained_search_stops_at_any_end_once_it_has_its_terms(models):
    constraints = [[[(33, 34)]]] * len(SOURCES)
    found = constrained_search(Ensemble(models), [Ragged.of(SOURCES)] * len(models), constraints, 4, 1.0, [])
    assert all((33, 34) in itertools.pairwise(each.tokens) for listed in found for each in listed)
    check_log_probabilities(models, [listed[:2] for listed in found])


@pytest.mark.parametrize(("device", "gib", "itemsize"), [("cpu", 2, 4), ("cuda", 4, 2)])
@pytest.mark.parametrize("beam", [1, 5, 64])
def test_a_large_models_batches_keep_its_cache_within_bounds(device, gib, itemsize, beam):
    sizes = {"decoder_layers": 48, "heads": 16, "key_value_heads": 8, "head_width": 256, "width": 3840}
    spec = dataclasses.replace(GEMMA, source_vocab=262_144, target_vocab=262_144, **sizes)
    tokens, sentences = batch_limits(torch.device(device), spec, beam)
    entries = (4 * tokens + 53 * sentences) * (beam if beam > 16 else 1)  # Then each hypothesis has its own cache.
    assert sentences == 1 or entries * 2 * 48 * 8 * 256 * itemsize <= gib * 2**30
