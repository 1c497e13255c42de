"""An error in a Ray Data task reaches the caller as itself, and not inside Ray's traceback."""

import errno
import os

import pyarrow as pa
import pytest

from raynmt.cluster import data
from raynmt.data import parts
from raynmt.errors import DamagedFile, InputError
from raynmt.storage.location import Location

pytestmark = pytest.mark.shared_ray


def test_a_tasks_input_error_is_raised_as_it_was():
    def task(index):
        if index:
            raise InputError(f"Part {index} is wrong.")

    with pytest.raises(InputError) as caught:
        data.map_tasks(task, [0, 1, 2])
    assert (type(caught.value), str(caught.value)) == (InputError, "Part 1 is wrong.")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no device here acts as a full disk")
def test_a_full_disk_keeps_its_number_and_path():
    with pytest.raises(OSError) as caught:
        data.map_tasks(lambda _: Location.of("/dev/full").write_text("text"), [0])
    assert (type(caught.value), caught.value.errno, caught.value.filename) == (OSError, errno.ENOSPC, "/dev/full")


def test_a_window_is_read_in_order_or_names_its_damaged_shard(tmp_path, monkeypatch):
    monkeypatch.setattr(data, "_GROUPS_PER_TASK", 1)  # A task for each shard, so that rows and a failure meet.
    folder, selection = Location.of(tmp_path), [(0, [0]), (1, [0])]
    for shard in range(2):
        parts.write_groups(parts.part_file(folder, shard), pa.table({"shard": [shard]}))
    assert data.read_window(folder, selection)["shard"].to_pylist() == [0, 1]

    damaged = parts.part_file(folder, 1)
    damaged.write_bytes(b"not Parquet")
    with pytest.raises(DamagedFile) as caught:
        data.read_window(folder, selection)
    assert type(caught.value) is DamagedFile
    assert str(caught.value).startswith(f"{damaged} is damaged")


def test_a_run_reads_its_first_window_itself_and_the_others_on_ray_data(tmp_path, monkeypatch):
    folder, read, on_ray_data = Location.of(tmp_path), data.WindowReader(), []
    for shard in range(3):
        parts.write_groups(parts.part_file(folder, shard), pa.table({"shard": [shard]}))
    collect = data.collect
    monkeypatch.setattr(data, "collect", lambda dataset: on_ray_data.extend(blocks := collect(dataset)) or blocks)
    assert [read(folder, [(shard, [0])])["shard"].to_pylist() for shard in range(3)] == [[0], [1], [2]]
    assert pa.concat_tables(on_ray_data)["shard"].to_pylist() == [1, 2]
