"""The limits that apply wherever raynmt reads text. `docs/corpora.md` states them for users."""

from collections.abc import Iterable

from raynmt.errors import InputError

MAX_LINE = 2**22  # Characters in a line, a cell or a segment. A book on one line is a quarter of this.
MAX_NESTING = 100  # Levels of XML elements, or of JSON and YAML lists and objects.
MAX_EXPANSION = 500  # The compression ratio of an archive. Text has 3 to 10, and very repetitive text about 100.
MAX_SENTENCE_TOKENS = 2048  # Tokens in a text that a model reads whole. Attention is quadratic in the length.


def nested_too_deep(place: str) -> InputError:
    return InputError(f"{place}: nested over {MAX_NESTING} levels deep. Remove the nesting, or export it again.")


def check_sentence_lengths(tokens: Iterable[int], max_length: int, origin: object, first_number: int = 1) -> None:
    """Refuse a sentence with too many tokens to be read whole. A larger `max_length` raises the limit to it."""
    limit = max(MAX_SENTENCE_TOKENS, max_length)
    for number, count in enumerate(tokens, first_number):
        if count > limit:
            raise InputError(
                f"{origin}, line {number}: over {limit:,} tokens, which is more than a model reads at once. "
                "Put one sentence on each line."
            )
