"""The ASGI application: both protocols, and the page."""

import base64
import functools
import hashlib
import re
from importlib import resources

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from raynmt.serving import deepl, deepl_glossaries, libretranslate
from raynmt.serving.endpoints import Call, Context, Endpoint, error_response
from raynmt.serving.jobs import Refusal


@functools.cache
def _page_and_policy() -> tuple[str, str]:
    """The policy lets the page run its own script and style and call this server, and no other site frame it."""
    page = (resources.files("raynmt.serving") / "page.html").read_text("utf-8")
    rules = [
        "default-src 'none'",
        "connect-src 'self'",
        "img-src data:",
        "form-action 'none'",
        "frame-ancestors 'none'",
    ]
    for element, content in re.findall(r"<(script|style)>(.*?)</\1>", page, re.DOTALL):
        rules.append(f"{element}-src 'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'")
    return page, "; ".join(rules)


async def _page(call: Call) -> Response:
    page, policy = _page_and_policy()
    return HTMLResponse(page, headers={"Content-Security-Policy": policy})


async def _health(call: Call) -> Response:
    return JSONResponse({"status": "ok"})


async def _no_such_call(request: Request, error: Exception) -> Response:
    message = "This server has no such call. It translates text, and `raynmt translate` translates files."
    return error_response(request.scope["path"], Refusal(404, message))


async def _wrong_method(request: Request, error: Exception) -> Response:
    return error_response(request.scope["path"], Refusal(405, f"This call does not take {request.method}."))


def build_app(context: Context) -> Starlette:
    routes = [
        Route("/", Endpoint(_page, is_public=True, is_page=True), methods=["GET"]),
        Route("/health", Endpoint(_health, is_public=True), methods=["GET"]),
        *libretranslate.ROUTES,
        *deepl.ROUTES,
        *deepl_glossaries.ROUTES,
    ]
    app = Starlette(routes=routes, exception_handlers={404: _no_such_call, 405: _wrong_method})
    app.state.context = context
    return app
