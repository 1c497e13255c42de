"""The socket, and uvicorn on a thread of its own."""

import contextlib
import errno
import socket
import threading
from collections.abc import Iterator
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from raynmt.errors import InputError, RaynmtError
from raynmt.serving.access import KEY_VARIABLE, Access, is_loopback

SHUTDOWN_SECONDS = 30  # For the requests that have been accepted.
_MAX_HEADER_BYTES = 2**18  # With the query string.


class _UnloggedProtocol(H11Protocol):
    """HTTP without an access log, in which a query string would show a text and a key.

    uvicorn's own switch only removes that logger's handlers, which the calling program may add again.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.access_log = False


def listen(host: str, port: int, access: Access) -> socket.socket:
    """Take the port now, so that a mistake shows before the models are loaded. Early clients wait for them."""
    if not 0 <= port <= 65535:
        raise InputError(f"The port is {port}. Give one from 1 to 65535, or 0 for any that is free.")
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError) as error:
        raise InputError(
            f"The host {host!r} is not known. Give an address of this machine, as in 127.0.0.1."
        ) from error
    family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    if not is_loopback(str(address[0])) and not access.needs_key:
        raise InputError(
            f"Other machines could reach {host}, so the server needs a key. Put a long random one in the environment "
            f"variable {KEY_VARIABLE}, or leave out --host."
        )
    try:
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        causes = {
            errno.EADDRINUSE: f"Port {port} is in use on {host}. End the program that has it, or give another --port.",
            errno.EADDRNOTAVAIL: f"{host} is not an address of this machine. Give one that is, or 0.0.0.0 for all.",
            errno.EACCES: f"This user may not listen on port {port}. Give a --port from 1024.",
        }
        raise InputError(causes.get(error.errno or 0, f"Cannot listen on {host}: {error.strerror}")) from error
    # Connections inherit this. Without it, an answer's body waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    """The address at which a client on this machine reaches the server."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextlib.contextmanager
def answering(app: ASGIApp, listener: socket.socket) -> Iterator[threading.Thread]:
    """Answer requests during the block. At its end, take no new ones, and finish those that have been accepted."""
    config = uvicorn.Config(
        app,
        loop="asyncio",
        http=_UnloggedProtocol,
        h11_max_incomplete_event_size=_MAX_HEADER_BYTES,
        lifespan="off",
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        ws="none",  # Their handshakes would be logged with the query string.
        log_config=None,
        server_header=False,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
    thread.start()
    try:
        while not server.started:
            thread.join(0.01)
            if not thread.is_alive():
                raise RaynmtError("The HTTP server did not start.")
        yield thread
    finally:
        server.should_exit = True
        thread.join()
