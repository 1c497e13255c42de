from types import SimpleNamespace

import pytest

from raynmt.config.loading import load_config
from raynmt.training.validation import ValidationSchedule, automatic_interval
from tests.support.runs import metrics, train

TRAINING = {"train_pairs": 29_000, "target_tokens": 500_000, "bad_pairs": 0, "bad_target_tokens": 0}
MULTI30K = SimpleNamespace(**TRAINING, valid_pairs=1000, valid_sets={}, directions=[])
AUTO = {"train.validate_every": "auto", "train.batch_tokens": 2048}


@pytest.mark.parametrize(
    ("keys", "valid_sets", "steps"),
    [
        ({}, {}, 1000),
        ({"decode.valid_beam": 1}, {}, 500),
        ({"train.batch_tokens": 32_768}, {}, 125),
        ({"train.batch_sentences": 64}, {}, 2000),
        ({}, {"news": 3000}, 4000),
    ],
)
def test_the_interval_follows_the_work_of_a_validation(keys, valid_sets, steps):
    manifest = SimpleNamespace(**vars(MULTI30K) | {"valid_sets": valid_sets})
    assert automatic_interval(load_config("tiny", AUTO | keys), manifest) == steps


def validated_steps(keys, steps, validation_seconds):
    schedule, seconds, found = ValidationSchedule(load_config("tiny", AUTO | keys), MULTI30K), 0, []
    for step in range(1, steps):
        seconds += 0.1
        if schedule.is_due(step, seconds, 0):
            found.append(step)
            schedule.record(seconds, seconds := seconds + validation_seconds)
    return found


def test_slow_validations_grow_rarer_only_where_the_clock_alone_ends_the_run():
    assert validated_steps({"train.max_minutes": 10}, 5900, 2) == [1000, 2000, 3000, 4000]
    assert validated_steps({"train.max_minutes": 10}, 5800, 10) == [1000, 4000]
    assert validated_steps({"train.max_steps": 5000}, 5000, 10) == [1000, 2000, 3000, 4000]
    assert validated_steps({"train.validate_every": 2500}, 5800, 100) == [2500, 5000]


def test_a_run_skips_the_validation_that_is_near_its_end(tmp_path, prepared, monkeypatch):
    monkeypatch.setattr("raynmt.training.validation.automatic_interval", lambda *_: 5)
    run, _ = train(tmp_path, prepared | {"train.validate_every": "auto"})
    assert [row["step"] for row in metrics(run) if "valid_bleu" in row] == [5, 12]


def test_fifty_directions_make_validations_rarer_than_their_pairs_alone_would():
    directions = [SimpleNamespace(set_sizes={"valid": 20, "test": 20})] * 50
    many = SimpleNamespace(**vars(MULTI30K) | {"directions": directions})
    config = load_config("tiny", AUTO)
    assert automatic_interval(config, many) == 4 * automatic_interval(config, MULTI30K)
