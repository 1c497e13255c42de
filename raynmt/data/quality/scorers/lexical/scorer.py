"""The `lexical` scorer, which learns a `LexicalModel` from a sample of each corpus."""

import functools
import io
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa

from raynmt.data.parts import Mapper, byte_lengths, result_file, run_stage, sentences_of
from raynmt.data.quality.records import TOO_SMALL
from raynmt.data.quality.scorer import CalibratedScores, Prior, ScoringInput, shuffled_eligible_rows
from raynmt.data.quality.scorers.lexical.model import LexicalModel
from raynmt.data.quality.scorers.lexical.pairs import chunks
from raynmt.data.quality.scorers.lexical.sample import Sentences
from raynmt.data.threads import map_in_threads
from raynmt.errors import DamagedFile
from raynmt.storage.location import Location

_SAMPLE_PAIRS, _SAMPLE_BYTES, _SAMPLE_PARTS = 150_000, 2**24, 16
_CHUNK_BYTES = 2**22


@dataclass(frozen=True)
class _FitResult:
    """The result of the task that learns and stores one corpus's model."""

    prior: Prior


def _pair_bytes(table: pa.Table) -> np.ndarray:
    return np.add(*byte_lengths(table))


def _sample(corpora: ScoringInput, parts: list[int]) -> Sentences:
    """Random eligible pairs in the file's order, from parts that are spread evenly over the corpus."""
    parts = [parts[index] for index in np.unique(np.linspace(0, len(parts) - 1, _SAMPLE_PARTS).round().astype(int))]
    tables, total = [], sum(corpora.parts[part].pairs for part in parts)
    for part in parts:
        table, fraction = corpora.read(part), corpora.parts[part].pairs / total
        rows = shuffled_eligible_rows(table)
        rows = rows[np.cumsum(_pair_bytes(table)[rows]) <= fraction * _SAMPLE_BYTES][: round(fraction * _SAMPLE_PAIRS)]
        tables.append(table.take(np.sort(rows)))
    return sentences_of(pa.concat_tables(tables))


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


def _fit(corpora: ScoringInput, work: Location, corpus: int) -> _FitResult:
    parts, direction = corpora.parts_of(corpus), corpora.directions[corpus]
    languages = direction.source_lang, direction.target_lang
    model = LexicalModel.learn(_sample(corpora, parts), languages) if parts else None
    _model_file(work, corpus).write_bytes(msgspec.msgpack.encode(model, enc_hook=_array_to_bytes))
    return _FitResult(model.prior if model else Prior(note=TOO_SMALL))


@dataclass(frozen=True)
class LexicalScorer:
    """A `CalibratedScorer`."""

    name: str = "lexical"

    def fit(self, corpora: ScoringInput, mapper: Mapper, work: Location) -> None:
        run_stage(mapper, functools.partial(_fit, corpora, work), _FitResult, corpora.corpora, work / "fit")

    def prior(self, corpus: int, work: Location) -> Prior:
        return result_file(work / "fit", corpus).read_record(_FitResult).prior

    def calibrated_scores(self, table: pa.Table, corpus: int, work: Location) -> CalibratedScores:
        model = _load(_model_file(work, corpus))
        if model is None:
            return CalibratedScores.of(np.full(len(table), np.nan))
        slices = chunks(_pair_bytes(table), _CHUNK_BYTES)
        scores = map_in_threads(lambda rows: model.score(*sentences_of(table[rows])), slices)
        return CalibratedScores.concatenate(scores)
