"""Made-up languages that translate each other word for word, and a way to assess them."""

import functools
import random

import numpy as np
import pyarrow as pa

from raynmt.config.directions import Direction
from raynmt.data.manifest import TextPart
from raynmt.data.parts import in_turn
from raynmt.data.quality.assessment import assess, read_scores
from raynmt.data.quality.scorer import ScoringInput
from raynmt.data.quality.scorers.lexical.scorer import LexicalScorer
from raynmt.storage.location import Location

WORDS = 200


def _spelt(letters, length, marks=("",)):
    generator = random.Random(letters)
    return ["".join(generator.choice(letters) + generator.choice(marks) for _ in range(length)) for _ in range(WORDS)]


# Each script's words, and what stands between them.
SCRIPTS = {
    "latin": (_spelt("abcdefghiklmnop", 5), " "),
    "cyrillic": (_spelt("бгджзилпфцчшэюя", 6), " "),
    "greek": (_spelt("βγδεζηθλμξπφψω", 5), " "),
    "devanagari": (_spelt("कखगचजटडतदनपबमरलस", 3, "ािीुे"), " "),
    "chinese": ([chr(0x4E00 + word) + chr(0x5E00 + word % 50) for word in range(WORDS)], ""),
    "thai": (_spelt("กขคงจชดตทนบปพมยรลวส", 4, ("", "ิ", "ู")), ""),
}


@functools.cache
def _meanings(count):
    """Sentences as word ids. Low ids are the frequent ones, and each word has a few likely followers."""
    generator, weights = random.Random(0), [1 / (rank + 3) for rank in range(WORDS)]
    followers = [generator.choices(range(WORDS), weights, k=5) for _ in range(WORDS)]
    sentences = []
    for _ in range(count):
        words = generator.choices(range(WORDS), weights, k=generator.randint(8, 14))
        for place in range(1, len(words)):
            if generator.random() < 0.7:
                words[place] = generator.choice(followers[words[place - 1]])
        sentences.append(words)
    return sentences


def sentences(script, count=1200):
    words, space = SCRIPTS[script]
    return [space.join(words[word] for word in meaning) + "." for meaning in _meanings(count)]


def misalign(targets, rows):
    """Each of these rows gets the target of another of them."""
    misaligned = list(targets)
    for row, other in zip(rows, np.roll(rows, len(rows) // 2), strict=True):
        misaligned[row] = targets[other]
    return misaligned


def table_of(sources, targets, scores=np.nan, eligible=True):
    columns = {"source": pa.array(sources, pa.string()), "target": pa.array(targets, pa.string())}
    return pa.table(columns | {"score": np.full(len(sources), scores), "eligible": np.full(len(sources), eligible)})


def text_of(*corpora, part_pairs=10**6, languages=(None, None)):
    parts, tables = [], []
    for corpus, table in enumerate(corpora):
        for first in range(0, len(table), part_pairs):
            tables.append(table.slice(first, part_pairs))
            parts.append(TextPart(corpus, first + 1, len(tables[-1])))
    return ScoringInput(parts, tables.__getitem__, [Direction(*languages)] * len(corpora))


def assessed(folder, text, scorer=None, mapper=in_turn):
    """The assessment, and every pair's score and cause. A good pair's cause is empty."""
    work = Location.of(folder)
    assessment = assess(text, scorer or LexicalScorer(), mapper, work)
    table = pa.concat_tables(read_scores(work, part) for part in range(len(text.parts)))
    scores, causes = table["score"].to_numpy(), table["cause"].fill_null("").to_numpy()
    assert len(scores) == sum(part.pairs for part in text.parts)
    assert scores.dtype == np.float32 and np.isfinite(scores).all()
    assert ((scores < 0) == (causes != "")).all()
    return assessment, scores, causes
