"""Pairs of terms from a TBX termbase, in the dialect of 2008 (`martif`) or of 2019 (`tbx`)."""

import io
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from raynmt.data.formats.corpus_file import CorpusFile, Pair, Unit
from raynmt.data.formats.inline_tags import collapse_whitespace
from raynmt.data.formats.language_labels import VariantSelector
from raynmt.data.formats.segment_states import REJECTED, UNCONFIRMED, parse_boolean
from raynmt.data.formats.xml_stream import find_elements, language_of_element

_REJECTED_STATUS = re.compile(r"deprecated|superseded|not.?recommended|obsolete|forbidden|rejected", re.IGNORECASE)
_UNCONFIRMED_STATUS = re.compile(r"unprocessed|provisional|proposed", re.IGNORECASE)


def read(stream: io.BufferedReader, file: CorpusFile) -> Iterator[Pair]:
    """Pair each source term of a concept with each of its target terms, the preferred ones first.

    A deprecated source term still needs a translation, so only the target term's status counts.
    """
    selector = VariantSelector(file)
    for found in find_elements(stream, file.name, {"termEntry", "conceptEntry"}):
        unit = [
            (language_of_element(section), group)
            for section in found.element
            if section.tag in ("langSet", "langSec")
            for group in section
            if group.tag in ("tig", "ntig", "termSec")
        ]
        if file.reads_every_language:
            yield from _in_every_language(unit, file)
            continue
        sources, targets = selector.choose(unit) or ([], [])
        targets = [group for group in targets if file.keeps(_status(group))]
        targets.sort(key=lambda group: "preferred" not in _status_notes(group).casefold())
        yield from ((_term(source), _term(target)) for source in sources for target in targets)
    selector.check_any_found()


def _in_every_language(unit: list[tuple[str, Element]], file: CorpusFile) -> Iterator[Pair]:
    """A unit of each language's preferred term, and one more for each synonym. Any term may be a target here."""
    terms: dict[str, list[str]] = {}
    for label, group in sorted(unit, key=lambda each: "preferred" not in _status_notes(each[1]).casefold()):
        if label and file.keeps(_status(group)):
            terms.setdefault(label, []).append(_term(group))
    preferred = {label: first for label, (first, *_) in terms.items()}
    synonyms = [preferred | {label: term} for label, (_, *others) in terms.items() for term in others]
    return (Unit.of(list(each), list(each.values())) for each in [preferred, *synonyms])


def _term(group: Element) -> str:
    term = group.find(".//term")
    return "" if term is None else collapse_whitespace("".join(term.itertext()))


def _status_notes(group: Element) -> str:
    """The values of a term's `administrativeStatus`, `processStatus` and similar notes, as types or as tags."""
    notes = ((each.get("type", each.tag).casefold(), each.text or "") for each in group.iter())
    return " ".join(
        "forbidden" if kind == "forbidden" else text
        for kind, text in notes
        if kind.endswith(("status", "authorization")) or (kind == "forbidden" and parse_boolean(text))
    )


def _status(group: Element) -> str | None:
    if _REJECTED_STATUS.search(status := _status_notes(group)):
        return REJECTED
    return UNCONFIRMED if _UNCONFIRMED_STATUS.search(status) else None
