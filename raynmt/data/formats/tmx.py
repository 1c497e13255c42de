"""Pairs from a TMX translation memory."""

import io
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from raynmt.data.formats.corpus_file import CorpusFile, DatedPair, Pair, Unit
from raynmt.data.formats.inline_tags import segment_texts, unit_texts, with_markup
from raynmt.data.formats.language_labels import VariantSelector
from raynmt.data.formats.segment_states import MACHINE_TRANSLATED, status_of_state
from raynmt.data.formats.xml_stream import find_elements, language_of_element

_STATE_PROPERTIES = ("confirmationlevel", "status", "state")
_MACHINE_AUTHOR = "MT!"  # Trados began this convention, and other tools follow it.
_NOT_A_DIGIT = re.compile(r"\D")


def read(stream: io.BufferedReader, file: CorpusFile) -> Iterator[Pair]:
    """A skipped unit gives a blank pair, so that `data.scores` can have one line for every unit."""
    selector = VariantSelector(file)
    for found in find_elements(stream, file.name, {"tu"}):
        unit = found.element
        if file.reads_every_language:
            yield _in_every_language(unit, file)
            continue
        sides = selector.first_of_each([(language_of_element(each), each) for each in unit if each.tag == "tuv"])
        if not sides or not file.keeps(_status(unit) or _status(sides[0]) or _status(sides[1])):
            yield "", ""
        elif file.options.as_stored:
            yield from _stored_pairs(unit, sides[0], sides[1])
        else:
            yield segment_texts(sides[0].find("seg"), sides[1].find("seg"), {})
    selector.check_any_found()


def _in_every_language(unit: Element, file: CorpusFile) -> Pair:
    variants = [each for each in unit if each.tag == "tuv" and language_of_element(each)]
    variants = [each for each in variants if file.keeps(_status(each))] if file.keeps(_status(unit)) else []
    if not variants:
        return "", ""
    return Unit.of(list(map(language_of_element, variants)), unit_texts([each.find("seg") for each in variants]))


def _stored_pairs(unit: Element, source: Element, target: Element) -> Iterator[Pair]:
    """The unit with its date. One with formatting comes twice, so that it matches a text with or without its tags."""
    segments = source.find("seg"), target.find("seg")
    pairs = [segment_texts(*segments, {}, as_stored=True)]
    marked_source, marked_target = map(with_markup, segments)
    if marked_source and marked_target and marked_source != pairs[0][0]:
        pairs.append((marked_source, marked_target))
    dates = (each.get(name, "") for each in (unit, source, target) for name in ("changedate", "creationdate"))
    date = max(_NOT_A_DIGIT.sub("", each) for each in dates)  # Some tools write ISO 8601's dashes and colons.
    for pair in pairs:
        if date:
            pair = DatedPair(pair)
            pair.date = date
        yield pair


def _status(element: Element) -> str | None:
    """The status of a `<tu>` or a `<tuv>`. An explicit state counts for more than a machine-translated origin."""
    properties = {
        each.get("type", "").casefold().removeprefix("x-"): each.text for each in element if each.tag == "prop"
    }
    if state := next(filter(None, map(properties.get, _STATE_PROPERTIES)), None):
        return status_of_state(state)
    if (element.get("changeid") or element.get("creationid")) == _MACHINE_AUTHOR:
        return MACHINE_TRANSLATED
    return status_of_state(properties.get("origin"))
