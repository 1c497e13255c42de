"""Adds synthetic noise to a clean corpus, so that each pair has a label. Most kinds follow Khayrallah and Koehn 2018.

The scorer was developed on `DEVELOPMENT_KINDS`. `HELD_OUT_KINDS` are for reporting.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

CLEAN = "clean"
DEVELOPMENT_KINDS = (
    "misaligned",
    "half_replaced",
    "wrong_language",
    "copied",
    "shuffled",
    "shifted_block",
    "truncated",
    "merged",
)
HELD_OUT_KINDS = ("swapped", "wrong_source_language", "random_words", "scrambled_block")
_BLOCK_PAIRS = (20, 200)


@dataclass(frozen=True)
class _Corpus:
    sources: Sequence[str]
    targets: Sequence[str]
    others: Sequence[str]
    random: random.Random

    def another_target(self, row: int) -> str:
        return self.targets[(row + self.random.randrange(1, len(self.targets))) % len(self.targets)]


def _half_replaced(corpus: _Corpus, row: int) -> tuple[str, str]:
    own, other = corpus.targets[row].split(), corpus.another_target(row).split()
    return corpus.sources[row], " ".join(own[: len(own) // 2] + other[len(other) // 2 :])


def _shuffled(corpus: _Corpus, row: int) -> tuple[str, str]:
    words = corpus.targets[row].split()
    return corpus.sources[row], " ".join(corpus.random.sample(words, len(words)))


def _truncated(corpus: _Corpus, row: int) -> tuple[str, str]:
    words = corpus.targets[row].split()
    return corpus.sources[row], " ".join(words[: max(1, round(len(words) * corpus.random.uniform(0.3, 0.6)))])


def _random_words(corpus: _Corpus, row: int) -> tuple[str, str]:
    """Each of the target's words is replaced with probability 0.5."""
    words = corpus.targets[row].split()
    for place in corpus.random.sample(range(len(words)), (len(words) + 1) // 2):
        words[place] = corpus.random.choice(corpus.another_target(row).split() or [""])
    return corpus.sources[row], " ".join(words)


_SINGLE: dict[str, Callable[[_Corpus, int], tuple[str, str]]] = {
    "misaligned": lambda corpus, row: (corpus.sources[row], corpus.another_target(row)),
    "half_replaced": _half_replaced,
    "wrong_language": lambda corpus, row: (corpus.sources[row], corpus.others[row]),
    "copied": lambda corpus, row: (corpus.sources[row], corpus.sources[row]),
    "shuffled": _shuffled,
    "truncated": _truncated,
    "merged": lambda corpus, row: (corpus.sources[row], f"{corpus.targets[row]} {corpus.another_target(row)}"),
    "swapped": lambda corpus, row: (corpus.targets[row], corpus.sources[row]),
    "wrong_source_language": lambda corpus, row: (corpus.others[row], corpus.targets[row]),
    "random_words": _random_words,
}


def _shift(rows: list[int], generator: random.Random) -> list[int]:
    offset = generator.choice((-3, -2, -1, 1, 2, 3))
    return rows[offset:] + rows[:offset]


def _scramble(rows: list[int], generator: random.Random) -> list[int]:
    return generator.sample(rows, len(rows))


# These return the rows whose targets a block's sources are paired with.
_BLOCKS = {"shifted_block": _shift, "scrambled_block": _scramble}


def add_noise(
    sources: Sequence[str], targets: Sequence[str], others: Sequence[str], rate: float, kinds: Sequence[str], seed: int
) -> tuple[list[str], list[str], list[str]]:
    """Corrupt `rate` of the pairs, equally many in each of `kinds`. Return the sources, the targets and the labels.

    `others` has the same sentences in a third language. A label is a kind, or `CLEAN` for an unchanged pair.
    """
    corpus = _Corpus(sources, targets, others, random.Random(seed))
    pairs, labels = list(zip(sources, targets, strict=True)), [CLEAN] * len(sources)
    per_kind = round(rate * len(pairs) / len(kinds))

    slots = list(range(0, len(pairs) - _BLOCK_PAIRS[1] + 1, _BLOCK_PAIRS[1]))  # One block at most in each.
    corpus.random.shuffle(slots)
    for kind in (kind for kind in kinds if kind in _BLOCKS):
        left = per_kind
        while left >= _BLOCK_PAIRS[0] and slots:
            size = min(left, corpus.random.randint(*_BLOCK_PAIRS))
            first = slots.pop() + corpus.random.randint(0, _BLOCK_PAIRS[1] - size)
            rows = list(range(first, first + size))
            for row, other in zip(rows, _BLOCKS[kind](rows, corpus.random), strict=True):
                pairs[row], labels[row] = (sources[row], targets[other]), kind
            left -= size

    free = [row for row, label in enumerate(labels) if label == CLEAN]
    corpus.random.shuffle(free)
    for index, kind in enumerate(kind for kind in kinds if kind not in _BLOCKS):
        for row in free[index * per_kind : (index + 1) * per_kind]:
            pairs[row], labels[row] = _SINGLE[kind](corpus, row), kind

    labels = [CLEAN if pair == (sources[row], targets[row]) else labels[row] for row, pair in enumerate(pairs)]
    return [source for source, _ in pairs], [target for _, target in pairs], labels
