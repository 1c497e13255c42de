"""Pairs from a TMX translation memory."""

import io
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from raynmt.data.formats.corpus_file import CorpusFile, Pair
from raynmt.data.formats.inline import segment_texts
from raynmt.data.formats.marks import MACHINE_MADE, mark_of_state
from raynmt.data.formats.units import UnitChooser
from raynmt.data.formats.xml_stream import find_elements, language_of_element

_STATE_PROPERTIES = ("confirmationlevel", "status", "state")
_MACHINE_AUTHOR = "MT!"  # Trados began this convention, and other tools follow it.


def read(stream: io.BufferedReader, file: CorpusFile) -> Iterator[Pair]:
    """A unit that is passed over gives a blank pair, so that `data.scores` has a line for every unit."""
    chooser = UnitChooser(file)
    for found in find_elements(stream, file.name, {"tu"}):
        unit = found.element
        sides = chooser.first_of_each([(language_of_element(each), each) for each in unit if each.tag == "tuv"])
        if sides and file.takes(_mark(unit) or _mark(sides[0]) or _mark(sides[1])):
            yield segment_texts(sides[0].find("seg"), sides[1].find("seg"), {})
        else:
            yield "", ""
    chooser.check_any_found()


def _mark(element: Element) -> str | None:
    """What a unit or a variant says of itself. A person's confirmation outweighs its origin."""
    properties = {
        each.get("type", "").casefold().removeprefix("x-"): each.text for each in element if each.tag == "prop"
    }
    if state := next(filter(None, map(properties.get, _STATE_PROPERTIES)), None):
        return mark_of_state(state)
    if (element.get("changeid") or element.get("creationid")) == _MACHINE_AUTHOR:
        return MACHINE_MADE
    return mark_of_state(properties.get("origin"))
