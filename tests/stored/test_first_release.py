"""What the first release's commands stored still opens and resumes. `make_first_release.py` wrote the archive."""

import json
import tarfile
from pathlib import Path

import pytest

import raynmt
from raynmt.commands.config import load_resolved
from raynmt.config.loading import settings_of
from raynmt.data import demo, parts
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.curriculum import ranking
from raynmt.storage.location import Location
from raynmt.training.run_folder import RunFolder
from raynmt.training.sweeps.folder import SweepFolder
from tests.support import runs
from tests.support.commands import flags


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """Unpacks the archive into the working folder."""
    with tarfile.open(Path(__file__).with_name("first-release.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def losses(folder):
    return [row.loss for row in RunFolder(Location.of(folder)).metric_rows()]


def test_the_corpus_is_reused_whole_and_takes_a_new_ranking(command, expected):
    manifest = Path("corpus/manifest.json").read_bytes()
    code, output, _ = command("prepare", "demo", *flags(expected["keys"]["corpus"]), "--out", "corpus")
    first, second, *_ = pairs = list(demo.generate("demo:valid"))
    assert (code, Path("corpus/manifest.json").read_bytes()) == (0, manifest)
    assert f"  en: {first[0]}\n  fr: {first[1]}\n  en: {second[0]}\n  fr: {second[1]}\n" in output

    corpus = PreparedCorpus.open(Location.of("corpus"))
    assert sum(ranking.rank(corpus, "length", parts.in_turn).rows) == corpus.manifest.train_pairs == 95
    sides = (
        map(corpus.vocabularies.source.decode, corpus.read_part(0)[side].to_pylist()) for side in ("source", "target")
    )
    assert {*zip(*sides, strict=True), *zip(*corpus.text("valid"), strict=True)} == set(pairs)
    assert runs.prepare("anew", expected["keys"]["corpus"]).identity == corpus.identity
    assert PreparedCorpus.open(Location.of("anew")).text("valid") == corpus.text("valid")


def test_the_model_translates_and_scores_as_it_did(expected):
    model = raynmt.load("model", precision="float64")
    assert model.translate(expected["sources"]) == expected["translations"]
    assert model.score(expected["sources"], expected["targets"]) == pytest.approx(expected["scores"], rel=1e-9)


def test_the_paused_run_resumes_to_the_same_losses(expected):
    config = load_resolved("demo", expected["keys"]["run"], "run")
    run, _ = runs.train_with(config, "run", pause_at=len(expected["run_losses"]))
    assert losses("run") == pytest.approx(expected["run_losses"], rel=1e-9)
    assert run.checkpoints.usable_steps() == [len(expected["run_losses"]), expected["paused_at"]]


@pytest.mark.ray
def test_the_interrupted_sweep_resumes_to_the_same_losses(expected):
    finished = Path("sweep/trials/narrow-seed1/metrics.jsonl").read_bytes()
    summary = raynmt.sweep("demo", expected["keys"]["sweep"], out="sweep")
    assert summary["trials"] == dict.fromkeys(["baseline-seed1", "narrow-seed1", "wide-seed1"], "finished")
    assert Path("sweep/trials/narrow-seed1/metrics.jsonl").read_bytes() == finished
    assert losses("sweep/trials/wide-seed1") == pytest.approx(expected["last_trial_losses"], rel=1e-9)
    raynmt.report("sweep", out="report.html")
    assert "wide" in Path("report.html").read_text()


@pytest.mark.parametrize("folder", ["corpus", "run", "sweep"])
def test_the_command_that_began_a_folder_goes_on_without_scores(expected, folder):
    keys = expected["keys"][folder]
    assert load_resolved("demo", keys, folder).quality.scorer == "none"
    assert load_resolved("demo", keys, "new").quality.scorer == "lexical"


def test_the_keys_that_a_stored_config_predates_have_the_values_that_its_run_used(expected):
    """If a default changes and this fails, put the old value into the migrations of `config/stored.py`."""
    used = {"quality.scorer": "none", "data.drop_untranslated": "auto", "data.keep_unconfirmed": False}
    used |= {"train.auto": False, "train.batch_by_length": True, "train.muon_momentum": 0.95}
    used |= {"train.muon_iterations": 5, "train.typos": 0, "train.validate_first": False, "decode.valid_beam": None}
    for folder in (RunFolder(Location.of("run")), SweepFolder(Location.of("sweep"))):
        assert used.items() <= settings_of(folder.config()).items()


def test_a_quality_key_for_an_old_folder_is_refused(expected):
    with pytest.raises(raynmt.InputError, match=r'quality\.scorer was "none" and is now "lexical"'):
        raynmt.train("demo", expected["keys"]["run"] | {"quality.scorer": "lexical"}, out="run")
    with pytest.raises(raynmt.InputError, match=r"it has quality\.scorer=none, not lexical"):
        raynmt.prepare("demo", expected["keys"]["corpus"] | {"quality.scorer": "lexical"}, out="corpus")
    assert load_resolved("demo", {"data.prepared": "corpus"}, "new").quality.scorer == "none"
    with pytest.raises(raynmt.InputError, match=r"quality\.keep has no effect, since data\.prepared has no scores"):
        load_resolved("demo", {"data.prepared": "corpus", "quality.keep": 0.5}, "new")
