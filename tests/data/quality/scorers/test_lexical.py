import dataclasses
import re

import numpy as np
import pytest

from benchmarks.data.noise import CLEAN, add_noise
from raynmt.config.directions import Direction
from raynmt.data.folder import WORK_FILES
from raynmt.data.quality.records import NOT_PARALLEL, TOO_SMALL, MisalignedBlock
from raynmt.data.quality.scorers.lexical.scorer import LexicalScorer
from raynmt.errors import DamagedFile
from raynmt.storage.location import Location
from raynmt.storage.text import read_aligned
from tests.data.quality.corpora import assessed, misalign, sentences, table_of, text_of
from tests.support.runs import DATA, needs_corpora

SOURCES, TARGETS = sentences("latin"), sentences("cyrillic")
ROWS = np.random.default_rng(0).permutation(len(SOURCES))


def test_a_clean_corpus_is_kept(tmp_path):
    assessment, _, causes = assessed(tmp_path, text_of(table_of(SOURCES, TARGETS)))
    assert (causes == "").mean() > 0.995
    assert assessment.corpora[0].note is None and assessment.corpora[0].bad_share < 0.01


@pytest.mark.parametrize(
    "script, noise_rate", [("cyrillic", 0.6), ("devanagari", 0.1), ("chinese", 0.1), ("thai", 0.1)]
)
def test_misaligned_pairs_are_found_and_counted_in_any_script(tmp_path, script, noise_rate):
    bad, good = np.split(ROWS, [int(noise_rate * len(ROWS))])
    assessment, _, causes = assessed(tmp_path, text_of(table_of(SOURCES, misalign(sentences(script), bad))))
    assert (causes[bad] == "low_score").mean() > 0.8 and (causes[good] == "").mean() > 0.97
    assert assessment.corpora[0].bad_share == pytest.approx(noise_rate, abs=0.04)
    assert not assessment.blocks


def test_each_kind_of_noise_gets_its_cause(tmp_path):
    targets, third_language = list(TARGETS), sentences("greek")
    foreign, copied, shuffled, halved, good = np.split(ROWS, [200, 260, 360, 460])
    for row in foreign:
        targets[row] = third_language[row]
    for row in copied:
        targets[row] = SOURCES[row].upper()
    for row in shuffled:
        targets[row] = " ".join(np.random.default_rng(row).permutation(TARGETS[row].split()))
    for row in halved:
        targets[row] = TARGETS[row][:35] + TARGETS[row - 7][35:]
    _, _, causes = assessed(tmp_path, text_of(table_of(SOURCES, targets)))
    assert set(causes[foreign]) == set(causes[copied]) == {"wrong_language"}
    assert (causes[shuffled] == "low_score").mean() > 0.7 and (causes[halved] == "low_score").mean() > 0.7
    assert (causes[good] == "").mean() > 0.95


@pytest.mark.parametrize("declared, foreign_kept", [("el", False), (None, True)])
def test_a_large_group_in_another_language_goes_only_if_a_language_is_declared(tmp_path, declared, foreign_kept):
    targets = sentences("greek")[:500] + sentences("thai")[500:]
    _, _, causes = assessed(tmp_path, text_of(table_of(SOURCES, targets), languages=(None, declared)))
    assert (causes[:500] == "").mean() > 0.97
    assert (causes[500:] != "wrong_language").mean() == foreign_kept


def test_each_corpus_is_judged_in_its_own_languages(tmp_path):
    table = table_of(SOURCES, sentences("greek")[:500] + sentences("thai")[500:])
    text = dataclasses.replace(text_of(table, table), directions=[Direction(None, "el"), Direction(None, "th")])
    _, _, causes = assessed(tmp_path, text)
    is_greek, (first, second) = np.arange(len(table)) < 500, np.split(causes == "wrong_language", 2)
    assert (first == ~is_greek).all() and (second == is_greek).all()


def test_copies_of_a_bad_pair_do_not_support_each_other(tmp_path):
    sources, targets = list(SOURCES), misalign(TARGETS, ROWS[:100])
    for copy, row in enumerate(ROWS[100:160]):
        sources[row], targets[row] = SOURCES[0].title() + "!" * copy, TARGETS[1]
    _, _, causes = assessed(tmp_path, text_of(table_of(sources, targets)))
    assert set(causes[ROWS[100:160]]) == {"low_score"}


def test_a_pair_whose_numbers_differ_ranks_lower_but_is_kept(tmp_path):
    sources, targets = [*SOURCES, *[SOURCES[0] + " 25"] * 2], [*TARGETS, TARGETS[0] + " २५", TARGETS[0] + " 52"]
    _, scores, _ = assessed(tmp_path, text_of(table_of(sources, targets)))
    assert scores[-2] > scores[-1] + 1 > 1


def test_shifted_blocks_have_their_places_and_offsets_across_parts(tmp_path):
    targets = misalign(TARGETS, np.arange(900, 1040)[::-1])
    targets[100:160] = TARGETS[98:158]
    targets[560:660] = TARGETS[567:667]
    assessment, _, causes = assessed(tmp_path, text_of(table_of(SOURCES, targets), part_pairs=600))
    assert assessment.blocks == [
        MisalignedBlock(0, 101, 160, 2),
        MisalignedBlock(0, 561, 660, -7),
        MisalignedBlock(0, 901, 1040, None),
    ]
    assert set(causes[100:160]) == {"shifted"} and set(causes[900:1040]) == {"low_score"}


def test_a_file_that_is_off_by_one_line_is_one_block(tmp_path):
    assessment, _, _ = assessed(tmp_path, text_of(table_of(SOURCES, [*TARGETS[:500], *TARGETS[501:], TARGETS[0]])))
    assert assessment.blocks == [MisalignedBlock(0, 501, 1200, -1)]


def test_a_corpus_without_translations_is_kept_and_says_so(tmp_path):
    assessment, _, causes = assessed(tmp_path, text_of(table_of(SOURCES, np.roll(TARGETS, 1).tolist())))
    assert assessment.corpora[0].note == NOT_PARALLEL and set(causes) == {""}


def test_small_and_odd_corpora_are_kept_and_say_so(tmp_path):
    corpora = [
        table_of(SOURCES[:200], misalign(TARGETS[:200], np.arange(50))),
        table_of(SOURCES[:1] * 600, TARGETS[:1] * 600),
        table_of(SOURCES[:3], TARGETS[:3], eligible=False),
        table_of(["", "a", "\u0301", "1 2", "x " * 50_000, "y"], ["", "", "\0", "…", "я " * 50_000, "я " * 50_000]),
        table_of([""], [""]),
    ]
    assessment, _, causes = assessed(tmp_path, text_of(*corpora))
    assert [(each.note, each.threshold) for each in assessment.corpora] == [(TOO_SMALL, None)] * len(corpora)
    assert [each.pairs for each in assessment.corpora] == [200, 600, 0, 6, 1]
    assert set(causes) == {""}


def test_it_resumes_to_the_same_scores_in_any_order_of_tasks(tmp_path):
    text, tasks_run = text_of(table_of(SOURCES, misalign(TARGETS, ROWS[:100])), part_pairs=400), []

    def backwards_until_killed(task, indices):
        for index in reversed(indices):
            tasks_run.append(index)
            if len(tasks_run) == 3:
                raise KeyboardInterrupt
            task(index)

    with pytest.raises(KeyboardInterrupt):
        assessed(tmp_path / "killed", text, mapper=backwards_until_killed)
    resumed, whole = assessed(tmp_path / "killed", text, mapper=backwards_until_killed), assessed(tmp_path / "a", text)
    assert tasks_run == [0, 2, 1, 1, 0]
    assert resumed[0] == whole[0] and (resumed[1] == whole[1]).all()
    files = [str(file.relative_to(tmp_path / "a")) for file in (tmp_path / "a").glob("*/*")]
    assert files and all(re.fullmatch(WORK_FILES, f"quality/{file}") for file in files)

    scorer, work = LexicalScorer(), Location.of(tmp_path / "a")
    log_odds = scorer.calibrated_scores(text.read(1), 0, work).log_odds(scorer.prior(0, work).log_odds)
    assert np.corrcoef(log_odds, whole[1][400:800])[0, 1] > 0.99
    (tmp_path / "a/fit/00000.msgpack").write_bytes(b"cut")
    with pytest.raises(DamagedFile, match="made again"):
        scorer.calibrated_scores(text.read(1), 0, work)


@needs_corpora
def test_it_finds_the_misaligned_block_in_newstest2017(tmp_path):
    sides = read_aligned([DATA / f"wmt/newstest2017.zh-en.{language}" for language in ("zh", "en")])
    assessment, _, causes = assessed(tmp_path, text_of(table_of(*sides), languages=("zh", "en")))
    (block,) = assessment.blocks
    assert (block.first, block.last, block.offset) == (pytest.approx(953, abs=1), pytest.approx(977, abs=1), -1)
    assert (causes == "").mean() > 0.97


@needs_corpora
@pytest.mark.parametrize("kind", ["truncated", "merged", "half_replaced"])
def test_partly_wrong_pairs_are_found_where_they_are_common(tmp_path, kind):
    sides = [lines[:6000] for lines in read_aligned([DATA / f"multi30k/train.{lang}" for lang in ("en", "fr", "de")])]
    sources, targets, labels = add_noise(*sides, 0.3, [kind], seed=0)
    _, _, causes = assessed(tmp_path, text_of(table_of(sources, targets)))
    is_clean = np.array(labels) == CLEAN
    assert (causes[~is_clean] != "").mean() > 0.8 and (causes[is_clean] == "").mean() > 0.95
