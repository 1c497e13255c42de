"""Translating a large file on many actors, with Ray Data, in order."""

import itertools
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
import ray.data

from raynmt.cluster import data, runtime
from raynmt.cluster.paths import check_lasting, check_shared
from raynmt.corpus.parts import part_file, read_groups, write_groups
from raynmt.decoding.model_folder import ModelFolder
from raynmt.decoding.translator import Translator
from raynmt.storage import Location

PART_LINES = 2000

Render = Callable[[Translator, list[str], int], Iterator[str]]
"""The output lines for some input lines, given the number of the first."""


@dataclass(frozen=True)
class _Task:
    models: list[str]
    device: str
    precision: str
    render: Render
    parts: Location


class _Actor:
    def __init__(self, task: _Task) -> None:
        self._task, self._translator = task, Translator.load(task.models, task.device, task.precision)

    def __call__(self, block: pa.Table) -> pa.Table:
        for index in block["index"].to_pylist():
            lines = read_groups(part_file(self._task.parts, index))["line"].to_pylist()
            output = self._task.render(self._translator, lines, index * PART_LINES)
            (self._task.parts / f"{index}.out").write_text("".join(f"{line}\n" for line in output))
        return block


def translate_on_actors(
    models: list[str], lines: Iterable[str], output: Location, actors: int, device: str, precision: str, render: Render
) -> None:
    """The text passes in parts through a folder beside `output`. 0 `actors` fills the cluster."""
    check_lasting(output)
    folders = [ModelFolder.open(model).folder for model in models]
    parts, remaining, count = output.parent / f"{output.name}.{uuid.uuid4().hex[:8]}.parts", iter(lines), 0
    try:
        while part := list(itertools.islice(remaining, PART_LINES)):
            write_groups(part_file(parts, count), pa.table({"line": part}))
            count += 1
        if count:
            with runtime.chatter_to(output.parent / f"{output.name}.log") as log, runtime.connected(log):
                check_shared([part_file(parts, 0), *(folder / "model.json" for folder in folders)])
                _run(_Task([str(folder) for folder in folders], device, precision, render, parts), count, actors)
        with output.writing() as path, path.open("wb") as stream:
            for index in range(count):
                stream.write((parts / f"{index}.out").read_bytes())
    finally:
        parts.delete()


def _run(task: _Task, count: int, actors: int) -> None:
    resources = ray.cluster_resources()
    on_gpus = task.device.startswith("cuda") or (task.device == "auto" and "GPU" in resources)
    size = min(count, actors or max(1, int(resources.get("GPU" if on_gpus else "CPU", 0))))
    data.items(range(count)).map_batches(
        _Actor,
        fn_constructor_args=(task,),
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=size, max_size=size),
        num_cpus=1,
        num_gpus=int(on_gpus),
    ).materialize()
