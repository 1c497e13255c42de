"""A last check after every reader: most of each side must look like natural text.

It catches a file that was misread, such as one whose column of ids, URLs or markup was taken for a side.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from raynmt.config.languages import is_language_code
from raynmt.data.formats.corpus_file import Pair
from raynmt.data.formats.options import Origin
from raynmt.errors import InputError

_BATCH_PAIRS = 250
_ALL_EXAMINED = 2_000  # After this many pairs only a sample is examined, so that reading stays fast.
_SAMPLE_STRIDE = 23
# A sorted corpus may start with numbers and markup, so an early refusal needs many pairs and a large fraction.
_EARLY_PAIRS = 100_000
_EARLY_FRACTION = 0.9
_FEW_PAIRS = 8  # With fewer pairs, a repeated value or words with digits may be chance.
_KEYS = "codes or keys"
_FEW_VALUES, _MANY_VALUES, _LABEL_WORDS = 10, 100, 3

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
# The keys of a program's strings: button_save, BUTTON_SAVE, button.save and buttonSave.
_KEY = re.compile(r"[A-Za-z]{2,}(_[A-Za-z]{2,})+|[A-Za-z]{2,}(\.[A-Za-z][A-Za-z-]+)+|[a-z]{3,}([A-Z][a-z]+)+")


def checked(pairs: Iterator[Pair], origin: Origin) -> Iterator[Pair]:
    """Pass the pairs through. Raise `InputError` at the end if most of a side is not text, or early if 90% is not."""
    return itertools.chain.from_iterable(_checked_batches(pairs, origin))


class _SideSample:
    """The kinds of content in a sample of the sources, or of the targets."""

    def __init__(self) -> None:
        self.kinds: Counter[str | None] = Counter()  # The estimated number of texts of each kind. None is text.
        self.distinct: set[str] = set()  # This stops growing at `_MANY_VALUES`.
        self.repeated: str | None = None

    def add(self, kind: str | None, text: str, weight: int) -> None:
        self.kinds[kind] += weight
        if len(self.distinct) < _MANY_VALUES:
            self.distinct.add(text)

    def dominant_non_text(self, fraction: float) -> str | None:
        """The commonest kind of non-text, if more than `fraction` of the side is not text."""
        if self.kinds.total() - self.kinds[None] <= fraction * self.kinds.total():
            return None
        return next(kind for kind, _ in self.kinds.most_common() if kind is not None)

    def is_labels_for(self, other: "_SideSample") -> bool:
        """Whether this side has only a few short values, such as corpus names, while the other has many texts."""
        is_few = 1 < len(self.distinct) <= _FEW_VALUES and len(other.distinct) == _MANY_VALUES
        return is_few and all(len(text.split()) <= _LABEL_WORDS and text[-1].isalnum() for text in self.distinct)


def _checked_batches(pairs: Iterator[Pair], origin: Origin) -> Iterator[list[Pair]]:
    first_pairs: list[Pair] = []
    sides = _SideSample(), _SideSample()
    are_few = True
    count = 0
    while batch := list(itertools.islice(pairs, _BATCH_PAIRS)):
        stride = 1 if count < _ALL_EXAMINED else _SAMPLE_STRIDE
        sample = [pair for pair in batch[::stride] if pair[0] and pair[1]]
        if sample and not first_pairs:
            first_pairs = sample[:3]
            are_few = count == 0 and len(batch) < _FEW_PAIRS
            if len(sample) >= _FEW_PAIRS:
                for side, texts in zip(sides, zip(*sample, strict=True), strict=True):
                    side.repeated = _majority(texts)
        for pair in sample:
            pair_kind = _kind_of_pair(pair, (sides[0].repeated, sides[1].repeated), are_few)
            for side, text in zip(sides, pair, strict=True):
                side.add(pair_kind or _kind_of_text(text, side.repeated, are_few), text, stride)
        count += len(batch)
        if count >= _EARLY_PAIRS:
            _refuse_above(_EARLY_FRACTION, sides, first_pairs, origin)
        yield batch
    _refuse_above(0.5, sides, first_pairs, origin)
    for name, side, other in zip(("sources", "targets"), sides, reversed(sides), strict=True):
        if side.is_labels_for(other):
            raise _refusal(f"its {name} are a few repeated labels", first_pairs, origin)


def _majority(texts: Sequence[str]) -> str | None:
    """The value that more than half of the texts have, if any."""
    text, count = Counter(texts).most_common(1)[0]
    return text if 2 * count > len(texts) else None


def _kind_of_text(text: str, repeated: str | None, are_few: bool) -> str | None:
    """What kind of non-text this is, in the words of the message, or None for natural text."""
    if text == repeated and text.isascii() and text.isalpha():  # A repeated sentence is still text.
        return "one repeated value"
    if not _LETTER.search(text):
        return "numbers or symbols"
    if _MARKUP.fullmatch(text):
        return "markup"
    if " " in text:
        return None
    if _URL.fullmatch(text):
        return "URLs"
    if _KEY.fullmatch(text) or (not are_few and _IDENTIFIER.fullmatch(text)):
        return _KEYS
    return None


def _kind_of_pair(pair: Pair, repeated: tuple[str | None, str | None], are_few: bool) -> str | None:
    """The kinds that need both sides as evidence, since one short word may look like a language code."""
    if all(side.islower() and is_language_code(side) for side in pair) and (not are_few or pair[0] != pair[1]):
        return "language codes"
    return "one repeated value" if pair == repeated else None


def _refuse_above(
    fraction: float, sides: tuple[_SideSample, _SideSample], first_pairs: list[Pair], origin: Origin
) -> None:
    source, target = (side.dominant_non_text(fraction) for side in sides)
    # Among very few pairs, one side may be numbers or markup by chance. Keys are refused even then.
    is_enough = sides[0].kinds.total() >= _FEW_PAIRS or (source and target) or _KEYS in (source, target)
    if (source or target) and is_enough:
        which = "pairs" if source == target else "sources" if source else "targets"
        raise _refusal(f"most {which} are {source or target}", first_pairs, origin)


def _refusal(cause: str, first_pairs: list[Pair], origin: Origin) -> InputError:
    shown = "".join(f"  {source[:100]!r} -> {target[:100]!r}\n" for source, target in first_pairs)
    setting = origin.set_option("check_text", False)
    advice = f" If these are the pairs to learn from, set {setting}" if setting else ""
    return InputError(
        f"{origin.name} does not look like sentences and their translations: {cause}. The first were read as:\n{shown}"
        f"Check the file's format and columns.{advice}"
    )
