"""Pairs from a TMX translation memory."""

import io
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from raynmt.data.formats.corpus_file import CorpusFile, Pair
from raynmt.data.formats.inline_tags import segment_texts
from raynmt.data.formats.language_labels import VariantSelector
from raynmt.data.formats.segment_states import MACHINE_TRANSLATED, status_of_state
from raynmt.data.formats.xml_stream import find_elements, language_of_element

_STATE_PROPERTIES = ("confirmationlevel", "status", "state")
_MACHINE_AUTHOR = "MT!"  # Trados began this convention, and other tools follow it.


def read(stream: io.BufferedReader, file: CorpusFile) -> Iterator[Pair]:
    """A skipped unit gives a blank pair, so that `data.scores` can have one line for every unit."""
    selector = VariantSelector(file)
    for found in find_elements(stream, file.name, {"tu"}):
        unit = found.element
        sides = selector.first_of_each([(language_of_element(each), each) for each in unit if each.tag == "tuv"])
        if sides and file.keeps(_status(unit) or _status(sides[0]) or _status(sides[1])):
            yield segment_texts(sides[0].find("seg"), sides[1].find("seg"), {})
        else:
            yield "", ""
    selector.check_any_found()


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
