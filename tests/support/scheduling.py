"""A pytest plugin that orders the tests, groups them for xdist's `--dist loadgroup`, and runs the shared Ray.

Tests that start Ray are the slowest, so they come first and no worker is left with one at the end. All other tests
stay together by file, so that a file's fixtures are built in one worker only.
"""

import collections
import contextlib
import gc

import pytest

_shared_ray = contextlib.ExitStack()


def _group(item):
    """None for a test that any worker may run by itself."""
    marker = item.get_closest_marker("xdist_group")
    return marker and marker.args[0]


def _uses_shared_ray(item):
    return item is not None and item.get_closest_marker("shared_ray") is not None


@pytest.hookimpl(tryfirst=True)  # `-m` and xdist read the markers in this same hook.
def pytest_collection_modifyitems(items):
    for item in items:
        if _uses_shared_ray(item) or item.get_closest_marker("cluster"):
            item.add_marker(pytest.mark.ray)
        if _uses_shared_ray(item):
            item.add_marker(pytest.mark.xdist_group("shared_ray"))
        elif not item.get_closest_marker("ray"):
            item.add_marker(pytest.mark.xdist_group(item.nodeid.partition("::")[0]))
    sizes = collections.Counter(filter(None, map(_group, items)))
    items.sort(key=lambda item: (not item.get_closest_marker("ray"), -sizes[_group(item)], _group(item) or ""))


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
