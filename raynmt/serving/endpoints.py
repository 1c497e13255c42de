"""What every call shares: the checks of access, reading its parameters within a limit, and the form of errors."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import parse_qsl

import pydantic
import pydantic_core
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

from raynmt.serving.access import Access
from raynmt.serving.jobs import Refusal
from raynmt.serving.privacy import without_message
from raynmt.serving.service import MAX_TEXTS, Service

log = logging.getLogger(__name__)
Model = TypeVar("Model", bound=pydantic.BaseModel)

_BODY_SECONDS = 30  # For a client to send its request.
_DISCARDING_SECONDS = 2
_MAX_FIELDS = 2 * MAX_TEXTS


@dataclass(frozen=True)
class Context:
    """What the calls of one server share."""

    service: Service
    access: Access
    max_request_bytes: int


@dataclass(frozen=True)
class Call:
    """A request that has passed the checks. `parameters` has those of its path, its query string and its body."""

    context: Context
    request: Request
    parameters: dict[str, object]

    @property
    def service(self) -> Service:
        return self.context.service

    def parse(self, model: type[Model]) -> Model:
        try:
            return model.model_validate(self.parameters)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            problem = "is missing" if first["type"] == "missing" else f"is not valid. {first['msg']}"
            raise Refusal(400, f"The parameter {'.'.join(map(str, first['loc']))} {problem}.") from None


def as_list(value: object) -> object:
    """A validator for a parameter that a form repeats, and so may have only once."""
    return [value] if isinstance(value, str) else value


def error_response(path: str, refusal: Refusal) -> Response:
    """DeepL's calls are those below a version, and they name an error `message`. LibreTranslate names it `error`."""
    key = "message" if path.startswith(("/v1/", "/v2/", "/v3/")) else "error"
    headers = {"Retry-After": "1"} if refusal.status in (429, 503) else None
    return JSONResponse({key: refusal.message}, refusal.status, headers)


def _grouped(fields: Iterable[tuple[str, object]]) -> dict[str, object]:
    """A form's fields by name. A name that repeats has a list."""
    values: dict[str, list[object]] = {}
    for name, value in fields:
        values.setdefault(name, []).append(value)
    return {name: each[0] if len(each) == 1 else each for name, each in values.items()}


def _parse_form(data: bytes) -> dict[str, object]:
    return _grouped(parse_qsl(data.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MAX_FIELDS))


async def _parse_multipart(request: Request, body: bytes) -> dict[str, object]:
    async def stream() -> AsyncGenerator[bytes, None]:
        yield body

    parser = MultiPartParser(request.headers, stream(), max_files=0, max_fields=_MAX_FIELDS, max_part_size=len(body))
    return _grouped((await parser.parse()).multi_items())


async def _parse_parameters(request: Request, body: bytes) -> dict[str, object]:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        if body and media_type == "application/json":
            in_body = pydantic_core.from_json(body.decode("utf-8-sig"))
        elif body and media_type == "multipart/form-data":
            in_body = await _parse_multipart(request, body)
        else:
            in_body = _parse_form(body)
        if not isinstance(in_body, dict):
            raise Refusal(400, "The request's JSON is not an object.")
        return _parse_form(request.scope["query_string"]) | in_body | request.path_params
    except UnicodeDecodeError:
        raise Refusal(400, "The request is not in UTF-8.") from None
    except (ValueError, MultiPartException) as error:
        raise Refusal(400, f"The request cannot be read: {error}") from None


async def _read_body(request: Request, limit: int) -> bytes:
    too_large = Refusal(413, f"The request has over {limit:,} bytes. Send less at a time.")
    body, in_query = bytearray(), len(request.scope["query_string"])
    if in_query + int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if in_query + len(body) > limit:
                    raise too_large
    except TimeoutError:
        raise Refusal(408, f"The request did not arrive within {_BODY_SECONDS} seconds.") from None
    return bytes(body)


async def _unless_client_leaves(request: Request, handling: Awaitable[Response]) -> Response:
    """A client that has timed out gives up its place in the queue."""
    # After the body, the only message that can arrive is that the connection has closed.
    answer, leaving = asyncio.ensure_future(handling), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answer, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise ClientDisconnect
        return answer.result()
    finally:
        answer.cancel()
        leaving.cancel()


async def _send_before_body_ends(response: Response, receive: Receive, send: Send) -> None:
    """Answer at once, but go on discarding the request for a moment.

    Closing a socket that has unread data resets the connection, and a client that is still sending would then never
    see the answer.
    """
    await send({"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers})
    await send({"type": "http.response.body", "body": response.body, "more_body": True})
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_DISCARDING_SECONDS):
            while (await receive()).get("more_body"):
                pass
    await send({"type": "http.response.body"})


@dataclass(frozen=True)
class Endpoint:
    """An ASGI application for one call. One that `is_public` needs no key, and one that `is_page` may be linked to.

    `max_bytes` replaces the server's limit for a client whose key, if one is needed, is in its headers.
    """

    handle: Callable[[Call], Awaitable[Response]]
    is_public: bool = False
    is_page: bool = False
    max_bytes: int | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_body_read = False

        async def receive_and_note_end() -> Message:
            nonlocal is_body_read
            message = await receive()
            is_body_read = not message.get("more_body")
            return message

        try:
            response = await self._respond(scope["app"].state.context, Request(scope, receive_and_note_end))
        except ClientDisconnect:
            return
        except Refusal as refusal:
            response = error_response(scope["path"], refusal)
        except asyncio.CancelledError:  # uvicorn has waited long enough for this request.
            response = error_response(scope["path"], Refusal(503, "The server is shutting down."))
        except Exception as error:  # uvicorn would log its message.
            log.error("A request failed with %s", without_message(error))
            response = error_response(scope["path"], Refusal(500, "The request failed. The server's log says where."))
        await (response(scope, receive, send) if is_body_read else _send_before_body_ends(response, receive, send))

    async def _respond(self, context: Context, request: Request) -> Response:
        access, limit = context.access, context.max_request_bytes
        access.check_host(request.headers)
        if not self.is_page:
            access.check_origin(request.headers)
        scheme, _, header_key = request.headers.get("authorization", "").partition(" ")
        is_admitted = self.is_public or not access.needs_key
        if not is_admitted and scheme.lower() in ("deepl-auth-key", "bearer"):
            access.check_key(header_key.strip())
            is_admitted = True
        body = await _read_body(request, self.max_bytes if is_admitted and self.max_bytes else limit)
        parameters = await _parse_parameters(request, body)
        if not is_admitted:
            access.check_key(parameters.get("api_key") or parameters.get("auth_key"))
        return await _unless_client_leaves(request, self.handle(Call(context, request, parameters)))
