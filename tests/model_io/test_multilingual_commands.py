"""Every command on a model of several directions: one of raynmt's own, and fine-tuned imports."""

import json
import logging
import urllib.request

import ctranslate2
import pyarrow.parquet as pq
import pytest
import sentencepiece
import torch
import transformers

import raynmt
from raynmt.data import demo
from raynmt.data.quality.scorers.cross_entropy import CrossEntropyScorer
from raynmt.model_io.model_folder import ModelFolder
from tests.model_io import families
from tests.support import runs
from tests.support.exports import with_transformers

DIRECTIONS = ["en>fr", "fr>en", "en>de"]


def made_up_german(english):
    return " ".join(f"{word}en" for word in english.rstrip(".").split()) + "."


def rows_of(name, count):
    return [{"en": en, "fr": fr, "de": made_up_german(en)} for en, fr in list(demo.generate(name))[:count]]


def write_table(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(file)


TRAIN, TEST = rows_of("demo:train", 1500), rows_of("demo:test", 6)
TEXT = {language: [row[language] for row in TEST] for language in TEST[0]}
WORDS = {language: {word for row in TRAIN for word in row[language].split()} for language in TEXT}


def language_of(lines):
    """The language that nearly all the words are in, or None."""
    words = " ".join(lines).split()
    return next((code for code, own in WORDS.items() if sum(word in own for word in words) > 0.8 * len(words)), None)


@pytest.fixture(scope="module")
def model(built_once):
    def build(folder):
        keys = {"data.train": write_table(folder / "train.jsonl", TRAIN), "data.directions": DIRECTIONS}
        keys |= {"data.valid": write_table(folder / "valid.jsonl", rows_of("demo:valid", 8)), "data.test": None}
        keys |= {"model.width": 32, "model.inner": 64, "train.precision": "float32", "train.checkpoint_every": None}
        keys |= {"train.max_steps": 150, "train.batch_tokens": 300, "train.learning_rate": 0.015}
        keys |= {"train.validate_every": None, "curriculum.competence": "none", "quality.scorer": "none"}
        runs.train(folder / "run", keys | {"vocab.size": 600})

    return built_once("multilingual", build) / "run"


def test_translate_writes_the_language_that_is_asked_for(model, command, tmp_path):
    (source := tmp_path / "text.txt").write_text("\n".join(TEXT["en"]))
    for target in ("fr", "de"):
        code, output, _ = command("translate", model, "--input", source, "--target-lang", target)
        assert (code, language_of([output])) == (0, target)
    assert language_of(raynmt.translate([model, model], TEXT["fr"], source_lang="French")) == "en"
    code, output, errors = command("translate", model, "--input", source, "--source-lang", "en")
    assert code and not output and "--target-lang one of fr, de" in errors


def test_the_glossary_and_the_memory_are_read_in_the_direction(model, tmp_path):
    memory = write_table(tmp_path / "memory.jsonl", [{"en": "Good day.", "fr": "Bonjour.", "de": "Guten Tag."}])
    assert raynmt.translate(model, ["Good day."], target_lang="de", memory=memory) == ["Guten Tag."]
    assert raynmt.translate(model, ["Bonjour."], target_lang="en", memory=memory) == ["Good day."]
    terms = write_table(tmp_path / "terms.jsonl", [{"en": "dog", "fr": "toutou", "de": "Hund"}])
    assert "Hund" in raynmt.translate(model, ["The dog sees a cat."], target_lang="de", glossary=terms)[0]


def test_a_file_that_states_its_languages_chooses_the_direction(model, tmp_path):
    (job := tmp_path / "job.xlf").write_text(
        '<xliff version="1.2"><file original="a" source-language="en-US" target-language="de-DE" datatype="plaintext">'
        f'<body><trans-unit id="1"><source>{TEXT["en"][0]}</source></trans-unit></body></file></xliff>'
    )
    raynmt.translate_file(model, job, tmp_path / "done.xlf")
    assert raynmt.translate(model, TEXT["en"][:1], target_lang="de")[0] in (tmp_path / "done.xlf").read_text()
    with pytest.raises(raynmt.InputError, match="asks for de-DE, but the model writes fr"):
        raynmt.translate_file(model, job, tmp_path / "wrong.xlf", target_lang="fr")


def test_evaluate_rescore_and_embed_take_the_languages(model, tmp_path):
    test_set = write_table(tmp_path / "test.jsonl", TEST)
    for target in ("fr", "de"):
        assert raynmt.evaluate(model, test_set=test_set, target_lang=target, output=tmp_path / target)["chrf"] > 30
        assert language_of([(tmp_path / target).read_text()]) == target
    with pytest.raises(raynmt.InputError, match="does not translate from de to fr"):
        raynmt.evaluate(model, test_set=test_set, source_lang="de", target_lang="fr")

    (source := tmp_path / "source").write_text(TEXT["en"][0])
    (lists := tmp_path / "lists").write_text("".join(f"0 ||| {TEXT[code][0]} ||| ||| -1\n" for code in ("fr", "de")))
    for target in ("fr", "de"):
        assert list(raynmt.rescore(model, source, lists, target_lang=target)) == TEXT[target][:1]
    assert (
        raynmt.embed(model, TEXT["en"], target_lang="fr") != raynmt.embed(model, TEXT["en"], target_lang="de")
    ).any()


def test_a_server_answers_in_each_direction(model, tmp_path):
    with raynmt.serve(model, port=0, glossary_folder=tmp_path, wait=False) as server:
        for source, target in (name.split(">") for name in DIRECTIONS):
            body = json.dumps({"q": TEXT[source], "source": source, "target": target}).encode()
            request = urllib.request.Request(f"{server.url}/translate", body, {"Content-Type": "application/json"})
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
                assert language_of(json.load(answer)["translatedText"]) == target


def test_a_model_back_translates_for_itself_and_distils_one_text_into_two_languages(model, tmp_path):
    for language in ("en", "fr"):
        (tmp_path / f"{language}.txt").write_text("\n".join(row[language] for row in TRAIN[:20]))
    english = {"source": str(tmp_path / "en.txt"), "translate_with": str(model)}
    extra = [
        {"corpus": {"target": str(tmp_path / "fr.txt"), "translate_with": str(model), "temperature": 0.1}},
        {"corpus": english},
        {"corpus": english, "target_lang": "de", "tag": "de"},
    ]
    runs.prepare(
        tmp_path / "corpus", {"data.train": "demo:test", "data.test": None, "data.extra": extra, "vocab.size": 400}
    )
    tables = [pq.read_table(file).to_pydict() for file in (tmp_path / "corpus" / "synthetic").glob("*/*.parquet")]
    found = sorted((language_of(table["source"]), language_of(table["target"])) for table in tables)
    assert found == [("en", "de"), ("en", "fr"), ("en", "fr")]


def test_one_model_scores_pairs_both_ways(model):
    config = runs.configure({"quality.scorer": "cross_entropy", "quality.models": [str(model)] * 2})
    scorer = CrossEntropyScorer.from_config(config)._turned_to(("en", "fr"))
    assert (scorer._score_pairs(TEXT["en"], TEXT["fr"]) > scorer._score_pairs(TEXT["en"], TEXT["de"])).all()
    with pytest.raises(raynmt.InputError, match="en to fr, fr to en, en to de"):
        CrossEntropyScorer.from_config(
            config.model_copy(update={"data": config.data.model_copy(update={"target_lang": "de"})})
        )


def test_an_export_has_all_directions_or_the_one_that_is_asked_for(model, tmp_path):
    for library in ("transformers", "ctranslate2"):
        assert raynmt.export(model, format=library, out=tmp_path / library)["directions"] == DIRECTIONS
    pieces = sentencepiece.SentencePieceProcessor(str(tmp_path / "ctranslate2" / "vocabulary.model"))
    converted = ctranslate2.Translator(str(tmp_path / "ctranslate2"), intra_threads=1)
    for name, request in json.loads((tmp_path / "transformers" / "directions.json").read_text()).items():
        source, target = name.split(">")
        ours = raynmt.translate(model, TEXT[source], source_lang=source, target_lang=target, beam=1, raw=True)
        prompts = [request["prompt"].replace("{source}", line) for line in TEXT[source]]
        assert with_transformers(tmp_path / "transformers", prompts) == ours
        rows = [request["source_prefix"] + row for row in pieces.encode(TEXT[source], out_type=str)]
        assert [pieces.decode(each.hypotheses[0]) for each in converted.translate_batch(rows, beam_size=1)] == ours
    raynmt.export(model, format="transformers", out=tmp_path / "one", target_lang="de")
    assert with_transformers(tmp_path / "one", TEXT["en"]) == ours


def test_a_run_of_one_direction_starts_from_a_multilingual_model(model, tmp_path):
    keys = {"train.init_from": model, "data.train": write_table(tmp_path / "train.jsonl", TRAIN[:40])}
    keys |= {"data.valid": write_table(tmp_path / "valid.jsonl", TEST), "train.max_steps": 1}
    with pytest.raises(raynmt.InputError, match=r"Set data\.source_lang and"):
        runs.train(tmp_path / "unclear", keys, recipe="finetune")
    runs.train(tmp_path / "run", keys | {"data.source_lang": "en", "data.target_lang": "de"}, recipe="finetune")
    assert language_of(raynmt.translate(tmp_path / "run", TEXT["en"])) == "de"


def finetune(folder, parent, keys):
    sides = zip(*(families.text(words, 24) for words in (families.ENGLISH, families.FRENCH)), strict=True)
    rows = [{"en": en, "fr": fr, "de": made_up_german(en)} for en, fr in sides]
    keys |= {"data.train": write_table(folder / "train.jsonl", rows[2:]), "train.init_from": parent}
    keys |= {"data.valid": write_table(folder / "valid.jsonl", rows[:2]), "train.max_steps": 2, "data.max_ratio": None}
    keys |= {"train.batch_tokens": 100, "train.validate_first": False, "decode.beam": 1}
    runs.train(folder / "run", keys, recipe="finetune")
    return folder / "run"


@torch.no_grad()
def test_a_pruned_nllb_keeps_each_directions_codes_and_its_export_obeys_them(saved, tmp_path, caplog):
    raynmt.import_model(saved("nllb"), out=tmp_path / "parent")
    run = finetune(tmp_path, tmp_path / "parent", {"data.directions": DIRECTIONS, "vocab.prune": True})
    raynmt.export(run, format="transformers", out=(out := tmp_path / "export"))
    exported, translator = transformers.AutoModelForSeq2SeqLM.from_pretrained(out), raynmt.load(run)
    assert exported.generation_config.forced_bos_token_id is None
    for name, request in json.loads((out / "directions.json").read_text()).items():
        tokenizer = transformers.AutoTokenizer.from_pretrained(out, src_lang=request["src_lang"])
        labels = torch.tensor([[request["forced_bos_token_id"], *tokenizer("Le chat").input_ids[1:]]])
        logits = exported(**tokenizer("The cat", return_tensors="pt"), labels=labels).logits
        theirs = float(logits.log_softmax(2).gather(2, labels[..., None])[0, 1:].sum())
        assert translator.for_languages(*name.split(">")).score(["The cat"], ["Le chat"]) == [
            pytest.approx(theirs, abs=1e-4)
        ]
    with caplog.at_level(logging.WARNING):
        translator.for_languages("de", "fr")
    assert "may have forgotten de to fr" in caplog.text
    with pytest.raises(raynmt.InputError, match="no target language es"):
        translator.for_languages("en", "es")


def test_a_language_model_gets_one_adapter_for_all_directions(language_model, tmp_path):
    raynmt.import_model(language_model("qwen2", True).with_name("published"), out=tmp_path / "parent")
    run = finetune(tmp_path, tmp_path / "parent", {"data.directions": DIRECTIONS, "lora.rank": 2})
    assert ModelFolder.open(run).lora and raynmt.export(run, format="peft", out=tmp_path / "peft")["prompt"] is None
    requests = json.loads((tmp_path / "peft" / "directions.json").read_text())
    assert "from French into English" in requests["fr>en"]["prompt"] and "into German" in requests["en>de"]["prompt"]
    assert "French into English" in raynmt.load(run, target_lang="en").vocabularies.source.prompt_text


def test_a_model_of_one_pair_cannot_be_tuned_on_two_targets(imported, tmp_path):
    with pytest.raises(raynmt.InputError, match="cannot be told whether to translate en>fr or en>de"):
        finetune(tmp_path, imported("marian"), {"data.directions": ["en>fr", "en>de"]})
