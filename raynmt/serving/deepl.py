"""DeepL's protocol: translating text, the languages, and the usage."""

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from raynmt.config.languages import base_language
from raynmt.serving.endpoints import Call, Endpoint, as_list
from raynmt.serving.jobs import Refusal
from raynmt.serving.routing import language_name
from raynmt.serving.segments import Markup
from raynmt.serving.service import Order
from raynmt.serving.weblate import translate_unless_probe

_NO_LIMIT = 10**12  # Characters. DeepL reports this for an account without a limit.
# DeepL's own client refuses these two targets without a region.
_REGIONAL = {"en": ["en-GB", "en-US"], "pt": ["pt-BR", "pt-PT"]}
# To ignore one of these would be to return another translation than the client believes it has.
_UNSUPPORTED = ("style_id", "translation_memory_id", "custom_instructions")

_Strings = Annotated[list[str], BeforeValidator(as_list)]


def _tag_names(given: list[str] | None) -> list[str]:
    """A form separates them by commas."""
    return [name.strip() for names in given or () for name in names.split(",") if name.strip()]


class _Translation(BaseModel):
    """Hints such as `context`, `split_sentences` and `model_type` are ignored."""

    text: _Strings = Field(min_length=1)
    source_lang: str | None = Field(None, max_length=35)
    target_lang: str = Field(min_length=1, max_length=35)
    glossary_id: str | None = None
    glossary_ids: _Strings | None = Field(None, max_length=5)
    tag_handling: Literal["html", "xml", "", None] = None
    ignore_tags: _Strings | None = None
    splitting_tags: _Strings | None = None
    non_splitting_tags: _Strings | None = None
    formality: Literal["default", "prefer_more", "prefer_less", "more", "less", "", None] = None

    def markup(self) -> Markup | None:
        tags = map(_tag_names, (self.ignore_tags, self.splitting_tags, self.non_splitting_tags))
        return Markup(self.tag_handling, *tags) if self.tag_handling else None


class _LanguageType(BaseModel):
    type: Literal["source", "target"] = "source"


class _Resource(BaseModel):
    resource: str = "translate_text"


async def _translate(call: Call) -> Response:
    asked = call.parse(_Translation)
    if asked.formality in ("more", "less"):
        raise Refusal(400, f"No model has a choice of formality. Leave it out, or send prefer_{asked.formality}.")
    if unsupported := [name for name in _UNSUPPORTED if call.parameters.get(name)]:
        raise Refusal(400, f"This server does not support {unsupported[0]}. Leave it out.")
    glossary_ids = list(filter(None, [asked.glossary_id, *(asked.glossary_ids or ())]))
    order = Order(asked.text, asked.source_lang or None, asked.target_lang, asked.markup(), glossary_ids=glossary_ids)
    translations = [
        {
            "text": answer.result.text,
            "detected_source_language": base_language(answer.source.language).upper(),
            "billed_characters": len(text),
            **answer.annotations(),
        }
        for text, answer in zip(asked.text, await translate_unless_probe(call, order), strict=True)
    ]
    return JSONResponse({"translations": translations})


def _base_languages(codes: Iterable[str]) -> list[str]:
    """DeepL's source languages have no variants."""
    return list(dict.fromkeys(map(base_language, codes)))


def _with_regions(codes: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(variant for code in codes for variant in _REGIONAL.get(code, [code])))


async def _languages_v2(call: Call) -> Response:
    router, is_target = call.service.router, call.parse(_LanguageType).type == "target"
    codes = _with_regions(router.targets) if is_target else _base_languages(router.sources)
    formality = {"supports_formality": False} if is_target else {}
    return JSONResponse([{"language": code.upper(), "name": language_name(code), **formality} for code in codes])


async def _languages_v3(call: Call) -> Response:
    """Other resources, such as `write` for rephrasing, have no languages here."""
    router, resource = call.service.router, call.parse(_Resource).resource
    if resource not in ("translate_text", "glossary"):
        return JSONResponse([])
    sources = _base_languages(router.sources)
    targets = [*router.targets, *(_base_languages if resource == "glossary" else _with_regions)(router.targets)]
    return JSONResponse(
        [
            {
                "lang": code,
                "name": language_name(code),
                "usable_as_source": code in sources,
                "usable_as_target": code in targets,
                "features": {},
            }
            for code in dict.fromkeys([*sources, *targets])
        ]
    )


async def _usage(call: Call) -> Response:
    return JSONResponse({"character_count": call.service.characters, "character_limit": _NO_LIMIT})


ROUTES = [
    Route("/v2/translate", Endpoint(_translate), methods=["GET", "POST"]),
    Route("/v2/languages", Endpoint(_languages_v2), methods=["GET", "POST"]),
    Route("/v3/languages", Endpoint(_languages_v3), methods=["GET"]),
    Route("/v2/usage", Endpoint(_usage), methods=["GET", "POST"]),
]
