"""Translating, scoring and embedding text with a model or an ensemble."""

from __future__ import annotations

import contextlib
import logging
import math
import re
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from raynmt.corpus.vocabulary import Vocabularies
from raynmt.curriculum.batching import group_by_length
from raynmt.decoding import long_lines
from raynmt.decoding.ensemble import Ensemble
from raynmt.decoding.model_folder import DecodingDefaults, ModelFolder
from raynmt.decoding.search import Finished, beam_search, longest_translation
from raynmt.errors import InputError
from raynmt.limits import MAX_LINE, MAX_SENTENCE_TOKENS, check_sentence_lengths
from raynmt.models.base import Model
from raynmt.models.precision import Precision
from raynmt.ragged import Ragged
from raynmt.storage import PathLike, as_list
from raynmt.text import normalize

log = logging.getLogger(__name__)
Models = PathLike | Sequence[PathLike]

_BATCH_TOKENS = {"cpu": 4096, "cuda": 65536}  # Source tokens x beams.
_WIDEST_BEAM = 10_000
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Hypothesis:
    """A translation. The search ranks by `score`, which is `log_probability` after the length penalty."""

    text: str
    log_probability: float
    score: float
    is_cut: bool = False
    """Whether the limit on a translation's length ended it."""


def as_sentences(sentences: Iterable[str]) -> list[str]:
    """Check what a program has passed, as the lines of a file are checked."""
    if isinstance(sentences, str):
        raise InputError("Pass a list of sentences, not one string.")
    sentences = list(sentences)
    for number, sentence in enumerate(sentences, 1):
        if not isinstance(sentence, str) or _SURROGATE.search(sentence):
            raise InputError(f"Sentence {number} is not text: {reprlib.repr(sentence)}.")
        if len(sentence) > MAX_LINE:
            raise InputError(f"Sentence {number} has over {MAX_LINE:,} characters. Pass one sentence at a time.")
    return sentences


def check_device_name(name: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", name):
        raise InputError(f"There is no device {name}. Use auto, cpu, cuda or cuda:N.")


def choose_device(name: str) -> torch.device:
    check_device_name(name)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"The device is {name}, but torch sees {torch.cuda.device_count()} GPUs. Use --device cpu.")
    return device


def _check_one_target_language(folders: Sequence[ModelFolder]) -> None:
    """Imports of one multilingual model share its vocabulary, whichever language each of them writes."""
    imported = [folder for folder in folders if folder.origin and folder.defaults.target_lang]
    if len(imported) < 2:
        return
    from raynmt.corpus.languages import is_language

    first, *others = imported
    for other in others:
        languages = str(first.defaults.target_lang), str(other.defaults.target_lang)
        if not is_language(*languages):
            raise InputError(
                f"{first.folder} translates into {languages[0]} and {other.folder} into {languages[1]}, so they "
                "cannot form an ensemble. Name models of one target language."
            )


class Translator:
    """Loaded models, ready for text. Get one from `raynmt.load`."""

    def __init__(
        self,
        models: Sequence[Model],
        vocabularies: Sequence[Vocabularies],
        defaults: DecodingDefaults,
        precision: Precision,
    ) -> None:
        self._ensemble, self._precision, self.defaults = Ensemble(models), precision, defaults
        self._sources, self._target = [each.source for each in vocabularies], vocabularies[0].target

    @classmethod
    def load(cls, models: Models, device: str = "auto", precision: str = "auto") -> Translator:
        folders = [ModelFolder.open(path) for path in as_list(models)]
        if not folders:
            raise InputError("Name at least one model.")
        for other in folders[1:]:
            if other.vocabularies.target.pieces != folders[0].vocabularies.target.pieces:
                raise InputError(
                    f"{folders[0].folder} and {other.folder} have different target vocabularies, so they cannot form "
                    "an ensemble. Train its members on one prepared corpus."
                )
        _check_one_target_language(folders)
        if precision not in ("auto", "bfloat16", "float32", "float64"):
            raise InputError(f"There is no precision {precision}. Use auto, bfloat16, float32 or float64.")
        where = choose_device(device)
        chosen = Precision.for_decoding(precision, where)
        loaded = [folder.load(where, chosen.weights) for folder in folders]
        return cls(loaded, [folder.vocabularies for folder in folders], folders[0].defaults, chosen)

    @contextlib.contextmanager
    def _computing(self) -> Iterator[None]:
        with torch.no_grad(), self._precision.autocast(self._ensemble.device):
            yield

    def _encode(self, sentences: Sequence[str], tag: str | None) -> list[Ragged]:
        return [vocabulary.encode(sentences, tag or self.defaults.tag) for vocabulary in self._sources]

    def _groups(self, lengths: np.ndarray, beam: int = 1) -> list[np.ndarray]:
        return group_by_length(lengths + 1, _BATCH_TOKENS[self._ensemble.device.type] // beam)

    def _fits(self, sentence: str) -> bool:
        return bool(self._sources[0].encode([sentence]).lengths[0] <= self.defaults.max_length)

    def check_lengths(
        self, sentences: Sequence[str], side: Literal["source", "target"], origin: object, first_number: int = 1
    ) -> None:
        """Refuse a sentence that is too long to be read whole, as scoring and embedding must. `origin` names them."""
        # No token is shorter than a byte, so most sentences need no encoding.
        doubtful = [normalize(each) if 4 * len(each) >= MAX_SENTENCE_TOKENS else "" for each in sentences]
        if any(doubtful):
            for vocabulary in self._sources if side == "source" else [self._target]:
                lengths = vocabulary.encode(doubtful).lengths
                check_sentence_lengths(lengths, self.defaults.max_length, origin, first_number)

    def search(
        self,
        sentences: Iterable[str],
        nbest: int = 1,
        beam: int | None = None,
        length_penalty: float | None = None,
        tag: str | None = None,
    ) -> list[list[Hypothesis]]:
        """The `nbest` best translations of each sentence, best first. A blank sentence has one, which is blank."""
        if nbest < 1 or (beam is not None and beam < nbest):
            raise InputError(f"nbest is {nbest} and the beam {beam}. Both must be 1 or more, and the beam no smaller.")
        beam = beam or max(self.defaults.beam, nbest)
        penalty = self.defaults.length_penalty if length_penalty is None else length_penalty
        if not math.isfinite(penalty):
            raise InputError(f"The length penalty is {penalty}. Give a number, such as 1.")
        if beam > _WIDEST_BEAM:
            raise InputError(f"The beam is {beam}. Give one of at most {_WIDEST_BEAM:,}.")
        lines = [normalize(sentence) for sentence in as_sentences(sentences)]
        pieces = [[line] if line else [] for line in lines]
        for index in np.flatnonzero(self._sources[0].encode(lines).lengths > self.defaults.max_length):
            pieces[index] = long_lines.cut(lines[index], self._fits)
            log.warning("A very long line is translated in %d pieces: %.40s...", len(pieces[index]), lines[index])

        distinct = list(dict.fromkeys(piece for line in pieces for piece in line))
        sources, found = self._encode(distinct, tag), {}
        with self._computing():
            for rows in self._groups(sources[0].lengths, beam):
                batch = [ids.take(rows) for ids in sources]
                results = beam_search(self._ensemble, batch, beam, penalty, self._target.suppressed_ids)
                for row, hypotheses in zip(rows, results, strict=True):
                    limit = longest_translation(sources[0].lengths[row])
                    found[distinct[row]] = [self._to_text(each, limit) for each in hypotheses[:nbest]]
        return [_join([found[piece] for piece in line]) for line in pieces]

    def _to_text(self, finished: Finished, limit: int) -> Hypothesis:
        text = normalize(self._target.decode(finished.tokens))
        return Hypothesis(text, finished.log_probability, finished.score, bool(len(finished.tokens) >= limit))

    def translate(
        self,
        sentences: Iterable[str],
        beam: int | None = None,
        length_penalty: float | None = None,
        tag: str | None = None,
    ) -> list[str]:
        """One line of translation for each sentence."""
        return [best.text for (best,) in self.search(sentences, 1, beam, length_penalty, tag)]

    def score(self, sources: Sequence[str], targets: Sequence[str], tag: str | None = None) -> list[float]:
        """Each target's log-probability, given its source. A source that repeats is encoded once."""
        sources, targets = as_sentences(sources), as_sentences(targets)
        self.check_lengths(sources, "source", "The sources")
        self.check_lengths(targets, "target", "The targets")
        if len(sources) != len(targets):
            raise InputError(f"There are {len(sources)} sources but {len(targets)} targets. Give one for each.")
        distinct = {source: index for index, source in enumerate(dict.fromkeys(sources))}
        source_of_pair = np.array([distinct[source] for source in sources], int)
        encoded = self._encode([normalize(source) for source in distinct], tag)
        target = self._target.encode([normalize(each) for each in targets])
        scores, row_in_batch = np.zeros(len(targets)), np.zeros(len(distinct), int)
        with self._computing():
            for group in self._groups(encoded[0].lengths):
                memories = self._ensemble.encode([ids.take(group) for ids in encoded])
                row_in_batch[group] = np.arange(len(group))
                pairs_of_group = np.flatnonzero(np.isin(source_of_pair, group))
                lengths = np.maximum(target.lengths[pairs_of_group], encoded[0].lengths[group].max())
                for pairs in (pairs_of_group[rows] for rows in self._groups(lengths)):
                    rows = torch.from_numpy(row_in_batch[source_of_pair[pairs]]).to(self._ensemble.device)
                    repeated = [memory.select(rows, rows) for memory in memories]
                    scores[pairs] = self._ensemble.score(repeated, target.take(pairs))
        return list(scores.tolist())

    def target_tokens(self, targets: Sequence[str]) -> list[int]:
        """How many tokens `score` adds up for each target."""
        return list((self._target.encode([normalize(each) for each in targets]).lengths + 1).tolist())

    def embed(self, sentences: Sequence[str], tag: str | None = None) -> np.ndarray:
        """A float32 row for each sentence: an LSTM's final states, or the mean of a Transformer's encoder states."""
        sentences = as_sentences(sentences)
        self.check_lengths(sentences, "source", "The input")
        sources = self._encode([normalize(sentence) for sentence in sentences] or [""], tag)
        groups = self._groups(sources[0].lengths)
        with self._computing():
            batches = (self._ensemble.encode([ids.take(rows) for ids in sources]) for rows in groups)
            vectors = torch.cat([torch.cat([each.summary for each in batch], dim=1).float().cpu() for batch in batches])
        return vectors.numpy()[np.argsort(np.concatenate(groups))][: len(sentences)]


def _join(pieces: list[list[Hypothesis]]) -> list[Hypothesis]:
    """A line's hypotheses from those of its pieces, rank by rank."""
    if not pieces:
        return [Hypothesis("", 0.0, 0.0)]
    return [
        Hypothesis(
            long_lines.join(each.text for each in rank),
            sum(each.log_probability for each in rank),
            sum(each.score for each in rank) / len(rank),
            any(each.is_cut for each in rank),
        )
        for rank in zip(*pieces, strict=False)
    ]
