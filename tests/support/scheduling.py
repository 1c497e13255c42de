"""A pytest plugin that orders the tests, groups them for xdist's `--dist loadgroup`, and runs the shared Ray.

A file's tests stay together, so that its fixtures are built in one worker only. Tests on Ray come first, and large
groups before small ones, so that neither worker is left with a long task at the end.
"""

import collections
import contextlib
import gc

import pytest

_shared_ray = contextlib.ExitStack()


def _uses_shared_ray(item):
    return item is not None and item.get_closest_marker("shared_ray") is not None


def _group(item):
    """The name of the tests that one worker runs in a row."""
    if marker := item.get_closest_marker("xdist_group"):
        return marker.args[0]
    if _uses_shared_ray(item):
        return "shared_ray"
    file = item.nodeid.partition("::")[0]
    return f"{file}-on-ray" if item.get_closest_marker("ray") else file


@pytest.hookimpl(tryfirst=True)  # `-m` reads the markers in this same hook.
def pytest_collection_modifyitems(items):
    for item in items:
        if _uses_shared_ray(item) or item.get_closest_marker("cluster"):
            item.add_marker(pytest.mark.ray)
        item.add_marker(pytest.mark.xdist_group(_group(item)))
    sizes = collections.Counter(map(_group, items))
    items.sort(key=lambda item: (not item.get_closest_marker("ray"), -sizes[_group(item)], _group(item)))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make millions of objects that live to the end. Spare the garbage collector from visiting them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_runtest_setup(item):
    if _uses_shared_ray(item):
        import ray

        from raynmt.cluster import runtime

        if not ray.is_initialized():
            _shared_ray.enter_context(runtime.private_ray())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(nextitem):
    """A session's fixture would keep Ray up to the end, and later tests' commands would join it."""
    try:
        return (yield)
    finally:
        if not _uses_shared_ray(nextitem):
            _shared_ray.close()
