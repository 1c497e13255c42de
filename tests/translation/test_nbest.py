import gzip
import itertools

import pytest

import raynmt
from raynmt.translation.nbest import parse_entries, rescore
from tests.support.runs import DATA, needs_corpora

SOURCES = "The dog sees a cat.\nMy cow hears the fox.\n"
RIGHT = ["Le chien voit un chat.", "Ma vache entend le renard."]


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("3 ||| le chat  ||| LM0= -1 TM0= -2 -3 ||| -4.5", "le chat"),
        ("3|||le chat|||F0= -1|||-4.5", "le chat"),
        ("3 |||  ||| F0= -1 ||| -4.5", ""),
        ("3 ||| a = b | c ||| d: 0 lm: -2 ||| -4.5 ||| 0-0 1-1", "a = b | c"),
        ("3 ||| le chat ||| 0-0 1-1 ||| F0= -1 ||| -4.5", "le chat"),
        ("3 ||| le chat ||| WordScores= -1 -2 ||| F0= -1 ||| -4.5", "le chat"),
    ],
)
def test_entries_as_moses_and_marian_write_them(line, text):
    (entry,) = parse_entries([line], "list")
    assert (entry.sentence, entry.text, entry.score) == (3, text, -4.5)


@pytest.fixture
def winners(tmp_path, transformer, command):
    def run(lines, *options):
        (tmp_path / "source").write_text(SOURCES)
        (tmp_path / "list.gz").write_bytes(gzip.compress("".join(f"{line}\n" for line in lines).encode()))
        return command(
            "rescore", transformer, "--source", tmp_path / "source", "--nbest", tmp_path / "list.gz", *options
        )

    return run


def test_the_weight_decides_between_the_list_and_the_model(winners):
    lines = ["0 ||| Chat chat le. ||| F= 0 ||| -1", "0 |||  ||| F= 0 ||| -1.5", f"0 ||| {RIGHT[0]} ||| F= 0 ||| -2"]
    lines += [f"1 ||| {RIGHT[1]} ||| F= 0 ||| -9"]
    assert winners(lines) == (0, "\n".join([*RIGHT, ""]), "")
    assert winners(lines, "--weight", 0)[1].splitlines() == ["Chat chat le.", RIGHT[1]]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([0, 1, 1, 2], "line 4: sentence 2, but the source has only 2 lines"),
        ([0, 1, 0], "line 3: sentence 0 where 2 is due"),
        ([1, 2], "line 1: sentence 1 where 0 is due"),
        ([0, 0], "ends at line 2, with no list for line 2 of the source"),
        ([0, "x"], "line 2: expected `id ||| text"),
    ],
)
def test_a_list_that_does_not_match_its_source_names_the_line(winners, ids, message):
    code, _, errors = winners([f"{each} ||| a ||| F= 0 ||| -1" for each in ids])
    assert code == 2
    assert message in errors


def test_our_own_lists_read_back(winners, command, transformer, tmp_path):
    (tmp_path / "in").write_text(SOURCES)
    lines = command("translate", transformer, "--input", tmp_path / "in", "--nbest", 4)[1].splitlines()
    assert [entry.sentence for entry in parse_entries(lines, "")] == [0] * 4 + [1] * 4
    assert winners(lines, "--weight", 0)[1].splitlines() == RIGHT


def test_thousand_best_lists_stream(lstm):
    numbers = itertools.count()
    endless = (f"{n // 1000} ||| chat {n % 1000} ||| F= 0 ||| {-(abs(n % 1000 - 7))}" for n in numbers)
    assert next(rescore(raynmt.load(lstm), itertools.repeat("A cat."), endless, "", 0, None)) == "chat 7"
    assert next(numbers) <= 3001


@needs_corpora
def test_marians_own_list(lstm):
    lines = (DATA / "nbest/marian.nbest.de").read_text().splitlines()
    found = raynmt.rescore(lstm, DATA / "nbest/marian.src.en", DATA / "nbest/marian.nbest.de", weight=0)
    assert list(found) == [line.split(" ||| ")[1] for line in lines[::5]]


def test_a_list_scored_for_each_token_is_not_outweighed_by_a_summed_log_probability(transformer):
    translator, source = raynmt.load(transformer), SOURCES.splitlines()[0]
    short, long = "chat", "Le chien voit un chat et le chat voit un chien."
    sums, tokens = translator.score([source] * 2, [short, long]), translator.target_tokens([short, long])
    means = [total / count for total, count in zip(sums, tokens, strict=True)]
    assert sums[0] > sums[1]
    assert means[0] < means[1]

    def winner(scores):
        entries = zip((short, long), sums, scores, strict=True)
        lines = [f"0 ||| {text} ||| F0= {total} ||| {score}" for text, total, score in entries]
        return next(rescore(translator, [source], lines, "", 0.5, None))

    assert (winner(means), winner(sums)) == (long, short)
