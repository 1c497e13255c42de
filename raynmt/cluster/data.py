"""Ray Data as the executor of corpus tasks, and as the reader of the curriculum's windows."""

import functools
import pickle
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import ray.data

from raynmt.data import corpus
from raynmt.data.curriculum.windows import RowGroups
from raynmt.errors import RaynmtError
from raynmt.storage.location import Location

_GROUPS_PER_TASK = 1024
_MAX_CONCURRENT_READS = 4
_FAILURE_COLUMN = "raynmt_failure"

BlockTask = Callable[[pa.Table], pa.Table]


def items(indices: Sequence[int]) -> ray.data.Dataset:
    """A dataset with one block for each index, for tasks that read their own files.

    `ray.data.read_parquet` would start actors each time, and `from_arrow` would wait for a free CPU.
    """
    dataset = ray.data.from_items([{"index": index} for index in indices], override_num_blocks=len(indices))
    dataset.context.enable_progress_bars = False
    dataset.context.execution_options.preserve_order = True
    return dataset


def returning_failures(task: BlockTask) -> BlockTask:
    """Make a task return the errors that have a message for the user, so that `stream` can raise them in the driver.

    If the task raised one, Ray Data would replace it with an exception of its own, whose text is a traceback.
    """

    @functools.wraps(task)
    def run(block: pa.Table) -> pa.Table:
        try:
            return task(block)
        except (RaynmtError, OSError) as error:
            return pa.table({_FAILURE_COLUMN: [pickle.dumps(error)]})

    return run


def stream(dataset: ray.data.Dataset) -> Iterator[pa.Table]:
    """Run the dataset and yield its blocks in order. The first failure is raised, and ends the run."""
    for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
        if _FAILURE_COLUMN in block.column_names:
            raise pickle.loads(block[_FAILURE_COLUMN][0].as_py())
        yield block


def collect(dataset: ray.data.Dataset) -> list[pa.Table]:
    return list(stream(dataset))


def map_tasks(task: Callable[[int], None], indices: Sequence[int]) -> None:
    """Call `task(index)` for each index, in parallel on Ray Data. This is a `data.parts.Mapper`."""

    def run(block: pa.Table) -> pa.Table:
        for index in block["index"].to_pylist():
            task(index)
        return block

    options = {}
    if not ray.cluster_resources().get("CPU"):
        # A head that offers no CPUs and has no workers yet does the work itself. Ray Data would wait silently.
        options = {"num_cpus": 0, "compute": ray.data.TaskPoolStrategy(size=2)}
    collect(items(indices).map_batches(returning_failures(run), batch_size=None, batch_format="pyarrow", **options))


@functools.cache
def _keep_worker_alive() -> ray.ObjectRef:
    """Ray ends an idle worker within a second unless it owns an object, and a new one takes seconds to start."""
    return ray.put(None)


def _on_this_node(read: BlockTask, tasks: int) -> list[pa.Table]:
    """Run `read` in so many `tasks` on this node. They reserve no CPU, since the training actors may hold them all."""

    def run(block: pa.Table) -> pa.Table:
        _keep_worker_alive()
        return read(block)

    dataset = items(range(tasks)).map_batches(
        returning_failures(run),
        batch_size=None,
        batch_format="pyarrow",
        num_cpus=0,
        compute=ray.data.TaskPoolStrategy(size=min(tasks, _MAX_CONCURRENT_READS)),
        label_selector={"ray.io/node-id": ray.get_runtime_context().get_node_id()},
    )
    return collect(dataset)


def start_reader() -> None:
    """Warm Ray Data up. Its first execution starts its actors and a worker, which takes seconds."""
    _on_this_node(lambda block: block, tasks=1)


def read_window(folder: Location, selection: RowGroups) -> pa.Table:
    """Read the selected row groups of a ranking, in order, on Ray Data. This is a `curriculum.stream.Reader`."""
    row_groups = sum(len(groups) for _, groups in selection)
    tasks = min(len(selection), 1 + row_groups // _GROUPS_PER_TASK)
    chunks = [[selection[index] for index in chunk] for chunk in np.array_split(range(len(selection)), tasks)]

    def read(block: pa.Table) -> pa.Table:
        return pa.concat_tables(corpus.read_window(folder, chunks[index]) for index in block["index"].to_pylist())

    return pa.concat_tables(_on_this_node(read, tasks))


class WindowReader:
    """Reads the first window in this process and the others on Ray Data, whose start so overlaps with training."""

    def __init__(self) -> None:
        self._read: Callable[[Location, RowGroups], pa.Table] = corpus.read_window

    def __call__(self, folder: Location, selection: RowGroups) -> pa.Table:
        read, self._read = self._read, read_window
        return read(folder, selection)
