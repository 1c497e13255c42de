"""`raynmt evaluate`. All input is checked before anything is translated, and torch is imported only for a model."""

import dataclasses
import logging
import os
from collections.abc import Iterator

from sacrebleu.metrics import BLEU

from raynmt.errors import InputError
from raynmt.evaluation.memory_bands import MatchedSet
from raynmt.evaluation.metrics import Metrics
from raynmt.evaluation.references import References, SetLanguages, read_hypotheses, read_references
from raynmt.evaluation.request import EvaluationRequest
from raynmt.evaluation.systems import System, describe_scores
from raynmt.storage import records
from raynmt.storage.location import Location
from raynmt.storage.ownership import check_named_output
from raynmt.storage.records import JsonObject
from raynmt.translation.memory.memory import as_memory, memory_files
from raynmt.translation.text.glossary import glossary_files

log = logging.getLogger(__name__)


def _check_outputs(request: EvaluationRequest, references: References) -> None:
    also_read = [*glossary_files(request.decoding.glossary), *memory_files(request.decoding.memory)]
    outputs = [Location.of(output) for output in request.outputs]
    for output in outputs:
        check_named_output(output, [*references.files, *request.hypotheses, *also_read])
        if outputs.count(output) > 1:
            raise InputError(f"--output names {output} twice. Give each model a file of its own.")


def _translate(
    request: EvaluationRequest, references: References, bleu: BLEU, languages: SetLanguages
) -> Iterator[tuple[System, JsonObject | None]]:
    """Each system, with its robustness table if asked for. Its translations are saved before the next one starts."""
    from raynmt.evaluation import models, robustness

    for index, ensemble in enumerate(request.ensembles):
        name = " + ".join(os.fspath(model) for model in ensemble)
        translator = models.load(ensemble, request.decoding, languages)
        if len(ensemble) > 1:
            log.info("The %d models form one ensemble. To score each on its own, add --compare.", len(ensemble))
        if len(request.ensembles) > 1:
            log.info("Translating %s lines with %s", f"{len(references):,}", name)
        system = models.as_system(name, translator, references, request.decoding)
        if request.outputs:
            Location.of(request.outputs[index]).write_text("".join(f"{line}\n" for line in system.translations))
        if not request.robustness:
            yield system, None
            continue
        rows = robustness.measure(translator, references.sources or [], references.targets, bleu, request.decoding)
        yield system, {"name": name, "rows": [records.to_json(row) for row in rows]}


def score(request: EvaluationRequest) -> JsonObject:
    """The systems are the models and then the files, each in the order given."""
    request.check()
    languages = request.languages
    if request.models:
        from raynmt.evaluation import multiway
        from raynmt.evaluation.models import languages_of

        if len(directions := multiway.open_directions(request)) > 1:
            sets = multiway.read_sets(request, directions)
            _check_outputs(request, next(iter(sets.values())))
            return multiway.score_directions(request, sets)
        languages = languages_of([ensemble[0] for ensemble in request.ensembles], languages, request.decoding.tag)
    references = read_references(request.source, request.references, request.test_set, languages)
    if request.models and references.sources is None:
        raise InputError("A model needs the text to translate. Give it with --source.")
    files = [System(os.fspath(file), read_hypotheses(file, references)) for file in request.hypotheses]
    _check_outputs(request, references)
    metrics = Metrics(references.targets, languages.target, request.tokenize, request.lowercase)
    matched = None
    if request.decoding.memory is not None:
        if references.sources is None:
            raise InputError("A memory is matched against the source text. Give it with --source.")
        memory = as_memory(request.decoding.memory, languages.source, languages.target).snapshot()
        request = dataclasses.replace(request, decoding=dataclasses.replace(request.decoding, memory=memory))
        matched = MatchedSet.of(memory, references.sources, references.targets)
    translated = list(_translate(request, references, metrics.bleu, languages)) if request.models else []
    systems = [system for system, _ in translated] + files
    scores = describe_scores(metrics, systems)
    if matched is not None:
        scores["memory"] = records.to_json(
            matched.scores(metrics, [(each.name, each.translations) for each in systems])
        )
    return scores | ({"robustness": [table for _, table in translated]} if request.robustness else {})
