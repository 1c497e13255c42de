"""A file in any encoding gives the clean file's pairs or a message that names the cause, and never the wrong text."""

import codecs
import json

import pytest

from raynmt import InputError
from tests.support.corpus_files import read, saved, tmx, tsv

PAIRS = [("Tea.", "Thé."), ("Summer.", "L'été.")]
UNITS = [{"en": source, "fr": target} for source, target in PAIRS]


def declaring(encoding, units=UNITS):
    return tmx(units, f'<?xml version="1.0" encoding="{encoding}"?>\n')


def po(header="", pairs=PAIRS):
    return f'msgid ""\nmsgstr "{header}\\n"\n' + "".join(f'msgid "{en}"\nmsgstr "{fr}"\n' for en, fr in pairs)


@pytest.mark.parametrize(
    ("declared", "mark", "encoding"),
    [
        ("UTF-8", codecs.BOM_UTF8, "utf-8"),
        ("UTF-16", codecs.BOM_UTF16_LE, "utf-16-le"),
        ("UTF-16", codecs.BOM_UTF16_BE, "utf-16-be"),
        ("UTF-16", b"", "utf-16-le"),
        ("UTF-8", codecs.BOM_UTF16_LE, "utf-16-le"),  # An editor changes the encoding, but not the declaration.
        ("UTF-16", codecs.BOM_UTF8, "utf-8"),
        ("windows-1252", b"", "cp1252"),
        ("latin-1", b"", "latin-1"),
        ("UTF-32", codecs.BOM_UTF32_LE, "utf-32-le"),
    ],
)
def test_xml_states_its_own_encoding_whatever_the_config_says(tmp_path, declared, mark, encoding):
    file = saved(tmp_path, "a.xml", mark + declaring(declared).encode(encoding))
    assert read(file) == read(file, encoding="koi8-r") == PAIRS


@pytest.mark.parametrize(
    ("encoding", "text"), [("Shift_JIS", "C:\\表 ~"), ("GB18030", "\u1e3f\ue78d"), ("Big5", "茶ぁ"), ("EUC-KR", "차")]
)
def test_xml_and_po_are_decoded_as_plain_text_is(tmp_path, encoding, text):
    catalogue = po(f"Content-Type: text/plain; charset={encoding}", [("Tea.", text.replace("\\", "\\\\"))])
    for name, content in [("a.tmx", declaring(encoding, [{"en": "Tea.", "fr": text}])), ("a.po", catalogue)]:
        assert read(saved(tmp_path, name, content.encode(encoding)), check_text=False) == [("Tea.", text)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "gbk", "iso-2022-jp"])
def test_control_characters_become_spaces_but_the_same_bytes_inside_a_character_stay(tmp_path, encoding):
    units = [{"en": "a\x0bb&#x1E;c", "fr": "上下一"}] * 2000  # In UTF-16 these have the bytes 0A, 0B and 00.
    file = saved(tmp_path, "a.tmx", declaring(encoding.removesuffix("-be"), units).encode(encoding))
    assert read(file, check_text=False) == [("a b c", "上下一")] * 2000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (declaring("UTF-8").encode("cp1252"), "line 2: not valid utf-8"),
        (declaring("UTF-16").encode(), "line 1: it declares UTF-16, but is in another encoding"),
        (declaring("Klingon").encode(), "no text encoding Klingon"),
    ],
    ids=["cp1252", "utf-8", "unknown"],
)
def test_xml_that_declares_the_wrong_encoding_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"{message}.*declare its real encoding"):
        read(saved(tmp_path, "a.tmx", content))


@pytest.mark.parametrize("padding", ["", " "])
def test_a_surrogate_pair_may_lie_across_two_chunks_of_utf16(tmp_path, padding):
    text = "Tea" + "🍵" * 20_000
    content = declaring("UTF-16", [{"en": padding + text, "fr": "Thé."}]).encode("utf-16")
    assert read(saved(tmp_path, "a.tmx", content)) == [(text, "Thé.")]


def test_a_po_file_is_in_its_own_charset_or_else_in_that_of_the_config(tmp_path):
    for header in ("Content-Type: text/plain; charset=cp1252", "Content-Type: text/plain;charset=cp1252"):
        assert read(saved(tmp_path, "a.po", po(header).encode("cp1252")), encoding="koi8-r") == PAIRS
    for encoding, header in [("cp1252", "Content-Type: text/plain; charset=CHARSET"), ("utf-16", "")]:
        file = saved(tmp_path, "b.po", po(header).encode(encoding))
        with pytest.raises(InputError, match=r"not valid utf-8\. Set data\.encoding"):
            read(file)
        assert read(file, encoding=encoding) == PAIRS


def test_only_the_header_of_a_po_file_names_its_charset(tmp_path):
    pairs = [("Tea.", "Thé, charset=CHARSET"), ("Summer.", "L'été, charset=x")]
    assert (
        read(saved(tmp_path, "a.po", po("Content-Type: text/plain; charset=cp1252", pairs).encode("cp1252"))) == pairs
    )
    assert read(saved(tmp_path, "b.po", po("", pairs[1:]).encode("cp1252")), encoding="cp1252") == pairs[1:]
    with pytest.raises(InputError, match="no text encoding Klingon"):
        read(saved(tmp_path, "c.po", po("Content-Type: text/plain; charset=Klingon")))


def test_a_byte_inside_a_utf16_character_is_not_taken_for_a_line_break(tmp_path):
    file = saved(tmp_path, "a.json", '{"en": "Up",\n"fr": "Haut"}'.replace("Up", "上").encode("utf-16"))
    assert read(file, encoding="utf-16") == [("上", "Haut")]


def test_a_seg_file_may_declare_its_encoding(tmp_path):
    content = '<?xml version="1.0" encoding="{0}"?><mteval><doc><seg>Thé.</seg></doc></mteval>'
    files = [saved(tmp_path, f"{name}.xml", content.format(name).encode(name)) for name in ("cp1252", "utf-16")]
    assert read(files) == [("Thé.", "Thé.")]


@pytest.mark.parametrize(("saved_as", "named"), [("utf-8-sig", "utf-8"), ("utf-16", "utf-16")])
def test_a_byte_order_mark_that_contradicts_the_config_is_refused(tmp_path, saved_as, named):
    file = saved(tmp_path, "a.tsv", tsv(PAIRS).encode(saved_as))
    with pytest.raises(InputError, match=rf"line 1: it has the byte-order mark of {named}, not cp1252\. Set data\.enc"):
        read(file, encoding="cp1252")


@pytest.mark.parametrize(("encoding", "invalid"), [("utf-8", b"\xe9"), ("cp1252", b"\x81"), ("utf-16-le", b"\0\xd8")])
@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_an_invalid_byte_far_into_a_file_is_reported_with_its_exact_line(tmp_path, name, encoding, invalid):
    lines = [json.dumps(UNITS[0])] * 5000 + ['{"en": "@", "fr": "a"}']
    text = "\n".join(lines) if name == "a.jsonl" else "[" + ",\n".join(lines) + "]"
    file = saved(tmp_path, name, text.encode(encoding).replace("@".encode(encoding), invalid))
    with pytest.raises(InputError, match=rf"{name}, line 5001: not valid {encoding}\. Set data\.encoding"):
        read(file, encoding=encoding)


@pytest.mark.parametrize("encoding", ["klingon", "hex"])
def test_an_unknown_encoding_is_refused(tmp_path, encoding):
    with pytest.raises(InputError, match=rf"no text encoding {encoding}\. Set data\.encoding"):
        read(saved(tmp_path, "a.tsv", tsv(PAIRS)), encoding=encoding)
