"""The monolingual text and the models of a synthetic corpus, and whether either has changed."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from raynmt.config.schema import Corpus
from raynmt.config.synthetic_keys import SyntheticCorpus
from raynmt.data import formats, paths
from raynmt.errors import InputError
from raynmt.storage import records
from raynmt.storage.location import Location, hash_file
from raynmt.storage.ownership import MODEL_FILES
from raynmt.storage.records import JsonObject
from raynmt.storage.text import normalize


def _read_file(file: Location, encoding: str) -> Iterator[str]:
    if formats.is_bilingual(file):
        raise InputError(f"{file} is not plain text. Give translate_with one language, with a sentence on each line.")
    return formats.read_sentences(file, encoding)


def read_text(corpus: SyntheticCorpus, encoding: str) -> Iterator[str]:
    """The normalised lines. As in any corpus, blank lines are kept, except at the end of a file."""
    is_empty = True
    for file in paths.expand(corpus.text):
        blanks = 0
        for line in map(normalize, _read_file(file, encoding)):
            if line:
                yield from ("" for _ in range(blanks))
                yield line
            blanks, is_empty = (0, False) if line else (blanks + 1, is_empty)
    if is_empty:
        raise InputError(f"There is no text in {corpus.text}. Give translate_with a file with sentences in it.")


def model_files(model: str) -> list[Location]:
    """The files of a model folder, or of the one inside a run."""
    given = Location.of(model)
    for folder in (given, given / "model"):
        if (folder / "model.json").exists():
            return [file for file in folder.children() if MODEL_FILES.fullmatch(file.name)]
    state = "holds no model.json" if given.exists() else "does not exist"
    raise InputError(
        f"translate_with: {given} {state}. Name a model folder, a run that has been validated once, or the folder "
        "that `raynmt import` wrote."
    )


def with_absolute_paths(corpus: Corpus | SyntheticCorpus) -> Corpus | SyntheticCorpus:
    """`paths.with_absolute_paths`, for a corpus that may be synthetic."""
    if not isinstance(corpus, SyntheticCorpus):
        return paths.with_absolute_paths(corpus)
    models = tuple(str(Location.of(model)) for model in corpus.models)
    named = {
        corpus.given_side: str(Location.of(corpus.text)),
        "translate_with": models[0] if len(models) == 1 else models,
    }
    return corpus.model_copy(update=named)


def stamps(corpus: Corpus | SyntheticCorpus) -> list[object]:
    """`paths.stamps`, for a corpus that may be synthetic. They then cover its text, settings and models."""
    if not isinstance(corpus, SyntheticCorpus):
        return paths.stamps(corpus)
    files = [file for model in corpus.models for file in model_files(model)]
    return [{corpus.given_side: paths.stamps(corpus.text)}, corpus.decoding, [paths.stamps(str(f)) for f in files]]


def hash_models(models: Sequence[str]) -> list[list[str]]:
    return [[hash_file(file) for file in model_files(model)] for model in models]


def check_models_unchanged(models: Sequence[str], hashes: list[list[str]]) -> None:
    """A run that is still training replaces its model whenever validation improves."""
    if hash_models(models) != hashes:
        raise InputError(
            f"{' or '.join(models)} changed while this command ran. "
            "Let its training end, or name a copy of its model folder."
        )


def hash_text(lines: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for line in lines:
        digest.update(f"{line}\n".encode())
    return digest.hexdigest()


@dataclass(frozen=True)
class SyntheticOrigin:
    """All that the translations depend on, which excludes the files' paths. `text` and `models` are hashes."""

    given_side: str
    decoding: JsonObject
    text: str
    models: list[list[str]]

    @classmethod
    def of(cls, corpus: SyntheticCorpus, encoding: str) -> Self:
        """This reads all the text and the weights."""
        return cls(
            corpus.given_side, corpus.decoding, hash_text(read_text(corpus, encoding)), hash_models(corpus.models)
        )

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(records.to_json(self), sort_keys=True).encode()).hexdigest()
