"""Choosing a model's direction by its languages, and refusing one that it lacks."""

import dataclasses
import itertools

import pytest

import raynmt
from raynmt.config.directions import Direction
from raynmt.config.schema import DataConfig
from raynmt.config.synthetic_keys import SyntheticCorpus
from raynmt.data.synthetic import generation
from raynmt.model_io.languages import ModelLanguages
from raynmt.model_io.model_folder import DecodingDefaults, ModelFolder
from raynmt.models.spec import DEFAULT_TOKENS
from raynmt.serving.routing import Router
from tests.model_io.agreement import SHORT, TARGETS
from tests.model_io.language_model_peer import SOURCES

NAMES = ["en>de", "de>en", "fr>en", "en>pt-BR", "en>pt-PT", "en>zh-Hant", "en>zh-Hans"]
TAGS = {"2de": Direction("en", "de", "2de"), "law": Direction("en", "fr", "law")}


def own_model(**defaults):
    return ModelLanguages("m", DEFAULT_TOKENS, None, DecodingDefaults(**defaults))


MANY, TAGGED = (
    own_model(directions=tuple(map(Direction.parse, NAMES))),
    own_model(source_lang="en", target_lang="fr", tag="2fr", tag_directions=TAGS),
)


@pytest.mark.parametrize(
    ("model", "asked", "chosen"),
    [
        (MANY, ("eng_Latn", "German"), ("en", "de")),
        (MANY, (None, "de", "law"), ("en", "de", "law")),
        (MANY, ("fr-CA", None), ("fr", "en")),
        (MANY, (None, "zh"), ("en", "zh-Hans")),
        (MANY, (None, "zh-TW"), ("en", "zh-Hant")),
        (TAGGED, (), ("en", "fr", "2fr")),
        (TAGGED, ("en",), ("en", "fr", "2fr")),
        (TAGGED, (None, "de"), ("en", "de", "2de")),
        (TAGGED, (None, "fr", "law"), ("en", "fr", "law")),
        (own_model(), ("en", "it"), ("en", "it")),
    ],
)
def test_a_side_is_inferred_where_it_has_one_choice(model, asked, chosen):
    assert model.choose(Direction(*asked)) == Direction(*chosen)


@pytest.mark.parametrize(
    ("model", "asked", "message"),
    [
        (MANY, (), "translates en to de, de to en, .* Choose with"),
        (MANY, (None, "en"), "several languages as the source.* one of de, fr"),
        (MANY, ("en", "pt"), "several codes for pt .* pt-BR, pt-PT"),
        (MANY, ("de", "fr"), "does not translate from de to fr. It translates en to de"),
        (TAGGED, (None, "es"), "It translates en to fr, en to de"),
        (TAGGED, (None, "de", "law"), "to de under the tag law"),
        (own_model(source_lang="en", target_lang="pt-BR"), (None, "pt-PT"), "It translates en to pt-BR"),
    ],
)
def test_a_direction_that_is_lacking_or_unclear_is_refused(model, asked, message):
    with pytest.raises(raynmt.InputError, match=message):
        model.choose(Direction(*asked))


@pytest.mark.parametrize("asked", [(), ("en",), ("en", "xx"), ("xx", None)])
def test_a_refusal_stays_short_with_200_directions(asked):
    codes = ["".join(letters) for letters in itertools.product("abcdfghijk", repeat=2)]
    model = own_model(
        directions=(*(Direction("en", code) for code in codes), *(Direction(code, "en") for code in codes))
    )
    with pytest.raises(raynmt.InputError, match=" more") as refusal:
        model.choose(Direction(*asked))
    assert len(str(refusal.value)) < 250


@pytest.fixture(scope="module")
def nllb_for_none(saved, tmp_path_factory):
    out = tmp_path_factory.mktemp("none") / "nllb"
    assert raynmt.import_model(saved("nllb"), out=out)["needs_languages"]
    return out


def test_an_import_translates_any_pair_as_an_import_for_that_pair_does(saved, imported, nllb_for_none, tmp_path):
    raynmt.import_model(saved("nllb"), out=tmp_path / "own", source_lang="de", target_lang="es")
    expected = raynmt.translate(tmp_path / "own", SHORT, nbest=1, beam=1, raw=True)
    assert expected != raynmt.translate(imported("nllb"), SHORT, nbest=1, beam=1, raw=True)
    for models in (imported("nllb"), nllb_for_none, [nllb_for_none, imported("nllb")]):
        assert (
            raynmt.translate(models, SHORT, nbest=1, beam=1, raw=True, source_lang="de", target_lang="es") == expected
        )
    scores = raynmt.load([nllb_for_none, tmp_path / "own"]).score(SHORT, TARGETS[:3])
    assert scores == pytest.approx(raynmt.load(tmp_path / "own").score(SHORT, TARGETS[:3]))


def test_an_import_for_no_pair_never_uses_the_tokens_that_stand_in(nllb_for_none, tmp_path):
    translator = raynmt.load(nllb_for_none)
    for use in (
        lambda: translator.translate(SHORT),
        lambda: translator.score(SHORT, SHORT),
        lambda: translator.embed(SHORT),
        lambda: raynmt.export(nllb_for_none, format="transformers", out=tmp_path / "export"),
    ):
        with pytest.raises(raynmt.InputError, match="needs a source language"):
            use()


@pytest.mark.parametrize(
    ("family", "asked", "message"),
    [
        ("nllb", ("en", "sw"), "no target language sw"),
        ("nllb", ("fr", None), "give both"),
        ("marian", (None, "de"), "no target language de"),
        ("marian-codes", ("de", "es"), "no source language de"),
        ("t5", (None, "es"), "no target language es"),
    ],
)
def test_an_import_refuses_what_its_family_lacks(imported, family, asked, message):
    with pytest.raises(raynmt.InputError, match=message):
        raynmt.load(imported(family)).for_languages(*asked)


@pytest.mark.parametrize("family", ["marian-codes", "t5", "madlad"])
def test_other_families_are_imported_for_no_pair_too(saved, imported, tmp_path, family):
    raynmt.import_model(saved(family), out=tmp_path / "none")
    translator = raynmt.load(tmp_path / "none")
    assert translator.score(SHORT, SHORT, target_lang="fr") == raynmt.load(imported(family)).score(SHORT, SHORT)
    with pytest.raises(raynmt.InputError, match="Give --target-lang one of"):
        translator.translate(SHORT)


def test_a_model_that_cannot_be_told_its_target_refuses_another(imported, language_model, tmp_path):
    published = language_model("qwen2", True).with_name("published")
    raynmt.import_model(
        published, out=tmp_path / "fixed", source_lang="en", target_lang="fr", prompt="{source} French:"
    )
    with pytest.raises(raynmt.InputError, match="does not translate from en to de"):
        raynmt.translate(tmp_path / "fixed", SOURCES[:1], target_lang="de")
    retrained = dataclasses.replace(
        ModelFolder.open(imported("marian")), defaults=DecodingDefaults("en", "de"), trained={"step": 1}
    )
    with pytest.raises(raynmt.InputError, match="It translates en to de"):
        ModelLanguages.of(retrained).choose(Direction("en", "fr"))


def test_a_server_offers_every_pair_of_an_import_and_detects_among_its_own(imported, nllb_for_none):
    own, unstated = ([ModelFolder.open(model)] for model in (imported("nllb"), nllb_for_none))
    router = Router.of_models(own, Direction())
    assert router.find("de", "zh-TW").direction == Direction("deu_Latn", "zho_Hant")
    assert router.find("de", "sw") is None and "de" not in router.targets_of("de") and "es" in router.targets_of("de")
    assert [route.source for route in router.into("fr")] == ["en"] and len(router.into("es")) == 8
    assert Router.of_models(unstated, Direction(target_lang="it")).targets == ["it"]
    assert Router.of_models(own, Direction(), with_published=False).find("de", "es") is None
    assert Router.of_models(own, Direction("de", "es"), with_published=False).describe() == "de to es"


def test_a_teacher_is_asked_for_the_corpuss_script(saved, tmp_path, caplog):
    raynmt.import_model(saved("nllb"), out=tmp_path / "teacher", source_lang="en", target_lang="zh-Hans")
    (tmp_path / "mono.en").write_text("The dog runs in the park.\n")
    corpus = SyntheticCorpus(source=str(tmp_path / "mono.en"), translate_with=str(tmp_path / "teacher"))
    asked = [generation.check(corpus, DataConfig(source_lang="en", target_lang=code)) for code in ("zh", "zh-TW")]
    assert asked == [None, Direction("en", "zh-TW")]

    tuned = dataclasses.replace(ModelFolder.open(tmp_path / "teacher"), trained={"step": 1})
    tuned._write_description()
    assert generation.check(corpus, DataConfig(source_lang="en", target_lang="zh-TW")) is None
    assert caplog.text.count("is not set up for en>zh-TW") == 1
