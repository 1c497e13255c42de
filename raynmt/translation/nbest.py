"""N-best lists in Moses's format, `id ||| text ||| features ||| score`, and rescoring them."""

import itertools
import math
import operator
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from raynmt.errors import InputError
from raynmt.translation.search.generator import Hypothesis
from raynmt.translation.translator import Translator

_BARS = "|||"
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?|-inf")
_LOG_PROBABILITY = re.compile(rf"(?<!\S)F\d+= *({_NUMBER.pattern})")  # A model's feature, in Marian's and our lists.
_SENTENCE_ID = re.compile(r"\d{1,18}")
_HYPOTHESES_AT_ONCE = 2000


@dataclass(frozen=True)
class Entry:
    """`length_factor` is what the list's length penalty multiplied this hypothesis's log-probability by."""

    line: int
    sentence: int
    text: str
    score: float
    length_factor: float = 1.0


def format_entry(sentence: int, hypothesis: Hypothesis) -> str:
    # Moses's own escape, for bars that would otherwise split the line.
    text = hypothesis.text.replace(_BARS, "&#124;" * 3)
    return f"{sentence} ||| {text} ||| F0= {hypothesis.log_probability:.6f} ||| {hypothesis.score:.6f}"


def _length_factor(features: str, score: float) -> float:
    """Marian and raynmt list each model's summed log-probability, so the score shows what it was divided by."""
    log_probability = sum(float(match[1]) for match in _LOG_PROBABILITY.finditer(features))
    return score / log_probability if -math.inf < log_probability < score < 0 else 1.0


def parse_entries(lines: Iterable[str], name: object) -> Iterator[Entry]:
    """The score is the first bare number after the text: Moses may add fields after it, and Marian before."""
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        fields = [field.strip() for field in line.split(_BARS)]
        score = next((float(field) for field in fields[3:] if _NUMBER.fullmatch(field)), None)
        if score is None or not _SENTENCE_ID.fullmatch(fields[0]):
            raise InputError(
                f"{name}, line {number}: expected `id ||| text ||| features ||| score`, got {line[:80]!r}."
            )
        yield Entry(number, int(fields[0]), fields[1], score, _length_factor(" ".join(fields[2:]), score))


def _match(sources: Iterable[str], entries: Iterable[Entry], name: object) -> Iterator[tuple[str, list[Entry]]]:
    """Pair each source with its n-best list."""
    remaining, expected, last_line = iter(sources), 0, 0
    for sentence, group in itertools.groupby(entries, operator.attrgetter("sentence")):
        listed = list(group)
        where = f"{name}, line {listed[0].line}"
        if sentence != expected:
            raise InputError(
                f"{where}: sentence {sentence} where {expected} is due. Ids count up from 0, without gaps."
            )
        if (source := next(remaining, None)) is None:
            raise InputError(f"{where}: sentence {sentence}, but the source has only {expected} lines. Check --source.")
        yield source, listed
        expected, last_line = expected + 1, listed[-1].line
    if any(source.strip() for source in remaining):
        raise InputError(f"{name} ends at line {last_line}, with no list for line {expected + 1} of the source.")


def _interpolate(log_probability: float, listed_score: float, weight: float) -> float:
    if weight == 1:
        return log_probability  # A listed score may be -inf, and 0 times that is NaN.
    return weight * log_probability + (1 - weight) * listed_score


def rescore(
    translator: Translator, sources: Iterable[str], lines: Iterable[str], name: object, weight: float, tag: str | None
) -> Iterator[str]:
    """Yield each list's winner by `weight * log-probability + (1 - weight) * its own score`.

    Where that score is normalized by length, the log-probability is too, since a sum would outweigh it and favour
    short hypotheses. Sutskever et al. 2014 take the even average. Only a few lists are in memory at a time.
    """
    if not 0 <= weight <= 1:
        raise InputError(f"The weight is {weight}. Give one from 0 (the list's scores alone) to 1 (the model's alone).")
    lists = _match(sources, parse_entries(lines, name), name)
    while True:
        batch, size = [], 0
        for source, entries in lists:
            translator.check_lengths([source], "source", "The source", entries[0].sentence + 1)
            for entry in entries:
                translator.check_lengths([entry.text], "target", name, entry.line)
            batch.append((source, entries))
            if (size := size + len(entries)) >= _HYPOTHESES_AT_ONCE:
                break
        if not batch:
            return
        flat = [(source, entry.text) for source, entries in batch for entry in entries]
        scores = iter(translator.score([source for source, _ in flat], [text for _, text in flat], tag))
        for _, entries in batch:
            totals = [_interpolate(next(scores) * entry.length_factor, entry.score, weight) for entry in entries]
            yield entries[totals.index(max(totals))].text
