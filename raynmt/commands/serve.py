"""`raynmt serve` from start to end."""

from __future__ import annotations

import contextlib
import logging
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import platformdirs

from raynmt.cluster.signals import stopping_gracefully
from raynmt.config.directions import Direction
from raynmt.errors import InputError, RaynmtError
from raynmt.serving import server
from raynmt.serving.access import KEY_VARIABLE, Access
from raynmt.storage.location import Location, PathLike, as_list

if TYPE_CHECKING:
    from raynmt.serving.jobs import Backend
    from raynmt.serving.resources import Units
    from raynmt.serving.routing import Router
    from raynmt.serving.worker import WorkerSettings
    from raynmt.translation.translator import Models

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServerOptions:
    """The options of `raynmt.serve`. `direction` has its two languages and its tag."""

    models: Models
    host: str
    port: int
    memory: Units | None
    glossary: Units | None
    glossary_folder: PathLike | None
    actors: int | None
    direction: Direction
    beam: int | None
    length_penalty: float | None
    device: str
    precision: str
    max_request_bytes: int
    max_queue: int

    def __post_init__(self) -> None:
        for name in ("max_request_bytes", "max_queue", "beam"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InputError(f"{name} is {value}. Give 1 or more.")


class Server:
    """A running server, which clients reach at `url`. Get one from `raynmt.serve`. A `with` block closes it."""

    def __init__(self, url: str, thread: threading.Thread, parts: contextlib.ExitStack) -> None:
        self.url, self._thread, self._parts = url, thread, parts

    def wait(self) -> None:
        """Serve until Ctrl-C or SIGTERM, and then close."""
        stop = threading.Event()
        with stopping_gracefully(stop.set), self:
            while not stop.is_set():
                self._thread.join(0.2)
                if not self._thread.is_alive():
                    raise RaynmtError("The HTTP server has ended by itself.")
            log.info("Stopping, once the accepted requests are answered")

    def close(self) -> None:
        """Finish the requests that have been accepted, and free the port and the models."""
        self._parts.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _worker_settings(options: ServerOptions, router: Router) -> WorkerSettings:
    from raynmt.serving import resources
    from raynmt.serving.worker import WorkerSettings

    memory, glossary = options.memory, options.glossary
    return WorkerSettings(
        router.routes,
        options.device,
        options.precision,
        options.beam,
        options.length_penalty,
        terms={} if glossary is None else resources.read_glossary(glossary, router.routes),
        memory=None if memory is None else resources.from_any_folder(memory),
        memory_routes=[] if memory is None else resources.covered_routes(memory, router.routes, "memory"),
    )


def _backend(settings: WorkerSettings, actors: int | None, port: int) -> contextlib.AbstractContextManager[Backend]:
    from raynmt.serving.batching import Batcher
    from raynmt.serving.worker import Worker

    if actors is not None:
        from raynmt.cluster.serving import replicas

        return replicas(settings, actors, port)
    worker = Worker(settings)
    worker.warm_up()
    return contextlib.closing(Batcher(worker.translate))


def start(options: ServerOptions) -> Server:
    with contextlib.ExitStack() as parts:
        access = Access.from_environment(options.host)
        listener = parts.enter_context(server.listen(options.host, options.port, access))
        # These import torch, for which a mistake in the address need not wait.
        from raynmt.model_io.model_folder import ModelFolder
        from raynmt.serving.app import build_app
        from raynmt.serving.endpoints import Context
        from raynmt.serving.glossaries import GlossaryStore
        from raynmt.serving.routing import Router
        from raynmt.serving.service import Service

        folders = [ModelFolder.open(model) for model in as_list(options.models)]
        # The server's own memory and glossary are read for each route as it starts, and must not be skipped for any.
        router = Router.of_models(folders, options.direction, options.memory is None and options.glossary is None)
        folder = options.glossary_folder or platformdirs.user_data_path("raynmt") / "glossaries" / str(options.port)
        glossaries, url = GlossaryStore(Location.of(folder)), server.url_of(listener)
        port = listener.getsockname()[1]
        backend = parts.enter_context(_backend(_worker_settings(options, router), options.actors, port))
        service = Service(router, backend, glossaries, options.max_queue)
        app = build_app(Context(service, access, options.max_request_bytes))
        thread = parts.enter_context(server.answering(app, listener))
        log.info("Serving %s at %s", router.describe(), url)
        if access.needs_key:
            log.info("Clients that reach %s need the key in %s", options.host, KEY_VARIABLE)
        return Server(url, thread, parts.pop_all())
