"""The command: the files that it takes, its refusals, and what works on its result."""

import hashlib
import http.server
import json
import os
import shutil
import signal
import threading

import huggingface_hub
import pytest
import safetensors.torch
import torch

import raynmt
from raynmt.model_io.families import registry
from raynmt.model_io.model_folder import ModelFolder
from raynmt.model_io.origin import ModelOrigin
from raynmt.model_io.weight_files import WeightFiles
from tests.model_io import agreement
from tests.model_io.peers import Transformers

EN_FR = {"source_lang": "en", "target_lang": "fr"}
COMMIT = "a" * 40


def weights_of(model):
    return safetensors.torch.load_file(model / "model.safetensors")


def without_weights(source, out):
    return shutil.copytree(source, out, ignore=shutil.ignore_patterns("model.safetensors"))


def change_json(file, **keys):
    file.write_text(json.dumps(json.loads(file.read_text()) | keys))


@pytest.mark.parametrize("form", ["shards", "bin", "old bin", "bin shards", "float16", "bfloat16"])
def test_every_form_of_weights_gives_the_same_model(form, saved, imported, tmp_path):
    folder, model = without_weights(saved("marian"), tmp_path / "hf"), Transformers(saved("marian")).model
    state, dtype = model.state_dict(), getattr(torch, form, torch.float32)
    if form == "bin shards":
        shard_of = {name: f"pytorch_model-{index % 3}.bin" for index, name in enumerate(state)}
        for shard in set(shard_of.values()):
            torch.save({name: state[name] for name in state if shard_of[name] == shard}, folder / shard)
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shard_of}))
    elif "bin" in form:
        torch.save(state, folder / "pytorch_model.bin", _use_new_zipfile_serialization=form == "bin")
    else:
        model.to(dtype).save_pretrained(folder, max_shard_size="10KB" if form == "shards" else "1GB")
        assert (folder / "model.safetensors.index.json").exists() == (form == "shards")
    raynmt.import_model(folder, out=tmp_path / "model")
    expected = {name: weight.to(dtype).float() for name, weight in weights_of(imported("marian")).items()}
    torch.testing.assert_close(weights_of(tmp_path / "model"), expected, rtol=0, atol=0)


def test_an_import_is_a_model_folder_like_any_other(command, saved, imported, tmp_path):
    model, lines = tmp_path / "model", tmp_path / "lines"
    code, output, errors = command(
        "import", saved("nllb"), "--out", model, "--source-lang=en", "--target-lang=fra_Latn"
    )
    assert (code, "Licence: cc-by-4.0" in output, "Converting model.safetensors (1 of 1)" in errors) == (0, True, True)
    assert sorted(os.listdir(model)) == ["model.json", "model.safetensors", "vocabulary.tokenizer"]
    folder = ModelFolder.open(model)
    assert (folder.origin.name, folder.defaults.target_lang) == (str(saved("nllb")), "fra_Latn")

    alone = raynmt.translate(model, agreement.SHORT, beam=2)
    assert raynmt.translate([model, imported("nllb")], agreement.SHORT, beam=2) == alone
    lines.write_text("\n".join(agreement.SHORT))
    (tmp_path / "reference").write_text("\n".join(alone))
    assert raynmt.evaluate(model, lines, tmp_path / "reference", beam=2)["chrf"] == pytest.approx(100)
    (tmp_path / "nbest").write_text("\n".join(raynmt.translate(model, agreement.SHORT, beam=2, nbest=2)))
    assert list(raynmt.rescore(model, lines, tmp_path / "nbest", weight=0)) == alone
    assert raynmt.embed(model, agreement.SHORT).shape == (3, 16)

    raynmt.import_model(saved("nllb"), out=tmp_path / "german", source_lang="en", target_lang="de")
    with pytest.raises(raynmt.InputError, match="cannot form an ensemble"):
        raynmt.load([model, tmp_path / "german"])


@pytest.mark.parametrize(
    ("name", "source", "target", "message"),
    [
        ("nllb", "en", "fra_Ltn", r"no target language fra_Ltn. The nearest are fra_Latn \(French\)"),
        ("nllb", "en", "fra_Cyrl", "The nearest are fra_Latn"),
        ("nllb", "zh", "fr", "Use zho_Hans or zho_Hant"),
        ("nllb", None, "fr", "Give --source-lang"),
        ("m2m100", "en", "frr", r"The nearest are fr \(French\)"),
        ("m2m100", "en", "sr-Latn", "stands for the Cyrillic script"),
        ("marian", None, "de", r"It has fr \(French\)"),
        ("madlad", None, "xx", "no target language xx"),
        ("madlad", "enn", "fr", "no source language enn"),
        ("t5", "en", "es", r"It has .*fr \(French\)"),
    ],
)
def test_a_wrong_language_is_refused_with_the_near_ones(name, source, target, message, saved, tmp_path):
    with pytest.raises(raynmt.InputError, match=message):
        raynmt.import_model(saved(name), out=tmp_path / "model", source_lang=source, target_lang=target)
    assert not os.listdir(tmp_path)


class NotATensor:
    pass


def save_object(folder):
    (folder / "model.safetensors").unlink()
    torch.save({"shared.weight": NotATensor()}, folder / "pytorch_model.bin")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: change_json(folder / "config.json", model_type="gpt2"), "is gpt2. raynmt imports OPUS-MT"),
        (lambda folder: change_json(folder / "config.json", d_ff=25), r"has the shape \[24, 16\], not \[25, 16\]"),
        (lambda folder: change_json(folder / "config.json", num_layers=4), "they lack encoder.block.3"),
        (lambda folder: change_json(folder / "config.json", num_layers=1), "such a model has no encoder.block.1"),
        (lambda folder: change_json(folder / "config.json", vocab_size=20), "the model has 20 rows"),
        (lambda folder: change_json(folder / "config.json", d_model="wide"), "config.json.*d_model"),
        (lambda folder: change_json(folder / "tokenizer_config.json", tokenizer_class="ByT5Tokenizer"), "ByT5"),
        (lambda folder: (folder / "config.json").unlink(), "has no config.json"),
        (lambda folder: (folder / "tokenizer.json").write_text("{"), "Cannot use tokenizer.json"),
        (lambda folder: (folder / "model.safetensors").unlink(), "has no weights"),
        (lambda folder: os.truncate(folder / "model.safetensors", 9000), "cut short"),
        (save_object, "runs no code"),
    ],
)
def test_a_bad_model_is_refused_and_leaves_nothing(damage, message, saved, tmp_path):
    damage(shutil.copytree(saved("t5"), tmp_path / "hf"))
    with pytest.raises(raynmt.InputError, match=message):
        raynmt.import_model(tmp_path / "hf", out=tmp_path / "model", **EN_FR)
    assert os.listdir(tmp_path) == ["hf"]


def test_no_file_of_the_users_is_replaced(saved, tmp_path):
    (tmp_path / "model.json").write_text("mine")
    for out in (tmp_path, tmp_path / "model.json"):
        with pytest.raises(raynmt.InputError, match="--out a new"):
            raynmt.import_model(saved("marian"), out=out)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("model.json", "mine")]


@pytest.mark.parametrize("exists", [False, True])
def test_ctrl_c_leaves_nothing_and_a_kill_nothing_in_the_way(exists, saved, tmp_path, monkeypatch):
    source, out = saved("marian"), tmp_path / "model"
    if exists:
        out.mkdir()

    def ending_with(number):
        def convert(self, shapes, parts, dtype, path):
            path.write_bytes(b"half")
            signal.raise_signal(number)

        monkeypatch.setattr(WeightFiles, "convert", convert)

    ending_with(signal.SIGINT)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    with pytest.raises(KeyboardInterrupt):
        raynmt.import_model(source, out=out)
    signal.signal(signal.SIGINT, handler)
    assert list(tmp_path.rglob("*")) == [out] * exists

    ending_with(signal.SIGKILL)
    if (child := os.fork()) == 0:
        try:
            raynmt.import_model(source, out=out)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert (out.exists(), (out / "model.json").exists()) == (exists, False)

    monkeypatch.undo()
    raynmt.import_model(source, out=out)
    files = ["model", "model.json", "model.safetensors", "source.tokenizer", "target.tokenizer"]
    assert sorted(path.name for path in tmp_path.rglob("*")) == files


@pytest.fixture
def hub(saved, tmp_path, monkeypatch):
    """A small Hub on this machine. It serves `someone/marian`, and has the gated `someone/gated`."""
    files = {file.name: file.read_bytes() for file in saved("marian").iterdir()}

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            path = self.path.partition("?")[0]
            if "someone/missing" in path:
                return 404, {"X-Error-Code": "RepoNotFound"}, b""
            if path.endswith("/revision/v9"):
                return 404, {"X-Error-Code": "RevisionNotFound"}, b""
            if "/tree/" in path:
                tree = [
                    {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                    for name, data in files.items()
                ]
                return 200, {}, json.dumps(tree).encode()
            if path.startswith("/api/"):
                siblings = [{"rfilename": name} for name in files]
                return 200, {}, json.dumps({"id": "someone/marian", "sha": COMMIT, "siblings": siblings}).encode()
            if "someone/gated" in path:
                return 401, {"X-Error-Code": "GatedRepo"}, b""
            name = path.rpartition("/")[2]
            return 200, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(files[name]).hexdigest()}, files[name]

        def do_GET(self):
            status, headers, body = self.answer()
            self.send_response(status)
            for key, value in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        settings = {"ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": str(tmp_path / "cache")}
        settings |= {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True, "HF_HUB_DISABLE_TELEMETRY": True}
        settings["HUGGINGFACE_CO_URL_TEMPLATE"] = settings["ENDPOINT"] + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in settings.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        yield server
        server.shutdown()


def test_the_hub_and_its_refusals(hub, tmp_path, monkeypatch):
    result = raynmt.import_model("someone/marian", out=tmp_path / "model")
    expected = {"name": "someone/marian", "revision": COMMIT, "license": "cc-by-4.0", "family": "marian", **EN_FR}
    expected |= {"prompt": None, "needs_languages": False}
    assert result == expected | {"parameters": sum(each.numel() for each in weights_of(tmp_path / "model").values())}

    def refusal(name, **options):
        with pytest.raises(raynmt.InputError) as error:
            raynmt.import_model(name, out=tmp_path / "refused", **options)
        return str(error.value)

    assert "is gated. Accept its terms" in refusal("someone/gated")
    assert "the Hub has no such model" in refusal("someone/missing")
    assert "has no revision v9" in refusal("someone/marian", revision="v9")
    assert "neither a folder nor a name" in refusal("./no/such/folder")
    hub.shutdown()
    hub.server_close()
    assert "cannot be reached. Check the network" in refusal("someone/other")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE" in refusal("someone/other")
    assert raynmt.import_model("someone/marian", out=tmp_path / "cached") == result
    assert sorted(os.listdir(tmp_path)) == ["cache", "cached", "model"]


def test_an_opus_model_whose_table_lacks_its_source_pieces_is_refused(saved, tmp_path):
    folder = shutil.copytree(saved("marian-separate"), tmp_path / "hf")
    shutil.copy(folder / "target_vocab.json", folder / "vocab.json")
    with pytest.raises(raynmt.InputError, match=r"vocab\.json of .* lacks \d+ of the \d+ subwords of source\.spm"):
        raynmt.import_model(folder, out=tmp_path / "model")


def test_an_opus_models_stale_output_layer_gives_way_to_the_tied_embedding(saved, imported, tmp_path, caplog):
    folder, weights = without_weights(saved("marian"), tmp_path / "hf"), weights_of(saved("marian"))
    stale = torch.randn_like(weights["model.shared.weight"])
    safetensors.torch.save_file(weights | {"lm_head.weight": stale}, folder / "model.safetensors")
    raynmt.import_model(folder, out=tmp_path / "tied")
    torch.testing.assert_close(weights_of(tmp_path / "tied"), weights_of(imported("marian")), rtol=0, atol=0)
    assert "lm_head.weight differs from the embedding" in caplog.text

    change_json(folder / "config.json", tie_word_embeddings=False)
    raynmt.import_model(folder, out=tmp_path / "untied")
    assert torch.equal(weights_of(tmp_path / "untied")["output"], stale)


def test_an_export_says_what_it_did_holds_no_local_path_and_fits_the_positions(command, saved, tmp_path):
    folder = shutil.copytree(saved("marian"), tmp_path / "private")
    change_json(folder / "config.json", max_position_embeddings=64, _name_or_path=str(folder))
    change_json(folder / "tokenizer_config.json", source_spm=str(folder / "source.spm"))
    raynmt.import_model(folder, out=tmp_path / "model")
    _, output, _ = command("export", tmp_path / "model", "--format", "transformers", "--out", out := tmp_path / "out")
    assert output == f"Exported {tmp_path / 'model'} into {out}, for transformers, in float32.\n"
    assert not [file.name for file in out.iterdir() if b"private" in file.read_bytes()]
    assert "license: cc-by-4.0" in (out / "README.md").read_text()
    (endless,) = Transformers(out).greedy(["The cat."], suppress_tokens=[0], forced_eos_token_id=None)
    assert len(endless) == 64


@pytest.mark.parametrize(
    ("name", "on_hub"),
    [("a/b-c", "a/b-c"), ("/b", None), (r"C:\a\b", None), ("/home/x/hub/models--a--b-c/snapshots/0f", "a/b-c")],
)
def test_a_card_names_its_base_model_only_as_the_hub_does(name, on_hub):
    assert ModelOrigin(name, None, None, "t5", {}, {}, {}).hub_name == on_hub


def test_a_family_needs_only_its_class_and_its_entry_in_the_registry(saved, tmp_path, monkeypatch):
    class Renamed(registry.T5):
        name, description, model_types, export_formats = "t6", "T6", ("t6",), ("transformers",)

    change_json(shutil.copytree(saved("t5"), tmp_path / "hf") / "config.json", model_type="t6")
    model = tmp_path / "model"
    with monkeypatch.context() as registered:
        registered.setattr(registry, "FAMILIES", (*registry.FAMILIES, Renamed))
        assert raynmt.import_model(tmp_path / "hf", out=model, **EN_FR)["family"] == "t6"
        raynmt.export(model, format="transformers", out=tmp_path / "exported")
        assert json.loads((tmp_path / "exported/config.json").read_text())["model_type"] == "t6"
        with pytest.raises(raynmt.InputError, match="not available for T6"):
            raynmt.export(model, format="ctranslate2", out=tmp_path / "refused")
    with pytest.raises(raynmt.InputError, match="the family t6, which is unknown"):
        raynmt.export(model, format="transformers", out=tmp_path / "refused")
