"""A memory's units as examples for the model, which reads placeholders for protected spans, and never sees tags."""

import itertools
from collections.abc import Sequence

import regex

from raynmt.translation.memory.index import is_close, plain, words_of
from raynmt.translation.memory.match import Unit
from raynmt.translation.search.steering import Example
from raynmt.translation.text.placeholders import fill_masks
from raynmt.translation.text.preprocessing.layout import marker_of
from raynmt.translation.text.preprocessing.masking import extract_inlines, is_word_like, mask
from raynmt.translation.text.sentence import Sentence
from raynmt.translation.text.spans import find_spans

EXAMPLES = 2
"""Units for each sentence. The model reads each, so more would slow the search down."""
_LEAST_SHARED = 0.2  # By letters. It was chosen on the validation set of `benchmarks/translation/memory.py`.


def are_relevant(units: Sequence[Unit], text: str) -> bool:
    """Whether these units have enough of the text's pairs of words. Those that share only single words mislead."""

    def word_pairs(each: str) -> list[tuple[str, str]]:
        return list(itertools.pairwise(word for word in words_of(plain(each)) if word[0].isalnum()))

    known = {pair for unit in units for pair in word_pairs(unit.source)}
    letters = [(len(first + second), (first, second) in known) for first, second in word_pairs(text)]
    shared = sum(count for count, is_known in letters if is_known)
    is_covered = shared >= _LEAST_SHARED * sum(count for count, _ in letters)
    return is_covered or any(is_close(text, unit.source) for unit in units)


def _masked(text: str) -> tuple[str, list[str]]:
    """The text without its list marker and its inline elements, and the spans that its masks stand for."""
    text = plain(text)
    text = text[len(marker_of(text)) :]
    masked = mask(text, find_spans(text), None)
    return extract_inlines(masked)[0], [span.text for span in masked.spans if is_word_like(span)]


def as_example(unit: Unit, sentence: Sentence, placeholders: Sequence[str]) -> Example:
    """`sentence` is what the model is to read, with these `placeholders`. The unit gets the same ones.

    A span that both have gets its own placeholder. The unit's other spans take the remaining ones in order.
    """
    known = {span.text: each for span, each in zip(sentence.masked_spans, placeholders, strict=True) if each}
    (source, source_spans), (target, target_spans) = _masked(unit.source), _masked(unit.target)
    # Words and numbers that are masked in this sentence alone are no spans of the unit, and are replaced as text.
    words = {text: each for text, each in known.items() if text not in source_spans and text in source}
    spare = [each for text, each in known.items() if text not in source_spans and text not in words]
    others = [text for text in dict.fromkeys(source_spans) if text not in known]
    known |= zip(others, spare, strict=False)

    def filled(text: str, spans: list[str]) -> str:
        if words:
            text = regex.sub(r"(?<!\w)\L<words>(?!\w)", lambda found: words[found[0]], text, words=words)
        return fill_masks(text, [known.get(span, span) for span in spans])

    return Example(filled(source, source_spans), filled(target, target_spans), is_close(sentence.text, source))
