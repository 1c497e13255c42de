"""The glossaries that clients upload. Each is also a file, since Weblate goes on using their ids after a restart."""

import csv
import datetime
import io
import re
import threading
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from raynmt.config.languages import base_language
from raynmt.errors import InputError
from raynmt.serving.jobs import Refusal, Route
from raynmt.storage import records
from raynmt.storage.location import Location
from raynmt.storage.text import normalize
from raynmt.translation.text.glossary import Glossary

MAX_GLOSSARIES = 1000  # As at DeepL. Weblate deletes its oldest one before it reaches this number.
MAX_GLOSSARY_BYTES = 2**21  # Of the entries in one glossary.
MAX_TOTAL_BYTES = 2**27
MAX_TERM = 1024  # Characters.
QUOTA_EXCEEDED = 456  # DeepL's own HTTP status.
_FILE_NAME = re.compile(r"glossary-[0-9a-f-]{36}\.json")


def parse_terms(tsv: str) -> dict[str, str]:
    """The inverse of `format_terms`."""
    return {source: target for source, _, target in (line.partition("\t") for line in tsv.split("\n") if line)}


def format_terms(terms: dict[str, str]) -> str:
    return "\n".join(f"{source}\t{target}" for source, target in terms.items())


def read_entries(text: str, form: Literal["tsv", "csv"], source_lang: str, target_lang: str) -> dict[str, str]:
    """The terms in a client's upload. In CSV, a row may end with its two languages, and those of others are skipped."""
    terms: dict[str, str] = {}
    lines = io.StringIO(text.removeprefix("\ufeff"), newline="")
    rows = csv.reader(lines) if form == "csv" else csv.reader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
    try:
        for row in rows:
            cells, place = [normalize(cell) for cell in row], f"Line {rows.line_num} of the entries"
            if form == "csv" and len(cells) == 4:
                is_wanted = [base_language(code) for code in cells[2:]] == [source_lang, target_lang]
                cells = cells[:2] if is_wanted else []
            if not any(cells):
                continue
            if len(cells) != 2 or not all(cells):
                raise Refusal(400, f"{place} does not have one source and one target.")
            if max(map(len, cells)) > MAX_TERM:
                raise Refusal(400, f"{place} has a term of over {MAX_TERM:,} characters.")
            if terms.setdefault(cells[0], cells[1]) != cells[1]:
                raise Refusal(400, f"{place} repeats a source with another target.")
        Glossary(terms.items())  # What the translator would refuse is refused now.
    except (csv.Error, InputError) as error:
        raise Refusal(400, f"The entries cannot be read: {error}") from None
    if not terms:
        raise Refusal(400, f"The glossary has no entries from {source_lang} to {target_lang}.")
    return terms


@dataclass(frozen=True)
class Dictionary:
    """A glossary's terms for one pair of base languages. `entries` is in the form of `format_terms`."""

    source_lang: str
    target_lang: str
    entries: str

    @property
    def languages(self) -> tuple[str, str]:
        return self.source_lang, self.target_lang

    @property
    def entry_count(self) -> int:
        return self.entries.count("\n") + 1


@dataclass(frozen=True)
class StoredGlossary:
    glossary_id: str
    name: str
    creation_time: str
    dictionaries: tuple[Dictionary, ...]

    def dictionary(self, source: str, target: str) -> Dictionary | None:
        languages = base_language(source), base_language(target)
        return next((each for each in self.dictionaries if each.languages == languages), None)


class GlossaryStore:
    """A change writes to disk, so it is made on a thread. It replaces the whole mapping, so readers need no lock."""

    def __init__(self, folder: Location) -> None:
        self._folder, self._lock = folder, threading.Lock()
        if folder.exists() and not folder.is_folder():
            raise InputError(f"{folder} is a file. Name a folder for the glossaries that clients upload.")
        files = [file for file in folder.children() if _FILE_NAME.fullmatch(file.name)]
        stored = sorted((file.read_record(StoredGlossary) for file in files), key=lambda each: each.creation_time)
        self._glossaries = {each.glossary_id: each for each in stored}
        self._sizes = {each.glossary_id: _size(each) for each in stored}

    def all(self) -> list[StoredGlossary]:
        return list(self._glossaries.values())

    def get(self, glossary_id: str) -> StoredGlossary:
        if (glossary := self._glossaries.get(glossary_id)) is None:
            raise Refusal(404, "There is no glossary with this id.")
        return glossary

    def terms(self, glossary_ids: Sequence[str], route: Route) -> str:
        """The entries for a route. Where several glossaries have a source, the first one's target counts."""
        entries = []
        for glossary_id in glossary_ids:
            if (dictionary := self.get(glossary_id).dictionary(route.source, route.target)) is None:
                raise Refusal(400, f"The glossary has no entries from {route.source} to {route.target}.")
            entries.append(dictionary.entries)
        return "\n".join(reversed(entries))

    def create(self, name: str, dictionaries: Sequence[Dictionary]) -> StoredGlossary:
        now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        with self._lock:
            if len(self._glossaries) >= MAX_GLOSSARIES:
                raise Refusal(QUOTA_EXCEEDED, f"There are {MAX_GLOSSARIES:,} glossaries already. Delete one.")
            return self._store(StoredGlossary(str(uuid.uuid4()), name, now, tuple(dictionaries)))

    def change(self, glossary_id: str, edit: Callable[[StoredGlossary], StoredGlossary]) -> StoredGlossary:
        with self._lock:
            return self._store(edit(self.get(glossary_id)))

    def delete(self, glossary_id: str) -> None:
        with self._lock:
            self._file(self.get(glossary_id)).delete()
            self._glossaries = {key: each for key, each in self._glossaries.items() if key != glossary_id}
            del self._sizes[glossary_id]

    def _file(self, glossary: StoredGlossary) -> Location:
        return self._folder / f"glossary-{glossary.glossary_id}.json"

    def _store(self, glossary: StoredGlossary) -> StoredGlossary:
        sizes = self._sizes | {glossary.glossary_id: _size(glossary)}
        if sizes[glossary.glossary_id] > MAX_GLOSSARY_BYTES:
            raise Refusal(413, f"The glossary has over {MAX_GLOSSARY_BYTES:,} bytes. Divide it, or shorten it.")
        if sum(sizes.values()) > MAX_TOTAL_BYTES:
            raise Refusal(QUOTA_EXCEEDED, f"The glossaries would have over {MAX_TOTAL_BYTES:,} bytes. Delete one.")
        try:
            if self._folder.is_local:
                Path(self._folder.path).mkdir(0o700, parents=True, exist_ok=True)
            self._file(glossary).write_json(records.to_json(glossary))
        except OSError as error:
            message = f"The glossary cannot be stored: {error.strerror}. The server needs another --glossary-folder."
            raise Refusal(507, message) from None
        self._glossaries, self._sizes = self._glossaries | {glossary.glossary_id: glossary}, sizes
        return glossary


def _size(glossary: StoredGlossary) -> int:
    return sum(len(each.entries.encode()) for each in glossary.dictionaries)
