import dataclasses
import re
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

import raynmt
from raynmt.config.schema import TrainConfig
from raynmt.data import demo
from raynmt.training.schedules import learning_rate_at
from tests.support.runs import metrics, train, write_pairs

STEADY = ("step", "loss", "competence", "max_difficulty", "embedding_norm", "learning_rate")


def steady(run):
    return [[record[key] for key in STEADY] for record in metrics(run)]


def weights(run):
    return safetensors.torch.load_file(f"{run.model}/model.safetensors")


def assert_same_weights(run, other, tolerance=0):
    torch.testing.assert_close(weights(run), weights(other), rtol=0, atol=tolerance)


@pytest.fixture(scope="module")
def keys(prepared):
    keys = {"train.average_decay": 0.9, "train.subword_sampling": 0.1, "train.typos": 0.2}
    return prepared | keys | {"train.guided_alignment": 1, "train.sampled_softmax": 100}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, keys):
    return train(tmp_path_factory.mktemp("run"), keys)[0]


@pytest.mark.parametrize("layout", [{}, {"parallel.stages": 2, "parallel.softmax_shards": 1}])
def test_a_resumed_run_equals_an_undisturbed_one_with_dropout(tmp_path, keys, layout):
    keys = keys | layout | {"model.dropout": 0.2, "train.precision": "float32"}
    whole, _ = train(tmp_path / "whole", keys)
    assert train(tmp_path / "parts", keys, pause_at=5)[1] is None
    parts, summary = train(tmp_path / "parts", keys)
    assert (summary["steps"], summary["resumed_from"]) == (12, [5])
    assert steady(parts) == steady(whole)
    assert_same_weights(parts, whole)


def test_a_run_goes_on_in_another_layout(tmp_path, keys, undisturbed):
    train(tmp_path, keys | {"parallel.stages": 2, "parallel.softmax_shards": 2}, pause_at=6)
    run, summary = train(tmp_path, keys | {"parallel.replicas": 2})
    assert [actor["role"] for actor in summary["actors"]] == ["replica 0 stage 0", "replica 1 stage 0"]
    assert sum(steady(run), []) == pytest.approx(sum(steady(undisturbed), []), rel=1e-9)  # noqa: RUF017
    assert_same_weights(run, undisturbed, 1e-8)
    assert run.translations("valid") == undisturbed.translations("valid")


def test_guided_alignment_changes_the_gradient_but_not_the_logged_loss(tmp_path, keys, undisturbed):
    plain, guided = metrics(train(tmp_path, keys | {"train.guided_alignment": 0})[0]), metrics(undisturbed)
    assert plain[0]["loss"] == guided[0]["loss"]
    assert plain[0]["gradient_norm"] != guided[0]["gradient_norm"]


def test_an_untied_output_layer_is_cut_anew_with_its_optimizer_state(tmp_path, prepared):
    keys = prepared | {"model.tie": "none", "train.optimizer": "adam"}
    train(tmp_path / "cut", keys | {"parallel.softmax_shards": 3}, pause_at=6)
    cut, _ = train(tmp_path / "cut", keys | {"parallel.softmax_shards": 2})
    assert_same_weights(cut, train(tmp_path / "whole", keys)[0], 1e-8)


@pytest.mark.parametrize("file", ["rank-0.safetensors", "manifest.json"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-9])])
def test_a_damaged_checkpoint_loses_only_the_steps_since_the_last_good_one(tmp_path, keys, undisturbed, file, damage):
    train(tmp_path, keys, pause_at=10)
    assert [folder.name for folder in sorted(tmp_path.glob("checkpoints/*"))] == ["step-000000008", "step-000000010"]
    damage(tmp_path / "checkpoints/step-000000010" / file)
    run, summary = train(tmp_path, keys)
    assert summary["resumed_from"] == [8]
    assert steady(run) == steady(undisturbed)
    assert_same_weights(run, undisturbed)


def test_a_checkpoint_that_cannot_be_written_ends_the_run_and_damages_nothing(tmp_path, keys, undisturbed):
    train(tmp_path, keys, pause_at=4)
    (obstacle := tmp_path / "checkpoints/step-000000008").touch()
    with pytest.raises(raynmt.TrainingError, match="Could not write the checkpoint"):
        train(tmp_path, keys)
    obstacle.unlink()
    assert_same_weights(train(tmp_path, keys)[0], undisturbed)


def test_a_loss_that_stays_non_finite_names_the_key_and_keeps_the_good_checkpoint(tmp_path, prepared):
    keys = prepared | {"train.precision": "float32", "train.max_steps": 30, "train.checkpoint_every": 1}
    train(tmp_path, keys, pause_at=4)
    with pytest.raises(raynmt.TrainingError, match=r"non-finite since step 6. Lower train\.learning_rate"):
        train(tmp_path, keys | {"train.learning_rate": 1e30})
    run, summary = train(tmp_path, keys)
    assert summary["resumed_from"] == [4]
    assert [record["step"] for record in metrics(run)] == list(range(1, 31))


def test_a_stalled_curriculum_ends_by_the_deadline_and_says_so(tmp_path, prepared, caplog):
    run, _ = train(tmp_path, prepared | {"curriculum.lambda_m": 1e6, "curriculum.deadline": 0.5, "train.max_steps": 30})
    competences = [record["competence"] for record in metrics(run)]
    assert competences == sorted(competences)
    assert competences[8] < 1 == competences[14]
    assert caplog.text.count("the floor of curriculum.deadline takes over") == 1


def test_the_warning_gives_a_lambda_m_that_suits_the_optimizer(tmp_path, prepared, caplog):
    keys = prepared | {"train.optimizer": "sgd", "train.learning_rate": 0.7, "train.max_steps": 40}
    train(tmp_path / "stalled", keys)
    growth = float(re.search(r"growth so far, (\S+),", caplog.text)[1])
    run, _ = train(tmp_path / "cured", keys | {"curriculum.lambda_m": growth, "curriculum.deadline": None})
    assert metrics(run)[31]["competence"] == 1


def test_the_norm_ends_a_curriculum_by_itself(tmp_path, prepared, caplog):
    run, _ = train(
        tmp_path, prepared | {"curriculum.lambda_m": 0.1, "curriculum.deadline": None, "train.max_steps": 40}
    )
    records = metrics(run)
    full = next(index for index, record in enumerate(records) if record["competence"] == 1)
    assert records[full]["embedding_norm"] > 1.1 * records[0]["embedding_norm"]
    assert len({record["competence"] for record in records}) > 3
    assert "deadline" not in caplog.text


def test_patience_counts_from_full_competence_and_the_best_model_stays(tmp_path, prepared):
    keys = {"train.learning_rate": 1e-30, "train.validate_every": 4, "train.patience": 2, "train.max_steps": 100}
    keys |= {"curriculum.competence": "linear", "curriculum.steps": 14, "train.best_by": "perplexity"}
    run, summary = train(tmp_path, prepared | keys)
    validated = [record for record in metrics(run) if "valid_bleu" in record]
    assert [record["competence"] == 1 for record in validated[-4:]] == [False, False, True, True]
    assert summary["steps"] == validated[-1]["step"]


@pytest.mark.parametrize(("best_by", "best"), [("perplexity", min), ("chrf", max)])
def test_the_model_folder_holds_the_best_validated_step(tmp_path, prepared, best_by, best):
    keys = prepared | {"train.validate_every": 10, "train.max_steps": 50, "train.best_by": best_by}
    train(tmp_path, keys | {"train.learning_rate": 0.03}, pause_at=40)
    run, summary = train(tmp_path, keys | {"train.learning_rate": 30})
    winner = best((r for r in metrics(run) if "valid_bleu" in r), key=lambda record: record[f"valid_{best_by}"])
    assert summary["best_step"] == winner["step"] < 50
    scores = raynmt.evaluate(tmp_path, *write_pairs(tmp_path, demo.generate("demo:valid")), precision="float64")
    assert scores[best_by] == pytest.approx(winner[f"valid_{best_by}"])


def test_averaged_weights_are_the_exponential_mean_of_the_steps(tmp_path, prepared):
    keys = {"train.average_decay": 0.3, "train.max_steps": 6, "train.checkpoint_every": 1}
    run, _ = train(tmp_path, prepared | keys)
    before, after = map(safetensors.torch.load_file, sorted(tmp_path.glob("checkpoints/*/*.safetensors")))
    for name, kept in weights(run).items():
        torch.testing.assert_close(kept, 0.3 * before[f"average/{name}"] + 0.7 * after[f"weights/{name}"])


def test_minutes_end_a_run(tmp_path, prepared):
    _, summary = train(tmp_path, prepared | {"train.max_steps": None, "train.max_minutes": 0.005})
    assert summary["seconds"] >= 0.3


def test_fine_tuning_inherits_the_model_and_its_curriculum_ends(tmp_path, transformer):
    shutil.copytree(f"{transformer}/model", tmp_path / "parent")
    files = write_pairs(tmp_path, list(demo.generate("demo:train"))[:900])
    keys = {"train.init_from": tmp_path / "parent", "data.train": files, "train.learning_rate": 1e-5}
    run, summary = train(tmp_path / "run", keys | {"parallel.stages": 2, "parallel.softmax_shards": 2})
    assert run.config().model.width == 32
    assert metrics(run)[-1]["competence"] == 1
    parent = raynmt.evaluate(transformer, *write_pairs(tmp_path, demo.generate("demo:valid"), "valid"))
    assert summary["valid_perplexity"] == pytest.approx(parent["perplexity"], rel=0.02)


def test_tags_choose_the_output(tmp_path):
    sources = [source for source, _ in demo.generate("demo:train")][:400]
    main = write_pairs(tmp_path, [(source, "oui oui") for source in sources], "french")
    extra = write_pairs(tmp_path, [(source, "ja ja") for source in sources], "german", ("en", "de"))
    keys = {"data.train": main, "data.valid": None, "data.test": None, "data.tag": "fr", "train.max_steps": 60}
    keys |= {"data.extra": [{"corpus": extra, "tag": "de", "weight": 2}], "curriculum.competence": "none"}
    train(tmp_path / "run", keys | {"train.learning_rate": 0.03})
    translator = raynmt.load(tmp_path / "run")
    assert [translator.translate(["A dog sees a cat."], tag=tag) for tag in (None, "de")] == [["oui oui"], ["ja ja"]]
    with pytest.raises(raynmt.InputError, match=r"no tag es\. Its tags: de, fr"):
        translator.translate(["A dog."], tag="es")


@dataclasses.dataclass
class When:
    step: int
    done: float | None = None
    epochs: float = 0


@pytest.mark.parametrize(
    ("schedule", "when", "expected"),
    [
        ("fitted", When(4, 0.01), 0.05),
        ("fitted", When(200, 0.3), 1),
        ("fitted", When(500, 0.65), 0.5),
        ("fitted", When(399), 0.5),
        ("inverse_sqrt", When(1599, 0.9), 0.25),
        ("halving", When(999, epochs=4.99), 1),
        ("halving", When(999, epochs=5.2), 0.5),
        ("halving", When(999, epochs=7.4), 1 / 32),
    ],
)
def test_learning_rate(schedule, when, expected):
    config = TrainConfig(schedule=schedule, learning_rate=1, warmup_steps=100)
    assert learning_rate_at(config, when.step, when.done, when.epochs) == pytest.approx(expected)
