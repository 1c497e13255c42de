"""XLIFF 2.x."""

from collections.abc import Iterator, Mapping

from raynmt.documents.document import NOTE_AUTHOR, Edit, Languages, Translations, language_tag
from raynmt.documents.segments import Segment
from raynmt.documents.tree import Node, set_attributes
from raynmt.documents.xliff.common import Xliff, is_blank, is_copy

_SUB_STATES = {"model": "mt", "adapted": "fuzzy-match", "memory": "exact-match"}


class Xliff2(Xliff):
    def __init__(self, text: str, name: str, languages: Languages, root: Node) -> None:
        super().__init__(text, name, languages, root)
        self._root = root
        self._check_languages(root.start, root.attributes.get("srcLang"), root.attributes.get("trgLang"))
        if not (root.attributes.get("trgLang") or languages.target):
            raise self._error(root.start, "neither it nor the model names a target language. Add trgLang to <xliff>.")
        self._pending: dict[Node, dict[Node, Segment]] = {}  # For each unit, the segment of each <segment>.
        inherited = {key: value for key, value in root.attributes.items() if key == "xml:space"}
        for file in root.find_all(self._prefix + "file"):
            for unit, own in self._units(file, "unit", inherited):
                self._read_unit(unit, own)

    def _read_unit(self, unit: Node, inherited: Mapping[str, str]) -> None:
        data = self._child(unit, "originalData")
        codes = {each.attributes.get("id", ""): each.all_text() for each in data.children} if data else {}
        protecting: set[str | None] = set()  # The open <sm translate="no">, which may span segments.
        for part in unit.children:
            if part.name.removeprefix(self._prefix) not in ("segment", "ignorable"):
                continue
            source, target, state = self._source_of(part), self._child(part, "target"), part.attributes.get("state")
            is_closed = inherited.get("translate") == "no" or state not in (None, "initial") or bool(protecting)
            for marker in source.walk():
                if marker.local_name == "sm" and marker.attributes.get("translate") == "no":
                    protecting.add(marker.attributes.get("id"))
                elif marker.local_name == "em":
                    protecting.discard(marker.attributes.get("startRef"))
            if part.local_name == "ignorable" or is_blank(source):
                continue
            is_new = state == "initial" or self._is_fresh
            if not is_closed and (is_blank(target) or (is_new and is_copy(target, source))):
                self._pending.setdefault(unit, {})[part] = self._add_source(source, inherited, codes)
            else:
                self.kept += 1

    def _edits(self, translations: Translations) -> Iterator[Edit]:
        if not self._root.attributes.get("trgLang"):
            yield from set_attributes(self.text, self._root, {"trgLang": language_tag(str(self.languages.target))})
        for unit, segments in self._pending.items():
            yield from self._note_edits(unit, [segments[part] for part in segments], translations)
            for part, segment in segments.items():
                if (translation := translations[segment]).is_rejected:
                    continue
                # `translated` is the state before `reviewed`.
                state = {"state": "translated", "subState": f"{NOTE_AUTHOR}:{_SUB_STATES[translation.origin]}"}
                yield from set_attributes(self.text, part, state)
                markup, source = self._markup(segment, translation), self._sources[segment]
                if target := self._child(part, "target"):
                    yield self._fill(target, markup)
                else:
                    yield self._after(source, [self._new_target(source, {}, markup)])

    def _note_edits(self, unit: Node, segments: list[Segment], translations: Translations) -> Iterator[Edit]:
        parent = self._child(unit, "notes")
        if not (notes := self._notes(parent, "category", (translations[segment] for segment in segments))):
            return
        if parent is None:
            # The schema puts <notes> after the elements of modules, and before these.
            names = [self._prefix + name for name in ("originalData", "segment", "ignorable")]
            first = next(child for child in unit.children if child.name in names)
            yield Edit(first.start, first.start, self._element("notes", {}, "".join(notes)) + self._indent(first))
        elif old := parent.find_all(self._prefix + "note"):
            yield self._after(old[-1], notes)
        else:
            yield self._fill(parent, "".join(notes))
