"""Translating a large file on the actor pool, in order. A command that is run again resumes where it stopped."""

import contextlib
import functools
import logging
from collections.abc import Iterable, Iterator

from raynmt.cluster import runtime
from raynmt.cluster.paths import check_shared
from raynmt.cluster.pool import ActorPool, check_actors
from raynmt.cluster.translation_parts import Part, PartDone, PartSettings, PartStore, PartTranslator
from raynmt.data.synthetic.store import ProgressMeter
from raynmt.model_io.model_folder import ModelFolder
from raynmt.storage.location import Location, as_list
from raynmt.storage.ownership import LOG_FILE
from raynmt.translation.output import Output, TranslationRequest
from raynmt.translation.translator import Models

log = logging.getLogger(__name__)


@contextlib.contextmanager
def translating_on_actors(
    models: Models,
    lines: Iterable[str],
    workspace: Location,
    actors: int,
    device: str,
    precision: str,
    request: TranslationRequest,
    output_name: str | None = None,
) -> Iterator[Iterator[Output]]:
    """Yield an iterator over the output, one part at a time. With 0 `actors`, the pool fills the cluster.

    The text passes through a folder inside `workspace`, which every node must see. The finished parts stay there until
    the block succeeds, so store the output inside it. The folder is named after `output_name`, or else after the text.
    """
    check_actors(actors, device)
    folders = [str(ModelFolder.open(model).folder) for model in as_list(models)]
    # A mistake in the models or the settings shows here, and not as the failure of an actor.
    checked = request.checked(request.load(models, "cpu", precision, weights=False))
    settings = PartSettings.of(folders, device, precision, checked)
    if output_name is None:
        lines = list(lines)
    store = PartStore.in_workspace(workspace, output_name or lines, settings)

    def outputs() -> Iterator[Output]:
        parts = store.stage(lines)
        if not all(part.is_finished for part in parts):
            with runtime.redirect_library_output(store.folder / LOG_FILE) as output, runtime.connected(output):
                _translate(store, parts, actors, device)
        yield from map(store.read_finished, parts)

    with store.held():
        try:
            yield outputs()
        except BaseException:
            if store.has_finished_parts():
                log.warning("The finished parts are kept in %s. The same command resumes from them.", store.folder)
            raise


def _translate(store: PartStore, parts: list[Part], actors: int, device: str) -> None:
    pending = [part.index for part in parts if not part.is_finished]
    check_shared([store.waiting_file(pending[0])])
    pool = ActorPool.for_models(store.settings.models, device, f"The device {device}", "--device cpu")

    total, before = sum(part.lines for part in parts), sum(part.lines for part in parts if part.is_finished)
    log.info("Translating %s lines%s", f"{total:,}", f", of which {before:,} are done" if before else "")
    meter = ProgressMeter(before, total)
    for done in pool.translate(functools.partial(PartTranslator, store), PartDone, pending, actors or pool.capacity):
        meter.add(done.lines)
