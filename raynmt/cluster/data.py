"""Ray Data as the executor of corpus tasks, and as the reader of the curriculum's windows."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data

from raynmt.corpus import prepared
from raynmt.curriculum.windows import Selection
from raynmt.storage import Location

_GROUPS_PER_TASK = 1024


def items(indices: Sequence[int]) -> Any:
    """A dataset with a block for each index. `read_parquet` would start actors, and `from_arrow` wait for a CPU."""
    dataset = ray.data.from_items([{"index": index} for index in indices], override_num_blocks=len(indices))
    dataset.context.enable_progress_bars = False
    dataset.context.execution_options.preserve_order = True
    return dataset


def map_tasks(task: Callable[[int], None], indices: Sequence[int]) -> None:
    """The `corpus.parts.Mapper` on Ray Data."""

    def run(block: pa.Table) -> pa.Table:
        for index in block["index"].to_pylist():
            task(index)
        return block

    # A head that offers no CPUs, with no workers yet, does the work itself. Ray Data would wait without a word.
    alone = {} if ray.cluster_resources().get("CPU") else {"num_cpus": 0, "compute": ray.data.TaskPoolStrategy(size=2)}
    items(indices).map_batches(run, batch_size=None, batch_format="pyarrow", **alone).materialize()


@functools.cache
def _stay_alive() -> Any:
    """Ray ends an idle worker within a second unless it owns an object, and a new one takes seconds to start."""
    return ray.put(None)


def read_window(folder: Location, selection: Selection) -> pa.Table:
    """The `training.stream.Reader` on Ray Data. Its tasks reserve no CPU, since the trainers may hold them all."""
    tasks = min(len(selection), 1 + sum(len(groups) for _, groups in selection) // _GROUPS_PER_TASK)
    shares = [[selection[index] for index in share] for share in np.array_split(range(len(selection)), tasks)]

    def read(block: pa.Table) -> pa.Table:
        _stay_alive()
        return pa.concat_tables(prepared.read_window(folder, shares[index]) for index in block["index"].to_pylist())

    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    pool = ray.data.TaskPoolStrategy(size=min(tasks, 4))
    dataset = items(range(tasks)).map_batches(
        read, batch_size=None, batch_format="pyarrow", num_cpus=0, compute=pool, label_selector=here
    )
    return pa.concat_tables(dataset.iter_batches(batch_size=None, batch_format="pyarrow"))
