"""Choosing a model by language, and giving each language pair its own part of the memory and the glossary."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest

import raynmt
from raynmt.config.directions import Direction
from raynmt.errors import InputError
from raynmt.model_io.model_folder import DecodingDefaults, ModelFolder
from raynmt.serving.routing import Router
from tests.support.http import call, libre

DOG = "The dog sees a cat."


def relabelled(run, folder, source, target):
    shutil.copytree(Path(run, "model"), folder)
    description = json.loads((folder / "model.json").read_text())
    description["usage"] |= {"source_lang": source, "target_lang": target}
    (folder / "model.json").write_text(json.dumps(description))
    return folder


def router_of(run, *defaults, **wanted):
    folder = ModelFolder.open(run)
    return Router.of_models([dataclasses.replace(folder, defaults=each) for each in defaults], Direction(**wanted))


def test_tags_give_a_model_more_directions(transformer):
    tags = {"bt": Direction("en", "fr", "bt"), "2de": Direction("en", "de", "2de"), "x": Direction(tag="x")}
    defaults = DecodingDefaults("eng_Latn", "French", "main", tag_directions=tags)
    routes = router_of(transformer, defaults).routes
    assert [(each.source, each.target, each.direction.tag) for each in routes] == [
        ("en", "fr", "main"),
        ("en", "de", "2de"),
    ]
    assert [each.direction.tag for each in router_of(transformer, defaults, tag="bt").routes] == ["bt"]
    assert router_of(transformer, DecodingDefaults(), source_lang="en", target_lang="it").describe() == "en to it"


@pytest.mark.parametrize(
    ("source", "target", "found"),
    [
        ("EN-GB", "PT-BR", "pt-BR"),
        ("en", "pt", "pt-BR"),
        ("en", "pt-PT", None),
        ("en", "zh", "zh-Hans"),
        ("en", "zh-TW", "zh-Hant"),
        ("pt", "en", None),
    ],
)
def test_a_request_gets_the_closest_variety(transformer, source, target, found):
    router = router_of(transformer, *(DecodingDefaults("en", code) for code in ("pt_BR", "zho_Hant", "zho_Hans")))
    route = router.find(source, target)
    assert (route and route.target) == found


@pytest.mark.parametrize(
    ("defaults", "wanted", "message"),
    [
        ([DecodingDefaults()], {}, "does not state its languages"),
        ([DecodingDefaults("en", "fr")] * 2, {}, "would never be used"),
        ([DecodingDefaults("en", "fr")], {"target_lang": "de"}, "does not translate from any language to de"),
    ],
)
def test_models_that_no_client_could_choose_are_refused(transformer, defaults, wanted, message):
    with pytest.raises(InputError, match=message):
        router_of(transformer, *defaults, **wanted)


def test_each_text_goes_to_the_model_of_its_detected_language(start, transformer, lstm, tmp_path):
    german = relabelled(lstm, tmp_path / "de-fr", "de", "fr")
    url = start([transformer, german])
    texts = [
        "The curious dog follows a black cat in the garden.",
        "Der Hund folgt der schwarzen Katze durch den Garten.",
        "Le chien fatigué suit un chat noir dans le jardin, près de la rivière.",
        "Собака идёт за чёрной кошкой по саду.",
    ]
    answer = libre(url, texts, "auto")
    assert [each["language"] for each in answer["detectedLanguage"][:3]] == ["en", "de", "fr"]
    expected = [*raynmt.translate(transformer, texts[:1]), *raynmt.translate(german, texts[1:2]), texts[2]]
    assert (
        answer["translatedText"][:3] == expected != [expected[0], *raynmt.translate(transformer, texts[1:2]), texts[2]]
    )
    doubts = [[each["message"] for each in text if each["kind"] == "language"] for text in answer["warnings"]]
    assert doubts[:3] == [[], [], []] and "seems to be Russian" in doubts[3][0]


def test_a_correction_counts_without_a_restart_in_its_own_language(start, transformer, tmp_path, caplog):
    memory = tmp_path / "memory.csv"
    memory.write_text(f"en,fr,de\n{DOG},Le toutou voit un matou.,\n")
    url = start([transformer, relabelled(transformer, tmp_path / "en-de", "en", "de")], memory=memory)
    answer = libre(url, DOG)
    assert answer["translatedText"] == answer["match"]["target"] == "Le toutou voit un matou."
    assert (answer["match"]["similarity"], libre(url, DOG, target="de")["match"]) == (100, None)
    html = libre(url, f"<p>{DOG}</p><p>The dog sees a hen.</p>", format="html")
    assert html["translatedText"].startswith("<p>Le toutou voit un matou.</p>") and html["match"]["similarity"] < 100

    with memory.open("a") as file:
        file.write(f"{DOG},Le chien aperçoit un chat.,Der Hund sieht eine Katze.\n")
    assert libre(url, DOG)["translatedText"] == "Le chien aperçoit un chat."
    (result,) = call(url, "/v2/translate", json={"text": [DOG], "target_lang": "DE"}).json()["translations"]
    assert (result["text"], result["match"]["source"]) == ("Der Hund sieht eine Katze.", DOG)

    memory.write_bytes(b"en,fr,de\nconfidential \xff,,\n")
    assert libre(url, DOG)["translatedText"] == "Le chien aperçoit un chat."
    assert "cannot be read" in caplog.records[-1].getMessage() and not caplog.records[-1].args


@pytest.mark.parametrize("option", ["memory", "glossary"])
def test_a_file_without_languages_is_refused_for_several_pairs(start, transformer, tmp_path, option):
    (file := tmp_path / "pairs.tsv").write_text("dog\tchien\ncat\tchat\n")
    with pytest.raises(InputError, match=f"The {option} does not say whether it is from en to fr or from en to de"):
        start([transformer, relabelled(transformer, tmp_path / "en-de", "en", "de")], **{option: file})
