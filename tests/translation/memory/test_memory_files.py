import os
import pickle
import stat

import pytest

from raynmt.data.formats.memories import MemoryFiles
from raynmt.errors import InputError
from raynmt.translation.memory import cache
from raynmt.translation.memory.memory import as_memory


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "SMALLEST_CACHED", 2)
    return tmp_path / "cache" / "raynmt" / "memories"


def stored(memory, source):
    return [unit.target for unit in as_memory(memory, "en", "fr").current_index().exact(source)]


def tmx(*units):
    """Each unit is its attributes, its source and its target."""
    body = "".join(
        f'<tu {attributes}><tuv xml:lang="en"><seg>{source}</seg></tuv>'
        f'<tuv xml:lang="fr"><seg>{target}</seg></tuv></tu>'
        for attributes, source, target in units
    )
    return f'<tmx version="1.4"><header srclang="en"/><body>{body}</body></tmx>'


def test_the_newest_unit_wins_by_date_and_else_by_order(tmp_path):
    units = [
        ('creationdate="20200101T000000Z" changedate="20240101T000000Z"', "Save", "changed last"),
        ('creationdate="2022-06-01T00:00:00Z"', "Save", "written last"),
        ("", "Open", "first"),
        ("", "Open", "second"),
        ('creationdate="20230101T000000Z"', "Close", "dated"),
        ("", "Close", "appended"),
        ('creationdate="20250101T000000Z" creationid="MT!"', "Save", "from a machine"),
    ]
    (file := tmp_path / "memory.tmx").write_text(tmx(*units))
    assert [stored(file, each) for each in ("Save", "Open", "Close")] == [["changed last"], ["second"], ["appended"]]


ODD = " E\u0301te\u0301\xa0:  1  "  # Decomposed, with spaces of every kind, and nothing like its source.
FILES = {
    "memory.tsv": f"en\tfr\nThe summer\t{ODD}\n",
    "memory.jsonl": f'{{"en": "The summer", "fr": "{ODD}"}}\n',
    "memory.tmx": tmx(("", "The summer", ODD)),
    "memory.po": f'msgid ""\nmsgstr "Language: fr\\n"\n\nmsgid "The summer"\nmsgstr "{ODD}"\n',
    "memory.xlf": '<xliff version="2.0" srcLang="en" trgLang="fr"><file><unit><segment><source>The summer</source>'
    f"<target>{ODD}</target></segment></unit></file></xliff>",
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_its_text_as_stored(tmp_path, name):
    (file := tmp_path / name).write_text(FILES[name].replace("\n", "\r\n"), encoding="utf-8-sig")
    assert stored(file, "The summer") == [ODD]


def test_a_catalogue_keeps_its_line_breaks_and_a_tmx_its_tags(tmp_path):
    (file := tmp_path / "a.po").write_text('msgid "One\\n  two"\nmsgstr "Un\\n  deux"\n')
    assert stored(file, "One\n  two") == ["Un\n  deux"]
    bold = '<bpt i="1">&lt;b></bpt>{}<ept i="1">&lt;/b></ept>'.format
    (file := tmp_path / "a.tmx").write_text(tmx(("", f"A {bold('red')} car", f"Une auto {bold('rouge')}")))
    assert stored(file, "A red car") + stored(file, "A <b>red</b> car") == ["Une auto rouge", "Une auto <b>rouge</b>"]


def test_an_index_is_built_once_and_again_only_when_it_is_stale_or_damaged(tmp_path, monkeypatch, cache_folder):
    reads, read = [], MemoryFiles.read
    monkeypatch.setattr(MemoryFiles, "read", lambda files: reads.append(1) or read(files))
    (file := tmp_path / "memory.tsv").write_text("en\tfr\nSave\tSauver\nOpen\tOuvrir\n")
    assert (stored(file, "Save"), stored(file, "Save"), len(reads)) == (["Sauver"], ["Sauver"], 1)
    assert stat.S_IMODE(cache_folder.stat().st_mode) == 0o700

    before = file.stat()
    file.write_text(file.read_text().replace("Sauver", "Garder"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (stored(file, "Save"), len(reads)) == (["Garder"], 2)

    (index,) = cache_folder.iterdir()
    index.write_bytes(index.read_bytes()[:-9])
    assert (stored(file, "Save"), stored(file, "Save"), len(reads)) == (["Garder"], ["Garder"], 3)


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, caplog):
    (tmp_path / "cache").touch()
    (file := tmp_path / "memory.tsv").write_text("en\tfr\nSave\tSauver\nOpen\tOuvrir\n")
    assert stored(file, "Save") == ["Sauver"]
    assert "cannot be kept" in caplog.text


def test_a_memory_follows_its_file_and_outlasts_a_broken_one(tmp_path, caplog):
    (file := tmp_path / "memory.tmx").write_text(tmx(("", "Save", "Sauver")))
    memory = as_memory(file, "en", "fr")
    copy = pickle.loads(pickle.dumps(memory))  # As Ray sends it to an actor.
    corrected = tmx(("", "Save", "Sauver"), ("", "Save", "Enregistrer"))
    file.write_text(corrected[:-30])
    assert (stored(memory, "Save"), "earlier units are used" in caplog.text) == (["Sauver"], True)
    file.unlink()
    assert stored(memory, "Save") == ["Sauver"]
    file.write_text(corrected)
    assert (stored(memory, "Save"), stored(copy, "Save")) == (["Enregistrer"], ["Sauver"])


def test_a_memory_that_cannot_serve_is_refused(tmp_path):
    (empty := tmp_path / "memory.tsv").write_text("en\tfr\nSave\t\n")
    for name in ("a.en", "a.de"):
        (tmp_path / name).write_text("Save\n")
    for given, message in [
        (tmp_path / "missing.tmx", "does not exist"),
        (empty, "no unit with both"),
        ([tmp_path / "a.en", tmp_path / "a.de"], "their names say"),
        ({"Save": None}, "maps text to text"),
        ({"Save": "\ud800"}, "maps text to text"),
        (as_memory({"Save": "Speichern"}, "en", "de"), "was read for de"),
    ]:
        with pytest.raises(InputError, match=message):
            as_memory(given, "en", "fr")
