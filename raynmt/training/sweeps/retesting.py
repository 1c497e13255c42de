"""Gathers any runs, sweeps and models into arms, by having them all translate one test set."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from raynmt.config.schema import ModelConfig
from raynmt.errors import InputError
from raynmt.evaluation.arms import Arm, ArmRun, TestSet
from raynmt.evaluation.references import NamedSet, SetLanguages, read_references
from raynmt.evaluation.request import Decoding
from raynmt.storage.location import Location
from raynmt.training.run_folder import RunFolder
from raynmt.training.sweeps import results

log = logging.getLogger(__name__)


def _find(folder: Location, folders: Sequence[Location]) -> Sequence[results.FinishedRun | Location | str]:
    """Each finished run, or the folder itself if only its model can be had, and the name of each unfinished run."""
    if results.is_model_folder(folder):
        return [folder]
    try:
        return list(results.find_runs(folder, folders))
    except InputError as error:
        if not results.is_model_folder(RunFolder(folder).model):
            raise
        log.warning("The report has the model of %s, but not its training. %s", folder, error)
        return [folder]


def _translate(model: Location, sources: list[str], decoding: Decoding) -> list[str]:
    from raynmt.evaluation import models

    log.info("Translating %s lines with %s", f"{len(sources):,}", model)
    return models.translate(models.load([str(model)], decoding), sources, decoding)


def _model_arm(name: str, folder: Location, translations: list[str]) -> Arm:
    from raynmt.model_io.model_folder import ModelFolder

    model = ModelFolder.open(folder)
    shape = ModelConfig.keys_of(model.spec)
    unused = ("dropout", "init_range", *(("inner", "heads", "norm", "activation") if shape["arch"] == "lstm" else ()))
    settings = {f"model.{key}": value for key, value in shape.items() if key not in unused}
    settings |= {"decode.beam": model.defaults.beam, "decode.length_penalty": model.defaults.length_penalty}
    parameters = results.count_parameters(model.folder)
    return Arm(name, settings, [ArmRun(0, {}, translations, None)], parameters, validation_set=None)


def _read_test_set(named: NamedSet, languages: SetLanguages, beam: int | None) -> TestSet:
    references = read_references(None, [], named, languages)
    sources = references.sources or []
    names = [file.name for file in references.files]
    origin = f"{names[0]} and {len(names) - 1} more files" if len(names) > 2 else " and ".join(names) or str(named)
    origin += f", translated with a beam of {beam}" if beam else ""
    lengths = np.array([len(source) for source in sources])
    return TestSet("test", sources, references.targets[0], languages.target, {"length": lengths}, origin)


def _retest(
    folders: Sequence[Location], named: NamedSet, languages: SetLanguages, decoding: Decoding
) -> tuple[list[Arm], TestSet, list[str]]:
    from raynmt.evaluation.models import languages_of

    found = [each for folder in folders for each in _find(folder, folders)]
    finished = [each for each in found if not isinstance(each, str)]
    if not finished:
        raise InputError("None of these runs has finished. Let one end first.")
    models = [each if isinstance(each, Location) else each.run.folder for each in finished]
    test_set = _read_test_set(named, languages_of(models, languages), decoding.beam)

    def translate(model: Location) -> list[str]:
        return _translate(model, test_set.sources, decoding)

    entries = [
        _model_arm(results.short_name(each, folders), each, translate(each)) if isinstance(each, Location) else each
        for each in finished
    ]
    arms = results.group_into_arms(entries, folders, lambda run: translate(run.folder))
    if decoding.beam:
        arms = [dataclasses.replace(arm, settings={**arm.settings, "decode.beam": decoding.beam}) for arm in arms]
    return arms, test_set, [each for each in found if isinstance(each, str)]


def gather_arms(
    folders: Sequence[Location], named: NamedSet | None, languages: SetLanguages, decoding: Decoding
) -> tuple[list[Arm], TestSet, list[str]]:
    """The arms, the set that they are scored on, and the names of runs that have not finished."""
    if named is not None:
        return _retest(list(dict.fromkeys(folders)), named, languages, decoding)
    given = decoding.given + [f"--{side}-lang" for side, code in dataclasses.asdict(languages).items() if code]
    if given:
        raise InputError(f"{given[0]} has no effect on the runs' stored translations. Name a set with --test-set.")
    return results.gather(folders)
