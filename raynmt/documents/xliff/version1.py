"""XLIFF 1.2, with the locks and statuses of Trados (SDLXLIFF), memoQ (mqxliff) and Phrase (mxliff)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from raynmt.documents.content import text_of
from raynmt.documents.document import Edit, Languages, Translations, language_tag, splice
from raynmt.documents.segments import Segment
from raynmt.documents.tree import Node, set_attributes
from raynmt.documents.xliff.common import Xliff, is_blank, is_copy

_NEW_STATES = ("new", "needs-translation", "NotStarted")
_DONE_STATES = ("translated", "signed-off", "final")
_QUALIFIERS = {"model": "mt-suggestion", "adapted": "fuzzy-match", "memory": "exact-match"}


@dataclass(frozen=True)
class _Unit:
    """A `<trans-unit>` with work to do. `source` is its `<seg-source>` if it is translated segment by segment."""

    node: Node
    source: Node
    target: Node | None
    segments: dict[str | None, Segment]
    """The segments to translate, by their `mid`. That of a whole unit is None."""


def _marked_segments(parent: Node | None) -> dict[str | None, Node]:
    nodes = parent.walk() if parent else ()
    markers = (node for node in nodes if node.local_name == "mrk" and node.attributes.get("mtype") == "seg")
    return {marker.attributes.get("mid", str(index)): marker for index, marker in enumerate(markers)}


def _is_segmented_alike(target: Node | None, sources: dict[str | None, Node]) -> bool:
    """Whether all the target's words are in segments that the source has, so that none is lost by filling the rest."""
    inside = [marker.all_text() for mid, marker in _marked_segments(target).items() if mid in sources]
    words_inside, words = (
        sum(map(str.isalnum, text)) for text in ("".join(inside), target.all_text() if target else "")
    )
    return is_blank(target) or (bool(inside) and words_inside == words)


def _trados_segments(unit: Node) -> dict[str | None, Node]:
    """Trados has a status and a lock for each segment."""
    definitions = (node for child in unit.children if child.local_name == "seg-defs" for node in child.children)
    return {node.attributes.get("id", "").replace(" ", "_x0020_"): node for node in definitions if node.is_element}


def _is_new_in_trados(status: Node) -> bool:
    """Whether nobody has worked on the segment, other than by copying its source."""
    confirmation = status.attributes.get("conf")
    return confirmation is None or (confirmation == "Draft" and status.attributes.get("origin") == "source")


def _is_locked(node: Node) -> bool:
    locks = (value for name, value in node.attributes.items() if name.rpartition(":")[2] == "locked")
    return any(value.lower() in ("true", "locked", "yes", "1") for value in locks)


class Xliff1(Xliff):
    def __init__(self, text: str, name: str, languages: Languages, root: Node) -> None:
        super().__init__(text, name, languages, root)
        self._pending: list[_Unit] = []
        self._unlabelled_files: list[Node] = []
        for file in root.find_all(self._prefix + "file"):
            target = file.attributes.get("target-language")
            self._check_languages(file.start, file.attributes.get("source-language"), target)
            self._unlabelled_files += [] if target else [file]
            header = self._child(file, "header")
            tags = (node for node in header.walk() if node.local_name == "tag") if header else ()
            codes = {tag.attributes.get("id", ""): "".join(map(Node.all_text, tag.find_all("ph"))) for tag in tags}
            for unit, inherited in self._units(file, "trans-unit", {}):
                self._read_unit(unit, inherited, codes)

    def _read_unit(self, unit: Node, inherited: Mapping[str, str], codes: Mapping[str, str]) -> None:
        source, target = self._source_of(unit), self._child(unit, "target")
        state = target.attributes.get("state") if target else None
        is_header = unit.attributes.get("restype") == "x-gettext-domain-header"
        is_done = unit.attributes.get("approved") == "yes" or state in _DONE_STATES
        is_closed = inherited.get("translate") == "no" or is_header or is_done or _is_locked(unit)
        segmented, statuses = self._child(unit, "seg-source"), _trados_segments(unit)
        sources, targets = _marked_segments(segmented), _marked_segments(target)
        if segmented and sources and _is_segmented_alike(target, sources):
            source = segmented
        else:
            sources, targets = {None: source}, {None: target} if target else {}
            is_closed |= any(map(_is_locked, statuses.values()))

        states = {state, unit.attributes.get("mq:status")}
        is_unmarked = states == {None} and unit.attributes.get("m:confirmed", "0") == "0"
        segments, is_new_unit = {}, not states.isdisjoint(_NEW_STATES) or (self._is_fresh and is_unmarked)
        for mid, own in sources.items():
            status = statuses.get(mid)
            is_new = _is_new_in_trados(status) if status else is_new_unit
            is_open = is_blank(targets.get(mid)) or (is_new and is_copy(targets.get(mid), own))
            if is_open and not is_closed and not (status and _is_locked(status)) and not is_blank(own):
                segments[mid] = self._add_source(own, inherited, codes)
            elif own.all_text().strip():
                self.kept += 1
        if segments:
            self._pending.append(_Unit(unit, source, target, segments))

    def _edits(self, translations: Translations) -> Iterator[Edit]:
        for file in self._unlabelled_files if self.languages.target else ():
            yield from set_attributes(self.text, file, {"target-language": language_tag(str(self.languages.target))})
        for unit in self._pending:
            self._check_width(unit, translations)
            done = {mid: segment for mid, segment in unit.segments.items() if not translations[segment].is_rejected}
            last = unit.target or self._child(unit.node, "seg-source") or unit.source
            if done:
                yield from self._target_edits(unit, done, translations, last)
                yield from self._tool_edits(unit, done, translations)
            notes = self._notes(unit.node, "from", (translations[segment] for segment in unit.segments.values()))
            yield self._after(last, notes)

    def _check_width(self, unit: _Unit, translations: Translations) -> None:
        limit, segments = unit.node.attributes.get("maxwidth", ""), list(unit.segments.values())
        if unit.node.attributes.get("size-unit") == "char" and limit.isdecimal():
            width = sum(len(text_of(translations[segment].content)) for segment in segments)
            if width > int(limit):
                message = f"the translation has {width} characters, and the unit allows {limit}"
                translations[segments[0]] = translations[segments[0]].with_warning("length", message)

    def _target_edits(
        self, unit: _Unit, done: dict[str | None, Segment], translations: Translations, last: Node
    ) -> Iterator[Edit]:
        markups = {mid: self._markup(segment, translations[segment]) for mid, segment in done.items()}
        origins = {translations[segment].origin for segment in done.values()}
        old_state = unit.target.attributes.get("state", "new") if unit.target else "new"
        needs_review = any(translations[segment].needs_review for segment in done.values())
        is_settled = not needs_review and done == unit.segments and old_state in _NEW_STATES
        state = {
            "state": "translated" if is_settled else "needs-review-translation",
            "state-qualifier": next(qualifier for origin, qualifier in _QUALIFIERS.items() if origin in origins),
        }
        targets = _marked_segments(unit.target)
        if unit.target:
            yield from set_attributes(self.text, unit.target, state)
        if None not in markups and markups.keys() <= targets.keys():
            yield from (self._fill(targets[mid], markup) for mid, markup in markups.items())
            return
        markup = markups[None] if None in markups else self._segmented_target(unit, markups, targets)
        if unit.target:
            yield self._fill(unit.target, markup)
        else:
            yield self._after(last, [self._new_target(unit.source, state, markup)])

    def _segmented_target(self, unit: _Unit, markups: dict[str | None, str], old: dict[str | None, Node]) -> str:
        """A copy of `<seg-source>` with the new and the old translations. A locked segment keeps its source."""
        edits, start = [], unit.source.inner_start
        for mid, marker in _marked_segments(unit.source).items():
            if mid in old and mid not in markups:
                edit = Edit(marker.start, marker.end, self.text[old[mid].start : old[mid].end])
            elif mid in unit.segments:
                edit = self._fill(marker, markups.get(mid, ""))
            else:
                continue
            edits.append(Edit(edit.start - start, edit.end - start, edit.text))
        return splice(self.text[start : unit.source.inner_end], edits)

    def _tool_edits(self, unit: _Unit, done: dict[str | None, Segment], translations: Translations) -> Iterator[Edit]:
        """Trados and memoQ read their own statuses, and not the target's state."""
        statuses = _trados_segments(unit.node)
        for mid in done.keys() & statuses.keys():
            origin = "mt" if translations[done[mid]].origin == "model" else "tm"
            yield from set_attributes(self.text, statuses[mid], {"conf": "Draft", "origin": origin})
        if "mq:status" in unit.node.attributes:
            is_models = any(translations[segment].origin == "model" for segment in done.values())
            status = "MachineTranslated" if is_models else "PreTranslated"
            yield from set_attributes(self.text, unit.node, {"mq:status": status})
