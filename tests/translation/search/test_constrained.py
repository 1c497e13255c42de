import pytest
import torch

from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.ragged import Ragged
from raynmt.translation.search.constrained import constrained_search
from raynmt.translation.search.ensemble import Ensemble

SOURCES = ["The dog sees a cat.", "My fox hears the wolf near the river.", "A cow finds this hen."]
TERMS = [["tortue"], ["guêpe verte", "lapin"], ["xyz"]]


@pytest.mark.parametrize("name", ["transformer", "lstm"])
def test_every_hypothesis_holds_its_terms_and_has_the_models_own_score(request, name):
    folder = ModelFolder.open(request.getfixturevalue(name))
    ensemble, vocabulary = Ensemble([folder.load(torch.device("cpu"), torch.float32)]), folder.vocabularies.target
    constraints = [[[tuple(ids)] for ids in vocabulary.encode(terms).tolist()] for terms in TERMS]

    def search(rows):
        sources = [vocabulary.encode([SOURCES[row] for row in rows])]
        with torch.no_grad():
            return constrained_search(
                ensemble, sources, [constraints[row] for row in rows], 8, 1.0, vocabulary.suppressed_ids
            )

    for row, found in enumerate(search(range(3))):
        assert found[0].tokens == search([row])[0][0].tokens
        assert all(term in vocabulary.decode(each.tokens) for each in found for term in TERMS[row])
        states = ensemble.encode([vocabulary.encode([SOURCES[row]] * len(found))])
        scores = ensemble.score(states, Ragged.of([each.tokens for each in found]))
        assert [each.log_probability for each in found] == pytest.approx(scores, abs=1e-3)
