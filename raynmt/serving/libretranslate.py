"""LibreTranslate's protocol."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from raynmt.serving.endpoints import Call, Endpoint, as_list
from raynmt.serving.routing import language_name
from raynmt.serving.segments import Markup
from raynmt.serving.service import Answer, Order
from raynmt.serving.weblate import translate_unless_probe

MAX_ALTERNATIVES = 10


class _Translation(BaseModel):
    q: Annotated[list[str], BeforeValidator(as_list), Field(min_length=1)]
    source: str = Field(min_length=1, max_length=35)
    target: str = Field(min_length=1, max_length=35)
    format: Literal["text", "html", "", None] = "text"
    alternatives: int | None = Field(0, ge=0, le=MAX_ALTERNATIVES)
    glossary_id: str | None = None
    """raynmt's addition: a glossary that was uploaded by DeepL's protocol."""


class _Detection(BaseModel):
    q: str


def _fields(answer: Answer, order: Order) -> dict[str, object]:
    fields: dict[str, object] = {"translatedText": answer.result.text}
    if order.source is None:
        fields["detectedLanguage"] = {"language": answer.source.language, "confidence": answer.source.confidence}
    if order.alternatives:
        fields["alternatives"] = answer.result.alternatives
    return fields | answer.annotations()


async def _translate(call: Call) -> Response:
    """If `q` is a list, then so is each field of the answer."""
    asked = call.parse(_Translation)
    order = Order(
        asked.q,
        None if asked.source == "auto" else asked.source,
        asked.target,
        Markup("html") if asked.format == "html" else None,
        asked.alternatives or 0,
        [asked.glossary_id] if asked.glossary_id else [],
    )
    answers = [_fields(answer, order) for answer in await translate_unless_probe(call, order)]
    if isinstance(call.parameters["q"], str):
        return JSONResponse(answers[0])
    return JSONResponse({name: [answer[name] for answer in answers] for name in answers[0]})


async def _detect(call: Call) -> Response:
    found = await call.service.detect(call.parse(_Detection).q)
    return JSONResponse([{"language": found.language, "confidence": found.confidence}])


async def _languages(call: Call) -> Response:
    """Weblate asks for this without its key."""
    router = call.service.router
    targets = {code: router.targets_of(code) for code in router.languages}
    return JSONResponse([{"code": code, "name": language_name(code), "targets": targets[code]} for code in targets])


async def _settings(call: Call) -> Response:
    """What a client such as Dialect reads before it translates."""
    first, needs_key = call.service.router.routes[0], call.context.access.needs_key
    pair = {"source": first.source, "target": first.target}
    return JSONResponse(
        {
            "apiKeys": needs_key,
            "keyRequired": needs_key,
            "charLimit": call.context.max_request_bytes // 12,  # A form takes up to 12 bytes for a character.
            "frontendTimeout": 500,
            "language": {side: {"code": code, "name": language_name(code)} for side, code in pair.items()},
            "suggestions": False,
            "filesTranslation": False,
            "supportedFilesFormat": [],
        }
    )


ROUTES = [
    Route("/translate", Endpoint(_translate), methods=["POST"]),
    Route("/detect", Endpoint(_detect), methods=["POST"]),
    Route("/languages", Endpoint(_languages, is_public=True), methods=["GET", "POST"]),
    Route("/frontend/settings", Endpoint(_settings, is_public=True), methods=["GET"]),
]
