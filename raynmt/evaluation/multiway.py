"""`raynmt evaluate` of a multilingual model, in each of its directions that the test set has."""

import logging
import math
import os
import statistics
from collections.abc import Sequence

from raynmt.config.directions import Direction
from raynmt.config.languages import is_language
from raynmt.errors import InputError
from raynmt.evaluation import models
from raynmt.evaluation.metrics import MeanOfDirections, Metrics
from raynmt.evaluation.references import References, read_in_directions
from raynmt.evaluation.request import EvaluationRequest
from raynmt.evaluation.systems import System, describe_scores
from raynmt.model_io.model_folder import ModelFolder
from raynmt.storage.location import Location, PathLike
from raynmt.storage.records import JsonObject
from raynmt.translation.translator import Translator

log = logging.getLogger(__name__)


def open_directions(request: EvaluationRequest) -> list[Direction]:
    """The first model's directions that the request leaves open. With several, `score_directions` is to score them."""
    if not request.models or request.test_set is None or request.source is not None or request.references:
        return []
    source, target = request.languages.source, request.languages.target
    return [
        each
        for each in ModelFolder.open(request.models[0]).defaults.directions
        if (not source or is_language(str(each.source_lang), source))
        and (not target or is_language(str(each.target_lang), target))
    ]


def _systems(
    ensemble: Sequence[PathLike], sets: dict[Direction, References], request: EvaluationRequest
) -> list[System]:
    """One for each direction."""
    name, decoding = " + ".join(os.fspath(model) for model in ensemble), request.decoding
    loaded = Translator.load(ensemble, decoding.device, decoding.precision)
    # A model that lacks one of the directions is refused before any is translated.
    translators = [loaded.for_languages(each.source_lang, each.target_lang, decoding.tag) for each in sets]
    log.info("Translating %s lines in %d directions with %s", f"{sum(map(len, sets.values())):,}", len(sets), name)
    return [models.as_system(name, *each, decoding) for each in zip(translators, sets.values(), strict=True)]


def _joined(systems: list[System]) -> System:
    """Its perplexity is the geometric mean."""
    loss = statistics.mean(math.log(each.perplexity or 1) for each in systems)
    return System(systems[0].name, [line for each in systems for line in each.translations], math.exp(loss))


def read_sets(request: EvaluationRequest, directions: list[Direction]) -> dict[Direction, References]:
    given = {"--hypotheses": request.hypotheses, "--robustness": request.robustness}
    given |= {"--memory": request.decoding.memory is not None, "--glossary": request.decoding.glossary is not None}
    for option in (option for option, is_given in given.items() if is_given):
        raise InputError(f"{option} is for one direction. Choose it with --source-lang and --target-lang.")
    assert request.test_set is not None
    return read_in_directions(request.test_set, directions)


def score_directions(request: EvaluationRequest, sets: dict[Direction, References]) -> JsonObject:
    """The means over the directions, and under `directions` the scores of each. An output has them all in turn."""
    metrics = {
        direction.name: Metrics(each.targets, direction.target_lang, request.tokenize, request.lowercase)
        for direction, each in sets.items()
    }
    by_ensemble = []
    for index, ensemble in enumerate(request.ensembles):
        by_ensemble.append(_systems(ensemble, sets, request))
        if request.outputs:
            lines = _joined(by_ensemble[-1]).translations
            Location.of(request.outputs[index]).write_text("".join(f"{line}\n" for line in lines))
    directions = {
        name: describe_scores(own, list(systems)) | {"lines": len(own)}
        for (name, own), systems in zip(metrics.items(), zip(*by_ensemble, strict=True), strict=True)
    }
    return describe_scores(MeanOfDirections(metrics), list(map(_joined, by_ensemble))) | {"directions": directions}
