"""A corpus of many directions with an imported model: inherited vocabularies, and synthetic pairs."""

import pytest

from raynmt.commands.prepare import CorpusPlan
from raynmt.data.parts import in_turn
from raynmt.errors import InputError
from raynmt.storage.location import Location
from tests.model_io import families
from tests.support.many_languages import ranked
from tests.support.runs import configure, write_pairs

ENGLISH, FRENCH = families.text(families.ENGLISH, 30), families.text(families.FRENCH, 30)
PLAIN = {"data.check_text": False, "data.max_ratio": None, "quality.scorer": "none"}


def prepared(folder, keys, recipe):
    config = configure(PLAIN | {"data.train": write_pairs(folder, zip(ENGLISH, FRENCH, strict=True))} | keys, recipe)
    return CorpusPlan.make(config, Location.of(folder / "corpus")).complete("rarity", in_turn)[0]


@pytest.mark.parametrize("family", ["nllb", "m2m100", "t5", "llama"])
def test_a_pair_that_is_read_backwards_has_the_ids_of_its_new_roles(family, imported, language_model, tmp_path):
    parent = language_model(family, False) if family == "llama" else imported(family)
    corpus = prepared(tmp_path, {"train.init_from": parent, "data.directions": ["fr>en", "en>fr"]}, "finetune")
    table, source, target = ranked(corpus)[0], corpus.vocabularies.source, corpus.vocabularies.target
    for index, sides in enumerate([(FRENCH, ENGLISH), (ENGLISH, FRENCH)]):
        texts = [
            [side[n - 1] for n in table["number"].filter(table["direction"].to_numpy() == index).to_pylist()]
            for side in sides
        ]
        rows = table.filter(table["direction"].to_numpy() == index)
        assert len(rows) == 29
        assert rows["source"].to_pylist() == source.encode(texts[0]).tolist()
        assert rows["target"].to_pylist() == target.encode(texts[1]).tolist()


def test_synthetic_pairs_serve_only_their_own_direction(imported, tmp_path):
    (tmp_path / "mono.fr").write_text("".join(f"{word}\n" for word in families.FRENCH.split()[:4]))
    synthetic = {"target": tmp_path / "mono.fr", "translate_with": imported("m2m100"), "beam": 1, "raw": True}
    keys = {"data.extra": [synthetic | {"source_lang": "de", "target_lang": "fr"}], "vocab.size": 400}
    with pytest.raises(InputError, match="is synthetic, so it serves only de>fr"):
        prepared(tmp_path, keys | {"data.directions": ["en>fr", "fr>de"]}, "tiny")
    assert not (tmp_path / "corpus/synthetic").exists()
    keys["data.extra"] = [synthetic | {"source_lang": "en", "target_lang": "fr", "tag": "bt"}]
    manifest = prepared(tmp_path, keys | {"data.directions": "both"}, "tiny").manifest
    assert [(each.forward, each.backward) for each in manifest.bitexts] == [(True, True), (True, False)]
    assert [each.pairs for each in manifest.directions] == [29 + manifest.corpora[1].pairs, 29]
