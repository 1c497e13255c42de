"""The recipe `finetune`, through the real loop, on imported models and on raynmt's own."""

import dataclasses
import json
from pathlib import Path

import pytest
import safetensors.torch
import torch

import raynmt
from raynmt.commands.config import load_resolved
from raynmt.data import demo
from raynmt.model_io.model_folder import ModelFolder
from raynmt.storage.location import Location
from raynmt.training.run_folder import Job, RunFolder
from raynmt.training.settings import spec_of_run
from tests.model_io import families
from tests.support import runs
from tests.support.many_languages import NO_DEMO, write_files

SHORT = {"train.max_steps": 6, "train.batch_tokens": 60, "train.precision": "float64", "train.log_every": 1}
SHORT |= {"train.best_by": "perplexity", "model.dropout": 0.0, "decode.beam": 1}


def finetune(folder, parent, keys, **options):
    return runs.train(folder, SHORT | {"train.init_from": parent} | keys, recipe="finetune", **options)


def weights(folder):
    return safetensors.torch.load_file(f"{ModelFolder.open(folder).folder}/model.safetensors")


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    """Pairs in the random models' words, with a character that no model has."""
    folder = tmp_path_factory.mktemp("text")
    pairs = list(zip(families.text(families.ENGLISH, 44), families.text(families.FRENCH, 44), strict=True))
    pairs = [(" ".join(source.split()[:4]), " ".join([*target.split()[:3], "ŋ"])) for source, target in pairs]
    return {
        "data.train": runs.write_pairs(folder, pairs[4:], endings=("src", "tgt")),
        "data.valid": runs.write_pairs(folder, pairs[:4], "valid", endings=("src", "tgt")),
    }


@pytest.mark.parametrize(
    ("family", "layout"),
    [
        ("marian", {"parallel.replicas": 2}),
        ("nllb", {"parallel.softmax_shards": 2}),
        ("flan-t5", {"parallel.stages": 2}),
    ],
)
def test_a_family_trains_alike_on_any_layout_and_resumes_on_another(imported, text, tmp_path, family, layout):
    keys = text | {"train.learning_rate": 0.01, "vocab.prune": True}
    alone, summary = finetune(tmp_path / "alone", imported(family), keys)
    finetune(tmp_path / "moved", imported(family), keys | layout, pause_at=3)
    moved, _ = finetune(tmp_path / "moved", imported(family), keys)
    assert summary["valid_perplexity"] < summary["initial"]["valid_perplexity"]
    losses = [[row.loss for row in run.metric_rows()[1:]] for run in (alone, moved)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-9)
    torch.testing.assert_close(weights(tmp_path / "moved"), weights(tmp_path / "alone"), rtol=0, atol=1e-7)

    child, parent = ModelFolder.open(tmp_path / "alone"), ModelFolder.open(imported(family))
    assert child.origin == parent.origin
    assert child.vocabularies.target.decode(child.vocabularies.target.encode(["le ŋ"]).values) == "le ŋ"
    raynmt.export(tmp_path / "alone", format="transformers", out=tmp_path / "back")
    assert json.loads((tmp_path / "back/config.json").read_text())["model_type"] == parent.origin.config["model_type"]


def test_a_run_resumes_with_the_language_code_that_it_began_with(imported, text, tmp_path, monkeypatch):
    parent, keys = imported("marian-codes"), text | {"train.max_steps": 3}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("raynmt.model_io.families.marian.find_code", lambda *_: "spa")
        whole, _ = finetune(tmp_path / "whole", parent, keys)
        finetune(tmp_path / "paused", parent, keys, pause_at=1)
    resumed, _ = finetune(tmp_path / "paused", parent, keys)
    assert [row.loss for row in resumed.metric_rows()] == [row.loss for row in whole.metric_rows()]
    model = ModelFolder.open(resumed.folder)
    assert [model.vocabularies.source.pieces[token] for token in model.spec.tokens.source_prefix] == [">>spa<<"]

    next_trial = Job(resumed.config(), resumed.open_corpus(), RunFolder(Location.of(tmp_path / "next")))
    assert spec_of_run(next_trial).tokens != model.spec.tokens
    assert spec_of_run(dataclasses.replace(next_trial, earlier_models=(resumed.model,))).tokens == model.spec.tokens


def test_a_new_language_starts_from_a_related_one_and_a_wrong_code_is_refused(imported, text, tmp_path, caplog):
    caplog.set_level("INFO", "raynmt")
    keys = text | {"data.target_lang": "wln_Latn", "train.learning_rate": 1e-30, "train.max_steps": 1}
    with pytest.raises(raynmt.InputError, match="wln_Latn"):
        finetune(tmp_path / "new", imported("nllb"), keys)
    _, new = finetune(tmp_path / "new", imported("nllb"), keys | {"vocab.new_languages": {"wln_Latn": "fra_Latn"}})
    _, related = finetune(tmp_path / "related", imported("nllb"), keys | {"data.target_lang": "fra_Latn"})
    child = ModelFolder.open(tmp_path / "new")
    assert [child.vocabularies.target.pieces[token] for token in child.spec.tokens.forced_prefix] == ["wln_Latn"]
    assert new["initial"]["valid_perplexity"] == pytest.approx(related["initial"]["valid_perplexity"], rel=0.05)
    assert "(100.0%) have an <unk>. It lacks ŋ" in caplog.text


def test_lora_refuses_two_targets_whose_codes_would_keep_one_embedding(imported, tmp_path):
    keys = NO_DEMO | {"data.train": write_files(tmp_path, ["en", "fr", "wa"], range(60)), "quality.scorer": "none"}
    keys |= {"train.init_from": imported("nllb"), "vocab.new_languages": {"wln_Latn": "fra_Latn"}, "lora.rank": 2}
    for allowed in ({"data.directions": ["en>fr", "en>wa"], "lora.rank": 0}, {"data.directions": ["en>wa", "fr>en"]}):
        load_resolved("finetune", keys | allowed)
    with pytest.raises(raynmt.InputError, match="cannot learn both en>fr and en>wa"):
        load_resolved("finetune", keys | {"data.directions": ["en>fr", "en>wa"]})
    with pytest.raises(raynmt.InputError, match="cannot learn both"):  # Only the corpus shows these directions.
        finetune(tmp_path / "run", imported("nllb"), keys | {"data.directions": "all"})


def test_many_directions_space_their_validations_unless_the_user_does(imported):
    def interval(keys):
        keys = {"train.init_from": imported("nllb"), "data.train": "memory.tmx"} | keys
        return load_resolved("finetune", keys, find_devices=lambda parallel: None).train.validate_every

    many = {"data.directions": "all"}
    assert [interval(keys) for keys in ({}, many, many | {"train.validate_every": 7})] == [150, "auto", 7]


@pytest.fixture
def own(tmp_path):
    """A corpus that teaches the demo's model to forget its grammar, with that grammar as a named set."""
    pairs = [(source, f"Oui, {source.split()[1]}.") for source, _ in demo.generate("demo:valid")]
    general = runs.write_pairs(tmp_path, list(demo.generate("demo:test"))[:20], "general")
    return {"data.train": runs.write_pairs(tmp_path, pairs), "data.valid_sets": {"general": general}}


def test_forgetting_shows_on_a_named_set_and_frozen_parts_stay(transformer, own, tmp_path, caplog):
    keys = own | {"train.learning_rate": 0.03, "train.max_steps": 12, "train.freeze": ["encoder", "embeddings"]}
    run, summary = finetune(tmp_path / "run", transformer, keys)
    first, *_, last = rows = [json.loads(line) for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()]
    parent = raynmt.evaluate(transformer, *own["data.valid_sets"]["general"], beam=1, precision="float64")
    assert (first["step"], first["valid_general_bleu"], len(rows)) == (0, pytest.approx(parent["bleu"]), 13)
    assert summary["initial"]["valid_sets"]["general"]["bleu"] == first["valid_general_bleu"]
    assert summary["valid_sets"]["general"]["bleu"] == last["valid_general_bleu"] < parent["bleu"] - 1
    assert "BLEU on general" in caplog.text
    before, after = weights(transformer), weights(run.folder)
    changed = {name.partition(".")[0] for name in before if not torch.equal(before[name].double(), after[name])}
    assert changed == {"decoder", "decoder_norm"}
    assert ModelFolder.open(run.folder).spec.frozen == ()


def test_a_run_that_only_harms_keeps_the_parent_says_so_and_stops_by_itself(transformer, own, tmp_path, caplog):
    keys = own | {"data.valid": own["data.valid_sets"]["general"], "data.valid_sets": {}, "train.max_steps": None}
    run, summary = finetune(
        tmp_path / "run", transformer, keys | {"train.learning_rate": 0.03, "train.validate_every": 2}
    )
    assert (summary["best_step"], summary["steps"]) == (0, 6)
    assert "never improved on the model that it started from" in caplog.text
    torch.testing.assert_close(weights(run.folder), weights(transformer), check_dtype=False, rtol=0, atol=0)


def test_the_parents_beam_and_length_penalty_are_inherited_unless_set_or_stored(transformer, own, tmp_path):
    parent = ModelFolder.open(transformer)
    defaults = dataclasses.replace(parent.defaults, beam=2, length_penalty=0.6)
    copy = dataclasses.replace(parent, folder=Location.of(tmp_path / "parent"), defaults=defaults)
    copy.write(parent.load(torch.device("cpu"), torch.float32))
    keys = own | {"train.init_from": tmp_path / "parent", "train.max_steps": 1}

    def search(more, out=None):
        decode = load_resolved("finetune", keys | more, out).decode
        return decode.beam, decode.length_penalty

    assert (search({}), search({"decode.beam": 5})) == ((2, 0.6), (5, 0.6))
    runs.train(tmp_path / "run", keys | {"decode.beam": 1, "train.label_smoothing": 0.1}, recipe="finetune")
    assert search({}, tmp_path / "run") == (1, 1.0)
    assert load_resolved("finetune", keys, tmp_path / "run").train.label_smoothing == 0.1


def test_the_rate_follows_the_size_of_the_parents_weights_up_to_a_limit(transformer, tmp_path):
    parent = ModelFolder.open(transformer)

    def rate(scale):
        model = parent.load(torch.device("cpu"), torch.float32)
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.mul_(scale)
        ModelFolder(Location.of(tmp_path), parent.spec, parent.vocabularies, parent.defaults, {}).write(model)
        return load_resolved("finetune", {"train.init_from": tmp_path}).train.learning_rate

    assert rate(0.1) == pytest.approx(10 * rate(0.01))
    assert rate(10) == 0.00015


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"train.init_from": None}, "needs a model to start from"),
        ({"train.freeze": ["encodr"]}, "encodr matches no parameter"),
        ({"train.freeze": ["embeddings"], "curriculum.competence": "norm"}, "which train.freeze freezes"),
        ({"vocab.prune": True}, "need an imported model"),
        ({"parallel.stages": 5}, "only 4 layers"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(transformer, keys, message):
    with pytest.raises(raynmt.InputError, match=message):
        load_resolved("finetune", {"train.init_from": transformer} | keys)


def test_an_imported_model_writes_the_targets_of_a_synthetic_corpus(imported, tmp_path):
    lines = list(dict.fromkeys(" ".join(line.split()[:3]) for line in families.text(families.ENGLISH, 12)))
    (tmp_path / "mono.en").write_text("".join(f"{line}\n" for line in lines))
    parent, teacher = ModelFolder.open(imported("marian")), tmp_path / "teacher"
    model = parent.load(torch.device("cpu"), torch.float32)
    with torch.no_grad():  # Random weights never end a sentence, and a translation that is cut is left out.
        dict(model.named_parameters())["output_bias"][parent.spec.tokens.eos] += 100
    dataclasses.replace(parent, folder=Location.of(teacher)).write(model)
    distilled = {"source": tmp_path / "mono.en", "translate_with": teacher, "beam": 1}
    keys = {"data.train": distilled, "data.max_ratio": None, "data.check_text": False, "vocab.type": "word"}
    corpus = runs.prepare(tmp_path / "corpus", keys)
    written = [target for _, target in corpus.look_up(0, list(range(1, len(lines) + 1)))]
    assert written == raynmt.translate(teacher, lines, beam=1, device="cpu")
    assert corpus.manifest.train_pairs == len(lines)


def test_joiners_survive_fine_tuning(imported, tmp_path):
    file = Path(__file__).parent / "cases/joiners.tsv"
    targets = [line.split("\t")[1] for line in file.read_text(encoding="utf-8").splitlines()]
    valid = runs.write_pairs(tmp_path, [("The cat.", "Le chat.")], "valid", endings=("src", "tgt"))
    keys = {"data.train": file, "data.valid": valid, "data.target_lang": "fa", "train.max_steps": 1}
    finetune(tmp_path / "run", imported("flan-t5"), keys)
    vocabulary = ModelFolder.open(tmp_path / "run").vocabularies.target
    assert all("\u200c" in target for target in targets)
    assert [vocabulary.decode(ids) for ids in vocabulary.encode(targets).tolist()] == targets
