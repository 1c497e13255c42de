import dataclasses

import numpy as np
import pytest
import torch

from raynmt.models.packing import decoder_input, encoder_input
from raynmt.models.ragged import Ragged
from raynmt.translation.search import steering
from raynmt.translation.search.beam import beam_search
from raynmt.translation.search.ensemble import Ensemble
from raynmt.translation.search.steering import Datastore, StateScale, SteeredEnsemble
from tests.support.model_shapes import LLAMA, NLLB, T5, random_model

UNKNOWN = 3
SOURCES = [[11, 12, 13, 14, 15], [20, 21], [22, 23, 24]]
EXAMPLES = [([11, 12, 13, 14, 16], [17, 18, 19, 17, 25, 26]), ([12, 13], [27, UNKNOWN]), ([22, 23, 24, 25], [28])]
EXAMPLES_OF, ARE_CLOSE = [[0, 1], [], [2]], [True, False, False]


def steered(model):
    ensemble, (sources, targets) = Ensemble([model]), map(Ragged.of, zip(*EXAMPLES, strict=True))
    scale = StateScale.measure(ensemble)
    datastore = Datastore.read(ensemble, scale, [sources], targets, EXAMPLES_OF, ARE_CLOSE, UNKNOWN)
    return SteeredEnsemble([model], scale, datastore)


def read(model, scale, source, target):
    """For each token of the target and for its end: the token, the standardized state, and the probabilities."""
    state = model.encode(encoder_input(Ragged.of([source]), model.spec))
    first = len(model.spec.tokens.forced_prefix)
    hidden = model.decode(decoder_input(Ragged.of([target]), model.spec), state)[first : first + len(target) + 1]
    states = ((hidden - scale.mean) / scale.deviation).numpy()
    return list(zip([*target, model.spec.tokens.eos], states, model.logits(hidden).softmax(1).numpy(), strict=True))


def plain_log_probability(model, scale, source, target, examples):
    """One sentence, one token and one key at a time."""
    keys = [(*entry, ARE_CLOSE[row]) for row in examples for entry in read(model, scale, *EXAMPLES[row])]
    total = 0.0
    for token, state, here in read(model, scale, source, target):
        distances = [1 - state @ key[1] / np.linalg.norm(state) / np.linalg.norm(key[1]) for key in keys]
        nearest, votes = [row for row in np.argsort(distances)[:4] if distances[row] < 1], np.zeros(len(here))
        for row in nearest:
            voted, _, there, _ = keys[row]
            reach = steering.CLOSE_REACH if keys[nearest[0]][3] else steering.REACH
            weight = np.clip(1 - distances[nearest[0]] / reach, 0, 0.95)
            share = np.exp(-10 * distances[row]) / sum(np.exp(-10 * distances[each]) for each in nearest)
            votes[voted] += weight * share * min(1, np.e * here[voted] / there[voted]) * (voted != UNKNOWN)
        total += np.log((1 - votes.sum()) * here[token] + votes[token])
    return total


@pytest.mark.parametrize(
    "spec",
    [T5, NLLB, LLAMA, dataclasses.replace(LLAMA, tokens=dataclasses.replace(LLAMA.tokens, other_ends=(30,)))],
    ids=["t5", "forced prefix", "decoder only", "other ends"],
)
@torch.no_grad()
def test_a_steered_beam_has_the_plain_formulas_probabilities(spec):
    model = random_model(spec).eval()
    ensemble, arguments = steered(model), ([Ragged.of(SOURCES)], 3, 1.0, [], [7, 3, 5])
    found, unsteered = beam_search(ensemble, *arguments), beam_search(Ensemble([model]), *arguments)
    for source, examples, hypotheses in zip(SOURCES, EXAMPLES_OF, found, strict=True):
        for each in hypotheses:
            total = each.other_end.log_probability_with_eos if each.other_end else each.log_probability
            assert total == pytest.approx(
                plain_log_probability(model, ensemble.scale, source, each.tokens, examples), abs=1e-3
            )
    assert found[0][0].tokens[:3] == EXAMPLES[0][1][:3] != unsteered[0][0].tokens[:3]
    assert [each.tokens for each in found[1]] == [each.tokens for each in unsteered[1]]
