"""The public API: a function for each command. `raynmt/__init__.py` exports them.

`config` is a recipe's name or a YAML file, and `overrides` maps dotted keys to values. `models` is a model folder or a
run folder, or a list of them for an ensemble.

Importing any module of raynmt runs this one, so it imports no library until a function is called. Thus translating
never loads Ray or MLflow, and the engine needs only torch and NumPy. A config is checked before Ray is imported.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from raynmt.errors import InputError, shell_command, shell_override, shell_quote

if TYPE_CHECKING:
    import numpy as np

    from raynmt.commands.serve import Server
    from raynmt.config.schema import Config, ParallelConfig
    from raynmt.evaluation.references import NamedSet
    from raynmt.serving.resources import Units
    from raynmt.storage.location import PathLike
    from raynmt.training.planning.finetune import DeviceFinder
    from raynmt.training.planning.fitting import Devices
    from raynmt.training.run_folder import RunFolder
    from raynmt.training.sweeps.folder import SweepFolder
    from raynmt.translation.memory.memory import MemoryLike
    from raynmt.translation.text.glossary import GlossaryLike
    from raynmt.translation.translator import Models, Translator

    Paths = PathLike | Sequence[PathLike]

Overrides = Mapping[str, object] | None
Result = dict[str, Any]
"""A record as plain JSON values, with the keys that `docs/formats.md` lists."""


def check(*, device: str = "auto", run_folder: PathLike | None = None) -> Result:
    """Check each node's devices, the collectives between them, MLflow, and a `run_folder`. `ok` says if all passed."""
    from raynmt.cluster import checking
    from raynmt.storage.location import Location

    return checking.check(device, None if run_folder is None else Location.of(run_folder)).to_json()


def _resolved(
    config: PathLike,
    overrides: Overrides,
    out: PathLike | None = None,
    also_used: tuple[str, ...] = (),
    find_devices: DeviceFinder | None = None,
) -> Config:
    from raynmt.commands.config import load_resolved

    return load_resolved(config, overrides, out, also_used, find_devices)


def _devices_of_run(parallel: ParallelConfig) -> Devices:
    from raynmt.cluster import measuring

    with measuring.hardware(parallel) as hardware:
        return hardware.devices


def _command_line(command: str, config: PathLike, overrides: Overrides, out: str) -> str:
    """Another command on the same config, for a message to suggest."""
    keys = [shell_override(key, value) for key, value in (overrides or {}).items()]
    return " ".join([shell_command(command, config), *keys, "--out", shell_quote(out)])


def _inspect_command(config: PathLike, overrides: Overrides, out: PathLike) -> str:
    from raynmt.storage.location import Location

    return _command_line("inspect", config, overrides, f"{Location.of(out)}-inspection")


def inspect(config: PathLike, overrides: Overrides = None, *, out: PathLike) -> Result:
    """Write `report.html` and `pairs.tsv` into the folder `out`. Returns the report's summary."""
    from raynmt.storage import records
    from raynmt.storage.location import Location

    resolved = _resolved(config, overrides, also_used=("data.scores",))
    from raynmt.commands import inspect as inspecting

    train_command = _command_line("train", config, overrides, "runs/first")
    return records.to_json(inspecting.inspect(resolved, Location.of(out), train_command))


def prepare(config: PathLike, overrides: Overrides = None, *, out: PathLike) -> Result:
    """Clean, score, encode and rank a corpus into the folder `out`. Returns its manifest."""
    from raynmt.data.preparation.preview import first_pairs
    from raynmt.storage import records
    from raynmt.storage.location import Location

    resolved = _resolved(config, overrides, out, also_used=("data.scores",))  # A later run may rank by them.
    if resolved.data.prepared:
        raise InputError("data.prepared names a corpus that is prepared already. Set data.train in its place.")
    from raynmt.commands import prepare as preparing

    corpus, index = preparing.prepare(
        resolved, Location.of(out), inspect_command=_inspect_command(config, overrides, out)
    )
    difficulty = {key: value for key, value in records.to_json(index).items() if key not in ("rows", "groups")}
    return records.to_json(corpus.manifest) | {
        "difficulty": {"measure": resolved.curriculum.measure, **difficulty},
        "judged_bad": corpus.manifest.judged_bad,
        "first_pairs": [list(pair) for pair in first_pairs(corpus.folder, resolved.data)],
    }


def train(config: PathLike, overrides: Overrides = None, *, out: PathLike) -> Result:
    """Train in the run folder `out`, or resume the run there. Returns its summary."""
    from raynmt.config.loading import recipe_of
    from raynmt.storage.location import Location

    resolved = _resolved(config, overrides, out, find_devices=_devices_of_run)
    inspect_command = _inspect_command(config, overrides, out)
    from raynmt.commands import train as running

    summary = running.train(resolved, Location.of(out), inspect_command=inspect_command, recipe=recipe_of(config))
    return summary.to_json()


def sweep(config: PathLike, overrides: Overrides = None, *, out: PathLike) -> Result:
    """Run the search or the ablation in the config's `sweep` keys, or resume it. Returns its summary."""
    from raynmt.config.loading import recipe_of
    from raynmt.storage.location import Location
    from raynmt.training.sweeps.trials import DEFAULT_SEARCH_KEYS

    resolved = _resolved(config, overrides, out, also_used=DEFAULT_SEARCH_KEYS, find_devices=_devices_of_run)
    from raynmt.commands import sweep as sweeping

    return sweeping.sweep(resolved, Location.of(out), _inspect_command(config, overrides, out), recipe_of(config))


def dry_run(
    config: PathLike,
    overrides: Overrides = None,
    *,
    gpus: int | None = None,
    gpu_memory: float | None = None,
    gpus_per_node: int | None = None,
) -> Result:
    """Each actor's role, parameters and memory, and a layout that fits. Needs no data, Ray or GPU.

    The plan is for this machine, or else for `gpus` GPUs of `gpu_memory` GiB each, 8 or `gpus_per_node` to a node. For
    this machine, a run whose number of steps is known also gets an estimated `duration`, from a few seconds of
    benchmarking. On GPUs, `scaling` estimates how many of them pay.
    """
    from raynmt.config.loading import load_config
    from raynmt.storage import records
    from raynmt.training.planning.dry_run import plan_run
    from raynmt.training.planning.fitting import GPUS_PER_NODE, Devices

    if gpus is None and gpu_memory is None and gpus_per_node is None:
        from raynmt.cluster.measuring import threads_here
        from raynmt.training.planning.finetune import devices_here

        resolved = _resolved(config, overrides, find_devices=devices_here)
        return records.to_json(plan_run(resolved, threads=threads_here(resolved.parallel)))
    if gpus is None or gpu_memory is None or not (gpus >= 1 and 0 < gpu_memory < math.inf):
        raise InputError("Give both the number of GPUs and the GiB of each, as in --gpus 8 --gpu-memory 24.")
    if gpus_per_node is not None and gpus_per_node < 1:
        raise InputError(f"--gpus-per-node must be at least 1, and is {gpus_per_node}.")
    if load_config(config, overrides).train.auto:
        raise InputError("train.auto measures its devices, so it cannot plan for GPUs elsewhere. Leave out --gpus.")
    devices = Devices("cuda", gpus, round(1024 * gpu_memory), gpus_per_node or GPUS_PER_NODE)
    return records.to_json(plan_run(_resolved(config, overrides, find_devices=lambda _: devices), devices))


def _open_run_or_sweep(folder: PathLike) -> RunFolder | SweepFolder:
    """The run or the sweep in `folder`, which may still be preparing its corpus."""
    from raynmt.data.folder import is_begun_by_first_release
    from raynmt.storage.location import Location
    from raynmt.training.run_folder import RunFolder
    from raynmt.training.sweeps.folder import SweepFolder

    place = Location.of(folder)
    if not place.is_folder():
        cause = "is a file" if place.exists() else "does not exist"
        raise InputError(f"{place} {cause}. Give the --out folder of a run or a sweep.")
    run, sweep = RunFolder(place), SweepFolder(place)
    if run.exists():
        return run
    if sweep.exists() or sweep.files.is_claimed:
        return sweep
    if run.files.is_claimed or is_begun_by_first_release(run.corpus):
        return run
    raise InputError(f"{place} holds neither a run nor a sweep. Give the --out folder of one.")


def status(folder: PathLike) -> Result:
    """Whether the run or the sweep in `folder` is running, stopped or done, and how far it has come."""
    from raynmt.storage import records
    from raynmt.training.run_folder import RunFolder
    from raynmt.training.status import run_status
    from raynmt.training.sweeps.status import sweep_status

    opened = _open_run_or_sweep(folder)
    if isinstance(opened, RunFolder):
        return {"kind": "run", **records.to_json(run_status(opened))}
    return {"kind": "sweep", **records.to_json(sweep_status(opened))}


def track(folder: PathLike) -> Result:
    """Send the run or the sweep in `folder` to MLflow, or what the store lacks of it. Returns the URI and run id."""
    from raynmt.training.sweeps.folder import SweepFolder
    from raynmt.training.tracking.tracker import send
    from raynmt.training.tracking.uris import redact, tracking_uri

    opened = _open_run_or_sweep(folder)
    if not opened.exists():
        raise InputError(f"Training has not begun in {opened.folder}, so there is nothing to send yet.")
    uri = tracking_uri(opened.folder)
    run_id = send(opened.folder, uri, opened.summary.read_json() if opened.summary.exists() else None)
    if isinstance(opened, SweepFolder):
        for run in map(opened.run, opened.trials()):
            if run.exists():
                send(run.folder, uri, run.summary.read_json() if run.summary.exists() else None, opened.folder)
    return {"mlflow_tracking_uri": redact(uri), "mlflow_run_id": run_id}


def load(
    models: Models,
    *,
    device: str = "auto",
    precision: str = "auto",
    source_lang: str | None = None,
    target_lang: str | None = None,
) -> Translator:
    """Load once, to `translate`, `search`, `score` or `embed` many times.

    The languages choose a direction of a multilingual model. Each of those methods takes them too.
    """
    from raynmt.translation.translator import Translator

    return Translator.load(models, device, precision, source_lang=source_lang, target_lang=target_lang)


def translate(
    models: Models,
    sentences: Iterable[str],
    *,
    beam: int | None = None,
    length_penalty: float | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    tag: str | None = None,
    device: str = "auto",
    precision: str = "auto",
    nbest: int | None = None,
    actors: int | None = None,
    work_folder: PathLike | None = None,
    raw: bool = False,
    glossary: GlossaryLike | None = None,
    memory: MemoryLike | None = None,
    warnings: PathLike | None = None,
    matches: PathLike | None = None,
) -> list[str]:
    """The lines that the command would write: a translation for each sentence, or `nbest` in Moses's format.

    Settings left at None are the model's own. `actors` translates on that many Ray actors, and 0 fills the cluster.
    The text then passes through `work_folder`, which on a cluster of several nodes must be one that they share.
    `raw` skips pre- and post-processing. A `glossary` is a corpus of terms, or a mapping of them.
    A `memory` is a corpus or a mapping of translations, and the file `matches` gets each sentence's best unit in it.
    The first few warnings are logged, and the file `warnings` gets all of them.
    """
    from raynmt.storage.location import Location
    from raynmt.storage.ownership import check_named_output
    from raynmt.translation.memory.match_log import check_matches_file, reporting_matches
    from raynmt.translation.memory.memory import memory_files
    from raynmt.translation.output import TranslationRequest, reporting
    from raynmt.translation.text.documents import plain_lines
    from raynmt.translation.text.glossary import glossary_files
    from raynmt.translation.translator import as_sentences

    request = TranslationRequest(nbest, beam, length_penalty, tag, raw, glossary, memory, source_lang, target_lang)
    lines = list(plain_lines(as_sentences(sentences), "The input"))
    check_matches_file(matches, memory is not None, [warnings])
    for file in filter(None, [warnings, matches]):
        check_named_output(Location.of(file), [*glossary_files(glossary), *memory_files(memory)])
    written: list[str] = []
    numbers = itertools.count(1)
    with (
        contextlib.ExitStack() as parts,
        reporting(warnings) as report,
        reporting_matches(memory is not None, matches) as report_match,
    ):
        if actors is None:
            outputs = iter([request.run(request.load(models, device, precision), lines, 0)])
        else:
            from raynmt.cluster.translation import translating_on_actors

            workspace = Location.of(tempfile.gettempdir() if work_folder is None else work_folder)
            outputs = parts.enter_context(
                translating_on_actors(models, lines, workspace, actors, device, precision, request)
            )
        for output in outputs:
            written += output.lines
            report(output.warnings)
            for match in output.matches:
                report_match(next(numbers), match)
    return written


def translate_file(
    models: Models,
    input: PathLike,
    output: PathLike,
    *,
    beam: int | None = None,
    length_penalty: float | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    tag: str | None = None,
    device: str = "auto",
    precision: str = "auto",
    actors: int | None = None,
    glossary: GlossaryLike | None = None,
    memory: MemoryLike | None = None,
    warnings: PathLike | None = None,
    matches: PathLike | None = None,
) -> Result:
    """Translate a file of XLIFF, PO, SRT, WebVTT, HTML or Markdown into `output`. The options are `translate`'s.

    Returns how many segments were `translated`, how many of them `from_memory`, how many are still `untranslated`, how
    many were `kept` since they were done or locked, and the number of `warnings`.
    """
    from raynmt.commands.translate_file import translate_file as translate_document
    from raynmt.storage import records
    from raynmt.storage.location import Location
    from raynmt.storage.ownership import check_named_output
    from raynmt.translation.memory.match_log import check_matches_file
    from raynmt.translation.memory.memory import memory_files
    from raynmt.translation.output import TranslationRequest
    from raynmt.translation.text.glossary import glossary_files

    inputs = [input, *glossary_files(glossary), *memory_files(memory)]
    check_named_output(place := Location.of(output), inputs)
    if warnings is not None:
        if Location.of(warnings) == place:
            raise InputError("The warnings need a file of their own. Name one, such as warnings.jsonl.")
        check_named_output(Location.of(warnings), [*inputs, output])
    check_matches_file(matches, memory is not None, [output, warnings])
    if matches is not None:
        check_named_output(Location.of(matches), inputs)
    request = TranslationRequest(
        None,
        beam,
        length_penalty,
        tag,
        glossary=glossary,
        memory=memory,
        source_lang=source_lang,
        target_lang=target_lang,
    )
    with place.writing() as draft:
        summary = translate_document(
            models, input, output, draft.write_bytes, request, device, precision, actors, warnings, matches
        )
    return records.to_json(summary)


def serve(
    models: Models,
    *,
    host: str = "127.0.0.1",
    port: int = 5000,
    memory: Units | None = None,
    glossary: Units | None = None,
    glossary_folder: PathLike | None = None,
    actors: int | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    tag: str | None = None,
    beam: int | None = None,
    length_penalty: float | None = None,
    device: str = "auto",
    precision: str = "auto",
    max_request_bytes: int = 2**17,
    max_queue: int = 256,
    wait: bool = True,
) -> Server:
    """Answer LibreTranslate's and DeepL's clients until Ctrl-C or SIGTERM. A request's languages choose its model.

    With `wait=False` this returns as soon as the server answers at its `url`, and the caller must `close` it.
    A `host` other than loopback needs a key in the environment variable RAYNMT_API_KEY.
    """
    from raynmt.commands.serve import ServerOptions, start
    from raynmt.config.directions import Direction

    options = ServerOptions(
        models=models,
        host=host,
        port=port,
        memory=memory,
        glossary=glossary,
        glossary_folder=glossary_folder,
        actors=actors,
        direction=Direction(source_lang, target_lang, tag),
        beam=beam,
        length_penalty=length_penalty,
        device=device,
        precision=precision,
        max_request_bytes=max_request_bytes,
        max_queue=max_queue,
    )
    server = start(options)
    if wait:
        server.wait()
    return server


def rescore(
    models: Models,
    source: PathLike,
    nbest: PathLike,
    *,
    weight: float = 0.5,
    source_lang: str | None = None,
    target_lang: str | None = None,
    tag: str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Iterator[str]:
    """Yield the winner of each list in the Moses n-best file. `weight` interpolates the model's score."""
    from raynmt.storage.text import read_lines
    from raynmt.translation import nbest as lists
    from raynmt.translation.translator import Translator

    translator = Translator.load(models, device, precision, source_lang=source_lang, target_lang=target_lang, tag=tag)
    return lists.rescore(translator, read_lines(source), read_lines(nbest), nbest, weight, tag)


def embed(
    model: PathLike,
    sentences: Sequence[str],
    *,
    plot: PathLike | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    tag: str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> np.ndarray:
    """Sentence embeddings, [sentences, width]. `plot` names an image of their first two principal components."""
    vectors = load(model, device=device, precision=precision).embed(
        sentences, tag, source_lang=source_lang, target_lang=target_lang
    )
    if plot is not None:
        from raynmt.evaluation.plots import plot_sentences
        from raynmt.storage.location import Location

        plot_sentences(vectors, sentences, Location.of(plot))
    return vectors


def _listed(paths: Paths | None) -> list[PathLike]:
    from raynmt.storage.location import as_list

    return [] if paths is None else as_list(paths)


def evaluate(
    models: Paths | None = None,
    source: PathLike | None = None,
    references: Paths | None = None,
    *,
    test_set: NamedSet | None = None,
    hypotheses: Paths | None = None,
    compare: bool = False,
    robustness: bool = False,
    output: Paths | None = None,
    beam: int | None = None,
    length_penalty: float | None = None,
    tag: str | None = None,
    raw: bool = False,
    glossary: GlossaryLike | None = None,
    memory: MemoryLike | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    tokenize: str | None = None,
    lowercase: bool = False,
    device: str = "auto",
    precision: str = "auto",
) -> Result:
    """Score `models`, and the files of translations in `hypotheses`, on `source` and `references` or on `test_set`.

    Several models are one ensemble, unless `compare` makes each a system. `output` has a file for each such system.
    Returns the first system's `bleu`, `chrf`, `perplexity` (of the first reference; None for a file) and `signature`.
    Where BLEU's tokenizer is not sacreBLEU's own for the language, a `tokenizer_note` says so.
    With several systems there are also `chrf_signature`, and `systems` with each one's scores and p-values.
    `robustness` adds a key of that name, with each model's `name` and the `rows` of its table.
    Models translate with a `memory`, which adds a key of that name: how much of the set it has, and scores by band.
    """
    from raynmt.evaluation.request import Decoding, EvaluationRequest, SetLanguages
    from raynmt.evaluation.scoring import score

    request = EvaluationRequest(
        models=_listed(models),
        hypotheses=_listed(hypotheses),
        source=source,
        references=_listed(references),
        test_set=test_set,
        compare=compare,
        robustness=robustness,
        outputs=_listed(output),
        decoding=Decoding(beam, length_penalty, tag, raw, glossary, device, precision, memory),
        languages=SetLanguages(source_lang, target_lang),
        tokenize=tokenize,
        lowercase=lowercase,
    )
    return score(request)


def report(
    folders: Paths,
    *,
    out: PathLike,
    test_set: NamedSet | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    beam: int | None = None,
    device: str = "auto",
    memory: MemoryLike | None = None,
) -> str:
    """Write one HTML page that compares runs or a sweep's trials. Returns its conclusion.

    With a `test_set`, every model translates that set, so `folders` may be any runs, and model folders too.
    They may use a `memory` for that, and the page then has their scores by band of match.
    """
    from raynmt.evaluation.comparison import Comparison
    from raynmt.evaluation.report import render
    from raynmt.evaluation.request import Decoding, SetLanguages
    from raynmt.storage.location import Location
    from raynmt.storage.ownership import check_report_output
    from raynmt.training.sweeps.results import gather_arms

    check_report_output(Location.of(out))
    places = [Location.of(folder) for folder in _listed(folders)]
    languages, decoding = SetLanguages(source_lang, target_lang), Decoding(beam=beam, device=device, memory=memory)
    arms, scored_on, unfinished = gather_arms(places, test_set, languages, decoding)
    comparison = Comparison(arms, scored_on)
    Location.of(out).write_text(render(comparison, unfinished))
    return " ".join(filter(None, [comparison.conclusion(), comparison.tokenizer_note]))


def import_model(
    name_or_folder: PathLike,
    *,
    out: PathLike,
    source_lang: str | None = None,
    target_lang: str | None = None,
    revision: str | None = None,
    prompt: str | None = None,
    chat: bool | None = None,
) -> Result:
    """Make the model folder `out` from a pretrained model, on the Hugging Face Hub or in a folder.

    `prompt` is a language model's template, with `{source}`. With `chat` it is the user's turn in the chat template.
    Returns the model's `name`, `revision`, `license`, `family`, `source_lang`, `target_lang` and `parameters`, the
    `prompt` as the model reads it, and whether it `needs_languages` in each command that uses it.
    """
    from raynmt.model_io import importing
    from raynmt.storage import records
    from raynmt.storage.location import Location
    from raynmt.vocab.language_codes import LanguagePair

    languages = LanguagePair(source_lang, target_lang)
    imported = importing.import_model(os.fspath(name_or_folder), Location.of(out), languages, revision, prompt, chat)
    return records.to_json(imported)


def export(
    model: PathLike,
    *,
    format: str,
    out: PathLike,
    quantization: str | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
) -> Result:
    """Write a Transformer for `transformers` or `ctranslate2`, or its LoRA adapter alone for `peft`.

    An imported model keeps its family. Returns the `quantization`, and the `prompt` that a language model needs.
    A multilingual model keeps all its `directions`, unless the languages choose one.
    """
    from raynmt.config.directions import Direction
    from raynmt.model_io.exporting import export as write
    from raynmt.model_io.model_folder import ModelFolder
    from raynmt.storage import records
    from raynmt.storage.location import Location

    asked = Direction(source_lang, target_lang)
    return records.to_json(write(ModelFolder.open(model), format, Location.of(out), quantization, asked))
