"""Translating a test set with a model, as `raynmt translate` would, so that it can be scored as a system."""

import logging
from collections import Counter
from collections.abc import Sequence

from raynmt.config.directions import Direction
from raynmt.config.languages import is_language, language_of
from raynmt.errors import InputError
from raynmt.evaluation.metrics import perplexity
from raynmt.evaluation.references import References, SetLanguages
from raynmt.evaluation.request import Decoding
from raynmt.evaluation.systems import System
from raynmt.model_io.languages import ModelLanguages
from raynmt.model_io.model_folder import ModelFolder
from raynmt.storage.location import Location, PathLike
from raynmt.storage.text import normalize
from raynmt.translation.translator import Translator

log = logging.getLogger(__name__)


def _shared_language(side: str, languages: Sequence[tuple[object, str | None]]) -> str | None:
    named = [(model, code) for model, code in languages if code]
    for model, code in named[1:]:
        if not is_language(code, named[0][1]) and not is_language(named[0][1], code):
            raise InputError(
                f"The {side} language of {named[0][0]} is {named[0][1]} and that of {model} is {code}, so one test "
                f"set cannot suit both. Name models of one direction, or if they do share it, give --{side}-lang."
            )
    return named[0][1] if named else None


def _other_direction(model: ModelLanguages, given: SetLanguages, tag: str | None) -> Direction | None:
    """The model's direction for a set of these languages, or None for its default. One that it lacks is refused.

    A model may be scored on another variety of its own language, and one with labels of its own on any set.
    """
    default = model.defaults.direction(tag)
    sides = (default.source_lang, given.source), (default.target_lang, given.target)
    differing = [(own, wanted) for own, wanted in sides if own and wanted and not is_language(own, wanted)]
    if model.has_default and not differing:
        return None
    try:
        return model.choose(Direction(given.source, given.target, tag))
    except InputError:
        if model.has_default and all(language_of(own) in (None, language_of(wanted)) for own, wanted in differing):
            return None
        raise


def languages_of(models: Sequence[PathLike | Location], given: SetLanguages, tag: str | None = None) -> SetLanguages:
    """The languages that are `given`, or else the models' own under `tag`. Models that are compared must agree."""
    opened = [(model, ModelLanguages.of(ModelFolder.open(model))) for model in models]
    # A multilingual model follows those that have a default.
    deciding = [(model, each) for model, each in opened if each.has_default] or opened
    own = [(model, _other_direction(each, given, tag) or each.defaults.direction(tag)) for model, each in deciding]
    return SetLanguages(
        given.source or _shared_language("source", [(model, each.source_lang) for model, each in own]),
        given.target or _shared_language("target", [(model, each.target_lang) for model, each in own]),
    )


def load(models: Sequence[PathLike], decoding: Decoding, languages: SetLanguages) -> Translator:
    """The models as one ensemble, for a set of the `languages` that `languages_of` has given."""
    others = [_other_direction(ModelLanguages.of(ModelFolder.open(model)), languages, decoding.tag) for model in models]
    source, target = (languages.source, languages.target) if any(others) else (None, None)
    return Translator.load(
        models, decoding.device, decoding.precision, source_lang=source, target_lang=target, tag=decoding.tag
    )


def translate(translator: Translator, sources: list[str], decoding: Decoding) -> list[str]:
    """The lines' warnings are only counted, since listing them would bury the scores."""
    search = decoding.beam, decoding.length_penalty, decoding.tag
    results = translator.search(
        sources, 1, *search, raw=decoding.raw, glossary=decoding.glossary, memory=decoding.memory
    )
    found = [best for (best,) in results]
    lines_by_kind = Counter(kind for each in found for kind in {warning.kind for warning in each.warnings})
    if lines_by_kind and not decoding.raw:
        counts = ", ".join(f"{kind} {count:,}" for kind, count in sorted(lines_by_kind.items()))
        log.info("Lines with a warning, which `raynmt translate` would name: %s.", counts)
    # The references are normalised as they are read, and stored text is not.
    return [each.text if decoding.memory is None else normalize(each.text) for each in found]


def as_system(name: str, translator: Translator, references: References, decoding: Decoding) -> System:
    """The model's translations, and its perplexity on the first reference."""
    sources, targets = references.sources, references.targets[0]
    assert sources is not None
    translator.check_lengths(sources, "source", references.source_origin)
    for lines, origin in zip(references.targets, references.target_origins, strict=True):
        translator.check_lengths(lines, "target", origin)
    translations = translate(translator, sources, decoding)
    log_probability = sum(translator.score(sources, targets, decoding.tag))
    return System(name, translations, perplexity(log_probability, sum(translator.target_tokens(targets))))
