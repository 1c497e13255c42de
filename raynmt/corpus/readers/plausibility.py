"""The check behind all readers, for files in shapes that nobody foresaw: most pairs must look like text."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator

from raynmt.corpus.languages import is_language_code
from raynmt.corpus.readers.corpus_file import Pair
from raynmt.errors import InputError

_BATCH_PAIRS = 250
_ALL_EXAMINED = 2_000  # After this many pairs a sample is examined, so that reading stays fast.
_SAMPLE_STRIDE = 23
# A sorted corpus may start with numbers and markup, so a verdict before the end needs many pairs and a large share.
_EARLY_PAIRS = 100_000
_EARLY_SHARE = 0.9
_FEW_PAIRS = 8  # Fewer may repeat a value, or be words with digits, by chance.

_LETTER = re.compile(r"[^\W\d_]")
_URL = re.compile(r"((https?|ftp|file)://|www\.)\S+|[\w.+-]++@[\w-]++\.[\w.-]+", re.ASCII | re.IGNORECASE)
_MARKUP = re.compile(
    r"""
    <[A-Za-z/?!].*>                            # An XML or HTML element
    | [\[{]\s*["{\[].*[\]}],?                  # A JSON value
    | "[^"]*"\s*:\s*(".*"|[\[{]|[\d.]+),?      # A JSON member
    | msg(id|str|ctxt)\S*\s+".*"               # A line of a PO file
    """,
    re.VERBOSE,
)
_IDENTIFIER = re.compile(r"(?=.*(\d|_|\w\.\w+\.\w|\w/\w+/\w))[\w.:#/\\=+-]+", re.ASCII)


def checked(pairs: Iterator[Pair], key: str) -> Iterator[Pair]:
    """Pass the pairs on. Raise `InputError` at their end if most are not text, or early if nearly all are not."""
    return itertools.chain.from_iterable(_checked_batches(pairs, key))


def _checked_batches(pairs: Iterator[Pair], key: str) -> Iterator[list[Pair]]:
    first_pairs: list[Pair] = []
    repeated: tuple[str | None, str | None] = (None, None)
    are_few = True
    count = 0
    kinds: Counter[str | None] = Counter()  # The estimated number of pairs of each kind. None is text.
    while batch := list(itertools.islice(pairs, _BATCH_PAIRS)):
        stride = 1 if count < _ALL_EXAMINED else _SAMPLE_STRIDE
        sample = [pair for pair in batch[::stride] if pair[0] and pair[1]]
        if sample and not first_pairs:
            first_pairs = sample[:3]
            are_few = count == 0 and len(batch) < _FEW_PAIRS
            if len(sample) >= _FEW_PAIRS:
                repeated = _majority([pair[0] for pair in sample]), _majority([pair[1] for pair in sample])
        for pair in sample:
            kinds[_kind_of_pair(pair, repeated, are_few)] += stride
        count += len(batch)
        if count >= _EARLY_PAIRS:
            _refuse_above(_EARLY_SHARE, kinds, first_pairs, key)
        yield batch
    _refuse_above(0.5, kinds, first_pairs, key)


def _majority(texts: list[str]) -> str | None:
    text, count = Counter(texts).most_common(1)[0]
    return text if 2 * count > len(texts) else None


def _kind_of_text(text: str, are_few: bool) -> str | None:
    if not _LETTER.search(text):
        return "numbers or symbols"
    if _MARKUP.fullmatch(text):
        return "markup"
    if " " in text:
        return None
    if _URL.fullmatch(text):
        return "URLs"
    if not are_few and _IDENTIFIER.fullmatch(text):
        return "codes"
    return None


def _kind_of_pair(pair: Pair, repeated: tuple[str | None, str | None], are_few: bool) -> str | None:
    """What the source is, if neither side is text."""
    if all(is_language_code(side) and side.islower() for side in pair) and (not are_few or pair[0] != pair[1]):
        return "language codes"
    if pair == repeated:
        return "one repeated value"
    kinds = []
    for text, repeated_text in zip(pair, repeated, strict=True):
        is_label = text == repeated_text and text.isascii() and text.isalpha()  # A repeated sentence is still text.
        kind = "one repeated value" if is_label else _kind_of_text(text, are_few)
        if kind is None:
            return None
        kinds.append(kind)
    return kinds[0]


def _refuse_above(share: float, kinds: Counter[str | None], first_pairs: list[Pair], key: str) -> None:
    if kinds.total() - kinds[None] <= share * kinds.total():
        return
    commonest = next(kind for kind, _ in kinds.most_common() if kind is not None)
    shown = "".join(f"  {source[:100]!r} -> {target[:100]!r}\n" for source, target in first_pairs)
    raise InputError(
        f"{key} does not look like sentences and their translations: most pairs are {commonest}. "
        f"The first were read as:\n{shown}"
        "Check the file's format and columns. If these are the pairs to learn from, set data.check_text=false"
    )
