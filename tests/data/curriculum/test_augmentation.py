import numpy as np
import pytest

from raynmt.config.schema import VocabConfig
from raynmt.data.curriculum.augmentation import add_typos, split_subwords
from raynmt.vocab.learning import learn

SENTENCE = "Anna walks her dog to 221B."


def test_a_fraction_of_the_sources_get_one_typo_and_keep_their_tag_names_and_codes():
    vocabulary = learn([SENTENCE] * 5, [], VocabConfig(size=300), ["fr"])[0].source
    sources = vocabulary.encode([SENTENCE] * 1000, "fr")
    varied = add_typos(sources, vocabulary, 0.3, np.random.default_rng(0)).tolist()
    assert {ids[0] for ids in varied} == {vocabulary.tags["fr"]}
    changed = [text for ids in varied if (text := vocabulary.decode(ids[1:])) != SENTENCE]
    assert len(changed) == pytest.approx(300, abs=45)
    for text in changed:
        (word,) = set(SENTENCE.split()) - set(text.split())
        assert word in ("walks", "her", "dog")
    assert add_typos(sources, vocabulary, 1e-9, np.random.default_rng(0)).tolist() == sources.tolist()


def test_subword_sampling_changes_the_pieces_but_not_the_text(corpus):
    vocabulary, sentences = corpus.vocabularies.target, corpus.text("valid")[1]
    whole = vocabulary.encode(sentences)
    split = split_subwords(whole, vocabulary.halves(), np.full(len(whole), 0.2), np.random.default_rng(0))
    assert 1.15 < len(split.values) / len(whole.values) < 1.35
    assert [vocabulary.decode(ids) for ids in split.tolist()] == sentences
