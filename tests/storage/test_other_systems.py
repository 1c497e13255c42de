"""What differs on Windows and macOS, as far as Linux can imitate it."""

import errno
import ntpath
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raynmt import errors
from raynmt.cluster.paths import check_lasting
from raynmt.config.loading import parse_overrides
from raynmt.errors import InputError, shell_override, shell_quote
from raynmt.models.kernels import compiler
from raynmt.storage import atomic, location
from raynmt.storage.archives import split_archive
from raynmt.storage.location import Location
from tests.support.windows_emulation import POSIX_MODULES

WINDOWS = SimpleNamespace(platform="win32")


@pytest.mark.skipif(sys.platform != "linux", reason="it imitates Windows on Linux")
def test_a_run_trains_resumes_and_translates_under_the_rules_of_windows(tmp_path, corpus):
    script = [sys.executable, "-X", "warn_default_encoding", "-m", "tests.support.windows_emulation"]
    ended = subprocess.run([*script, str(corpus.folder), tmp_path], cwd=Path(__file__).parents[2], capture_output=True)
    assert ended.stdout == b"8 [3] True 1\n", ended.stderr.decode()


def test_no_module_needs_posix_to_be_imported():
    imports = re.compile(rf"^(import|from) ({'|'.join(POSIX_MODULES)})\b", re.MULTILINE)
    sources = Path(errors.__file__).parent.rglob("*.py")
    assert [file.name for file in sources if imports.search(file.read_text("utf-8"))] == []


@pytest.fixture
def windows_paths(monkeypatch):
    def walk(top):
        return [(top, ["step-1"], []), (ntpath.join(top, "step-1"), [], ["manifest.json"])]

    monkeypatch.setattr(location, "os", SimpleNamespace(path=ntpath, fspath=os.fspath, walk=walk))


@pytest.mark.parametrize(
    ("given", "parent"),
    [
        (r"C:\runs\first", "C:/runs"),
        ("C:\\first\\", "C:/"),
        ("file:///C:/runs/first", "C:/runs"),
        (r"\\server\share\runs\first", "//server/share/runs"),
        ("s3://bucket/first", "s3://bucket"),
    ],
)
def test_a_windows_path_has_its_name_and_its_parent(windows_paths, given, parent):
    place = Location.of(given)
    assert (place.name, place.parent.path) == ("first", parent)
    assert place.parent / "first" == place == Location.of(str(place))


def test_what_is_matched_against_windows_paths_is_found(windows_paths, monkeypatch):
    folder = Location.of(r"C:\runs\checkpoints")
    assert folder.files_below() == [folder / "step-1" / "manifest.json"]
    monkeypatch.setattr(Location, "is_folder", lambda place: False)
    assert split_archive(r"C:\data\corpus.zip\train.en") == (Location("C:/data/corpus.zip"), "train.en")
    with pytest.raises(InputError, match="vanish with it"):
        check_lasting(Location.of(r"C:\Temp\ray\runtime_resources\working_dir_files\job\run"))


def test_on_windows_a_file_is_replaced_once_its_reader_has_closed_it(tmp_path, monkeypatch):
    refusals, replace = [], Path.replace

    def replace_unless_open(partial, file):
        if refusals:
            raise refusals.pop()
        replace(partial, file)

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    file = Location.of(tmp_path / "metrics.jsonl")
    for platform in ("linux", "win32"):
        monkeypatch.setattr(atomic, "sys", SimpleNamespace(platform=platform))
        refusals[:] = [PermissionError(errno.EACCES, "Access is denied")] * 2
        try:
            file.write_text(platform)
        except PermissionError:
            assert (platform, len(refusals)) == ("linux", 1)
    assert file.read_bytes() == b"win32"


def as_windows_reads(argument):
    """One argument, by the rules of Microsoft's C runtime: an odd run of backslashes makes a quote plain text."""
    return re.sub(r'(\\*)"', lambda match: "\\" * (len(match[1]) // 2) + '"' * (len(match[1]) % 2), argument)


@given(st.text(st.sampled_from(list("a é,'\"\\\t&|<[{:#")), max_size=6))
def test_advice_on_windows_reads_back_as_it_was_meant(text):
    value = {"file": text, "columns": [1, None]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(errors, "sys", WINDOWS)
        argument, path = shell_override("data.train", value), shell_quote(text)
    assert parse_overrides([as_windows_reads(argument)]) == {"data.train": value}
    assert as_windows_reads(path) == text
    if not set(text) & set('"\t'):
        assert re.fullmatch('"[^"]*"', argument)  # Only this form means the same to cmd and to PowerShell.


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_no_second_openmp_runtime_is_loaded_beside_torchs(monkeypatch, platform):
    monkeypatch.setattr(compiler, "sys", SimpleNamespace(platform=platform))
    assert compiler.load.__wrapped__("softmax", torch.float32) is None
