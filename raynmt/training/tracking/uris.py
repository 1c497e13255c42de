"""Tracking URIs: where the store is, and how to name it without its credentials."""

import contextlib
import os
import re
import sqlite3
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from raynmt.errors import InputError
from raynmt.storage.location import Location

_SQLITE = "sqlite:///"
_NAMED_QUERY = re.compile(r"\?[\w.-]+=")
_HOST_AND_PATH = re.compile(r"([^:/]*|\[.*\])(:\d+)?(/.*)?")
_PUBLIC_PARAMETERS = ("charset", "connect_timeout", "dbname", "driver", "host", "port", "sslmode", "timeout")
_SHORT_SECRET = 6  # Shorter ones are masked only as whole words, or a user named `ml` would garble the log.


@dataclass(frozen=True)
class _Parts:
    public: str
    user_info: str = ""
    query: str = ""


def _split(uri: str) -> _Parts:
    """Unlike urllib, this allows for the `/`, `?`, `#` and `@` that people leave unescaped in passwords."""
    if uri.startswith(("sqlite:", "file:", "/", ".")):
        return _Parts(uri)
    scheme = uri[: uri.index("://") + 3] if "://" in uri else ""
    rest = uri.removeprefix(scheme)
    # The user info ends at the last `@`, unless that is in the query, as in `host/db?user=ada@corp`.
    before_query = _NAMED_QUERY.split(rest, maxsplit=1)[0]
    has_address = "@" in before_query or _HOST_AND_PATH.fullmatch(before_query)
    user_info, at, _ = (before_query if has_address else rest).rpartition("@")
    address, *query = re.split(r"[?#]", rest.removeprefix(user_info + at), maxsplit=1)
    return _Parts(scheme + address, user_info, "".join(query))


def redact(uri: str) -> str:
    """The URI without user info and query, which is safe to print and store."""
    return _split(uri).public


def basic_credentials(uri: str) -> tuple[str, str] | None:
    """The user and password in a tracking server's URI, if it has both."""
    user, _, password = _split(uri).user_info.partition(":")
    if uri.startswith(("http://", "https://")) and user and password:
        return unquote(user), unquote(password)
    return None


def mask_secrets(text: str, uri: str) -> str:
    """`text` with `***` for each credential in `uri`, however a library has quoted or split it."""
    parts = _split(uri)
    secrets = [parts.user_info, *parts.user_info.split(":", 1), *re.split(r"[:/?#@]", parts.user_info)]
    for parameter in parts.query.split("&"):
        name, equals, value = parameter.partition("=")
        if name.lower() not in _PUBLIC_PARAMETERS:
            secrets.append(value if equals else name)
    spellings = set(secrets)
    for secret in secrets:
        for plain in (unquote(secret), unquote_plus(secret)):
            spellings |= {plain, quote(plain), quote(plain, safe=""), quote_plus(plain), repr(plain)[1:-1]}
    for spelling in sorted(filter(None, spellings), key=len, reverse=True):
        pattern = re.escape(spelling)
        text = re.sub(rf"(?<!\w){pattern}(?!\w)" if len(spelling) < _SHORT_SECRET else pattern, "***", text)
    return text


def _sqlite_uri(database: Path) -> str:
    """SQLAlchemy ends the path at a `?` and decodes `%`. It takes every other character as it is."""
    return _SQLITE + str(database).replace("%", "%25").replace("?", "%3F")


def sqlite_file(uri: str) -> Path | None:
    """The database's file, if the store is SQLite."""
    if not uri.startswith(_SQLITE):
        return None
    return Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0])).absolute()


def tracking_uri(folder: Location) -> str:
    """The store of the run or sweep in `folder`. It may hold credentials: `redact` it before it is shown."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "").strip()
    if not uri:
        home = Path(folder.parent.path) if folder.is_local else Path.home() / ".raynmt"
        return _sqlite_uri(home / "mlflow.db")
    if database := sqlite_file(uri):
        # A relative path is made absolute, since a sweep's trials have other working folders.
        _, mark, query = uri.partition("?")
        return _sqlite_uri(database) + mark + query
    return uri


def check_database(uri: str) -> None:
    """Refuse a SQLite file that is not MLflow's, since MLflow would add its tables to it."""
    database = sqlite_file(uri)
    if database is None or not database.exists():
        return
    try:
        with contextlib.closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
            is_empty = not connection.execute("SELECT name FROM sqlite_master").fetchall()
            columns = {name for (name,) in connection.execute("SELECT name FROM pragma_table_info('experiments')")}
        is_usable = is_empty or {"artifact_location", "lifecycle_stage"} <= columns
    except sqlite3.OperationalError:
        is_usable = database.is_file()  # Another run is writing to it.
    except sqlite3.DatabaseError:
        is_usable = False
    if not is_usable:
        raise InputError(
            f"{database} is not an MLflow database, and MLflow would change it. "
            "Move it, or name another store in MLFLOW_TRACKING_URI."
        )
