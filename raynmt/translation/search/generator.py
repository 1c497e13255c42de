"""An ensemble with its vocabularies: it encodes and batches sentences, searches, and decodes the hypotheses to text."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Literal, TypeVar

import numpy as np
import torch

from raynmt.engine.batching import group_by_length
from raynmt.models.base import InferenceModel
from raynmt.models.key_value_cache import SPARE_ENTRIES, WIDEST_GROUP
from raynmt.models.precision import Precision
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec, longest_translation
from raynmt.storage.text import normalize
from raynmt.translation import long_lines
from raynmt.translation.memory.match import Match
from raynmt.translation.search.beam import FinishedHypothesis, beam_search, length_limits
from raynmt.translation.search.concurrent import CONCURRENT_BATCHES, even_groups, map_concurrently
from raynmt.translation.search.ensemble import Ensemble
from raynmt.translation.search.steering import Datastore, Example, StateScale, SteeredEnsemble
from raynmt.translation.text.checks.checker import TranslationWarning
from raynmt.vocab.prompted import PromptedVocabulary
from raynmt.vocab.vocabulary import Vocabularies

log = logging.getLogger(__name__)

Key = TypeVar("Key")
Found = TypeVar("Found")

_BATCH_TOKENS = {"cpu": 12288, "cuda": 65536}  # Source tokens x beams.
_LARGE_WIDTH = 512  # Such a model's weights outgrow a CPU's cache, and its search is nearly all matrix products.
# A batch of very short sentences has so many beams that one step's logits would fill the memory.
_BATCH_LOGITS = {"cpu": 2**26, "cuda": 2**28}
_CACHED_NUMBERS = {"cpu": 2**29, "cuda": 2**31}  # In a language model's cache: 2 GiB of float32, or 4 of bfloat16.
_CUT = TranslationWarning("cut", "the translation reached the length limit, and may be incomplete")
_DELETED = TranslationWarning("character", "the model wrote <unk> for a character that it lacks, which is left out")
_HIGHER_LIMIT = 4  # Times the usual limit on a translation's length.


@dataclass(frozen=True)
class Hypothesis:
    """A translation. The search ranks by `score`, which is `log_probability` after the length penalty.

    Where a language model ended with another token than EOS, such as a line feed, `score` counts that token.
    `log_probability` counts EOS in its place, as `Translator.score` does.
    """

    text: str
    log_probability: float
    score: float
    is_cut: bool = False
    """Whether the length limit truncated it."""
    warnings: tuple[TranslationWarning, ...] = ()
    match: Match | None = None
    """The line's best unit in the translation memory. None without a memory, or if no unit shares a word with it."""


@dataclass(frozen=True)
class SearchSettings:
    """`max_length` is the maximum number of source tokens. A longer sentence is split."""

    nbest: int
    beam: int
    length_penalty: float
    tag: str | None
    max_length: int
    unknown: Literal["delete", "mark", "forbid"] = "delete"
    """What happens to a published model's `<unk>`: deleted as by transformers, shown as `UNKNOWN_MARK`, or banned."""
    has_raised_limit: bool = False
    """Whether the limit on a translation's length is raised."""
    keeps_lines: bool = False
    """Whether a hypothesis keeps its line breaks, by which a language model's chatter is found."""
    examples: Mapping[str, Sequence[Example]] = field(default_factory=dict)
    """For a source, the translated examples that steer its search."""


def batch_limits(device: torch.device, spec: ModelSpec, beam: int) -> tuple[int, int]:
    """The maximum number of source tokens, and of sentences, in one batch of a search."""
    tokens = _BATCH_TOKENS[device.type]
    if beam > 1 and batches_at_once(device, spec) > 1:
        tokens *= 2  # A sixth of such a small model's search would otherwise be the fixed cost of its steps.
    tokens, sentences = tokens // beam, _BATCH_LOGITS[device.type] // (spec.target_vocab * beam)
    if spec.arch == "decoder_only":
        # Half of the cache is for what every sentence needs. The other half is for the sources and their translations,
        # which may be three times as long. Beams that form a group share most of their entries.
        entries = _CACHED_NUMBERS[device.type] // (2 * spec.layers * spec.key_value_width) // 2
        fixed = len(spec.tokens.source_prefix) + len(spec.tokens.source_suffix) + SPARE_ENTRIES
        per_token, per_sentence = (4 * beam, fixed * beam) if beam > WIDEST_GROUP else (3 + beam, fixed)
        tokens, sentences = min(tokens, entries // per_token), min(sentences, entries // per_sentence)
    return max(1, tokens), max(1, sentences)


def batches_at_once(device: torch.device, spec: ModelSpec) -> int:
    """The maximum number of batches that are searched concurrently, where one process has the whole model."""
    return CONCURRENT_BATCHES if device.type == "cpu" and spec.width < _LARGE_WIDTH else 1


class Generator:
    """`sources` has each model's source vocabulary. They share the `target` one."""

    def __init__(
        self, models: Sequence[InferenceModel], vocabularies: Sequence[Vocabularies], precision: Precision
    ) -> None:
        self.ensemble, self._precision = Ensemble(models), precision
        self.sources, self.target = [each.source for each in vocabularies], vocabularies[0].target

    @property
    def prompt(self) -> str | None:
        """The text around the source, for each of the members that is a language model. None if none is."""
        prompts = [each.prompt.text for each in self.sources if isinstance(each, PromptedVocabulary)]
        return "\n".join(f"{each.before}\n{each.after}" for each in prompts) or None

    @contextlib.contextmanager
    def inference(self) -> Iterator[None]:
        with torch.no_grad(), self._precision.autocast(self.ensemble.device):
            yield

    def encode(self, sentences: Sequence[str], tag: str | None) -> list[Ragged]:
        return [vocabulary.encode(sentences, tag) for vocabulary in self.sources]

    def groups(self, lengths: np.ndarray, beam: int = 1) -> list[np.ndarray]:
        """The rows of each batch."""
        return group_by_length(lengths + 1, *batch_limits(self.ensemble.device, self.ensemble.models[0].spec, beam))

    def split_long(self, sentences: Sequence[str], max_length: int) -> list[list[str]]:
        """Each sentence in pieces of at most `max_length` tokens. Most sentences are one piece."""
        vocabulary, pieces = self.sources[0], [[sentence] for sentence in sentences]
        for index in np.flatnonzero(vocabulary.encode(sentences).lengths > max_length).tolist():
            sentence = sentences[index]
            pieces[index] = long_lines.split_to_fit(
                sentence, lambda piece: vocabulary.encode([piece]).lengths[0] <= max_length
            )
            log.warning("A very long line is translated in %d pieces: %.40s...", len(pieces[index]), sentence)
        return pieces

    def generate(self, sentences: Iterable[str], settings: SearchSettings) -> dict[str, list[Hypothesis]]:
        """The `nbest` best hypotheses for each distinct sentence, best first."""
        return {sentence: list(found) for sentence, found in self.generate_lazily(sentences, settings).items()}

    def generate_lazily(self, sentences: Iterable[str], settings: SearchSettings) -> dict[str, Iterator[Hypothesis]]:
        """As `generate`. The search runs now, but a hypothesis is decoded to text only when it is consumed."""
        distinct = list(dict.fromkeys(sentences))
        sources = self.encode(distinct, settings.tag)

        def search(rows: np.ndarray) -> dict[str, Iterator[Hypothesis]]:
            batch = [ids.take(rows) for ids in sources]
            with self.inference():
                ensemble = self._steered([settings.examples.get(distinct[row], ()) for row in rows], settings)
                results, limits = self.decode(ensemble, batch, settings), self.limits(batch, settings)
            return {
                distinct[row]: map(
                    partial(self.to_text, max_tokens=limit, settings=settings), finished[: settings.nbest]
                )
                for row, finished, limit in zip(rows, results, limits, strict=True)
            }

        return self.in_batches(search, sources[0].lengths, settings.beam)

    def in_batches(
        self, search: Callable[[np.ndarray], dict[Key, Found]], lengths: np.ndarray, beam: int
    ) -> dict[Key, Found]:
        """All that `search` finds, when it is given the rows of each batch of sources of these `lengths`."""
        if self._can_search_concurrently():
            max_tokens, max_rows = batch_limits(self.ensemble.device, self.ensemble.models[0].spec, beam)
            batches = map_concurrently(search, even_groups(lengths + 1, max_tokens, max_rows))
        else:
            batches = list(map(search, self.groups(lengths, beam)))
        return {key: found for batch in batches for key, found in batch.items()}

    def score(self, sources: Sequence[Ragged], target: Ragged, source_of_pair: np.ndarray) -> np.ndarray:
        """[pairs]: each target's log-probability, given the row of the `sources` that `source_of_pair` names."""
        scores, row_in_batch = np.zeros(len(target)), np.zeros(len(sources[0]), int)
        with self.inference():
            for group in self.groups(sources[0].lengths):
                memories = self.ensemble.encode([ids.take(group) for ids in sources])
                row_in_batch[group] = np.arange(len(group))
                pairs_of_group = np.flatnonzero(np.isin(source_of_pair, group))
                lengths = np.maximum(target.lengths[pairs_of_group], sources[0].lengths[group].max())
                for pairs in (pairs_of_group[rows] for rows in self.groups(lengths)):
                    rows = torch.from_numpy(row_in_batch[source_of_pair[pairs]]).to(self.ensemble.device)
                    repeated = [memory.select(rows, rows) for memory in memories]
                    scores[pairs] = self.ensemble.score(repeated, target.take(pairs))
        return scores

    @cached_property
    def _state_scale(self) -> StateScale:
        return StateScale.measure(self.ensemble)

    def _steered(self, examples: Sequence[Sequence[Example]], settings: SearchSettings) -> Ensemble:
        """The ensemble for a batch whose sentences have these examples. One that is too long to read is left out."""
        if not any(examples):
            return self.ensemble
        distinct = list(dict.fromkeys(each for listed in examples for each in listed))
        sources = self.encode([each.source for each in distinct], settings.tag)
        targets = self.target.encode([each.target for each in distinct])
        longest = longest_translation(settings.max_length, self.ensemble.models[0].spec)
        fits = [targets.lengths < longest, *(ids.lengths <= settings.max_length for ids in sources)]
        kept = np.flatnonzero(np.all(fits, axis=0))
        if not len(kept):
            return self.ensemble
        row_of = {distinct[index]: row for row, index in enumerate(kept.tolist())}
        datastore = Datastore.read(
            self.ensemble,
            self._state_scale,
            [ids.take(kept) for ids in sources],
            targets.take(kept),
            [[row_of[each] for each in listed if each in row_of] for listed in examples],
            [each.is_close for each in row_of],
            self.target.special_ids.unk,
        )
        return SteeredEnsemble(self.ensemble.models, self._state_scale, datastore)

    def _can_search_concurrently(self) -> bool:
        """In mixed precision, autocast would copy the weights for each batch."""
        device, is_mixed = self.ensemble.device, self._precision.compute != self._precision.weights
        return not is_mixed and all(
            each.is_local and batches_at_once(device, each.spec) > 1 for each in self.ensemble.models
        )

    def decode(
        self, ensemble: Ensemble, batch: Sequence[Ragged], settings: SearchSettings
    ) -> list[list[FinishedHypothesis]]:
        banned, limits = self.banned(settings), self.limits(batch, settings)
        return beam_search(ensemble, batch, settings.beam, settings.length_penalty, banned, limits)

    def banned(self, settings: SearchSettings) -> list[int]:
        bans_unknown = self.target.deletes_unknown and settings.unknown == "forbid"
        return [*self.target.suppressed_ids, *([self.target.special_ids.unk] if bans_unknown else [])]

    def limits(self, batch: Sequence[Ragged], settings: SearchSettings) -> list[int]:
        """Each translation's maximum number of tokens. A raised limit is capped at that of the longest source."""
        limits = length_limits(self.ensemble, batch)
        highest = longest_translation(settings.max_length, self.ensemble.models[0].spec)
        return (
            [max(limit, min(_HIGHER_LIMIT * limit, highest)) for limit in limits]
            if settings.has_raised_limit
            else limits
        )

    def translate_greedily(self, sentences: Sequence[str], tag: str | None) -> list[str]:
        """A greedy search, which is deterministic even in a subclass whose `decode` samples."""
        with self.inference():
            found = beam_search(self.ensemble, self.encode(sentences, tag), 1, 1.0, self.target.suppressed_ids)
        return [self.target.decode(best.tokens) for best, *_ in found]

    def to_text(self, finished: FinishedHypothesis, max_tokens: int, settings: SearchSettings) -> Hypothesis:
        deletes = self.target.deletes_unknown and settings.unknown == "delete"
        decode = self.target.decode if deletes else self.target.decode_marking_unknown
        text, log_probability = decode(finished.tokens), finished.log_probability
        is_cut = len(finished.tokens) >= max_tokens
        if end := finished.other_end:
            # An end token may hold text before its line feed, as Qwen's `.\n` does. At the limit it was forced.
            with_end = text if is_cut else decode([*finished.tokens, end.token])
            text, log_probability = with_end, end.log_probability_with_eos if with_end == text else log_probability
        has_deletion = deletes and self.target.special_ids.unk in finished.tokens
        warnings = (_CUT,) * is_cut + (_DELETED,) * has_deletion
        text = "\n".join(map(normalize, text.split("\n"))) if settings.keeps_lines else normalize(text)
        return Hypothesis(text, log_probability, finished.score, is_cut, warnings)


def join(pieces: Sequence[list[Hypothesis] | str], attached: Sequence[bool] = ()) -> list[Hypothesis]:
    """A line's hypotheses from those of its pieces, rank by rank. A string is copied into each of them.

    A piece that is `attached` follows the one before it without a space.
    """
    translated = [piece for piece in pieces if not isinstance(piece, str)]
    if len(pieces) == len(translated) == 1:
        return translated[0]
    joined = []
    for rank in range(min(map(len, translated), default=1)):
        parts = [piece[rank] for piece in translated]
        joined.append(
            Hypothesis(
                long_lines.join([piece if isinstance(piece, str) else piece[rank].text for piece in pieces], attached),
                sum((each.log_probability for each in parts), 0.0),
                sum(each.score for each in parts) / max(1, len(parts)),
                any(each.is_cut for each in parts),
                tuple(dict.fromkeys(warning for each in parts for warning in each.warnings)),
            )
        )
    return joined
