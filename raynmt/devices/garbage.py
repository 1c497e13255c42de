"""Python's garbage collector, in a process that imports libraries of a million objects."""

import atexit
import gc

_YOUNG_COLLECTIONS_PER_FULL = 100  # Python's default is 10.


def collect_less_often() -> None:
    """For a process of raynmt's own. Walking all those objects takes a tenth of the imports, and a second at exit.

    Short-lived garbage is collected as often as before.
    """
    gc.set_threshold(*gc.get_threshold()[:2], _YOUNG_COLLECTIONS_PER_FULL)
    atexit.register(gc.freeze)
