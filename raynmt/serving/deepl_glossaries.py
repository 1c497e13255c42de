"""DeepL's calls that manage glossaries. One of version 2 has one language pair, and one of version 3 has several."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, Field
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from raynmt.config.languages import base_language
from raynmt.serving.endpoints import Call, Endpoint
from raynmt.serving.glossaries import (
    MAX_GLOSSARY_BYTES,
    Dictionary,
    StoredGlossary,
    format_terms,
    parse_terms,
    read_entries,
)
from raynmt.serving.jobs import Refusal

_MAX_UPLOAD_BYTES = 3 * MAX_GLOSSARY_BYTES + 2**16  # JSON's and forms' escapes triple the size of most scripts.
_MAX_NAME = 1024
_MAX_DICTIONARIES = 1000


class _Languages(BaseModel):
    source_lang: str = Field(min_length=1, max_length=35)
    target_lang: str = Field(min_length=1, max_length=35)


class _Upload(_Languages):
    entries: str
    entries_format: Literal["tsv", "csv"] = "tsv"


class _NewV2(_Upload):
    name: str = Field(min_length=1, max_length=_MAX_NAME)


class _NewV3(BaseModel):
    name: str = Field(min_length=1, max_length=_MAX_NAME)
    dictionaries: list[_Upload] = Field(min_length=1, max_length=_MAX_DICTIONARIES)


class _Edit(BaseModel):
    name: str | None = Field(None, min_length=1, max_length=_MAX_NAME)
    dictionaries: list[_Upload] = Field([], max_length=_MAX_DICTIONARIES)


def _pairs(call: Call) -> list[tuple[str, str]]:
    router = call.service.router
    bases = {code: base_language(code) for code in router.languages}
    pairs = ((bases[source], bases[target]) for source in router.sources for target in router.targets_of(source))
    return list(dict.fromkeys(pairs))


async def _read(call: Call, uploads: Sequence[_Upload]) -> list[Dictionary]:
    dictionaries = []
    for upload in uploads:
        source, target = base_language(upload.source_lang), base_language(upload.target_lang)
        if (source, target) not in _pairs(call):
            served = call.service.router.describe()
            raise Refusal(400, f"No model translates from {source} to {target}. There are: {served}.")
        if len(upload.entries.encode()) > MAX_GLOSSARY_BYTES:
            raise Refusal(413, f"The entries have over {MAX_GLOSSARY_BYTES:,} bytes. Divide them, or shorten them.")
        terms = await asyncio.to_thread(read_entries, upload.entries, upload.entries_format, source, target)
        dictionaries.append(Dictionary(source, target, format_terms(terms)))
    return dictionaries


def _merged(dictionaries: Sequence[Dictionary]) -> tuple[Dictionary, ...]:
    """One dictionary for each language pair. Of two entries with one source, the later counts."""
    terms: dict[tuple[str, str], dict[str, str]] = {}
    for each in dictionaries:
        terms.setdefault(each.languages, {}).update(parse_terms(each.entries))
    return tuple(Dictionary(*languages, format_terms(each)) for languages, each in terms.items())


def _without(glossary: StoredGlossary, languages: tuple[str, str]) -> tuple[Dictionary, ...]:
    return tuple(each for each in glossary.dictionaries if each.languages != languages)


def _named(call: Call) -> StoredGlossary:
    return call.service.glossaries.get(call.request.path_params["glossary_id"])


def _named_dictionary(call: Call) -> Dictionary:
    asked = call.parse(_Languages)
    if (dictionary := _named(call).dictionary(asked.source_lang, asked.target_lang)) is None:
        raise Refusal(404, "The glossary has no entries for these languages.")
    return dictionary


def _only_dictionary(glossary: StoredGlossary) -> Dictionary:
    if len(glossary.dictionaries) != 1:
        raise Refusal(400, "This glossary does not have exactly one language pair. Use /v3/glossaries.")
    return glossary.dictionaries[0]


async def _create(call: Call, name: str, uploads: Sequence[_Upload]) -> StoredGlossary:
    dictionaries = await _read(call, uploads)
    return await asyncio.to_thread(lambda: call.service.glossaries.create(name, _merged(dictionaries)))


async def _change(call: Call, edit: Callable[[StoredGlossary], StoredGlossary]) -> StoredGlossary:
    return await asyncio.to_thread(call.service.glossaries.change, _named(call).glossary_id, edit)


def _describe_dictionary(dictionary: Dictionary) -> dict[str, object]:
    source, target = dictionary.languages
    return {"source_lang": source, "target_lang": target, "entry_count": dictionary.entry_count}


def _identity(glossary: StoredGlossary) -> dict[str, object]:
    return {"glossary_id": glossary.glossary_id, "name": glossary.name, "creation_time": glossary.creation_time}


def _describe_v2(glossary: StoredGlossary) -> dict[str, object]:
    return _identity(glossary) | {"ready": True} | _describe_dictionary(_only_dictionary(glossary))


def _describe_v3(glossary: StoredGlossary) -> dict[str, object]:
    return _identity(glossary) | {"dictionaries": [_describe_dictionary(each) for each in glossary.dictionaries]}


async def _language_pairs(call: Call) -> Response:
    pairs = [{"source_lang": source, "target_lang": target} for source, target in _pairs(call)]
    return JSONResponse({"supported_languages": pairs})


async def _delete(call: Call) -> Response:
    await asyncio.to_thread(call.service.glossaries.delete, _named(call).glossary_id)
    return Response(status_code=204)


async def _create_v2(call: Call) -> Response:
    asked = call.parse(_NewV2)
    return JSONResponse(_describe_v2(await _create(call, asked.name, [asked])), 201)


async def _list_v2(call: Call) -> Response:
    glossaries = [each for each in call.service.glossaries.all() if len(each.dictionaries) == 1]
    return JSONResponse({"glossaries": [_describe_v2(each) for each in glossaries]})


async def _get_v2(call: Call) -> Response:
    return JSONResponse(_describe_v2(_named(call)))


async def _entries_v2(call: Call) -> Response:
    return Response(_only_dictionary(_named(call)).entries, media_type="text/tab-separated-values")


async def _create_v3(call: Call) -> Response:
    asked = call.parse(_NewV3)
    return JSONResponse(_describe_v3(await _create(call, asked.name, asked.dictionaries)), 201)


async def _list_v3(call: Call) -> Response:
    return JSONResponse({"glossaries": [_describe_v3(each) for each in call.service.glossaries.all()]})


async def _get_v3(call: Call) -> Response:
    return JSONResponse(_describe_v3(_named(call)))


async def _entries_v3(call: Call) -> Response:
    dictionary = _named_dictionary(call)
    entries = _describe_dictionary(dictionary) | {"entries": dictionary.entries, "entries_format": "tsv"}
    return JSONResponse({"dictionaries": [entries]})


async def _edit_v3(call: Call) -> Response:
    """Rename a glossary, or add entries to those that it has."""
    asked = call.parse(_Edit)
    added = await _read(call, asked.dictionaries)

    def edit(glossary: StoredGlossary) -> StoredGlossary:
        return replace(
            glossary, name=asked.name or glossary.name, dictionaries=_merged([*glossary.dictionaries, *added])
        )

    return JSONResponse(_describe_v3(await _change(call, edit)))


async def _replace_dictionary_v3(call: Call) -> Response:
    (new,) = await _read(call, [call.parse(_Upload)])
    await _change(call, lambda glossary: replace(glossary, dictionaries=(*_without(glossary, new.languages), new)))
    return JSONResponse(_describe_dictionary(new))


async def _delete_dictionary_v3(call: Call) -> Response:
    languages = _named_dictionary(call).languages
    await _change(call, lambda glossary: replace(glossary, dictionaries=_without(glossary, languages)))
    return Response(status_code=204)


_V2, _V3 = "/v2/glossaries/{glossary_id}", "/v3/glossaries/{glossary_id}"
ROUTES = [
    Route("/v2/glossary-language-pairs", Endpoint(_language_pairs), methods=["GET"]),
    Route("/v2/glossaries", Endpoint(_create_v2, max_bytes=_MAX_UPLOAD_BYTES), methods=["POST"]),
    Route("/v2/glossaries", Endpoint(_list_v2), methods=["GET"]),
    Route(_V2, Endpoint(_get_v2), methods=["GET"]),
    Route(_V2, Endpoint(_delete), methods=["DELETE"]),
    Route(f"{_V2}/entries", Endpoint(_entries_v2), methods=["GET"]),
    Route("/v3/glossaries", Endpoint(_create_v3, max_bytes=_MAX_UPLOAD_BYTES), methods=["POST"]),
    Route("/v3/glossaries", Endpoint(_list_v3), methods=["GET"]),
    Route(_V3, Endpoint(_get_v3), methods=["GET"]),
    Route(_V3, Endpoint(_edit_v3, max_bytes=_MAX_UPLOAD_BYTES), methods=["PATCH"]),
    Route(_V3, Endpoint(_delete), methods=["DELETE"]),
    Route(f"{_V3}/entries", Endpoint(_entries_v3), methods=["GET"]),
    Route(f"{_V3}/dictionaries", Endpoint(_replace_dictionary_v3, max_bytes=_MAX_UPLOAD_BYTES), methods=["PUT"]),
    Route(f"{_V3}/dictionaries", Endpoint(_delete_dictionary_v3), methods=["DELETE"]),
]
