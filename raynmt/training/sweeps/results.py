"""Gathers finished runs, sweeps and models into the arms that `raynmt report` compares.

The arms are scored on the runs' stored translations, or else all of them translate a test set that the user names.
"""

import dataclasses
import hashlib
import json
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from raynmt.config.inactive import TRANSFORMER_KEYS, effective_settings
from raynmt.config.loading import load_config
from raynmt.config.schema import Config, ModelConfig
from raynmt.data import parts
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.curriculum.difficulty import token_costs
from raynmt.data.folder import TEXT
from raynmt.errors import DamagedFile, InputError
from raynmt.evaluation.arms import Arm, ArmRun, TestSet
from raynmt.evaluation.memory_bands import MatchedSet
from raynmt.evaluation.metrics import Metrics
from raynmt.evaluation.references import NamedSet, SetLanguages, read_references
from raynmt.evaluation.request import Decoding
from raynmt.storage.location import Location
from raynmt.storage.records import JsonObject
from raynmt.training.run_folder import RunFolder
from raynmt.training.sweeps.folder import SweepFolder
from raynmt.training.sweeps.ranking import ValidationSetup
from raynmt.training.sweeps.trials import config_key, named_arms
from raynmt.translation.memory.memory import as_memory

log = logging.getLogger(__name__)
# Keys that do not make a run another arm, unless a sweep varies them.
_INCIDENTAL = ("parallel.", "train.seed", "train.log_every", "train.checkpoint_", "train.keep_checkpoints")
_HASH_DIGITS = 8


@dataclass(frozen=True)
class FinishedRun:
    """A finished run. `label` is its arm's name in a sweep, and None for a run on its own."""

    run: RunFolder
    label: str | None
    config: Config
    corpus: PreparedCorpus
    settings: JsonObject


def _corpus_settings(config: Config, corpus: PreparedCorpus) -> JsonObject:
    """The corpus by what it holds and how it was made, wherever it and its input files are stored."""
    manifest = corpus.manifest
    active = effective_settings(load_config(config, {"data.prepared": None}))
    settings = {key: value for key, value in manifest.settings.items() if key in active and key != "train.init_from"}
    settings["data.train"] = f"{manifest.train_pairs:,} pairs ({manifest.fingerprint[:_HASH_DIGITS]})"
    settings["quality.scorer"] = config.quality.scorer
    for key in ("data.scores", "quality.column", "quality.trusted"):
        if key in active:
            settings[key] = manifest.content[:_HASH_DIGITS]
    return settings


def _describe_texts(corpus: PreparedCorpus) -> list[str] | None:
    """`data.train` and each of `data.extra`, by the pairs that were read. None if the corpus does not hold its text."""
    manifest = corpus.manifest
    files = [parts.part_file(corpus.folder / TEXT, index) for index in range(len(manifest.text_parts))]
    if not files or not all(file.exists() for file in files):
        return None
    digests, pairs = [hashlib.sha256() for _ in manifest.corpora], [0] * len(manifest.corpora)
    for part, file in zip(manifest.text_parts, files, strict=True):
        table = parts.read_groups(file)
        digests[part.corpus].update(json.dumps([table[side].to_pylist() for side in ("source", "target")]).encode())
        pairs[part.corpus] += part.pairs
    return [f"{count:,} pairs ({each.hexdigest()[:_HASH_DIGITS]})" for count, each in zip(pairs, digests, strict=True)]


def _with_corpus_differences(runs: Sequence[FinishedRun]) -> list[FinishedRun]:
    """A fingerprint covers all the training pairs. Where it differs, find the key that the difference comes from."""
    corpora = {str(each.corpus.folder): each.corpus for each in runs}
    if len({corpus.manifest.fingerprint for corpus in corpora.values()}) <= 1:
        return list(runs)
    texts = {folder: _describe_texts(corpus) for folder, corpus in corpora.items()}
    described_runs, fingerprints = [], defaultdict(set)
    for run in runs:
        if (described := texts[str(run.corpus.folder)]) is None:
            return list(runs)
        (train, *extras), sizes = described, run.corpus.manifest.corpora[1:]
        extra = [
            f"{text}, weight {size.weight:g}" + (f", tag {size.tag}" if size.tag else "")
            for text, size in zip(extras, sizes, strict=True)
        ]
        settings = run.settings | {"data.train": train, "data.extra": extra}
        described_runs.append(dataclasses.replace(run, settings=settings))
        shaping = {key: value for key, value in settings.items() if key.startswith(("data.", "vocab.", "quality."))}
        fingerprints[json.dumps(shaping, sort_keys=True)].add(run.corpus.manifest.fingerprint)
    # The same text and settings may still give other pairs, as when another test set's sources were dropped from it.
    return described_runs if all(len(found) == 1 for found in fingerprints.values()) else list(runs)


def _finished(run: RunFolder, label: str | None, corpus: PreparedCorpus, varied: set[str]) -> FinishedRun:
    if corpus.identity != run.origin().identity:
        raise InputError(f"{corpus.folder} is no longer the corpus that {run.folder} was trained on. Restore it.")
    config = run.config()
    settings = {
        key: value
        for key, value in effective_settings(config).items()
        if not key.startswith(("data.", "vocab.")) and (key in varied or not key.startswith(_INCIDENTAL))
    }
    return FinishedRun(run, label, config, corpus, settings | _corpus_settings(config, corpus))


def _trials_of(sweep: SweepFolder, prefix: str) -> Iterator[FinishedRun | str]:
    """Each trial that has ended, in the order of the arms, and the name of each other one."""
    config, trials = sweep.config(), sweep.trials()
    order = {name: index for index, name in enumerate(named_arms(config))}
    varied = {config_key(key) for trial in trials for key in trial.overrides}
    if config.sweep.arms:
        varied.discard("train.seed")
    for trial in sorted(trials, key=lambda trial: order.get(trial.arm, -1)):
        run = sweep.run(trial)
        if trial.has_result and not run.summary.exists():
            raise DamagedFile(f"The trial {trial.name} has ended, but {run.summary} is missing. Restore it.")
        if run.summary.exists():
            yield _finished(run, prefix + trial.arm, sweep.corpus_of(trial), varied)
        else:
            yield prefix + trial.name


def _short_name(folder: Location, folders: Sequence[Location]) -> str:
    is_unique = sum(other.name == folder.name for other in folders) == 1
    return folder.name if is_unique else folder.path


def _is_model_folder(folder: Location) -> bool:
    return (folder / "model.json").exists()


def _find_runs(folder: Location, folders: Sequence[Location]) -> Iterator[FinishedRun | str]:
    """Each finished run in one of the `folders`, and the name of each unfinished one."""
    sweep, run = SweepFolder(folder), RunFolder(folder)
    if sweep.exists():
        yield from _trials_of(sweep, f"{_short_name(folder, folders)}/" if len(folders) > 1 else "")
    elif _is_model_folder(folder):
        raise InputError(f"{folder} is a model, which has no test set of its own. Name one with --test-set.")
    elif not run.exists():
        raise InputError(f"{folder} is neither a run nor a sweep, nor a model. Name a folder that was given to --out.")
    elif run.summary.exists():
        yield _finished(run, None, run.open_corpus(), set())
    else:
        yield _short_name(folder, folders)


def _test_set(runs: Sequence[FinishedRun]) -> TestSet:
    corpora = [each.corpus for each in runs]
    name = "test" if all(corpus.manifest.test_pairs for corpus in corpora) else "valid"
    texts = [corpus.text(name) for corpus in corpora]
    if texts[0] is None or any(text != texts[0] for text in texts):
        raise InputError(f"These runs have different data.{name} sets. To compare them, name one with --test-set.")
    sources, references = texts[0]
    # Only a corpus that has been ranked by norm has word vectors.
    corpus = max(corpora, key=lambda each: each.token_values("norms") is not None)
    counts, norms = corpus.token_values("counts"), corpus.token_values("norms")
    if counts is None:
        raise DamagedFile(f"{corpus.folder / 'counts.parquet'} is missing. Restore it from a copy.")
    ids = corpus.vocabularies.source.encode(sources)
    measures = ["length", "rarity"] if norms is None else ["length", "rarity", "norm"]
    difficulties = {measure: ids.sums(token_costs(measure, counts, norms)[ids.values]) for measure in measures}
    return TestSet(name, sources, references, Metrics.for_corpus(corpora[0], name), difficulties)


def count_parameters(model: Location) -> int | None:
    """From the header of the weights' file, which spares loading torch and fetching the weights. None without it."""
    try:
        with (model / "model.safetensors").open() as file:
            header_bytes = min(int.from_bytes(file.read(8), "little"), file.size())
            header = json.loads(file.read(header_bytes))
        return sum(math.prod(tensor["shape"]) for name, tensor in header.items() if name != "__metadata__")
    except (OSError, ValueError):
        return None


def _read_translations(run: RunFolder, test_set: TestSet) -> list[str]:
    file = run.folder / f"{test_set.name}.hyp"
    try:
        translations = run.translations(test_set.name)
    except (FileNotFoundError, UnicodeDecodeError) as error:
        raise DamagedFile(f"{file} is missing or damaged. Restore it from a copy.") from error
    if len(translations) != len(test_set.sources):
        raise DamagedFile(
            f"{file} is damaged: it has {len(translations)} lines, not {len(test_set.sources)}. Restore it from a copy."
        )
    return translations


def _read_run(finished: FinishedRun, translations: list[str]) -> ArmRun:
    metrics: dict[str, dict[int, float]] = defaultdict(dict)
    for row in finished.run.metric_rows():
        for name, value in ({"step": row.step} | row.numbers()).items():
            metrics[name][row.step] = value
    summary = finished.run.read_summary()
    return ArmRun(finished.config.train.seed, dict(metrics), translations, summary.valid_bleu, summary.pruned)


def _arm_key(finished: FinishedRun) -> str:
    """Runs with the same key are seeds of one arm."""
    return json.dumps([finished.label, finished.settings, ValidationSetup.of(finished.corpus).text], sort_keys=True)


def _read_arm(name: str, members: Sequence[FinishedRun], translate: Callable[[RunFolder], list[str]]) -> Arm:
    """A seed counts once. Its copy, or its repeat on another layout, would understate the variance."""
    by_seed: dict[int, ArmRun] = {}
    repeats = []
    for member in members:
        if member.config.train.seed in by_seed:
            repeats.append(member.run.folder.name)
        else:
            by_seed[member.config.train.seed] = _read_run(member, translate(member.run))
    first = members[0]
    parameters, validation = count_parameters(first.run.model), ValidationSetup.of(first.corpus)
    return Arm(name, first.settings, list(by_seed.values()), parameters, validation.text, repeats)


def _group_into_arms(
    found: Sequence[FinishedRun | Arm], folders: Sequence[Location], translate: Callable[[RunFolder], list[str]]
) -> list[Arm]:
    """In the order found. `translate` gives a run's translations of the test set."""
    described_runs = iter(_with_corpus_differences([each for each in found if isinstance(each, FinishedRun)]))
    found = [next(described_runs) if isinstance(each, FinishedRun) else each for each in found]
    groups = defaultdict(list)
    for run in found:
        if isinstance(run, FinishedRun):
            groups[_arm_key(run)].append(run)
    arms: list[Arm] = []
    for each in found:
        if isinstance(each, Arm):
            arms.append(each)
        elif members := groups.pop(_arm_key(each), None):
            name = each.label or _short_name(each.run.folder, folders)
            if any(arm.name == name for arm in arms):
                name = f"{name} (seed {each.config.train.seed})"  # The seeds of one arm had different corpora.
            arms.append(_read_arm(name, members, translate))
    return arms


def _find_runs_or_model(folder: Location, folders: Sequence[Location]) -> Sequence[FinishedRun | Location | str]:
    """Each finished run, or the folder itself if only its model is usable, and the name of each unfinished run."""
    if _is_model_folder(folder):
        return [folder]
    try:
        return list(_find_runs(folder, folders))
    except InputError as error:
        if not _is_model_folder(RunFolder(folder).model):
            raise
        log.warning("The report has the model of %s, but not its training. %s", folder, error)
        return [folder]


def _model_arm(name: str, folder: Location, translations: list[str]) -> Arm:
    from raynmt.model_io.model_folder import ModelFolder

    model = ModelFolder.open(folder)
    shape = {f"model.{key}": value for key, value in ModelConfig.keys_of(model.spec).items()}
    unused = ("model.dropout", "model.init_range", *(TRANSFORMER_KEYS if model.spec.arch == "lstm" else ()))
    settings = {key: value for key, value in shape.items() if key not in unused}
    settings |= {"decode.beam": model.defaults.beam, "decode.length_penalty": model.defaults.length_penalty}
    parameters = count_parameters(model.folder)
    return Arm(name, settings, [ArmRun(0, {}, translations, None)], parameters, validation_set=None)


def _read_test_set(named: NamedSet, languages: SetLanguages, beam: int | None) -> TestSet:
    references = read_references(None, [], named, languages)
    sources = references.sources or []
    names = [file.name for file in references.files]
    origin = f"{names[0]} and {len(names) - 1} more files" if len(names) > 2 else " and ".join(names) or str(named)
    origin += f", translated with a beam of {beam}" if beam else ""
    lengths = np.array([len(source) for source in sources])
    metrics = Metrics(references.targets[:1], languages.target)
    return TestSet("test", sources, references.targets[0], metrics, {"length": lengths}, origin)


def _retest(
    finished: Sequence[FinishedRun | Location],
    folders: Sequence[Location],
    named: NamedSet,
    languages: SetLanguages,
    decoding: Decoding,
) -> tuple[list[Arm], TestSet]:
    """Translate the `named` set with each run and each model."""
    from raynmt.evaluation.models import languages_of, load, translate  # This imports torch.

    models = [each if isinstance(each, Location) else each.run.folder for each in finished]
    languages = languages_of(models, languages)
    test_set = _read_test_set(named, languages, decoding.beam)
    if decoding.memory is not None:
        memory = as_memory(decoding.memory, languages.source, languages.target).snapshot()
        decoding = dataclasses.replace(decoding, memory=memory)
        test_set = dataclasses.replace(test_set, matched=MatchedSet.of(memory, test_set.sources, [test_set.references]))

    def translate_with(model: Location) -> list[str]:
        log.info("Translating %s lines with %s", f"{len(test_set.sources):,}", model)
        return translate(load([str(model)], decoding, languages), test_set.sources, decoding)

    entries = [
        _model_arm(_short_name(each, folders), each, translate_with(each)) if isinstance(each, Location) else each
        for each in finished
    ]
    arms = _group_into_arms(entries, folders, lambda run: translate_with(run.folder))
    if decoding.beam:
        arms = [dataclasses.replace(arm, settings={**arm.settings, "decode.beam": decoding.beam}) for arm in arms]
    return arms, test_set


def gather_arms(
    folders: Sequence[Location], named: NamedSet | None, languages: SetLanguages, decoding: Decoding
) -> tuple[list[Arm], TestSet, list[str]]:
    """The arms, the set that they are scored on, and the names of runs that have not finished."""
    given = decoding.given + [f"--{side}-lang" for side, code in dataclasses.asdict(languages).items() if code]
    if given and named is None:
        raise InputError(f"{given[0]} has no effect on the runs' stored translations. Name a set with --test-set.")
    folders, find = list(dict.fromkeys(folders)), _find_runs if named is None else _find_runs_or_model
    found = [each for folder in folders for each in find(folder, folders)]
    finished = [each for each in found if not isinstance(each, str)]
    if not finished:
        raise InputError("None of these runs has finished. Let one end first.")
    if named is None:
        runs = [each for each in finished if isinstance(each, FinishedRun)]
        test_set = _test_set(runs)
        arms = _group_into_arms(runs, folders, lambda run: _read_translations(run, test_set))
    else:
        arms, test_set = _retest(finished, folders, named, languages, decoding)
    return arms, test_set, [each for each in found if isinstance(each, str)]
