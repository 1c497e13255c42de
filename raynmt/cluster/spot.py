"""Watching for EC2's notice that a spot instance is about to be taken away. Nothing in Ray does.

The notice comes two minutes ahead. It is turned into a drain of the node: Ray then places nothing more there, and the
supervisor saves a checkpoint and resumes on other nodes.
"""

import contextlib
import http.client
import logging
import os
import threading
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator

log = logging.getLogger(__name__)
ADDRESS_VARIABLE = "RAYNMT_SPOT_METADATA_URL"
"""The instance metadata service. It has no default: only a node whose cluster file sets it polls the service."""
NOTICE_SECONDS = 120
POLL_SECONDS = 5.0  # As AWS advises.
_TIMEOUT_SECONDS = 2
_QUIET_FAILURES = 2  # The service throttles now and then.


def has_notice(address: str) -> bool:
    """Ask by IMDSv2: first for a session's token, and then for the instance's next action, which is 404 if none."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # A proxy would answer for its own instance.

    def ask(method: str, path: str, headers: dict[str, str]) -> bytes:
        request = urllib.request.Request(f"{address.rstrip('/')}/latest/{path}", headers=headers, method=method)
        with opener.open(request, timeout=_TIMEOUT_SECONDS) as reply:
            return bytes(reply.read())

    token = ask("PUT", "api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"}).decode()
    try:
        ask("GET", "meta-data/spot/instance-action", {"X-aws-ec2-metadata-token": token})
    except urllib.error.HTTPError as error:
        if error.code == http.HTTPStatus.NOT_FOUND:
            return False
        raise
    return True


def _poll(address: str, on_notice: Callable[[], bool], ended: threading.Event) -> None:
    failures = 0
    while not ended.is_set():
        try:
            is_noticed, failures = has_notice(address), 0
        except (OSError, ValueError, http.client.HTTPException) as error:
            is_noticed, failures = False, failures + 1
            if failures == _QUIET_FAILURES + 1:
                log.warning(
                    "Cannot ask for spot notices: %s. A lost node will cost the steps since the last checkpoint. "
                    "Check %s in the cluster file.",
                    error,
                    ADDRESS_VARIABLE,
                )
        if is_noticed and on_notice():
            return
        ended.wait(POLL_SECONDS)


@contextlib.contextmanager
def watching(on_notice: Callable[[], bool]) -> Iterator[None]:
    """While the block runs, call `on_notice` once this node has a notice, and again until it returns True."""
    ended = threading.Event()
    if address := os.environ.get(ADDRESS_VARIABLE):
        threading.Thread(target=_poll, args=(address, on_notice, ended), daemon=True).start()
    try:
        yield
    finally:
        ended.set()
