import random

import numpy as np
import pytest

from raynmt import InputError
from raynmt.commands.prepare import CorpusPlan
from raynmt.data import demo, parts
from raynmt.data.corpus import read_window, to_pairs
from raynmt.data.curriculum import ranking
from raynmt.data.preparation import reading
from raynmt.storage.location import Location
from tests.support.runs import configure, prepare, write_pairs

PAIRS = list(dict.fromkeys(demo.generate("demo:train")))[:600]
NO_SETS = {"data.valid": None, "data.test": None}


def ranked(corpus, measure="rarity"):
    """Every training pair as (cdf, source, target), easiest first."""
    ranking.rank(corpus, measure, parts.in_turn)
    everything = [(shard, range(groups)) for shard, groups in enumerate(corpus.shards(measure).groups)]
    pairs = to_pairs(read_window(corpus.ranking_folder(measure), everything))
    sides = (map(corpus.vocabularies.source.decode, side.tolist()) for side in (pairs.source, pairs.target))
    return sorted(zip(pairs.cdf.tolist(), *sides, strict=True))


def test_each_dropped_pair_is_counted_under_its_reason(tmp_path):
    sets = {"valid": [("A hen.", "Une poule."), ("", "Rien."), ("Same on both sides",) * 2], "test": [("A fox.", "?")]}
    faults = [("", "Vide."), ("Empty.", " "), PAIRS[0], ("A hen.", "Poule."), ("A fox.", "Un renard.")]
    faults += [("This was never translated",) * 2, ("No.", "Non, " * 40), ("dog " * 60, "chien " * 60)]
    keys = {f"data.{name}": write_pairs(tmp_path, pairs, name) for name, pairs in sets.items()}
    keys |= {"data.train": write_pairs(tmp_path, [*faults, *PAIRS, ("Paris", "Paris")]), "data.max_length": 50}
    corpus = prepare(tmp_path / "out", keys)
    reasons = ["duplicate", "length_ratio", "source_in_test", "source_in_valid", "too_long", "untranslated"]
    assert corpus.manifest.dropped == {"empty": 2} | dict.fromkeys(reasons, 1)
    assert (corpus.manifest.pairs_read, corpus.manifest.pairs_kept) == (609, 601)
    assert {pair[1:] for pair in ranked(corpus)} == {*PAIRS, ("Paris", "Paris")}
    assert list(zip(*corpus.text("valid"), strict=True)) == sets["valid"]


def test_the_corpus_depends_on_the_pairs_alone(tmp_path, monkeypatch):
    first = prepare(tmp_path / "a", NO_SETS | {"data.train": write_pairs(tmp_path, PAIRS)})
    expected = ranked(first), ranked(first, "norm")
    shuffled = random.Random(0).sample(PAIRS + PAIRS[:50], 650)
    (tmp_path / "b.tsv").write_text("".join(f"{source}\t{target}\r\n" for source, target in shuffled))
    monkeypatch.setattr(parts, "PART_PAIRS", 90)
    second = prepare(tmp_path / "b", NO_SETS | {"data.train": tmp_path / "b.tsv", "train.seed": 9})
    assert second.manifest.parts == 8
    assert second.manifest.fingerprint == first.manifest.fingerprint
    assert second.text("valid") == first.text("valid")
    assert (ranked(second), ranked(second, "norm")) == expected
    other = prepare(tmp_path / "c", NO_SETS | {"data.train": write_pairs(tmp_path, [*PAIRS[1:], ("A.", "Un.")])})
    assert other.manifest.fingerprint != first.manifest.fingerprint


def test_a_held_out_set_shares_no_source_with_training(tmp_path):
    pairs = PAIRS + [(source, f"{target} Oui.") for source, target in PAIRS[:400]]
    extra = [{"corpus": write_pairs(tmp_path, [(source, "Ein Hund sieht eine Katze.") for source, _ in PAIRS], "de")}]
    corpus = prepare(tmp_path / "out", NO_SETS | {"data.train": write_pairs(tmp_path, pairs), "data.extra": extra})
    held_out = corpus.text("valid")[0]
    assert len(held_out) == 50
    assert not set(held_out) & {source for _, source, _ in ranked(corpus)}
    assert corpus.manifest.dropped == {"source_in_valid": len(set(held_out))}
    assert corpus.manifest.pairs_kept == corpus.manifest.train_pairs + 50


@pytest.mark.parametrize(
    ("letters", "per_byte"), [("猫狗看见了一只", 0.25), ("ねこがいぬをみる", 0.45), ("แมวเห็นสุนัข", 1.1)]
)
def test_the_length_ratio_spares_scripts_without_spaces(tmp_path, letters, per_byte):
    rng = random.Random(0)
    sources = [" ".join(source for source, _ in PAIRS[n : n + 1 + n % 5]) for n in range(200)]
    pairs = [(s, "".join(rng.choices(letters, k=round(len(s) * per_byte * rng.uniform(0.6, 1.5))))) for s in sources]
    keys = NO_SETS | {
        "data.train": write_pairs(tmp_path, [*pairs, (sources[4] + "!", letters[0])]),
        "data.max_length": 400,
    }
    assert prepare(tmp_path / "out", keys).manifest.dropped == {"length_ratio": 1}


def test_dropping_most_pairs_warns_and_dropping_all_is_refused(tmp_path, caplog):
    prepare(tmp_path / "a", NO_SETS | {"data.train": write_pairs(tmp_path, PAIRS[:100] * 3)})
    assert "Most pairs were dropped: 200 of 300" in caplog.text
    files = write_pairs(tmp_path, PAIRS)
    with pytest.raises(InputError, match=r"No training pair is left of the 600 read.*source_in_valid"):
        prepare(tmp_path / "b", {"data.train": files, "data.valid": files})


@pytest.mark.parametrize("measure", ["length", "rarity", "norm", "scores", "length-reversed", "scores-reversed"])
def test_shards_are_quantiles_of_the_measure(tmp_path, measure):
    scores = {source: (index * 37) % 101 / 4 for index, (source, _) in enumerate(PAIRS)}
    (tmp_path / "scores").write_text("".join(f"{score}\n" for score in scores.values()))
    corpus = prepare(tmp_path / "out", {"data.train": write_pairs(tmp_path, PAIRS), "data.scores": tmp_path / "scores"})
    cdfs, sources, _ = zip(*ranked(corpus, measure), strict=True)
    assert cdfs == pytest.approx(np.arange(1, len(cdfs) + 1) / len(cdfs))
    assert np.ptp(corpus.shards(measure).rows) <= 1

    ids = corpus.vocabularies.source.encode(sources)
    frequency = np.bincount(ids.values) / len(ids.values)
    difficulty = {
        "length": lambda _, row: len(row),
        "rarity": lambda _, row: -np.log(frequency[row]).sum(),
        "norm": lambda _, row: corpus.token_values("norms")[row].sum(),
        "scores": lambda source, _: scores[source],
    }[measure.removesuffix("-reversed")]
    rises = np.diff(list(map(difficulty, sources, ids.tolist()))) * (-1 if "reversed" in measure else 1)
    assert rises.min() > -1e-9
    assert rises.sum() > 0


def test_an_interrupted_prepare_goes_on_from_its_last_part(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART_PAIRS", 200)
    keys, done = {"data.train": write_pairs(tmp_path, PAIRS), "quality.scorer": "none"}, []

    def mapper(task, indices):
        for index in indices:
            done.append(index)
            if len(done) == 9:
                raise KeyboardInterrupt
            task(index)

    def attempt():
        return CorpusPlan.make(configure(keys), Location.of(tmp_path / "a")).complete("rarity", mapper)[0]

    with pytest.raises(KeyboardInterrupt):
        attempt()
    assert ranked(attempt()) == ranked(prepare(tmp_path / "b", keys))
    assert done[7:11] == [0, 1, 1, 2]  # Of the encoding, only the part that was cut short runs again.


def test_a_folder_is_reused_for_the_same_text_and_refused_for_other(tmp_path):
    keys = {"data.train": write_pairs(tmp_path, PAIRS)}
    manifest = prepare(tmp_path / "out", keys).manifest
    assert prepare(tmp_path / "out", {"data.train": write_pairs(tmp_path, PAIRS, "moved")}).manifest == manifest
    with pytest.raises(InputError, match=r"it has vocab\.size=500, not 600"):
        prepare(tmp_path / "out", keys | {"vocab.size": 600})
    write_pairs(tmp_path, PAIRS[1:])
    with pytest.raises(InputError, match="the text of the data has changed"):
        prepare(tmp_path / "out", keys)
    with pytest.raises(InputError, match="holds other files"):
        prepare(tmp_path, keys)
    assert (tmp_path / "train.en").exists()


def test_one_source_with_very_many_translations_does_not_empty_the_training_set(tmp_path):
    pairs = PAIRS + [("Click here.", f"Cliquez ici {n}.") for n in range(20_000)]
    pairs += [(f"{source} " * 90, f"{target} " * 90) for source, target in PAIRS[:100]]  # Too long to validate on.
    corpus = prepare(tmp_path / "out", NO_SETS | {"data.train": write_pairs(tmp_path, pairs), "vocab.type": "word"})
    held_out = set(zip(*corpus.text("valid"), strict=True))
    assert len(held_out) == 30
    assert held_out < set(PAIRS)


def test_a_pair_leads_back_to_its_number_and_text_in_the_users_file(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART_PAIRS", 250)
    monkeypatch.setattr(reading, "TEXT_GROUP_ROWS", 40)
    files = [[("", "Vide."), *PAIRS[:400], PAIRS[0], ("A zebu.", "Un zébu.")], PAIRS[400:]]
    keys = {"data.train": write_pairs(tmp_path, files[0]), "vocab.type": "word", "vocab.size": 60}
    corpus = prepare(tmp_path / "out", keys | {"data.extra": [{"corpus": write_pairs(tmp_path, files[1], "more")}]})
    everything = [(shard, range(groups)) for shard, groups in enumerate(corpus.shards("rarity").groups)]
    rows = read_window(corpus.ranking_folder("rarity"), everything).to_pylist()
    for index, pairs in enumerate(files):
        numbers, targets = zip(*((row["number"], row["target"]) for row in rows if row["corpus"] == index), strict=True)
        found = corpus.look_up(index, numbers)
        assert found == [pairs[number - 1] for number in numbers]
        assert corpus.vocabularies.target.encode([target for _, target in found]).tolist() == list(targets)
    kept = {row["number"] for row in rows if row["corpus"] == 0}
    assert kept & {1, 2, 402, 403} == {2, 403}  # Of a repeated pair, the first is kept.
    assert corpus.look_up(0, [403, 1]) == [("A zebu.", "Un zébu."), ("", "Vide.")]  # Unknown words, and a dropped pair.
    with pytest.raises(InputError, match="has no pair 201"):
        corpus.look_up(1, [201])
