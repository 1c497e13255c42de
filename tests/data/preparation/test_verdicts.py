"""Scores and users' rules in `prepare`, and the verdict on every pair that was read."""

import json
import logging
import random
import shlex
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from raynmt import InputError
from raynmt.commands.config import load_resolved
from raynmt.commands.prepare import CorpusPlan
from raynmt.config.loading import parse_overrides
from raynmt.data import demo, parts
from raynmt.data.preparation.rules import apply_rules
from raynmt.data.quality.summary import log_quality
from raynmt.storage.location import Location
from tests.support import noisy_pairs
from tests.support.runs import configure, prepare, write_pairs

PAIRS = list(dict.fromkeys(demo.generate("demo:train")))[:1500]
WORDS = {"data.valid": None, "data.test": None, "vocab.type": "word"}


def verdicts(corpus, **quality):
    config = configure({"quality": quality})
    tables = [corpus.verdicts(part, config) for part in range(len(corpus.manifest.text_parts))]
    return pa.concat_tables(tables).to_pydict()


def training_numbers(corpus):
    tables = map(corpus.read_part, range(corpus.manifest.parts))
    return {(row["corpus"], row["number"]) for table in tables for row in table.to_pylist()}


def test_every_pair_has_its_verdict_in_the_order_of_the_files(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART_PAIRS", 40)
    faults = {
        ("", "Vide."): "empty",
        PAIRS[0]: "duplicate",
        ("A fox.", "Un renard."): "source_in_test",
        ("dog " * 59 + "dog", "chien " * 59 + "chien"): "too_long",
        ("See www.a.org", "Voir le site"): "rule:links",
    }
    keys = WORDS | {"data.train": write_pairs(tmp_path, [*PAIRS[:100], *faults]), "quality.scorer": "none"}
    keys |= {"data.test": write_pairs(tmp_path, [("A fox.", "?")], "test"), "data.max_length": 50}
    keys |= {"data.extra": [{"corpus": write_pairs(tmp_path, PAIRS[:100], "more")}]}
    corpus = prepare(tmp_path / "out", keys | {"data.rules": [{"name": "links", "drop": r"www\."}]})

    found, held_out = verdicts(corpus), set(corpus.text("valid")[0])
    assert list(zip(found["source"], found["target"], strict=True)) == [*PAIRS[:100], *faults, *PAIRS[:100]]
    assert found["number"] == [*range(1, 106), *range(1, 101)]
    main = ["held_out" if source in held_out else "kept" for source, _ in PAIRS[:100]] + list(faults.values())
    extra = ["source_in_valid" if source in held_out else "kept" for source, _ in PAIRS[:100]]
    assert held_out and found["verdict"] == main + extra
    assert np.isnan(found["score"]).all()
    assert [each.verdicts for each in corpus.manifest.corpora] == [Counter(main), Counter(extra)]
    assert corpus.manifest.dropped == Counter(each for each in main + extra if each not in ("kept", "held_out"))
    rows = zip(found["corpus"], found["number"], found["verdict"], strict=True)
    assert training_numbers(corpus) == {(index, number) for index, number, verdict in rows if verdict == "kept"}


def test_bad_pairs_stay_in_the_corpus_and_do_not_affect_the_vocabulary(noisy_corpus):
    manifest, found = noisy_corpus.manifest, verdicts(noisy_corpus)
    held_out = set(noisy_corpus.text("valid")[0])
    is_bad = [source in noisy_pairs.BAD_SOURCES - held_out for source, _ in noisy_pairs.PAIRS]
    assert [verdict not in ("kept", "held_out") for verdict in found["verdict"]] == is_bad
    assert manifest.bad_pairs == sum(manifest.judged_bad.values()) == sum(is_bad)
    assert manifest.pairs_read == manifest.pairs_kept == manifest.train_pairs + manifest.valid_pairs
    assert len(training_numbers(noisy_corpus)) == manifest.train_pairs
    vocabulary = noisy_corpus.vocabularies.source
    assert "Zzz" not in vocabulary.decode(list(range(len(vocabulary))))
    good = [source for source, verdict in zip(found["source"], found["verdict"], strict=True) if verdict == "kept"]
    assert noisy_corpus.token_values("counts").sum() == len(vocabulary.encode(good).values)


def test_the_scorer_does_not_affect_the_held_out_set(noisy_corpus, tmp_path):
    unscored = prepare(
        tmp_path / "out", WORDS | {"data.train": write_pairs(tmp_path, noisy_pairs.PAIRS), "quality.scorer": "none"}
    )
    assert noisy_corpus.text("valid") == unscored.text("valid")
    assert set(noisy_corpus.text("valid")[0]) & noisy_pairs.BAD_SOURCES


@pytest.mark.parametrize("keep", [0.2, 0.8, 1])
def test_the_verdicts_follow_the_fraction_that_a_run_keeps(noisy_corpus, keep):
    found = verdicts(noisy_corpus, keep=keep)
    scores, verdict = np.array(found["score"]), np.array(found["verdict"])
    assert (verdict == "kept").sum() == pytest.approx(keep * noisy_corpus.manifest.train_pairs, abs=10)
    assert scores[verdict == "kept"].min() > scores[~np.isin(verdict, ["kept", "held_out"])].max(initial=-np.inf)


def test_the_default_scorer_finds_wrong_translations_and_resumes_at_any_task(tmp_path, caplog):
    wrong = set(random.Random(0).sample(range(len(PAIRS)), 500))
    pairs = [(source, PAIRS[n - 700][1] if n in wrong else target) for n, (source, target) in enumerate(PAIRS)]
    keys, finished = WORDS | {"data.train": write_pairs(tmp_path, pairs)}, []

    def one_task_and_a_kill(task, indices):
        task(indices[0])
        raise KeyboardInterrupt

    while not finished:
        plan = CorpusPlan.make(configure(keys), Location.of(tmp_path / "out"))
        try:
            finished.append(plan.complete("rarity", one_task_and_a_kill)[0])
        except KeyboardInterrupt:
            continue
    (corpus,) = finished
    assert not (tmp_path / "out/work").exists()
    assert verdicts(corpus) == verdicts(prepare(tmp_path / "undisturbed", keys))
    left_out = {n for n, verdict in enumerate(verdicts(corpus)["verdict"]) if verdict not in ("kept", "held_out")}
    assert len(left_out & wrong) > 450
    assert len(left_out - wrong) < 50


def test_much_that_is_bad_is_warned_of_with_a_command_that_can_be_pasted(command, tmp_path):
    keys = noisy_pairs.corpus_keys(tmp_path) | {"data.rules": [{"replace": "^My", "by": "My own"}]}
    corpus = prepare(tmp_path / "my corpus", keys)
    arguments = [f"{key}={json.dumps(value, default=str)}" for key, value in keys.items()]
    code, output, errors = command(
        "prepare", "demo", *arguments, "curriculum.difficulty=rarity", "--out", corpus.folder
    )
    (warning,) = [line for line in errors.splitlines() if line.startswith("Warning: Judged bad")]
    assert code == 0 and f"{corpus.manifest.bad_pairs:,} of the" in warning
    assert "judged bad as low_score" in output and "rewritten by rule:1" in output
    _, verb, recipe, *overrides, _, out = shlex.split(warning.partition("run: ")[2])
    assert (verb, out) == ("inspect", f"{corpus.folder}-inspection")
    assert load_resolved(recipe, parse_overrides(overrides)).data == configure(keys).data


def test_a_corpus_too_small_to_learn_from_keeps_its_pairs_and_says_so(tmp_path, caplog):
    corpus = prepare(tmp_path / "out", WORDS | {"data.train": write_pairs(tmp_path, noisy_pairs.PAIRS[:30])})
    with caplog.at_level(logging.INFO, "raynmt"):
        log_quality(corpus.manifest, configure({}).quality, None)
    assert set(verdicts(corpus)["verdict"]) == {"kept", "held_out"}
    assert "No pair of data.train is judged by its score, since it is too small" in caplog.text


@pytest.mark.parametrize(("name", "column"), [("named.tsv", "qe"), ("plain.tsv", 3), ("records.jsonl", "qe")])
def test_scores_may_be_a_column_of_the_corpus(tmp_path, name, column):
    rows = [(*pair, index / 4) for index, pair in enumerate(PAIRS[:30])]
    lines = ["\t".join(map(str, row)) for row in [("en", "fr", "qe")] * (name == "named.tsv") + rows]
    if name.endswith("jsonl"):
        lines = [json.dumps({"qe": score, "en": source, "fr": target}) for source, target, score in rows]
    (tmp_path / name).write_text("\n".join(lines))
    keys = WORDS | {"data.train": tmp_path / name, "quality.scorer": "column"}
    CorpusPlan.make(configure(keys | {"quality.column": column}), Location.of(tmp_path / "out"))
    stored = parts.read_groups(Location.of(tmp_path / "out/text/00000.parquet"))
    assert list(zip(*stored.select(["source", "target", "quality"]).to_pydict().values(), strict=True)) == rows
    with pytest.raises(InputError, match="neither a file nor a column"):
        prepare(tmp_path / "other", keys | {"quality.column": "comet"})


def test_a_corpus_is_not_reused_for_other_scores_or_rules(tmp_path):
    (scores := tmp_path / "scores").write_text("1\n" * 30)
    keys = WORDS | {"data.train": write_pairs(tmp_path, PAIRS[:30]), "quality": {"scorer": "column", "column": scores}}
    manifest = prepare(tmp_path / "out", keys).manifest
    assert prepare(tmp_path / "out", keys | {"quality.keep": 0.5}).manifest == manifest
    for change, cause in (({"quality.scorer": "none"}, "scorer=column"), ({"data.rules.0.drop": "x"}, "data.rules")):
        with pytest.raises(InputError, match=cause):
            prepare(tmp_path / "out", keys | change)
    scores.write_text("2.0\n" * 30)
    with pytest.raises(InputError, match="the text of the data has changed"):
        prepare(tmp_path / "out", keys)
    scores.write_text("2\n" * 29)
    with pytest.raises(InputError, match=r"quality\.column needs one number for each pair, .* ends after 29"):
        prepare(tmp_path / "short", keys)


def test_rules_apply_in_order_and_say_which_rows_they_matched():
    rules = [
        {"name": "dash", "replace": "^-"},
        {"drop": "^Ad:", "side": "source"},
        {"replace": r"(\d+) km", "by": r"\1km", "side": "target"},
        {"drop": "^(a+)+$"},  # A backtracking engine would never finish the last row.
    ]
    sources, targets = ["- Hi", "- Ad: 5 km", "5 km", "a" * 200 + "!"], ["Ad: salut", "5 km", "5 km", "a!"]
    applied = apply_rules(pa.table({"source": sources, "target": targets}), configure({"data.rules": rules}).data)
    assert applied.table["source"].to_pylist()[:3] == ["Hi", "Ad: 5 km", "5 km"]
    assert applied.table["target"].to_pylist()[:3] == ["Ad: salut", "5 km", "5km"]
    touched = {name: np.flatnonzero(rows).tolist() for name, rows in applied.matches.items()}
    assert touched == {"rule:dash": [0, 1], "rule:2": [1], "rule:3": [2], "rule:4": []}


def test_rewritten_text_is_trained_on_and_never_leaks_a_validation_source(tmp_path, caplog):
    pairs = [(f"- {source}", target) for source, target in PAIRS[:40]] + PAIRS[:1]
    valid = [pairs[1], PAIRS[2]]
    keys = WORDS | {"data.train": write_pairs(tmp_path, pairs), "data.valid": write_pairs(tmp_path, valid, "valid")}
    corpus = prepare(tmp_path / "out", keys | {"data.rules": [{"replace": "^- "}, {"name": "idle", "drop": "€"}]})
    assert corpus.manifest.dropped == {"duplicate": 1, "source_in_valid": 2}
    assert corpus.manifest.rule_matches == {"rule:1": 40, "rule:idle": 0}
    assert "these matched no pair: rule:idle" in caplog.text
    sources = map(corpus.vocabularies.source.decode, corpus.read_part(0)["source"].to_pylist())
    assert set(sources) == {source for source, _ in PAIRS[:1] + PAIRS[3:40]}
    assert list(zip(*corpus.text("valid"), strict=True)) == valid
