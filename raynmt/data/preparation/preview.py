"""A corpus's first pairs as they were read, from which a user sees at once if a file was misunderstood."""

import itertools
from collections.abc import Sequence

from raynmt.config.schema import DataConfig
from raynmt.data import formats, inputs, parts
from raynmt.data.folder import TEXT
from raynmt.storage.location import Location

_PAIRS = 2
_SHOWN_CHARACTERS = 150


def first_pairs(folder: Location, data: DataConfig) -> list[tuple[str, str]]:
    """From the text that the corpus in `folder` has stored. Format version 1 has none, so the files are read."""
    file = parts.part_file(folder / TEXT, 0)
    if file.exists():
        table = parts.read_groups(file, [0])
        pairs = iter(zip(table["source"].to_pylist(), table["target"].to_pylist(), strict=True))
        return list(itertools.islice(pairs, _PAIRS))
    options = formats.ReadOptions.from_config(data, "data.train")
    return list(itertools.islice(formats.read_pairs(inputs.training_corpora(data)[0].corpus, options), _PAIRS))


def for_terminal(text: str) -> str:
    """Shortened, and with control characters spelt out, since a terminal would obey them."""
    shown = "".join(c if c >= " " and not "\x7f" <= c <= "\x9f" else ascii(c)[1:-1] for c in text[:_SHOWN_CHARACTERS])
    return shown + ("..." if len(text) > _SHOWN_CHARACTERS else "")


def describe_first_pairs(pairs: Sequence[Sequence[str]], source_lang: str | None, target_lang: str | None) -> str:
    labels = source_lang or "source", target_lang or "target"
    lines = ["The first pairs, as read:"]
    for pair in pairs:
        lines += [f"  {label}: {for_terminal(text)}" for label, text in zip(labels, pair, strict=True)]
    return "\n".join(lines)
