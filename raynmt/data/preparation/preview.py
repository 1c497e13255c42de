"""A corpus's first pairs as they were read, so that the user sees at once if a file was misread."""

import itertools
from collections.abc import Sequence

from raynmt.config.schema import DataConfig
from raynmt.data import formats, inputs, parts
from raynmt.data.folder import TEXT
from raynmt.storage.location import Location

_PAIRS = 2
_SHOWN_CHARACTERS = 150


def first_pairs(folder: Location, data: DataConfig) -> list[tuple[str, str]]:
    """They come from the corpus's `text/`. A corpus of format version 1 has none, so its files are read again."""
    file = parts.part_file(folder / TEXT, 0)
    if file.exists():
        return list(zip(*parts.sentences_of(parts.read_groups(file, [0]).slice(0, _PAIRS)), strict=True))
    options = formats.ReadOptions.from_config(data, "data.train")
    return list(itertools.islice(formats.read_pairs(inputs.training_corpora(data)[0].corpus, options), _PAIRS))


def for_terminal(text: str) -> str:
    """Truncate the text, and escape its control characters, since a terminal would act on them."""
    shown = "".join(c if c >= " " and not "\x7f" <= c <= "\x9f" else ascii(c)[1:-1] for c in text[:_SHOWN_CHARACTERS])
    return shown + ("..." if len(text) > _SHOWN_CHARACTERS else "")


def describe_first_pairs(pairs: Sequence[Sequence[str]], source_lang: str | None, target_lang: str | None) -> str:
    labels = source_lang or "source", target_lang or "target"
    lines = ["The first pairs, as read:"]
    for pair in pairs:
        lines += [f"  {label}: {for_terminal(text)}" for label, text in zip(labels, pair, strict=True)]
    return "\n".join(lines)
