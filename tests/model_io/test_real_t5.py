"""The real t5-small."""

import raynmt
from tests.model_io import agreement
from tests.model_io.peers import Transformers

SOURCES = ["The house is wonderful.", "Wash your hands often, and stay at home if you are ill."]
TARGETS = ["La maison est merveilleuse.", "Lavez-vous souvent les mains, et restez chez vous si vous êtes malade."]


def test_t5_small_is_the_same_model_as_in_transformers(t5_small, tmp_path):
    assert raynmt.import_model(t5_small, out=tmp_path / "model", target_lang="fr")["license"] == "apache-2.0"
    peer = Transformers(t5_small, "translate English to French: ")
    agreement.assert_same_ids(tmp_path / "model", peer)
    agreement.assert_same_scores(tmp_path / "model", peer, SOURCES, TARGETS)
    ours = raynmt.translate(tmp_path / "model", SOURCES, beam=1, device="cpu", raw=True)
    assert ours == peer.decode(peer.greedy(SOURCES, max_new_tokens=60))
    assert ours[0] == TARGETS[0]
