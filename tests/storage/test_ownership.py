"""No command replaces or deletes a file that raynmt did not write."""

import shutil
from pathlib import Path

import pytest

import raynmt
from raynmt import InputError
from raynmt.commands.prepare import CorpusPlan
from raynmt.data import demo, parts
from raynmt.storage.location import Location
from tests.support import object_store, runs
from tests.support.commands import flags

SMALL_CORPUS = {"data.train": "demo:valid", "data.valid": "demo:test", "data.test": "demo:test"}
SMALL_CORPUS |= {"vocab.type": "word", "train.max_steps": 4, "train.validate_every": 2, "train.checkpoint_every": 1}


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != ".lock")
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def put(folder, *names):
    for name in names:
        (Location.of(folder) / name).write_text("the user's")


def are_kept(folder, *names):
    return all((Location.of(folder) / name).read_bytes() == b"the user's" for name in names)


@pytest.fixture(params=["local", "remote"])
def out(request, tmp_path, monkeypatch):
    if request.param == "local":
        return str(tmp_path / "out")
    object_store.mount(monkeypatch)
    return "gs://bucket/out"


@pytest.mark.parametrize(
    "name",
    [
        *("valid.hyp", "test.hyp", "actors.json", "mlflow.json", "summary.json", "metrics.jsonl", "ray.log"),
        *("model/notes.txt", "checkpoints/best.pt", "corpus/notes.txt", "corpus"),
    ],
)
def test_train_names_a_users_file_that_is_in_the_way_and_writes_nothing(command, tmp_path, name):
    put(tmp_path, name)
    code, _, errors = command("train", "demo", "--out", tmp_path)
    assert (code, name.partition("/")[0] in errors) == (2, True)
    assert contents(tmp_path) == {name: b"the user's"}


def test_train_never_replaces_a_corpus_that_prepare_made(command, tmp_path):
    runs.prepare(tmp_path / "corpus", SMALL_CORPUS)
    put(tmp_path, "corpus/notes.txt")
    before = contents(tmp_path)
    code, _, errors = command("train", "demo", *flags(SMALL_CORPUS | {"vocab.size": 40}), "--out", tmp_path)
    assert (code, "corpus was prepared from another config: it has vocab.size=500" in errors) == (2, True)
    assert contents(tmp_path) == before
    assert runs.train(tmp_path, SMALL_CORPUS)[1]["steps"] == 4  # With the same settings it is used.


def test_a_run_without_results_replaces_its_own_corpus_around_the_users_files(tmp_path):
    with pytest.raises(raynmt.TrainingError):
        runs.train(tmp_path, SMALL_CORPUS | {"train.learning_rate": 1e300})
    notes = "corpus/notes.txt", "corpus/pairs/notes.txt", "corpus/ranked/rarity/00001.txt"
    put(tmp_path, *notes)
    files = runs.write_pairs(tmp_path / "corpus", demo.generate("demo:valid"))
    run, _ = runs.train(tmp_path, SMALL_CORPUS | {"data.train": files, "vocab.size": 30})
    assert len(run.open_corpus().vocabularies.source) == 30
    assert are_kept(tmp_path, *notes)
    assert files[0].exists()


def interrupt_preparing(folder):
    def mapper(task, indices):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        CorpusPlan.make(runs.configure(SMALL_CORPUS), Location.of(folder)).complete("rarity", mapper)


@pytest.mark.parametrize("changes", [{}, {"vocab.size": 30}])
def test_prepare_goes_on_or_starts_again_around_what_the_user_has_put_there_since(out, changes):
    interrupt_preparing(out)
    put(out, "notes.txt", "work/mine.parquet", "drafts/a.txt")
    corpus = runs.prepare(out, SMALL_CORPUS | changes)
    assert corpus.manifest.pairs_read == 100
    assert are_kept(out, "notes.txt", "work/mine.parquet", "drafts/a.txt")
    assert [file.name for file in (corpus.folder / "work").files_below()] == ["mine.parquet"]


def test_prepare_deletes_its_work_on_a_store_whose_folders_vanish_with_their_files(monkeypatch):
    store = object_store.mount(monkeypatch)
    corpus = runs.prepare("gs://bucket/out", SMALL_CORPUS)
    assert parts.count_rows(corpus.folder / "valid.parquet") == 100
    assert [name for name in store.objects if "/work/" in name] == []


def test_prepare_refuses_a_name_that_the_user_has_taken_since(out):
    interrupt_preparing(out)
    put(out, "test.parquet")
    with pytest.raises(InputError, match=r"test\.parquet was not written by this corpus"):
        runs.prepare(out, SMALL_CORPUS)
    assert are_kept(out, "test.parquet")


@pytest.mark.parametrize(
    ("name", "cause"), [("test.hyp", "was not written by this run"), ("valid.hyp", "changed since")]
)
def test_a_paused_run_refuses_a_result_that_the_user_has_added_or_edited(tmp_path, name, cause):
    runs.train(tmp_path, SMALL_CORPUS, pause_at=2)
    put(tmp_path, name)
    with pytest.raises(InputError, match=f"{name}.* {cause}"):
        runs.train(tmp_path, SMALL_CORPUS)
    assert are_kept(tmp_path, name)
    (tmp_path / name).unlink()
    assert runs.train(tmp_path, SMALL_CORPUS)[1]["resumed_from"] == [2]


def test_a_run_that_was_extended_and_has_lost_its_receipts_goes_on(tmp_path):
    runs.train(tmp_path, SMALL_CORPUS | {"train.max_steps": 1})
    runs.train(tmp_path, SMALL_CORPUS, pause_at=2)
    for receipts in list(tmp_path.rglob(".raynmt-files")):
        shutil.rmtree(receipts)
    assert runs.train(tmp_path, SMALL_CORPUS)[1]["resumed_from"] == [1, 2]


def test_copies_and_notes_among_the_checkpoints_are_left_alone(tmp_path):
    runs.train(tmp_path, SMALL_CORPUS, pause_at=1)
    for name in ("keep", "step-000000001-best", "step-1"):
        shutil.copytree(tmp_path / "checkpoints/step-000000001", tmp_path / "checkpoints" / name)
    put(tmp_path, "checkpoints/step-000000001/why.txt", "checkpoints/step-notes")
    mine = {name: x for name, x in contents(tmp_path / "checkpoints").items() if not name.startswith("step-000000001/")}
    run, summary = runs.train(tmp_path, SMALL_CORPUS)
    assert (summary["resumed_from"], run.checkpoints.usable_steps()) == ([1], [4, 3])
    assert contents(tmp_path / "checkpoints").items() >= mine.items()
    assert contents(tmp_path / "checkpoints/step-000000001") == {"why.txt": b"the user's"}


def test_a_named_output_is_never_an_input_or_a_file_of_the_run(command, transformer, tmp_path):
    run = shutil.copytree(transformer, tmp_path / "run")
    (text := tmp_path / "text").write_text("A dog.\n")
    (tmp_path / "link").symlink_to(text)
    before = contents(tmp_path)
    for arguments in (
        ["translate", run, "--input", text, "--output", tmp_path / "link"],
        ["translate", run, "--input", text, "--output", run / "test.hyp"],
        ["embed", run, "--input", text, "--output", text],
        ["embed", run, "--input", text, "--output", run / "model/model.safetensors"],
        ["report", run, "--out", text],
        ["export", run, "--format", "ctranslate2", "--out", tmp_path],
    ):
        code, _, errors = command(*arguments)
        assert (code, Path(arguments[-1]).name in errors) == (2, True), arguments
    assert contents(tmp_path) == before
