import itertools

import numpy as np
import pytest

from raynmt.config.schema import VocabConfig
from raynmt.corpus.vocabulary_learning import learn
from raynmt.corpus.word_vectors import learn_norms
from raynmt.curriculum.difficulty import rank_correlation
from raynmt.text import normalize, read_lines
from tests.support.runs import DATA, needs_corpora


@needs_corpora
@pytest.mark.parametrize("file", ["multi30k/train.en", "europarl/europarl.en.gz"])
def test_rare_words_get_the_larger_norms_in_short_and_in_long_sentences(file):
    lines = [normalize(line) for line in itertools.islice(read_lines(DATA / file), 29_000)]
    vocabulary = learn(lines, [], VocabConfig(size=3000), [])[0].source
    ids = vocabulary.encode(lines)
    counts, norms = np.bincount(ids.values, minlength=len(vocabulary)), learn_norms(ids, len(vocabulary))
    assert rank_correlation(norms[counts > 0], counts[counts > 0]) < -0.3
