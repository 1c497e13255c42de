"""`pairs.tsv`: a row for each pair, which a spreadsheet, a CSV reader and `split("\\t")` all read the same way."""

import re
from collections.abc import Iterator

import pyarrow as pa

from raynmt.data.manifest import Manifest

HEADER = "number\tscore\tverdict\tsource\ttarget\n"
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
# A spreadsheet evaluates a cell that starts with one of these signs, or their full-width forms, as a formula. A quote
# would start a quoted cell. Apostrophes before them match too, so that the added one can always be removed again.
_NEEDS_APOSTROPHE = re.compile(r"""['\s]*[-=+@"－＝＋＠]""")
_MAX_CELL_CHARACTERS = 32_000  # Excel holds 32,767, and Python's `csv` refuses four times as many.
_ROWS_AT_ONCE = 2000
_NOT_IN_NAMES = re.compile(r"[^\w@-]")


def name_for(corpus: int) -> str:
    """Corpus 0 is `data.train`, and corpus 1 is `data.extra.0`."""
    return f"pairs-extra-{corpus - 1}.tsv" if corpus else "pairs.tsv"


def names_in(manifest: Manifest) -> list[str]:
    """The file of each of its corpora. That of a bitext also names its languages, as in `pairs-en-de.tsv`."""
    if not manifest.bitexts:
        return [name_for(index) for index in range(len(manifest.corpora))]
    stems = [name_for(each.entry).removesuffix(".tsv") for each in manifest.bitexts]
    languages = [_NOT_IN_NAMES.sub("_", f"{each.source_lang}-{each.target_lang}") for each in manifest.bitexts]
    return [f"{stem}-{own}.tsv" for stem, own in zip(stems, languages, strict=True)]


def escape_controls(text: str, characters: re.Pattern[str] = _CONTROL) -> str:
    """A tab becomes `<U+0009>`, and every other control character likewise."""
    return text if text.isprintable() else characters.sub(lambda found: f"<U+{ord(found[0]):04X}>", text)


def cell(text: str) -> str:
    text = escape_controls(text)
    if len(text) > _MAX_CELL_CHARACTERS:
        text = f"{text[:_MAX_CELL_CHARACTERS]}<{len(text) - _MAX_CELL_CHARACTERS} more characters>"
    return f"'{text}" if _NEEDS_APOSTROPHE.match(text) else text


def lines(verdicts: pa.Table) -> Iterator[str]:
    """The rows of a table from `PreparedCorpus.verdicts`. A score has just enough digits to round-trip."""
    for batch in verdicts.to_batches(_ROWS_AT_ONCE):
        scores = batch["score"].to_numpy(zero_copy_only=False)
        columns = (batch[name].to_pylist() for name in ("number", "verdict", "source", "target"))
        for score, number, verdict, source, target in zip(scores, *columns, strict=True):
            yield f"{number}\t{score!s}\t{verdict}\t{cell(source)}\t{cell(target)}\n"
