"""The limits that hold wherever raynmt reads text. `docs/corpora.md` states them for users."""

from collections.abc import Iterable

from raynmt.errors import InputError

MAX_LINE = 2**22  # Characters in a line, a cell or a segment. A book on one line is a quarter of this.
MAX_NESTING = 100  # Levels of XML elements, or of JSON and YAML lists and objects.
MAX_EXPANSION = 500  # Of an archive. Text shrinks 3 to 10 times, and a very repetitive corpus some 100 times.
MAX_SENTENCE_TOKENS = 2048  # In a text that a model reads whole. Attention costs the square of the length.


def nested_too_deep(place: str) -> InputError:
    return InputError(f"{place}: nested over {MAX_NESTING} levels deep. Remove the nesting, or export it again.")


def check_sentence_lengths(tokens: Iterable[int], max_length: int, origin: object, first_number: int = 1) -> None:
    """Refuse a sentence that is too long to read whole. A model trained with a larger `max_length` may read that."""
    limit = max(MAX_SENTENCE_TOKENS, max_length)
    for number, count in enumerate(tokens, first_number):
        if count > limit:
            raise InputError(
                f"{origin}, line {number}: over {limit:,} tokens, which is more than a model reads at once. "
                "Put one sentence on each line."
            )
