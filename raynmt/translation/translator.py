"""Translating, scoring and embedding text with a model or an ensemble."""

from __future__ import annotations

import logging
import math
import re
import reprlib
from collections.abc import Iterable, Sequence
from typing import Literal, Self

import numpy as np
import torch

from raynmt.config.directions import Direction
from raynmt.config.languages import base_language, is_language
from raynmt.devices.selection import choose_device
from raynmt.errors import InputError
from raynmt.model_io.languages import ModelLanguages, choose_for_ensemble
from raynmt.model_io.model_folder import DecodingDefaults, ModelFolder
from raynmt.models.base import InferenceModel, Model
from raynmt.models.initialization import build_for_decoding
from raynmt.models.precision import Precision
from raynmt.models.ragged import Ragged
from raynmt.models.views import with_tokens
from raynmt.storage.limits import MAX_LINE, MAX_SENTENCE_TOKENS, check_sentence_lengths
from raynmt.storage.location import PathLike, as_list
from raynmt.storage.text import normalize
from raynmt.translation.memory.memory import Memory, MemoryLike, as_memory
from raynmt.translation.memory.recall import Recaller
from raynmt.translation.pipeline import TextPipeline
from raynmt.translation.search.generator import Generator, Hypothesis, SearchSettings, join
from raynmt.translation.text.checks.checker import TranslationWarning
from raynmt.translation.text.glossary import Glossary, GlossaryLike, as_glossary
from raynmt.translation.warning_log import WarningLog, line_warnings
from raynmt.vocab.vocabulary import Vocabularies

log = logging.getLogger(__name__)

Models = PathLike | Sequence[PathLike]

_WIDEST_BEAM = 10_000
_KEPT_DIRECTIONS = 32  # Each has its own pre- and post-processing, and a language model its own copy of the tokenizer.
_PROBE = "The"
_SURROGATE = re.compile("[\ud800-\udfff]")


def as_sentences(sentences: Iterable[str]) -> list[str]:
    """Validate the sentences that a program has passed, as the lines of a file are validated."""
    if isinstance(sentences, str):
        raise InputError("Pass a list of sentences, not one string.")
    sentences = list(sentences)
    for number, sentence in enumerate(sentences, 1):
        if not isinstance(sentence, str) or _SURROGATE.search(sentence):
            raise InputError(f"Sentence {number} is not text: {reprlib.repr(sentence)}.")
        if len(sentence) > MAX_LINE:
            raise InputError(f"Sentence {number} has over {MAX_LINE:,} characters. Pass one sentence at a time.")
    return sentences


def _check_one_target_language(folders: Sequence[ModelFolder]) -> None:
    """Imports of one multilingual model share its vocabulary, whichever language each of them writes."""
    imported = [folder for folder in folders if folder.origin and folder.defaults.target_lang]
    if len(imported) < 2:
        return
    first, *others = imported
    for other in others:
        languages = str(first.defaults.target_lang), str(other.defaults.target_lang)
        if not is_language(*languages):
            raise InputError(
                f"{first.folder} translates into {languages[0]} and {other.folder} into {languages[1]}, so they "
                "cannot form an ensemble. Name models of one target language."
            )


def _check_prompts_agree(members: Sequence[ModelLanguages], vocabularies: Sequence[Vocabularies]) -> None:
    for member, own in zip(members[1:], vocabularies[1:], strict=True):
        if own.target.encode([_PROBE]).tolist() != vocabularies[0].target.encode([_PROBE]).tolist():
            raise InputError(
                f"The prompts of {members[0].name} and {member.name} end differently, so that one begins its "
                "answer with a space. For an ensemble, import both with --chat, or both with --no-chat."
            )


def _matrix_dtype(folder: ModelFolder, device: torch.device, precision: Precision) -> torch.dtype | None:
    """The dtype in which to hold the matrices, where that may be narrower than the other weights'."""
    if device.type == "cuda":
        return precision.compute  # Two bytes for each, and no copy in autocast.
    if folder.spec.arch != "decoder_only":
        return None
    # A CPU multiplies float32 states by bfloat16 matrices without loss. An adapter is merged, which needs float32.
    is_lossless = precision.compute == torch.float32 and not folder.lora and folder.base_dtype == torch.bfloat16
    return torch.bfloat16 if is_lossless else precision.compute


def _load(folder: ModelFolder, device: torch.device, precision: Precision) -> Model:
    model = folder.load(device, precision.weights, _matrix_dtype(folder, device, precision))
    model.pad_output()
    return model


def _unloaded(folder: ModelFolder, precision: Precision) -> Model:
    """Memory that is never written costs nothing."""
    folder.verify()
    return build_for_decoding(folder.spec, torch.device("cpu"), precision.weights)


class Translator:
    """Loaded models, ready for text. Get one from `raynmt.load`.

    It translates in one direction. `source_lang` and `target_lang` choose another, and a multilingual model that has
    no default needs them. `languages` says which directions each model has, and by default only `defaults` do.
    """

    _generator_class = Generator

    def __init__(
        self,
        models: Sequence[InferenceModel],
        vocabularies: Sequence[Vocabularies],
        defaults: DecodingDefaults,
        precision: Precision,
        languages: Sequence[ModelLanguages] = (),
    ) -> None:
        self._models, self._precision, self.vocabularies = models, precision, vocabularies[0]
        self._members = languages or [
            ModelLanguages("The model", model.spec.tokens, own, defaults)
            for model, own in zip(models, vocabularies, strict=True)
        ]
        self._turned: dict[Direction, Self] = {}
        self._generator, self.defaults = self._generator_class(models, vocabularies, precision), defaults
        self._pipelines: dict[str | None, TextPipeline] = {}
        self._recallers: dict[str | None, Recaller] = {}

    @classmethod
    def load(
        cls,
        models: Models,
        device: str = "auto",
        precision: str = "auto",
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        tag: str | None = None,
        weights: bool = True,
    ) -> Self:
        """The languages and the `tag` are for `for_languages`.

        Without `weights` it cannot translate, but refuses wrong models and settings at no cost in memory.
        """
        folders = [ModelFolder.open(path) for path in as_list(models)]
        if not folders:
            raise InputError("Name at least one model.")
        for other in folders[1:]:
            if other.vocabularies.target.pieces != folders[0].vocabularies.target.pieces:
                raise InputError(
                    f"{folders[0].folder} and {other.folder} have different target vocabularies, so they cannot form "
                    "an ensemble. Train its members on one prepared corpus."
                )
        members, vocabularies = list(map(ModelLanguages.of, folders)), [each.vocabularies for each in folders]
        has_default = [each.has_default for each in members]
        is_turned = bool(source_lang or target_lang) or any(has_default) != all(has_default)
        if is_turned:
            choose_for_ensemble(members, Direction(source_lang, target_lang, tag))  # Before the weights are read.
        elif all(has_default):
            _check_prompts_agree(members, vocabularies)
            _check_one_target_language(folders)
        if precision not in ("auto", "bfloat16", "float32", "float64"):
            raise InputError(f"There is no precision {precision}. Use auto, bfloat16, float32 or float64.")
        where = choose_device(device)
        chosen = Precision.for_decoding(precision, where)
        loaded = [_load(folder, where, chosen) if weights else _unloaded(folder, chosen) for folder in folders]
        translator = cls(loaded, vocabularies, folders[0].defaults, chosen, members)
        return translator._turn(Direction(source_lang, target_lang, tag)) if is_turned else translator

    def for_languages(self, source_lang: str | None, target_lang: str | None, tag: str | None = None) -> Self:
        """A translator with the same weights for these languages. A side that is None is inferred, or else refused.

        A `tag` matters to a model that has one for each language, and must then agree with the languages.
        """
        if not (source_lang or target_lang):
            return self
        if self.defaults is not self._members[0].defaults:  # What an earlier choice has settled stays.
            source, target = self.defaults.source_lang, self.defaults.target_lang
            source_lang = source_lang or (None if is_language(source or "", target_lang or "") else source)
            target_lang = target_lang or (None if is_language(target or "", source_lang or "") else target)
        asked = Direction(source_lang, target_lang, tag)
        self._turned[asked] = self._turned.pop(asked, None) or self._turn(asked)
        if len(self._turned) > _KEPT_DIRECTIONS:
            del self._turned[next(iter(self._turned))]
        return self._turned[asked]

    def _turn(self, asked: Direction) -> Self:
        directions, models, vocabularies = choose_for_ensemble(self._members, asked), [], []
        for model, member, direction in zip(self._models, self._members, directions, strict=True):
            models.append(with_tokens(model, member.tokens_for(direction)))
            vocabularies.append(member.vocabularies_for(direction))
            if caveat := member.caveat(direction):
                log.warning("%s", caveat)
        _check_prompts_agree(self._members, vocabularies)
        turned = type(self)(models, vocabularies, self.defaults.only(directions[0]), self._precision, self._members)
        turned._models = self._models
        return turned

    def _check_has_direction(self) -> None:
        if self.defaults.directions or self.defaults.needs_languages:
            self._members[0].choose(Direction())  # It says which languages there are to choose from.
            raise InputError(f"{self._members[0].name} needs a source language and a target language.")

    @property
    def is_language_model(self) -> bool:
        """Whether any of the models is one."""
        return self._generator.prompt is not None

    def _languages(self, tag: str | None) -> tuple[str | None, str | None]:
        """What the model reads and writes under this tag."""
        self._check_has_direction()
        direction = self.defaults.direction(tag)
        return direction.source_lang, direction.target_lang

    def _pipeline(self, tag: str | None) -> TextPipeline:
        if tag not in self._pipelines:
            source, target = (base_language(code or "") for code in self._languages(tag))
            self._pipelines[tag] = TextPipeline(self._generator, source, target, tag)
        return self._pipelines[tag]

    def _recaller(self, tag: str | None) -> Recaller:
        if tag not in self._recallers:
            source, target = (base_language(code or "") for code in self._languages(tag))
            self._recallers[tag] = Recaller(self._pipeline(tag), self._generator, source, target, tag)
        return self._recallers[tag]

    def _encode(self, sentences: Sequence[str], tag: str | None) -> list[Ragged]:
        self._check_has_direction()
        return self._generator.encode(sentences, tag or self.defaults.tag)

    def read_glossary(self, glossary: GlossaryLike, tag: str | None = None) -> Glossary:
        """Read a glossary once, to pass it to many calls. A `tag` may name another language than the model's own."""
        return as_glossary(glossary, *self._languages(tag))

    def read_memory(self, memory: MemoryLike, tag: str | None = None) -> Memory:
        """Read a translation memory once, to pass it to many calls. It is read again whenever its files change."""
        return as_memory(memory, *self._languages(tag))

    def check_lengths(
        self, sentences: Sequence[str], side: Literal["source", "target"], origin: object, first_number: int = 1
    ) -> None:
        """Refuse a sentence that is too long to score or embed, where it cannot be split. `origin` names the text."""
        # No token is shorter than a byte, so most sentences need no encoding.
        doubtful = [normalize(each) if 4 * len(each) >= MAX_SENTENCE_TOKENS else "" for each in sentences]
        if any(doubtful):
            for vocabulary in self._generator.sources if side == "source" else [self._generator.target]:
                lengths = vocabulary.encode(doubtful).lengths
                check_sentence_lengths(lengths, self.defaults.max_length, origin, first_number)

    def _settings(self, nbest: int, beam: int | None, length_penalty: float | None, tag: str | None) -> SearchSettings:
        self._check_has_direction()
        if nbest < 1 or (beam is not None and beam < nbest):
            raise InputError(f"nbest is {nbest} and the beam {beam}. Both must be 1 or more, and the beam no smaller.")
        beam = beam or max(self.defaults.beam, nbest)
        penalty = self.defaults.length_penalty if length_penalty is None else length_penalty
        if not math.isfinite(penalty):
            raise InputError(f"The length penalty is {penalty}. Give a number, such as 1.")
        if beam > _WIDEST_BEAM:
            raise InputError(f"The beam is {beam}. Give one of at most {_WIDEST_BEAM:,}.")
        if tag := tag or self.defaults.tag:
            self._generator.encode([], tag)  # This refuses an unknown tag, even if there is nothing to translate.
        return SearchSettings(nbest, beam, penalty, tag, self.defaults.max_length)

    def search(
        self,
        sentences: Iterable[str],
        nbest: int = 1,
        beam: int | None = None,
        length_penalty: float | None = None,
        tag: str | None = None,
        *,
        raw: bool = False,
        glossary: GlossaryLike | None = None,
        memory: MemoryLike | None = None,
        source_lang: str | None = None,
        target_lang: str | None = None,
    ) -> list[list[Hypothesis]]:
        """The `nbest` best translations of each line, best first. A line with nothing to translate has one, itself.

        With `raw`, each line goes to the model as it is. A `glossary` is a corpus of terms, or a mapping of them.
        A `memory` is a corpus or a mapping of translations. Each hypothesis's `match` is then the line's best unit.
        """
        if (turned := self.for_languages(source_lang, target_lang, tag)) is not self:
            return turned.search(sentences, nbest, beam, length_penalty, tag, raw=raw, glossary=glossary, memory=memory)
        settings, lines = self._settings(nbest, beam, length_penalty, tag), as_sentences(sentences)
        if not raw:
            terms = None if glossary is None else self.read_glossary(glossary, tag)
            if memory is None:
                return self._pipeline(settings.tag).search(lines, settings, terms)
            index = self.read_memory(memory, tag).current_index()
            return self._recaller(settings.tag).search(lines, settings, terms, index)
        if memory is not None:
            raise InputError("A memory needs the checks that raw lines skip. Leave out --raw or --memory.")
        if glossary is not None:
            raise InputError("A glossary cannot take effect on raw lines. Leave out --raw or --glossary.")
        pieces = self._generator.split_long([normalize(line) for line in lines], settings.max_length)
        found = self._generator.generate((piece for line in pieces for piece in line if piece), settings)
        return [join([found[piece] for piece in line if piece]) for line in pieces]

    def translate(
        self,
        sentences: Iterable[str],
        beam: int | None = None,
        length_penalty: float | None = None,
        tag: str | None = None,
        *,
        raw: bool = False,
        glossary: GlossaryLike | None = None,
        memory: MemoryLike | None = None,
        source_lang: str | None = None,
        target_lang: str | None = None,
    ) -> list[str]:
        """One line of translation for each line. Unless they are `raw`, the first few warnings are logged."""
        turned = self.for_languages(source_lang, target_lang, tag)
        results = turned.search(sentences, 1, beam, length_penalty, tag, raw=raw, glossary=glossary, memory=memory)
        if not raw:
            warnings = WarningLog()
            warnings.add(line_warnings(results))
            warnings.close()
        return [best.text for (best,) in results]

    def check(self, source: str, translation: str, tag: str | None = None) -> list[TranslationWarning]:
        """The warnings of a raw translation, which no check has seen."""
        return self._pipeline(tag or self.defaults.tag).check(normalize(source), translation)

    def score(
        self,
        sources: Sequence[str],
        targets: Sequence[str],
        tag: str | None = None,
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
    ) -> list[float]:
        """Each target's log-probability, given its source. A source that repeats is encoded once."""
        if (turned := self.for_languages(source_lang, target_lang, tag)) is not self:
            return turned.score(sources, targets, tag)
        sources, targets = as_sentences(sources), as_sentences(targets)
        self.check_lengths(sources, "source", "The sources")
        self.check_lengths(targets, "target", "The targets")
        if len(sources) != len(targets):
            raise InputError(f"There are {len(sources)} sources but {len(targets)} targets. Give one for each.")
        distinct = {source: index for index, source in enumerate(dict.fromkeys(sources))}
        source_of_pair = np.array([distinct[source] for source in sources], int)
        encoded = self._encode([normalize(source) for source in distinct], tag)
        target = self._generator.target.encode([normalize(each) for each in targets])
        return list(self._generator.score(encoded, target, source_of_pair).tolist())

    def target_tokens(self, targets: Sequence[str]) -> list[int]:
        """The number of tokens, including EOS, whose log-probabilities `score` sums for each target."""
        return list((self._generator.target.encode([normalize(each) for each in targets]).lengths + 1).tolist())

    def embed(
        self,
        sentences: Sequence[str],
        tag: str | None = None,
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
    ) -> np.ndarray:
        """A float32 row for each sentence: an LSTM's final states, or the mean of a Transformer's encoder states.

        A language model gives the mean of its last layer's states over the prompt, from the sentence on.
        """
        if (turned := self.for_languages(source_lang, target_lang, tag)) is not self:
            return turned.embed(sentences, tag)
        sentences = as_sentences(sentences)
        self.check_lengths(sentences, "source", "The input")
        sources = self._encode([normalize(sentence) for sentence in sentences] or [""], tag)
        groups = self._generator.groups(sources[0].lengths)
        with self._generator.inference():
            batches = (self._generator.ensemble.encode([ids.take(rows) for ids in sources]) for rows in groups)
            vectors = torch.cat([torch.cat([each.summary for each in batch], dim=1).float().cpu() for batch in batches])
        return vectors.numpy()[np.argsort(np.concatenate(groups))][: len(sentences)]
