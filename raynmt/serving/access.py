"""Who may use the server: whoever has its key, or, if it has none, the programs on this machine."""

import hashlib
import hmac
import ipaddress
import os
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from raynmt.serving.jobs import Refusal

KEY_VARIABLE = "RAYNMT_API_KEY"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _digest(key: str) -> bytes:
    """Digests have one length, so the time that a comparison takes does not tell the key's."""
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


class Access:
    """`host` is the name that the server was told to listen on."""

    def __init__(self, key: str | None, host: str) -> None:
        self._digest, self._host = _digest(key) if key else None, host.lower()

    @classmethod
    def from_environment(cls, host: str) -> "Access":
        return cls(os.environ.get(KEY_VARIABLE, "").strip(), host)

    @property
    def needs_key(self) -> bool:
        return self._digest is not None

    def check_key(self, key: object) -> None:
        if self._digest is None:
            return
        if not isinstance(key, str) or not hmac.compare_digest(_digest(key), self._digest):
            raise Refusal(403, "The API key is wrong." if key else "This server needs an API key.")

    def check_host(self, headers: Headers) -> None:
        """A web page can point its own name at 127.0.0.1, and then read the answers as its own (DNS rebinding)."""
        name = _host_name(headers.get("host", "localhost"))
        if not (self.needs_key or is_loopback(name) or name == self._host):
            raise Refusal(403, f"Without a key, this server answers only as localhost. Set {KEY_VARIABLE} for it.")

    def check_origin(self, headers: Headers) -> None:
        """A web page can make its visitor's browser send a form, or load an image, from any address."""
        own_origin = f"http://{headers.get('host')}"
        is_foreign = headers.get("origin", own_origin) != own_origin
        is_foreign |= headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if is_foreign and not self.needs_key:
            raise Refusal(403, f"Without a key, this server answers no other site's page. Set {KEY_VARIABLE} for it.")
