"""Encodings and line ends."""

import codecs
import gzip

import pytest

from raynmt.documents import files
from raynmt.documents.files import DocumentFile
from raynmt.errors import InputError
from tests.documents.translators import EN_FR, saying, shouting

XLIFF = "<xliff>\n<file><body>\n<trans-unit>\n<source>café noir</source>\n</trans-unit></body></file></xliff>\n"
PO = 'msgid ""\nmsgstr "Language: fr\\n"\n"Content-Type: text/plain; charset={}\\n"\n\nmsgid "café noir"\nmsgstr ""\n'
SAMPLES = {
    "a.xlf": XLIFF,
    "a.po": PO.format("UTF-8"),
    "a.srt": "1\n00:00:01,000 --> 00:00:02,000\ncafé\nnoir\n",
    "a.vtt": "WEBVTT\n\n00:01.000 --> 00:02.000\ncafé\nnoir\n",
    "a.HTML": "<p>café\nnoir</p>\n",
    "a.md": "---\ntitle: café\n---\n> café\n> noir\n\n<p>\ncafé\nnoir\n</p>\n",
}


def translated(file, data, translate=shouting):
    file.write_bytes(data)
    source = DocumentFile.read(file, EN_FR)
    return source.encode(source.document.translate(translate).text)


@pytest.mark.parametrize("name", SAMPLES)
def test_the_encoding_and_the_line_ends_stay(name, tmp_path):
    plain = translated(tmp_path / name, SAMPLES[name].encode()).decode()
    assert "CAFÉ" in plain
    for mark, encoding in [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_BE, "utf-16-be")]:
        source, expected = (mark + text.replace("\n", "\r\n").encode(encoding) for text in (SAMPLES[name], plain))
        assert translated(tmp_path / name, source) == expected
    source, expected = (text.replace("\n", "\r").encode() for text in (SAMPLES[name], plain))
    assert translated(tmp_path / name, source) == expected
    assert translated(tmp_path / f"{name}.gz", gzip.compress(SAMPLES[name].encode())) == plain.encode()


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.xlf", '<?xml version="1.0" encoding="ISO-8859-1"?>' + XLIFF, b">\xe9 &#339; &#322;</target>"),
        ("a.html", '<meta charset="ISO-8859-1"><p>café', b"<p>\xe9 \x9c &#322;"),
        ("a.po", PO.format("ISO-8859-1"), 'UTF-8\\n"\n\n#, fuzzy\nmsgid "café noir"\nmsgstr "é œ ł"'.encode()),
    ],
)
def test_a_character_that_the_encoding_lacks_is_not_lost(name, text, expected, tmp_path):
    assert expected in translated(tmp_path / name, text.encode("latin-1"), saying("é œ ł"))


def test_refusals(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"line 3: not valid utf-8\. Save it as UTF-8"):
        translated(tmp_path / "a.srt", SAMPLES["a.srt"].encode("cp1252"))
    with pytest.raises(InputError, match=r"is an office file.*Make XLIFF"):
        translated(tmp_path / "a.docx", b"PK")
    with pytest.raises(InputError, match=r"is an XML file.*Make XLIFF.*\.txt"):
        translated(tmp_path / "strings.xml", b"<resources/>")
    monkeypatch.setattr(files, "MAX_DOCUMENT_BYTES", 2**20)
    with pytest.raises(InputError, match="over 1 MiB"):
        translated(tmp_path / "a.md.gz", gzip.compress(b"a" * 2**21))
