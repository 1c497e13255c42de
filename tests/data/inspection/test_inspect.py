"""`inspect` with the real preparation. Its tasks run in this process; the last test runs them on Ray."""

import html
import re
from collections import Counter
from html.parser import HTMLParser

import pytest

import raynmt
from raynmt.commands import inspect as inspecting
from raynmt.data import demo
from raynmt.data.parts import in_turn
from raynmt.errors import InputError
from raynmt.storage.location import Location
from tests.support import runs

DEMO = list(dict.fromkeys(demo.generate("demo:train")))
UNSCORED = {"quality.scorer": "none", "data.valid": None, "data.test": None}
MARKUP = ("<script>alert(1)</script> <img src=x>", '=HYPERLINK("x")\t\u202e{{ 7 * 7 }} `a` &amp;')


def inspect(folder, keys):
    return inspecting.inspect(runs.configure(keys), Location.of(folder), mapper=in_turn)


def rows_of(file):
    header, *rows = (line.split("\t") for line in file.read_text(encoding="utf-8").splitlines())
    assert header == ["number", "score", "verdict", "source", "target"]
    return rows


def text_of(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", page)).split())


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """Two files, of which the second is shifted from its line 201 to 260, and an extra corpus."""
    folder = tmp_path_factory.mktemp("noisy")
    pairs = DEMO[:900]
    pairs[600:660] = [(DEMO[n][0], DEMO[n - 2][1]) for n in range(600, 660)]
    pairs += [
        ("", "Rien."),
        *[("Thank you!", "Merci !")] * 4,
        MARKUP,
        ("## A zebra.", "Un zèbre."),
        ("Buy now", "Achetez"),
    ]
    runs.write_pairs(folder, pairs[:400], "part<b>1")
    runs.write_pairs(folder, pairs[400:], "part<b>2")
    test_set = [DEMO[5], (DEMO[7][0].upper(), "Autre."), ("Something new.", DEMO[9][1]), ("Unseen.", "Inconnu.")]
    keys = {"data.train": [f"{folder}/part*.en", f"{folder}/part*.fr"], "data.test": runs.write_pairs(folder, test_set)}
    keys["data.valid"] = runs.write_pairs(folder, DEMO[2000:2010], "valid")
    keys["data.extra"] = [{"corpus": runs.write_pairs(folder, DEMO[1000:1020], "extra")}]
    keys["data.rules"] = [{"name": "marks", "replace": "^#+ "}, {"replace": "^A zebra", "by": "One zebra"}]
    keys["data.rules"] += [{"name": "spam", "drop": "^Buy"}, {"name": "idle", "drop": "<never>"}]
    return folder / "out", keys, pairs, inspect(folder / "out", keys)


def test_every_pair_is_listed_in_order_with_the_verdict_that_training_acts_on(noisy, tmp_path):
    out, keys, pairs, summary = noisy
    rows = rows_of(out / "pairs.tsv")
    assert [row[0] for row in rows] == [str(number) for number in range(1, len(pairs) + 1)]
    assert [tuple(row[3:]) for row in rows[:905]] == pairs[:905]
    assert [tuple(row[3:]) for row in rows_of(out / "pairs-extra-0.tsv")] == DEMO[1000:1020]
    assert Counter(row[2] for row in rows) == summary.corpora[0].verdicts
    assert [rows[n][2] for n in (5, 630, 900, 907)] == ["source_in_test", "shifted", "empty", "rule:spam"]
    assert float(rows[630][1]) < 0 < float(rows[0][1])

    stored = runs.prepare(tmp_path / "corpus", keys).read_part(0).to_pylist()
    trained_on = {row["number"] for row in stored if row["corpus"] == 0 and row["grade"] <= 100}
    assert {int(row[0]) for row in rows if row[2] == "kept"} == trained_on


def test_the_page_places_a_block_in_its_file_and_shows_it_realigned(noisy):
    out, _, pairs, summary = noisy
    (block,) = summary.blocks
    assert (block.first, block.last, block.offset) == (pytest.approx(601, abs=3), pytest.approx(660, abs=3), 2)
    text = text_of(out)
    assert f"Lines {block.first - 400} to {block.last - 400} of part<b>2.en and part<b>2.fr" in text
    assert f"631 {pairs[630][0]} {pairs[630][1]} {DEMO[630][1]}" in text


def test_the_page_shows_rules_repeats_and_overlap(noisy):
    text = text_of(noisy[0])
    assert "907 data.train ## A zebra. A zebra." in text
    assert "907 data.train A zebra. One zebra." in text
    assert "rule:spam dropped 1 pair" in text
    assert "rule:idle matched no pair" in text
    assert "902 4 Thank you! Merci !" in text
    assert "data.test 4 1 1 1" in text
    assert f"{DEMO[7][0].upper()} {DEMO[7][0]} 8" in text


def test_text_stays_text_and_the_page_needs_no_other_file(tmp_path):
    keys = {"data.train": runs.write_pairs(tmp_path, [*DEMO[:3], MARKUP, MARKUP], "<i>")}
    inspect(tmp_path / "out", keys | {"data.source_lang": "<u>", "data.rules": [{"replace": "<img", "by": "<b"}]})
    tags, links, ids = set(), set(), set()

    class Parser(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)
            links.update(value for name, value in attributes if name in ("src", "href"))
            ids.update(f"#{value}" for name, value in attributes if name == "id")

    Parser().feed((tmp_path / "out/report.html").read_text(encoding="utf-8"))
    assert not tags & {"script", "link", "i", "u", "b"}
    assert {link for link in links if not link.startswith("data:image/")} - ids == {"pairs.tsv"}
    text = text_of(tmp_path / "out")
    assert MARKUP[0] + ' =HYPERLINK("x")<U+0009><U+202E>{{ 7 * 7 }} `a` &amp;' in text
    assert "too small to learn from" in text


def test_the_command_cuts_a_prepared_corpus_where_the_config_says(command, noisy, tmp_path):
    keys = f"data.prepared={noisy[0]}/inspected-corpus", "quality.keep=0.5"
    code, output, errors = command("inspect", "demo", *keys, "--out", tmp_path)
    assert code == 0, errors
    assert re.search(r"\n  rule:spam +1\n", output)
    assert "quality.keep=0.5 leaves out" in output
    assert f"Open {tmp_path}/report.html" in output
    assert "quality.keep=0.5 --out runs/first" in text_of(tmp_path)

    rows = rows_of(tmp_path / "pairs.tsv")
    kept, cut = ([float(row[1]) for row in rows if row[2] in names] for names in (["kept"], ["low_score", "shifted"]))
    assert len(kept) == pytest.approx(len(cut), rel=0.05)
    assert min(kept) >= max(cut)
    assert not (tmp_path / "inspected-corpus").exists()
    assert "Give --out a folder" in command("inspect", "demo", "--out", tmp_path / "pairs.tsv")[2]


def test_a_second_inspection_replaces_its_own_files_and_none_of_the_users(tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    keys = UNSCORED | {
        "data.train": runs.write_pairs(tmp_path, DEMO[:3] + [("", "x y")] * 20),
        "data.check_text": False,
    }
    (out / "report.html").write_text("mine")
    with pytest.raises(InputError, match=r"holds report\.html, and it would be replaced"):
        inspect(out, keys)
    assert {file.name for file in out.iterdir()} <= {"report.html", ".lock"}
    (out / "report.html").rename(out / "notes.txt")

    summary = inspect(out, keys | {"data.extra": [{"corpus": runs.write_pairs(tmp_path, DEMO[5:7], "extra")}]})
    assert summary.headline.startswith("Most pairs are left out.")
    assert {row[1] for row in rows_of(out / "pairs.tsv")} == {"nan"}
    assert inspect(out, keys).verdicts == {"empty": 20, "kept": 2, "held_out": 1}
    assert not (out / "pairs-extra-0.tsv").exists()
    assert (out / "notes.txt").read_text() == "mine"

    with pytest.raises(InputError, match="is an input"):
        inspect(out, keys | {"data.train": {"file": str(out / "pairs.tsv"), "columns": [4, 5]}})
    runs.prepare(tmp_path / "unused", {**UNSCORED, "data.prepared": str(out / "inspected-corpus"), "data.train": None})
    with pytest.raises(InputError, match="prepared from another config"):  # It has been ranked for a run.
        inspect(out, keys | {"data.max_length": 50})
    with (out / "pairs.tsv").open("a") as listing:
        listing.write("my note\n")
    with pytest.raises(InputError, match="has been changed since raynmt wrote it"):
        inspect(out, keys)
    assert (out / "pairs.tsv").read_text().endswith("my note\n")


@pytest.mark.shared_ray
def test_on_ray_a_named_scorer_gives_what_it_gives_here(tmp_path):
    keys = {"data.train": runs.write_pairs(tmp_path, DEMO[:600]), "quality.scorer": "trusted"}
    keys["quality.trusted"] = runs.write_pairs(tmp_path, DEMO[600:700], "trusted")
    summary = raynmt.inspect("demo", keys, out=tmp_path / "on-ray")
    assert summary["verdicts"] == inspect(tmp_path / "here", keys).verdicts
    on_ray, here = ([float(row[1]) for row in rows_of(tmp_path / name / "pairs.tsv")] for name in ("on-ray", "here"))
    assert on_ray == pytest.approx(here, abs=1e-3)
