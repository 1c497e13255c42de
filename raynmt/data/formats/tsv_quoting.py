"""Detects whether a TSV has CSV-style quoting, as pandas and Excel write it, or whether each `"` is literal text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_BLOCK_LINES = 10_000
_BLOCK_CHARACTERS = 2**24
_CELL_LINES = 1_000  # A block grows by at most this much to close a quoted cell.
_QUOTED_CELL = r'"(?:[^"]++|"")*+"'


@dataclass
class QuoteEvidence:
    """The numbers of the lines that have quotation marks, grouped by the reading that they support."""

    quoted: list[int] = field(default_factory=list)
    """A quoted cell holds a doubled quotation mark, a delimiter or a line break."""
    literal: list[int] = field(default_factory=list)
    """A quotation mark is in a place where no CSV writer would put it."""
    ambiguous: list[int] = field(default_factory=list)
    """A whole cell is in quotation marks that it does not need, as direct speech is."""


def next_block(lines: Iterator[str]) -> list[str]:
    """The next lines to examine. Where possible, the block ends outside a quoted cell."""
    block, characters, marks, extra_lines = [], 0, 0, 0
    for line in lines:
        block.append(line)
        characters += len(line)
        marks += line.count('"')
        if len(block) >= _BLOCK_LINES or characters >= _BLOCK_CHARACTERS:
            extra_lines += 1
            if marks % 2 == 0 or extra_lines > _CELL_LINES or characters >= 2 * _BLOCK_CHARACTERS:
                break
    return block


def examine(block: list[str], delimiter: str, first_line: int) -> QuoteEvidence:
    """Classify the lines of a block that have quotation marks. `first_line` is the number of its first line."""
    evidence = QuoteEvidence()
    text = "\n".join(block) + "\n"
    if '"' not in text:
        return evidence
    separator = re.escape(delimiter)
    cell = rf'(?:{_QUOTED_CELL}|[^"\n{separator}]*+)'
    well_quoted_row = re.compile(rf"{cell}(?:{separator}{cell})*+\n")

    index = position = 0
    has_unquoted_text = False
    while index < len(block):
        row = well_quoted_row.match(text, position)
        lines = block[index : index + row[0].count("\n")] if row else [block[index]]
        contents = [quoted[1:-1] for quoted in re.findall(_QUOTED_CELL, row[0])] if row else []
        outside = re.sub(_QUOTED_CELL, "", row[0]) if row else ""
        has_unquoted_text = has_unquoted_text or any(character.isalpha() for character in outside)
        if row is None or _joins_whole_rows(lines, contents, outside.count(delimiter), delimiter):
            evidence.literal.append(first_line + index)
            lines = lines[:1]
        elif any(special in content for content in contents for special in ('"', "\n", delimiter)):
            evidence.quoted.append(first_line + index)
        elif contents:
            evidence.ambiguous.append(first_line + index)
        index += len(lines)
        position += sum(len(line) + 1 for line in lines)

    if len(evidence.ambiguous) > 2 and not has_unquoted_text and not evidence.literal:  # The writer quoted all text.
        evidence.quoted = sorted(evidence.quoted + evidence.ambiguous)
    return evidence


def _joins_whole_rows(lines: list[str], contents: list[str], delimiters: int, delimiter: str) -> bool:
    """Whether what looks like one quoted cell is a quotation that runs across cells or rows of an unquoted table."""
    if not any(delimiter in content for content in contents):
        return False
    has_one_cell = delimiters == 0
    lines_are_rows = len(lines) > 1 and len({line.count(delimiter) for line in lines if line}) == 1
    return has_one_cell or lines_are_rows
