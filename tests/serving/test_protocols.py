"""Both protocols, through their real clients and as Weblate speaks them, on a server with a real model."""

import urllib.error
from concurrent.futures import ThreadPoolExecutor

import deepl
import pytest
from deepl.api_data import MultilingualGlossaryDictionaryEntries
from libretranslatepy import LibreTranslateAPI

import raynmt
from raynmt.data import demo
from raynmt.serving.access import KEY_VARIABLE
from tests.support.http import call, libre, upload_glossary

KEY = "a-key-for-the-tests"
HEADERS = {"Authorization": f"DeepL-Auth-Key {KEY}"}
SOURCES = [source for source, _ in demo.generate("demo:test")][:32]
DOG = "The dog sees a cat."


@pytest.fixture(scope="module")
def translator(transformer):
    return raynmt.load(transformer, precision="float64")


@pytest.fixture(scope="module")
def url(transformer, tmp_path_factory):
    options = {"glossary": {"wasp": "frelon"}, "glossary_folder": tmp_path_factory.mktemp("glossaries")}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(KEY_VARIABLE, KEY)
        server = raynmt.serve(transformer, port=0, precision="float64", wait=False, **options)
    with server:
        yield server.url


@pytest.fixture
def client(url):
    return deepl.DeepLClient(KEY, server_url=url)


def test_the_libretranslate_client(url, translator):
    client = LibreTranslateAPI(url, KEY)
    assert client.translate(DOG, "en", "fr") == client.translate(DOG, "auto", "fr") == translator.translate([DOG])[0]
    assert "frelon" in client.translate("The wasp sees a cat.", "en", "fr")
    assert client.detect("Le chien voit un chat dans le jardin.")[0]["language"] == "fr"
    assert client.languages() == [
        {"code": "en", "name": "English", "targets": ["fr"]},
        {"code": "fr", "name": "French", "targets": []},
    ]
    with pytest.raises(urllib.error.HTTPError, match="403"):
        LibreTranslateAPI(url, "wrong").translate(DOG, "en", "fr")
    with pytest.raises(urllib.error.HTTPError, match="413"):  # It reads the answer only after it has sent everything.
        client.translate("dog" * 3_000_000, "en", "fr")


def test_a_list_gets_lists_and_each_result_has_its_warnings(url, translator):
    texts = [DOG, "", "  The cat sees a dog.\n", "the cat sees a black dog and " * 12]
    found = translator.search(texts, 3)
    answer = libre(url, texts, "auto", alternatives=2, api_key=KEY)
    assert answer["translatedText"] == [best.text for best, *_ in found]
    assert answer["alternatives"][0] == [each.text for each in found[0][1:]] != []
    assert [[each["kind"] for each in text] for text in answer["warnings"]] == [
        [each.kind for each in best.warnings] for best, *_ in found
    ]
    assert any(answer["warnings"])
    assert ([each["language"] for each in answer["detectedLanguage"]], answer["match"]) == (["en"] * 4, [None] * 4)


def test_json_forms_and_query_strings_give_one_result(url):
    fields = {"q": "The cat sees a café & a dog.", "source": "en", "target": "fr", "api_key": KEY}
    multipart = {name: (None, value) for name, value in fields.items()}
    ways = [{"json": fields}, {"data": fields}, {"files": multipart}, {"params": fields}]
    (text,) = {call(url, "/translate", **way).json()["translatedText"] for way in ways}
    form = {"text": [fields["q"], DOG], "target_lang": "FR", "auth_key": KEY}
    assert call(url, "/v2/translate", data=form).json()["translations"][0]["text"] == text


def test_the_deepl_client(url, client, translator):
    before = client.get_usage().character.count
    results = client.translate_text(SOURCES[:2], target_lang="FR", formality="prefer_more", context="Animals")
    assert [each.text for each in results] == translator.translate(SOURCES[:2], glossary={"wasp": "frelon"})
    assert [(each.detected_source_lang, each.billed_characters) for each in results] == [
        ("EN", len(source)) for source in SOURCES[:2]
    ]
    assert client.get_usage().character.count == before + len("".join(SOURCES[:2]))
    assert [each.code for each in client.get_source_languages() + client.get_target_languages()] == ["EN", "FR"]
    assert [(each.source_lang, each.target_lang) for each in client.get_glossary_languages()] == [("en", "fr")]
    with pytest.raises(deepl.DeepLException, match=r"No model translates from EN to JA\. There are: en to fr"):
        client.translate_text(DOG, source_lang="EN", target_lang="JA")
    with pytest.raises(deepl.AuthorizationException):
        deepl.DeepLClient("wrong", server_url=url).get_usage()


def test_glossaries_of_version_2(client):
    glossary = client.create_glossary("pets", "EN", "FR", {"dog": "loup", "wasp": "renard"})
    text = client.translate_text("The dog sees a wasp.", source_lang="EN", target_lang="FR", glossary=glossary).text
    assert ("loup" in text, "renard" in text, "frelon" in text) == (True, True, False)
    assert "loup" not in client.translate_text(DOG, target_lang="FR").text
    assert client.get_glossary_entries(glossary) == {"dog": "loup", "wasp": "renard"}
    assert client.get_glossary(glossary.glossary_id).entry_count == 2
    assert glossary.glossary_id in [each.glossary_id for each in client.list_glossaries()]
    client.delete_glossary(glossary)
    with pytest.raises(deepl.GlossaryNotFoundException):
        client.get_glossary(glossary.glossary_id)
    table = '\ufeff"dog, big",loup\r\ncat,Katze,en,de\r\nhen,poule,en,fr\r\n'
    from_csv = client.create_glossary_from_csv("table", "EN", "FR", table)
    assert client.get_glossary_entries(from_csv) == {"dog, big": "loup", "hen": "poule"}


def test_glossaries_of_version_3(client):
    def dictionary(**entries):
        return MultilingualGlossaryDictionaryEntries("EN", "FR", entries)

    def entries():
        (found,) = client.get_multilingual_glossary_entries(glossary, "EN", "FR").dictionaries
        return deepl.convert_tsv_to_dict(found.entries)

    glossary = client.create_multilingual_glossary("pets", [dictionary(dog="loup", hen="poule")])
    client.update_multilingual_glossary_dictionary(glossary, dictionary(dog="lapin", cat="renard"))
    assert entries() == {"dog": "lapin", "hen": "poule", "cat": "renard"}
    client.replace_multilingual_glossary_dictionary(glossary, dictionary(dog="cheval"))
    assert client.update_multilingual_glossary_name(glossary, "farm").name == "farm"
    assert entries() == {"dog": "cheval"}
    other = client.create_multilingual_glossary("more", [dictionary(dog="loup", cat="lapin")])
    text = client.translate_text(DOG, source_lang="EN", target_lang="FR", glossary_ids=[glossary, other]).text
    assert ("cheval" in text, "lapin" in text, "loup" in text) == (True, True, False)
    client.delete_multilingual_glossary_dictionary(glossary, source_lang="EN", target_lang="FR")
    with pytest.raises(deepl.DeepLException, match="has no entries from en to fr"):
        client.translate_text(DOG, source_lang="EN", target_lang="FR", glossary=glossary.glossary_id)
    client.delete_multilingual_glossary(glossary)
    assert glossary.glossary_id not in [each.glossary_id for each in client.list_multilingual_glossaries()]


def test_tags_are_kept_and_ignored_ones_are_not_translated(url, client, translator):
    dog, hen = translator.translate([DOG, "A hen follows the cow."])
    html = f'<p class="a &amp; b">{DOG}</p>\n<p translate="no">{DOG}</p><p>A hen follows the cow.</p>'
    expected = f'<p class="a &amp; b">{dog}</p>\n<p translate="no">{DOG}</p><p>{hen}</p>'
    assert libre(url, html, format="html", api_key=KEY)["translatedText"] == expected
    xml = [f"<s>{DOG}</s><keep>{DOG}</keep>", "<empty/>"]
    results = client.translate_text(xml, target_lang="FR", tag_handling="xml", ignore_tags="x,keep")
    assert [each.text for each in results] == [f"<s>{dog}</s><keep>{DOG}</keep>", "<empty/>"]


def test_what_weblate_sends(url):
    def weblate(path, method="POST", **options):
        response = call(url, path, method, headers=HEADERS | {"User-Agent": "Weblate/2026.10"}, **options)
        assert response.ok, response.text
        return response.json()

    for resource in ("translate_text", "glossary"):
        languages = weblate("/v3/languages", "GET", params={"resource": resource})
        uses = [(each["lang"], each["usable_as_source"], each["usable_as_target"]) for each in languages]
        assert uses == [("en", True, False), ("fr", False, True)]
    assert weblate("/v3/languages", "GET", params={"resource": "write"}) == []

    request = {"source_lang": "en", "formality": "default", "tag_handling": "xml", "ignore_tags": ["x"]}
    probe = request | {"text": ["test"], "target_lang": "de"}
    (answer,) = weblate("/v2/translate", json=probe)["translations"]
    assert (answer["text"], answer["warnings"][0]["kind"]) == ("test", "untranslated")
    assert weblate("/translate", json={"q": ["test"], "source": "en", "target": "de"})["translatedText"] == ["test"]
    assert call(url, "/v2/translate", json=probe, headers=HEADERS).status_code == 400

    plain = weblate("/translate", json={"q": ["The dog sees [X13X]."], "source": "en", "target": "fr"})
    assert plain["translatedText"][0].count("[X13X]") == 1

    dictionary = {"source_lang": "en", "target_lang": "fr", "entries": "dog\tloup", "entries_format": "tsv"}
    glossary = weblate("/v3/glossaries", json={"name": "weblate:1:EN:FR:ab", "dictionaries": [dictionary]})
    request |= {"text": ['The dog sees <x id="13"></x>.'], "target_lang": "FR", "glossary_id": glossary["glossary_id"]}
    (answer,) = weblate("/v2/translate", json=request)["translations"]
    assert ("loup" in answer["text"], answer["text"].count('<x id="13"></x>')) == (True, 1)


def test_32_clients_at_once_each_get_their_own_answer(url, translator):
    glossary_id = upload_glossary(url, "sees\tregarde", headers=HEADERS).json()["glossary_id"]

    def ask(number):
        return libre(url, SOURCES[number], api_key=KEY, glossary_id=glossary_id if number % 2 else None)

    with ThreadPoolExecutor(32) as clients:
        answers = [answer["translatedText"] for answer in clients.map(ask, range(32))]
    assert answers[::2] == translator.translate(SOURCES[::2], glossary={"wasp": "frelon"})
    assert answers[1::2] == translator.translate(SOURCES[1::2], glossary={"wasp": "frelon", "sees": "regarde"})


LIBRE = {"q": DOG, "source": "en", "target": "fr"}
DEEPL = {"text": [DOG], "target_lang": "FR"}
GLOSSARY = {"name": "terms", "source_lang": "en", "target_lang": "fr"}
AS_JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize(
    ("path", "request_", "status", "message"),
    [
        ("/translate", {"json": {"source": "en", "target": "fr"}}, 400, "q is missing"),
        ("/translate", {"json": LIBRE | {"q": [DOG, 7]}}, 400, "q.1 is not valid"),
        ("/translate", {"json": LIBRE | {"q": ["a"] * 1001}}, 413, "at most 1,000"),
        ("/translate", {"json": LIBRE | {"format": "pdf"}}, 400, "format is not valid"),
        ("/translate", {"json": LIBRE | {"alternatives": 11}}, 400, "alternatives is not valid"),
        ("/translate", {"json": LIBRE | {"source": "auto", "target": "-"}}, 400, "from any language to -"),
        ("/translate", {"json": LIBRE | {"q": "\ud800"}}, 400, "cannot be read"),
        ("/translate", {"json": [LIBRE]}, 400, "not an object"),
        ("/translate", {"data": "[" * 50_000, "headers": AS_JSON}, 400, "cannot be read"),
        ("/translate", {"data": "q=caf%E9&source=en&target=fr"}, 400, "not in UTF-8"),
        ("/translate", {"files": {"q": ("notes.txt", DOG)}}, 400, "cannot be read"),
        ("/translate", {"method": "GET"}, 405, "does not take GET"),
        ("/translate_file", {}, 404, "no such call"),
        ("/v2/document", {}, 404, "no such call"),
        ("/v2/translate", {"json": DEEPL | {"text": ["a" * 2**17]}}, 413, "over 131,072 bytes"),
        ("/v2/translate", {"data": iter([b"text=", b"a" * 2**17])}, 413, "over 131,072 bytes"),
        ("/v2/translate", {"json": DEEPL | {"formality": "less"}}, 400, "prefer_less"),
        ("/v2/translate", {"json": DEEPL | {"style_id": "7"}}, 400, "does not support style_id"),
        ("/v2/translate", {"json": DEEPL | {"glossary_id": "../model"}}, 404, "no glossary with this id"),
        ("/v2/translate", {"json": DEEPL | {"text": ["<a>dog</b>"], "tag_handling": "xml"}}, 400, "not well-formed"),
        ("/v2/glossaries", {"json": GLOSSARY | {"entries": "dog\tloup\ncat"}}, 400, "Line 2 of the entries"),
        ("/v2/glossaries", {"json": GLOSSARY | {"entries": "dog\tloup\ndog\tchien"}}, 400, "repeats a source"),
        ("/v2/glossaries", {"json": GLOSSARY | {"entries": "\n"}}, 400, "no entries"),
        ("/v2/glossaries", {"json": GLOSSARY | {"entries": "a\tb", "target_lang": "ja"}}, 400, "No model"),
        ("/v2/glossaries", {"json": GLOSSARY | {"entries": "a" * (2**21 + 1)}}, 413, "over 2,097,152 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_has_its_protocols_shape(url, path, request_, status, message):
    response = call(url, path, **request_ | {"headers": HEADERS | request_.get("headers", {})})
    ((key, text),) = response.json().items()
    assert (response.status_code, key) == (status, "message" if path.startswith("/v2") else "error")
    assert message in text
