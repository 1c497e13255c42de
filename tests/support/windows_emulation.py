"""Trains, resumes and translates under those rules of Windows that Linux can imitate. Run it as a script.

Libraries keep the POSIX modules, since their builds for Windows do without those by themselves.
"""

import builtins
import errno
import os
import sys
import time
import warnings
from pathlib import Path

import psutil

POSIX_MODULES = ("fcntl", "grp", "pty", "pwd", "resource", "termios")
POSIX_FUNCTIONS = ("chown", "getpgid", "getuid", "killpg", "mkfifo", "nice", "setsid", "statvfs")
TICK = 1 / 64  # Of `time.monotonic`, before Python 3.13.


def _refuse_posix_imports():
    original = builtins.__import__

    def checked(name, importer=None, *arguments, **options):
        if name in POSIX_MODULES and (importer or {}).get("__name__", "").startswith("raynmt"):
            raise ModuleNotFoundError(f"No module named {name!r}")
        return original(name, importer, *arguments, **options)

    builtins.__import__ = checked


def _refuse_changes_to_open_files(event, arguments):
    if event in ("os.rename", "os.remove"):
        changed = {os.path.abspath(path) for path in arguments[: 2 if event == "os.rename" else 1]}
        opened = {os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()}
        mapped = Path("/proc/self/maps").read_bytes()
        if changed & opened or any(f"{path}\n".encode() in mapped for path in changed):
            raise PermissionError(errno.EACCES, "The file is in use", *changed)


class _WindowsSys:
    platform = "win32"

    def __getattr__(self, name):
        return getattr(sys, name)


def main(corpus, folder):
    _refuse_posix_imports()
    import raynmt.translation.output
    from tests.support import runs

    for name, module in list(sys.modules.items()):
        if name.startswith("raynmt.") and hasattr(module, "sys"):
            module.sys = _WindowsSys()
    for name in POSIX_FUNCTIONS:
        delattr(os, name)
    exact_clock, memory_info = time.monotonic, psutil.Process.memory_info
    time.monotonic = lambda: exact_clock() // TICK * TICK
    psutil.Process.memory_info = lambda process: type("Memory", (), {"peak_wset": memory_info(process).rss})
    warnings.filterwarnings("error", category=EncodingWarning, module="raynmt")
    sys.addaudithook(_refuse_changes_to_open_files)

    keys = {"data.prepared": corpus, "train.precision": "float32", "train.max_steps": 8}
    runs.train(folder, keys, pause_at=3)
    summary = runs.train(folder, keys)[1]
    translations = raynmt.translate(folder, ["Un été."], warnings=f"{folder}/warnings")
    print(summary["steps"], summary["resumed_from"], summary["actors"][0]["peak_mib"] > 0, len(translations))


if __name__ == "__main__":
    main(*sys.argv[1:])
