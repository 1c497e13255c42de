"""How well a tokenizer covers a text: its fertility in tokens per word, and its unknown tokens."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raynmt.vocab.published import PublishedVocabulary
from raynmt.vocab.tokenizer import Vocabulary

_MAX_SHOWN = 10


@dataclass(frozen=True)
class VocabularyFit:
    """Words are separated by whitespace. `missing` counts the characters without a token, most frequent first."""

    lines: int
    words: int
    tokens: int
    lines_with_unknown: int
    missing: dict[str, int]

    @property
    def tokens_per_word(self) -> float:
        return self.tokens / max(1, self.words)

    @property
    def unknown_line_fraction(self) -> float:
        return self.lines_with_unknown / max(1, self.lines)

    def describe(self, text: str) -> str:
        """One paragraph. `text` names what was measured, as in `the target`."""
        paragraph = f"The tokenizer makes {self.tokens_per_word:.2f} tokens of each word of {text}."
        if not self.lines_with_unknown:
            return f"{paragraph} None of {self.lines:,} lines has an <unk>."
        paragraph += (
            f" {self.lines_with_unknown:,} of {self.lines:,} lines ({self.unknown_line_fraction:.1%}) have an <unk>."
        )
        if not self.missing:
            return paragraph
        shown = [f"{_visible(each)} ({count:,})" for each, count in list(self.missing.items())[:_MAX_SHOWN]]
        more = f" and {len(self.missing) - _MAX_SHOWN:,} more" if len(self.missing) > _MAX_SHOWN else ""
        return f"{paragraph} It lacks {', '.join(shown)}{more}."


def _visible(text: str) -> str:
    return "".join(character if character.isprintable() else f"U+{ord(character):04X}" for character in text)


def measure_fit(vocabulary: Vocabulary, sentences: Sequence[str]) -> VocabularyFit:
    """`sentences` must have been through `storage.text.normalize`."""
    ids = vocabulary.encode(sentences)
    with_unknown = [sentences[row] for row in np.unique(ids.rows()[ids.values == vocabulary.special_ids.unk])]
    missing: Counter[str] = Counter()
    if isinstance(vocabulary, PublishedVocabulary):
        for sentence in with_unknown:
            missing.update(vocabulary.segmenter.missing(sentence))
    elif with_unknown:
        known = set("".join(vocabulary.pieces))
        missing.update(each for sentence in with_unknown for each in sentence if each not in known and each != " ")
    return VocabularyFit(
        lines=len(sentences),
        words=sum(len(sentence.split()) for sentence in sentences),
        tokens=len(ids.values),
        lines_with_unknown=len(with_unknown),
        missing=dict(sorted(missing.items(), key=lambda item: (-item[1], item[0]))),
    )
