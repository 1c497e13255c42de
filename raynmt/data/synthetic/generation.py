"""Writing the missing side of a synthetic corpus: check its models, then translate the shards that are left."""

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import py3langid

from raynmt.config.directions import Direction
from raynmt.config.languages import base_language, language_of
from raynmt.config.schema import DataConfig
from raynmt.config.synthetic_keys import SyntheticCorpus
from raynmt.data.formats.corpus_file import Languages
from raynmt.data.formats.language_labels import agree, describe
from raynmt.data.synthetic.inputs import model_files, read_text
from raynmt.data.synthetic.store import ProgressMeter, Translations
from raynmt.errors import InputError, Interrupted, shell_override
from raynmt.model_io.languages import ModelLanguages
from raynmt.model_io.model_folder import ModelFolder
from raynmt.storage.locking import locked
from raynmt.translation.search.generator import Hypothesis
from raynmt.translation.search.sampling import Sampler, Sampling
from raynmt.translation.text.checks.checker import check_loop
from raynmt.translation.translator import Translator

log = logging.getLogger(__name__)
_IDENTIFIED_LINES, _IDENTIFIED_CHARACTERS, _MIN_IDENTIFIED_LINES = 200, 300, 20
_WRONG_LANGUAGE_FRACTION = 0.8


@dataclass(frozen=True)
class ShardDone:
    """`left_out` counts the translations that are not fit to train on, and `doubtful` the others with a warning."""

    lines: int
    left_out: int
    doubtful: int


Pool = Callable[[Translations, Sequence[int]], Iterator[ShardDone]]
"""Translates these shards, anywhere and in any order. `cluster.synthesis` has the one on Ray's actors."""


def _base(code: str | None) -> str | None:
    return (language_of(code) or base_language(code)) if code else None


def _model_languages(model: ModelFolder, corpus: SyntheticCorpus) -> Languages:
    """The model's source and target language. Under a tag other than its default, the target is unknown."""
    has_other_tag = corpus.model_tag not in (None, model.defaults.tag)
    return _base(model.defaults.source_lang), None if has_other_tag else _base(model.defaults.target_lang)


def _is_default(model: ModelFolder, wanted: Direction) -> bool:
    """Scripts and regions count, since a model that is set up for `zh` must be asked for `zh-Hant`."""
    default = model.defaults.direction(wanted.tag)
    has, needs = ((each.source_lang, each.target_lang) for each in (default, wanted))
    return ModelLanguages.of(model).has_default and agree(has, needs)


def _other_direction(model: ModelFolder, wanted: Direction) -> Direction | None:
    """The `wanted` direction, if the model can be relied on in it. A model without a default must have it."""
    languages = ModelLanguages.of(model)
    try:
        chosen = languages.choose(wanted)
    except InputError as error:
        if languages.has_default:
            return None
        raise InputError(f"translate_with: {error} The corpus's source_lang and target_lang choose here.") from error
    if (caveat := languages.caveat(chosen)) and not languages.has_default:
        raise InputError(f"translate_with: {caveat} Name a model that has that direction.")
    return None if caveat else chosen


def _check_direction(name: str, has: Languages, needs: Languages, given_side: str) -> None:
    if any(own and needed and own != needed for own, needed in zip(has, needs, strict=True)):
        found, wanted = describe(has), describe(needs)
        other_side = "target" if given_side == "source" else "source"
        is_reversed = all(own in (None, needed) for own, needed in zip(has, needs[::-1], strict=True))
        advice = f", or give it {other_side} text as `{other_side}`" if is_reversed else ""
        raise InputError(
            f"translate_with: {name} translates from {found}, but `{given_side}` text needs a model from {wanted}. "
            f"Name such a model{advice}."
        )


def _check_text_language(corpus: SyntheticCorpus, data: DataConfig, reads: str | None, writes: str | None) -> None:
    """Refuse text that is nearly all in the language that the model writes. py3langid is too weak for more."""
    if not data.check_text or not writes or reads == writes:
        return
    lines = list(itertools.islice(filter(None, read_text(corpus, data.encoding)), _IDENTIFIED_LINES))
    guesses = [py3langid.classify(line[:_IDENTIFIED_CHARACTERS])[0] for line in lines]
    if len(guesses) >= _MIN_IDENTIFIED_LINES and guesses.count(writes) >= _WRONG_LANGUAGE_FRACTION * len(guesses):
        raise InputError(
            f"{corpus.text} seems to be in {writes}, which is the language that {corpus.models[0]} writes. Check the "
            f"file and the model's direction. If both are right, set {shell_override('data.check_text', False)}"
        )


def _load(
    kind: type[Translator], corpus: SyntheticCorpus, direction: Direction | None, device: str, weights: bool
) -> Translator:
    source, target = (direction.source_lang, direction.target_lang) if direction else (None, None)
    return kind.load(
        corpus.models, device, source_lang=source, target_lang=target, tag=corpus.model_tag, weights=weights
    )


def check(corpus: SyntheticCorpus, data: DataConfig) -> Direction | None:
    """Refuse models that do not suit the corpus, before anything is translated.

    Returns the direction to ask them for, or None if it is their default.
    """
    wanted, asked = Direction(data.source_lang, data.target_lang, corpus.model_tag), None
    if corpus.given_side == "target":
        wanted = wanted.reversed()
    needs = _base(wanted.source_lang), _base(wanted.target_lang)
    for name in corpus.models:
        model_files(name)  # It raises a more helpful error for a missing model.
        has = _model_languages(model := ModelFolder.open(name), corpus)
        is_default = _is_default(model, wanted)
        if chosen := None if is_default else _other_direction(model, wanted):
            has, asked = (_base(chosen.source_lang), _base(chosen.target_lang)), chosen
        _check_direction(name, has, needs, corpus.given_side)
        if not (is_default or chosen):
            log.warning("%s is not set up for %s, so check its script and its spelling.", name, wanted.name)
        _check_text_language(corpus, data, has[0] or needs[0], has[1] or needs[1])
        if not any(own and needed for own, needed in zip(has, needs, strict=True)):
            log.warning("The direction of %s cannot be checked, since it or the config names no languages.", name)
    translator = _load(Translator, corpus, asked, "cpu", weights=False)
    translator.search([], 1, corpus.beam, corpus.length_penalty, corpus.model_tag)
    return asked


class ShardTranslator:
    """The corpus's models, loaded once for many shards."""

    def __init__(self, translations: Translations, device: str) -> None:
        self._translations, self._corpus = translations, translations.corpus
        kind = Sampler if self._corpus.is_sampled else Translator
        self._translator = _load(kind, self._corpus, translations.direction, device, weights=True)
        translations.check_models()

    def _is_broken(self, line: str, best: Hypothesis) -> bool:
        """Any warning may mean that a language model's answer is no translation, which a student would then learn."""
        if best.is_cut or check_loop(line, best.text):
            return True
        if not line or not self._translator.is_language_model:
            return False
        return bool(
            self._translator.check(line, best.text, self._corpus.model_tag) if self._corpus.raw else best.warnings
        )

    def translate(self, index: int) -> ShardDone:
        corpus, lines = self._corpus, self._translations.read_waiting(index)
        if isinstance(self._translator, Sampler):
            self._translator.use(Sampling(corpus.temperature or 1.0, corpus.top_k, (corpus.seed or 0, index)))
        beam = 1 if corpus.is_sampled else corpus.beam
        found = self._translator.search(lines, 1, beam, corpus.length_penalty, corpus.model_tag, raw=corpus.raw)
        # A broken translation is stored as a blank, so that the shard keeps all its rows. A filter then drops the pair.
        broken = [self._is_broken(line, best) for line, (best,) in zip(lines, found, strict=True)]
        kept = [None if is_broken else best for is_broken, (best,) in zip(broken, found, strict=True)]
        self._translations.write_shard(index, lines, [best.text if best else "" for best in kept])
        return ShardDone(len(lines), sum(broken), sum(bool(best and best.warnings) for best in kept))


def in_this_process(translations: Translations, shards: Sequence[int]) -> Iterator[ShardDone]:
    """The `Pool` that needs no cluster."""
    return map(ShardTranslator(translations, "cpu").translate, shards)


def complete(translations: Translations, pool: Pool) -> None:
    """Translate what is left. Trials of a sweep that need the same translations wait for the first of them."""
    with locked(translations.folder, wait=True):
        pending = [] if translations.is_complete() else translations.stage()
        try:
            if pending:
                _translate(translations, pending, pool)
                # The manifest will store the input's stamps as they are now, perhaps hours after it was read.
                translations.check_models()
                translations.check_text(read_text(translations.corpus, translations.encoding))
        except KeyboardInterrupt:
            raise Interrupted("Stopped, with the finished translations saved. The same command goes on.") from None
        translations.tidy()


def _translate(translations: Translations, pending: list[int], pool: Pool) -> None:
    corpus, sizes = translations.corpus, translations.shard_sizes()
    total, left = sum(sizes), sum(sizes[index] for index in pending)
    resumed = f", of which {total - left:,} are done" if left < total else ""
    log.info("Translating the %s lines of %s with %s%s", f"{total:,}", corpus.text, " + ".join(corpus.models), resumed)
    meter, left_out, doubtful = ProgressMeter(total - left, total), 0, 0
    for shard in pool(translations, pending):
        left_out, doubtful = left_out + shard.left_out, doubtful + shard.doubtful
        meter.add(shard.lines)
    note = f"; {left_out:,} failed the checks, and are dropped as empty" if left_out else ""
    note += f"; {doubtful:,} are kept with a warning, such as an added number" if doubtful else ""
    log.info("Translated %s lines in %.0f s%s", f"{meter.translated:,}", meter.seconds, note)
