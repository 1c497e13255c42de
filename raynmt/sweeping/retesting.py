"""Gathers any runs, sweeps and models into arms, by having them all translate one test set."""

import dataclasses
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from raynmt.config.schema import ModelConfig
from raynmt.errors import DamagedFile, InputError
from raynmt.evaluation.arms import Arm, Run, TestSet
from raynmt.evaluation.references import Languages, NamedSet, read_references
from raynmt.evaluation.request import Decoding
from raynmt.storage import Location
from raynmt.sweeping import results
from raynmt.training.run_folder import RunFolder

log = logging.getLogger(__name__)


def _is_model(folder: Location) -> bool:
    return (folder / "model.json").exists()


def _find(folders: Sequence[Location]) -> Iterator[results._Finished | Location | str]:
    """Each finished run, each model folder, and the name of each unfinished run."""
    for folder in folders:
        sweep, run = results.SweepFolder(folder), RunFolder(folder)
        if sweep.exists():
            yield from results._trials_of(sweep, f"{results._short_name(folder, folders)}/" if len(folders) > 1 else "")
        elif _is_model(folder):
            yield folder
        elif not run.exists():
            raise InputError(f"{folder} is neither a run nor a sweep, nor a model. Name a folder that raynmt wrote.")
        elif not run.summary.exists():
            yield results._short_name(folder, folders)
        else:
            try:
                yield results._finished(run, None, run.open_corpus(), set())
            except DamagedFile:
                raise
            except InputError:
                log.warning("The corpus of %s is gone, so the report has its model but not its training.", folder)
                yield folder


def _translate(model: Location, sources: list[str], decoding: Decoding) -> list[str]:
    from raynmt.evaluation import models

    log.info("Translating %s lines with %s", f"{len(sources):,}", model)
    return models.translate(models.load([str(model)], decoding), sources, decoding)


def _model_arm(name: str, folder: Location, translations: list[str]) -> Arm:
    from raynmt.decoding.model_folder import ModelFolder

    model = ModelFolder.open(folder)
    shape = ModelConfig.keys_of(model.spec)
    unused = ("dropout", "init_range", *(("inner", "heads", "norm", "activation") if shape["arch"] == "lstm" else ()))
    settings = {f"model.{key}": value for key, value in shape.items() if key not in unused}
    settings |= {"decode.beam": model.defaults.beam, "decode.length_penalty": model.defaults.length_penalty}
    parameters = results._count_parameters(model.folder)
    return Arm(name, settings, [Run(0, {}, translations, None)], parameters, validation_set=None)


def _retest(
    folders: Sequence[Location], named: NamedSet, languages: Languages, decoding: Decoding
) -> tuple[list[Arm], TestSet, list[str]]:
    from raynmt.evaluation.models import languages_of

    found = list(_find(folders))
    groups = defaultdict(list)
    for each in found:
        if not isinstance(each, str):
            groups[str(each) if isinstance(each, Location) else results._arm_key(each)].append(each)
    if not groups:
        raise InputError("None of these runs has finished. Let one end first.")
    members = [each for group in groups.values() for each in group]
    languages = languages_of([each if isinstance(each, Location) else each.run.folder for each in members], languages)
    references = read_references(None, [], named, languages)
    sources = references.sources or []
    lengths = np.array([len(source) for source in sources])
    name = ", ".join(file.name for file in references.files[:2])
    test_set = TestSet(
        "test", sources, references.targets[0], languages.target, {"length": lengths}, name or str(named)
    )

    arms: list[Arm] = []
    for first, *others in groups.values():
        if isinstance(first, Location):
            arm = _model_arm(results._short_name(first, folders), first, _translate(first, sources, decoding))
        else:
            name = first.label or results._short_name(first.run.folder, folders)
            if any(arm.name == name for arm in arms):
                name = f"{name} (seed {first.config.train.seed})"
            runs = [each for each in (first, *others) if not isinstance(each, Location)]
            arm = results._read_arm(name, runs, TestSet("valid", *(first.corpus.text("valid") or ([], [])), None, {}))
            models = {each.config.train.seed: each.run.folder for each in reversed(runs)}
            seeds = [
                dataclasses.replace(run, translations=_translate(models[run.seed], sources, decoding))
                for run in arm.runs
            ]
            arm = dataclasses.replace(arm, runs=seeds)
        arms.append(arm)
    return arms, test_set, [each for each in found if isinstance(each, str)]


def gather_arms(
    folders: Sequence[Location], named: NamedSet | None, languages: Languages, decoding: Decoding
) -> tuple[list[Arm], TestSet, list[str]]:
    """The arms, the set that they are scored on, and the names of runs that have not finished."""
    if named is not None:
        return _retest(list(dict.fromkeys(folders)), named, languages, decoding)
    given = decoding.given + [f"--{side}-lang" for side, code in dataclasses.asdict(languages).items() if code]
    if given:
        raise InputError(f"{given[0]} has no effect on the runs' stored translations. Name a set with --test-set.")
    for folder in filter(_is_model, folders):
        raise InputError(f"{folder} is a model, which has no test set of its own. Name one with --test-set.")
    return results.gather(folders)
