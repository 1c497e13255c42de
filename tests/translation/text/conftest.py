import pytest

from raynmt.config.schema import VocabConfig
from raynmt.translation.text.coverage import VocabularyCoverage
from raynmt.vocab.learning import learn

CORPUS = [
    "The dog runs to Paris with John, and I do not touch it.",
    "A man from NASA isn't in the house of a dog with COVID-19 now.",
    "Der Hund und der Mann sind in einem Haus.",
    'Quick "file" jobs: (50% of $1,234.5678) - é; 9 > 0! Why? BELL fox/zigzag € + = JKXYZ U F G R Open Mr up quiet',
]


@pytest.fixture(scope="package")
def vocabulary():
    return learn(CORPUS * 5, [], VocabConfig(size=500), [])[0].source


@pytest.fixture(scope="package")
def coverage(vocabulary):
    return VocabularyCoverage([vocabulary])
