"""The real commands on real Ray, with a real MLflow store."""

import ipaddress
import json
import os
import signal

import psutil
import pytest

import raynmt
from raynmt.storage.location import Location
from raynmt.training.run_folder import RunFolder
from tests.support import runs
from tests.support.commands import assert_equal_runs, await_exit, await_step, finish, flags, is_alive, start
from tests.support.gpu import needs_gpu
from tests.support.many_languages import NO_DEMO, sentence, write_files
from tests.support.runs import metrics

pytestmark = pytest.mark.ray
MARKED_UP_LINES = ["A DOG. 😀", "ο σκύλος βλέπει μια γάτα", "  - A <b>dog</b> sees ≥42 cats.\n"]
GLOSSARY = {"dog": "toutou"}


def assert_mirrored_in_mlflow(folder):
    """The store beside the run has its parameters, its test score, and the loss of each step once."""
    from mlflow import MlflowClient

    summary = json.loads((folder / "summary.json").read_text())
    assert summary["mlflow_tracking_uri"] == f"sqlite:///{folder.parent}/mlflow.db"
    client = MlflowClient(summary["mlflow_tracking_uri"])
    history = sorted((m.step, m.value) for m in client.get_metric_history(summary["mlflow_run_id"], "loss"))
    assert history == [(r["step"], r["loss"]) for r in metrics(RunFolder(Location.of(folder)))]
    logged = client.get_run(summary["mlflow_run_id"])
    assert (logged.info.status, logged.data.params["model.width"]) == ("FINISHED", "16")
    assert logged.data.metrics["test_bleu"] == summary["test_bleu"]


@pytest.mark.cluster
@pytest.mark.shared_ray
def test_a_corpus_from_ray_data_and_a_pipeline_on_ray_train_equal_those_of_one_process(tmp_path, corpus, capsys):
    manifest = raynmt.prepare("demo", runs.SMALL, out=tmp_path / "corpus")
    assert manifest["fingerprint"] == corpus.manifest.fingerprint
    keys = runs.SMALL | {"data.prepared": tmp_path / "corpus", "parallel.stages": 2}
    summary = raynmt.train("demo", keys, out=tmp_path / "run")
    assert capsys.readouterr() == ("", "")
    assert [actor["role"] for actor in summary["actors"]] == ["stage 0", "stage 1"]
    assert_equal_runs(tmp_path / "run", runs.train(tmp_path / "without-ray", {"data.prepared": str(corpus.folder)})[0])
    assert_mirrored_in_mlflow(tmp_path / "run")

    in_process = raynmt.translate(tmp_path / "run", MARKED_UP_LINES, glossary=GLOSSARY)
    options = {"glossary": GLOSSARY, "warnings": tmp_path / "warnings", "work_folder": tmp_path}
    assert raynmt.translate(tmp_path / "run", MARKED_UP_LINES, actors=1, **options) == in_process
    assert '{"line": 2, "kind": "untranslated"' in (tmp_path / "warnings").read_text()


@pytest.mark.cluster
def test_a_pipeline_survives_a_lost_actor_and_listens_on_loopback_only(tmp_path):
    keys = {"train.max_steps": 80, "curriculum.difficulty": "norm"}
    linux_default = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}  # Ray prefers the network's address.
    process = start(tmp_path / "run", keys | {"parallel.stages": 2, "parallel.softmax_shards": 1}, env=linux_default)
    await_step(process, tmp_path / "run", 10)
    shard = json.loads((tmp_path / "run/actors.json").read_text())[2]["pid"]
    os.kill(shard, signal.SIGSTOP)  # The run must not end while its sockets are looked at.
    process_tree = [process, *process.children(recursive=True)]
    listening = {c.laddr.ip for each in process_tree for c in each.net_connections() if c.status == psutil.CONN_LISTEN}
    commands = " ".join(word for each in process_tree for word in each.cmdline())
    os.kill(shard, signal.SIGKILL)
    code, output, errors = finish(process)

    assert code == 0, errors
    assert {ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening} == {True}
    assert "raylet" in commands
    assert "dashboard.py" not in commands  # It would ask cloud metadata addresses where it is.
    assert "An actor was lost" in errors
    assert "Traceback" not in errors
    assert "Test BLEU" in output
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert [actor["role"] for actor in summary["actors"]] == ["stage 0", "stage 1", "softmax shard 0"]
    assert len(summary["resumed_from"]) == 1
    assert_equal_runs(tmp_path / "run", runs.train(tmp_path / "without-ray", keys)[0])


@pytest.mark.cluster
def test_ctrl_c_saves_and_a_killed_command_resumes_with_each_step_once_in_mlflow(tmp_path, prepared):
    keys, folder = prepared | {"train.max_steps": 150, "train.checkpoint_every": 40}, tmp_path / "run"
    (home := tmp_path / "home").mkdir()  # Ray has no token here yet, so it makes one and prints a notice.
    await_step(process := start(folder, keys, env=os.environ | {"HOME": str(home)}), folder, 5)
    assert raynmt.status(folder)["state"] == "running"
    os.killpg(process.pid, signal.SIGINT)
    code, output, errors = finish(process)
    assert "authentication token" in (folder / "ray.log").read_text()
    assert "authentication token" not in output + errors
    saved = metrics(RunFolder(Location.of(folder)))[-1]["step"]
    assert code == 130
    assert f"Stopped, with step {saved} saved" in errors

    await_step(process := start(folder, keys), folder, 100)
    rays_processes = process.children(recursive=True)
    assert "raylet" in {each.name() for each in rays_processes if is_alive(each)}
    process.kill()
    finish(process)
    assert raynmt.status(folder)["state"] == "stopped"
    await_exit(rays_processes)
    assert finish(start(folder, keys))[0] == 0
    assert_equal_runs(folder, runs.train(tmp_path / "without-ray", keys)[0])

    summary = json.loads((folder / "summary.json").read_text())
    assert summary["resumed_from"][0] == saved
    assert_mirrored_in_mlflow(folder)


@pytest.mark.cluster
@pytest.mark.shared_ray
def test_many_directions_train_on_two_actors_and_translate_in_mlflow_and_on_actors(tmp_path, command):
    import mlflow

    languages, folder = ["en", "fr", "de"], tmp_path / "run"
    keys = NO_DEMO | {"data.train": write_files(tmp_path, languages, range(200)), "data.directions": ["en>fr", "en>de"]}
    keys |= {"data.valid": write_files(tmp_path, languages, range(200, 204), "valid"), "quality.scorer": "none"}
    keys = runs.small(keys | {"train.max_steps": 120, "train.checkpoint_every": None})
    summary = raynmt.train("demo", keys | {"parallel.stages": 2}, out=folder)
    first, *_, last = (row.shares for row in RunFolder(Location.of(folder)).metric_rows() if row.shares)
    assert first != last
    assert_equal_runs(folder, runs.train(tmp_path / "without-ray", keys)[0])

    mlflow.set_tracking_uri(summary["mlflow_tracking_uri"])
    logged = mlflow.get_run(summary["mlflow_run_id"]).data.metrics
    assert logged["valid_chrf/en-to-de"] == summary["directions"]["en>de"]["chrf"]
    model, lines = mlflow.pyfunc.load_model(f"runs:/{summary['mlflow_run_id']}/model"), [sentence("en", 300)]
    expected = {code: raynmt.translate(folder, lines, target_lang=code) for code in ("fr", "de")}
    assert expected["fr"] != expected["de"]
    assert {code: model.predict(lines, {"target_lang": code}) for code in expected} == expected
    with pytest.raises(raynmt.InputError, match="It translates en to fr, en to de"):
        model.predict(lines, {"target_lang": "ja"})

    (tmp_path / "in").write_text(lines[0])
    files = ["--input", tmp_path / "in", "--output", tmp_path / "out"]
    assert command("translate", folder, *files, "--target-lang", "de", "--actors", 1)[0] == 0
    assert (tmp_path / "out").read_text().splitlines() == expected["de"]


def test_the_python_api_trains_on_a_private_ray_and_logs_a_model_that_mlflow_loads(tmp_path, corpus, capsys):
    import mlflow

    summary = raynmt.train("demo", runs.SMALL, out=tmp_path / "run")
    assert RunFolder(Location.of(tmp_path / "run")).open_corpus().identity == corpus.identity
    assert (summary["steps"], summary["resumed_from"]) == (12, [])
    assert capsys.readouterr() == ("", "")
    assert raynmt.train(tmp_path / "run/config.yaml", out=tmp_path / "run") == summary

    mlflow.set_tracking_uri(summary["mlflow_tracking_uri"])
    (logged,) = mlflow.get_run(summary["mlflow_run_id"]).outputs.model_outputs
    assert mlflow.get_logged_model(logged.model_id).name == "model"
    assert not list((tmp_path / "mlflow-artifacts").rglob("*.pkl"))
    model, sentences = mlflow.pyfunc.load_model(f"runs:/{summary['mlflow_run_id']}/model"), ["A dog.", "", "NA"]
    assert model.predict(sentences) == raynmt.translate(tmp_path / "run", sentences)
    assert model.predict(sentences, {"beam": 4}) == raynmt.translate(tmp_path / "run", sentences, beam=4)

    lines = MARKED_UP_LINES
    served = model.predict(lines, {"glossary": json.dumps(GLOSSARY)})
    assert served == raynmt.translate(tmp_path / "run", lines, glossary=GLOSSARY)
    assert served[0].endswith("😀") and "TOUTOU" in served[0]
    assert (served[2][:4], "≥42" in served[2], served[2][-1]) == ("  - ", True, "\n")
    assert model.predict(lines, {"raw": True}) == raynmt.translate(tmp_path / "run", lines, raw=True)
    with pytest.raises(mlflow.MlflowException, match="JSON object"):
        model.predict(lines, {"glossary": str(tmp_path / "terms.tsv")})


@pytest.mark.shared_ray
def test_more_gpus_than_exist_are_refused(command, tmp_path, prepared):
    keys = {"parallel.device": "cuda", "parallel.replicas": 64}
    code, _, errors = command("train", "demo", *flags(prepared | keys), "--out", tmp_path / "run")
    assert code == 2
    assert "needs 64 GPUs" in errors
    assert "parallel.device=cpu" in errors
    assert not (tmp_path / "run/config.yaml").exists()
    assert raynmt.status(tmp_path / "run")["last_error"]["message"] in errors


@needs_gpu
def test_actors_on_a_shared_gpu_equal_one_on_a_cpu(tmp_path, prepared):
    keys = {"parallel.device": "cuda", "parallel.actors_per_gpu": 3, "parallel.stages": 2, "parallel.softmax_shards": 1}
    code, _, errors = finish(start(tmp_path / "run", prepared | keys))
    assert code == 0, errors
    assert_equal_runs(tmp_path / "run", runs.train(tmp_path / "without-ray", prepared)[0])
