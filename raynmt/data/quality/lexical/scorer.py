"""The default scorer, which learns a `LexicalModel` from a sample of each corpus."""

import functools
import io
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raynmt.data.parts import Mapper, run_stage
from raynmt.data.quality.evidence import Evidence, Prior
from raynmt.data.quality.lexical.model import LexicalModel
from raynmt.data.quality.lexical.pairs import chunks
from raynmt.data.quality.lexical.sample import Sentences
from raynmt.data.quality.records import TOO_SMALL
from raynmt.data.quality.text import Text
from raynmt.errors import DamagedFile
from raynmt.storage.location import Location

_SAMPLE_PAIRS, _SAMPLE_BYTES, _SAMPLE_PARTS = 150_000, 2**24, 16
_CHUNK_BYTES = 2**22


@dataclass(frozen=True)
class Fitted:
    """One corpus's model has been stored. It scores these `parts`."""

    parts: list[int]
    prior: Prior


def _sizes(table: pa.Table) -> np.ndarray:
    return pc.binary_length(table["source"]).to_numpy() + pc.binary_length(table["target"]).to_numpy()


def _sentences(table: pa.Table) -> Sentences:
    return table["source"].to_pylist(), table["target"].to_pylist()


def _sample(text: Text, parts: list[int]) -> Sentences:
    """Eligible pairs at random, from parts that are spread evenly over the corpus."""
    parts = [parts[index] for index in np.unique(np.linspace(0, len(parts) - 1, _SAMPLE_PARTS).round().astype(int))]
    tables, total = [], sum(text.parts[part].pairs for part in parts)
    for part in parts:
        table, share = text.read(part), text.parts[part].pairs / total
        rows = np.random.default_rng(0).permutation(np.flatnonzero(table["eligible"].to_numpy()))
        rows = rows[np.cumsum(_sizes(table)[rows]) <= share * _SAMPLE_BYTES][: round(share * _SAMPLE_PAIRS)]
        tables.append(table.take(np.sort(rows)))
    return _sentences(pa.concat_tables(tables))


def _model_file(work: Location, corpus: int) -> Location:
    return work / "fit" / f"{corpus:05}.msgpack"


def _array_to_bytes(array: np.ndarray) -> bytes:
    np.save(stream := io.BytesIO(), array, allow_pickle=False)
    return stream.getvalue()


def _load(file: Location) -> LexicalModel | None:
    try:
        return msgspec.msgpack.decode(
            file.read_bytes(), type=LexicalModel | None, dec_hook=lambda _, data: np.load(io.BytesIO(data))
        )
    except (FileNotFoundError, msgspec.DecodeError) as error:
        raise DamagedFile(f"{file} is missing or damaged. Delete {file.parent}, and it is made again.") from error


def _fit(text: Text, work: Location, corpus: int) -> Fitted:
    parts = [index for index, part in enumerate(text.parts) if part.corpus == corpus]
    direction = text.directions[corpus]
    model = LexicalModel.learn(_sample(text, parts), (direction.source_lang, direction.target_lang)) if parts else None
    _model_file(work, corpus).write_bytes(msgspec.msgpack.encode(model, enc_hook=_array_to_bytes))
    return Fitted(parts, model.prior if model else Prior(note=TOO_SMALL))


def _fitted(work: Location, corpus: int) -> Fitted:
    return (work / "fit" / f"{corpus:05}.json").read_record(Fitted)


@dataclass(frozen=True)
class LexicalScorer:
    """Its score is the log odds that a pair is good, before its neighbours are looked at."""

    name: str = "lexical"

    def fit(self, text: Text, mapper: Mapper, work: Location) -> None:
        run_stage(mapper, functools.partial(_fit, text, work), Fitted, text.corpora, work / "fit")

    def prior(self, corpus: int, work: Location) -> Prior:
        return _fitted(work, corpus).prior

    def weigh(self, table: pa.Table, corpus: int, work: Location) -> Evidence:
        model = _load(_model_file(work, corpus))
        if model is None:
            return Evidence.of(np.full(len(table), np.nan))
        return Evidence.joined([model.weigh(*_sentences(table[rows])) for rows in chunks(_sizes(table), _CHUNK_BYTES)])

    def score(self, table: pa.Table, part: int, work: Location) -> np.ndarray:
        corpus = 0
        while part not in _fitted(work, corpus).parts:
            corpus += 1
        return self.weigh(table, corpus, work).log_odds(self.prior(corpus, work).log_odds)
