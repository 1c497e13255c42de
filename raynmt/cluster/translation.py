"""Translating a large file on many actors, with Ray Data, in order."""

import itertools
import uuid
from collections.abc import Generator, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa
import ray.data

from raynmt import records
from raynmt.cluster import data, gpus, runtime
from raynmt.cluster.paths import check_shared
from raynmt.corpus.parts import part_file, read_groups, write_groups
from raynmt.decoding.model_folder import ModelFolder
from raynmt.decoding.output import Output, Request
from raynmt.decoding.translator import Models, Translator
from raynmt.devices import check_device_name
from raynmt.errors import InputError
from raynmt.ownership import LOG_FILE, delete_matching
from raynmt.storage import Location, as_list

PART_LINES = 2000


@dataclass(frozen=True)
class _Task:
    models: list[str]
    device: str
    precision: str
    request: Request
    parts: Location


class _Actor:
    def __init__(self, task: _Task) -> None:
        self._task = task

    @cached_property
    def _translator(self) -> Translator:
        """Not in the constructor, whose failure Ray would report with a traceback."""
        return Translator.load(self._task.models, self._task.device, self._task.precision)

    def __call__(self, block: pa.Table) -> pa.Table:
        return data.returning_failures(self._translate)(block)

    def _translate(self, block: pa.Table) -> pa.Table:
        for index in block["index"].to_pylist():
            lines = read_groups(part_file(self._task.parts, index))["line"].to_pylist()
            output = self._task.request.run(self._translator, lines, index * PART_LINES)
            (self._task.parts / f"{index}.out").write_json(records.to_json(output))
        return block


def translate_on_actors(
    models: Models,
    lines: Iterable[str],
    workspace: Location,
    actors: int,
    device: str,
    precision: str,
    request: Request,
) -> Generator[Output, None, None]:
    """Yield the output, a part's lines at a time. 0 `actors` fills the cluster.

    The text passes through a new folder inside `workspace`, which every node must see.
    """
    if actors < 0:
        raise InputError(f"actors is {actors}. Give a number of actors, or 0 to fill the cluster.")
    folders = [ModelFolder.open(model).folder for model in as_list(models)]
    # A mistake in the models or the settings shows here, and not as the failure of an actor.
    check_device_name(device)
    if device not in ("auto", "cpu", "cuda", "cuda:0"):
        raise InputError(
            f"Ray chooses the actors' GPUs, so {device} cannot take effect. Use the device cuda. To keep to that "
            f"GPU on one machine, also set CUDA_VISIBLE_DEVICES={device.removeprefix('cuda:')}."
        )
    request = request.checked(Translator.load(models, "cpu", precision))
    parts, remaining, count = workspace / f"raynmt-{uuid.uuid4().hex}.parts", iter(lines), 0
    try:
        while part := list(itertools.islice(remaining, PART_LINES)):
            write_groups(part_file(parts, count), pa.table({"line": part}))
            count += 1
        if count:
            with runtime.redirect_library_output(parts / LOG_FILE) as output, runtime.connected(output):
                check_shared([part_file(parts, 0), *(folder / "model.json" for folder in folders)])
                _run(_Task([str(folder) for folder in folders], device, precision, request, parts), count, actors)
        for index in range(count):
            yield (parts / f"{index}.out").read_record(Output)
    finally:
        delete_matching(parts, rf"\d+\.(parquet|out)|{LOG_FILE}")


def _run(task: _Task, count: int, actors: int) -> None:
    on_gpus = gpus.uses_gpus(task.device, on_cpus="--device cpu")
    if on_gpus:
        gpus.require_some(f"The device {task.device}", on_cpus="--device cpu")
    size = min(count, actors or max(1, int(gpus.total_resources(on_gpus)["GPU" if on_gpus else "CPU"])))
    translated = data.items(range(count)).map_batches(
        _Actor,
        fn_constructor_args=(replace(task, device="cuda" if on_gpus else "cpu"),),
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=size, max_size=size),
        num_cpus=1,
        num_gpus=int(on_gpus),
        label_selector=gpus.avoiding(gpus.unusable_nodes()) if on_gpus else None,
    )
    data.collect(translated)
