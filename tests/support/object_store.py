"""An object store in memory that has no folders of its own, as on Google Cloud Storage."""

import time

import pyarrow as pa
from pyarrow import fs

from raynmt.storage import location


class _Upload:
    def __init__(self, store, path):
        self._store, self._path, self._content, self.closed = store, path, b"", False

    def write(self, data):
        self._content += bytes(data)

    def close(self):
        time.sleep(self._store.latency)
        self._store.objects[self._path], self.closed = self._content, True


class ObjectStore(fs.FileSystemHandler):
    """A folder exists for as long as an object lies below it."""

    def __init__(self, latency=0.0):
        self.objects, self.latency = {}, latency

    def get_type_name(self):
        return "objects"

    def normalize_path(self, path):
        return path

    def _info(self, path):
        if (content := self.objects.get(path)) is not None:
            return fs.FileInfo(path, fs.FileType.File, size=len(content), mtime_ns=1)
        is_folder = any(name.startswith(f"{path}/") for name in list(self.objects))
        return fs.FileInfo(path, fs.FileType.Directory if is_folder else fs.FileType.NotFound)

    def get_file_info(self, paths):
        return [self._info(path) for path in paths]

    def get_file_info_selector(self, selector):
        base = f"{selector.base_dir}/"
        below = [name.removeprefix(base) for name in list(self.objects) if name.startswith(base)]
        return [self._info(base + name) for name in {n if selector.recursive else n.split("/")[0] for n in below}]

    def open_input_file(self, path):
        if (content := self.objects.get(path)) is None:
            raise FileNotFoundError(path)
        return pa.BufferReader(content)

    open_input_stream = open_input_file

    def open_output_stream(self, path, metadata):
        return pa.PythonFile(_Upload(self, path), "w")

    def delete_file(self, path):
        if self.objects.pop(path, None) is None:
            raise FileNotFoundError(path)

    def delete_dir(self, path):
        """Google's store deletes what is below, and then fails to find the folder's marker."""
        for name in [name for name in self.objects if name.startswith(f"{path}/")]:
            del self.objects[name]
        raise FileNotFoundError(path)

    def create_dir(self, path, recursive):
        pass

    def _unsupported(self, *arguments, **options):
        raise NotImplementedError

    copy_file = move = open_append_stream = delete_dir_contents = delete_root_dir_contents = _unsupported


def mount(monkeypatch, latency=0.0):
    """Make every URI lead to a new store, which is returned."""
    store = ObjectStore(latency)
    filesystem = fs.PyFileSystem(store)
    monkeypatch.setattr(location, "_filesystem", lambda root, query: (filesystem, "bucket"))
    return store
