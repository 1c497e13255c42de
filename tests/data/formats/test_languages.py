"""One rule says whether two codes match, and every reader and `import` follow it."""

import pytest

from raynmt import InputError
from raynmt.config.languages import is_language
from raynmt.vocab.language_codes import check_script, find_code
from tests.support.corpus_files import PITFALLS, as_csv, jsonl, read, read_as_advised, saved, tmx, tsv

PAIR = ("Open the door.", "Ouvrez la porte.")
MATCHING = [
    *(("fr-CA", "fr"), ("fr", "fr-CA"), ("FRA", "fr"), ("eN-gB", "en_GB"), ("fR-Fr", "fra_Latn"), ("iw", "he")),
    *(("zh-CN", "zho_Hans"), ("zh-HK", "zh-Hant"), ("zh", "zh-CN"), ("zh-TW", "zh"), ("zh-CHT", "zh-TW")),
    *(("sr@latin", "sr-Latn"), ("sr@latin", "sr"), ("sr", "sr-Cyrl"), ("sr-Latn-RS", "srp_Latn"), ("pob", "pt-BR")),
    *(("ko-KR", "kor_Hang"), ("nb-NO", "no"), ("de_DE.UTF-8", "de"), ("ca@valencia", "ca"), ("ｆｒ", "fr")),
]
DIFFERING = [
    *(("zh-TW", "zh-CN"), ("zh-TW", "zho_Hans"), ("zh-Hant", "zh-CN"), ("zh", "zh-TW"), ("pt-PT", "pt-BR")),
    *(("sr-Latn", "sr-Cyrl"), ("sr@latin", "sr-Cyrl"), ("sr", "sr-Latn"), ("pob", "pt-PT"), ("de", "fr"), ("nn", "no")),
]


def sgml(folder, label):
    body = '<doc docid="a"><seg id="1">{}</seg></doc>'.format
    return [
        saved(folder, "src.sgm", f'<srcset srclang="ja">{body(PAIR[0])}</srcset>'),
        saved(folder, "ref.sgm", f'<refset trglang="{label}">{body(PAIR[1])}</refset>'),
    ]


def files_labelled(folder, label):
    """The pair from Japanese to `label`, in each form that names its languages."""
    source, target = PAIR
    unit = f"<trans-unit><source>{source}</source><target>{target}</target></trans-unit>"
    term = '<langSet xml:lang="{}"><tig><term>{}</term></tig></langSet>'.format
    contents = {
        "a.tmx": tmx([{"ja": source, label: target}]),
        "a.tbx": f"<martif><termEntry>{term('ja', source)}{term(label, target)}</termEntry></martif>",
        "a.xlf": f'<xliff><file source-language="ja" target-language="{label}">{unit}</file></xliff>',
        "a.po": f'msgid ""\nmsgstr "Language: {label}\\nX-Source-Language: ja\\n"\nmsgid "{source}"\nmsgstr "{target}"',
        "header.csv": as_csv([("ja", label), PAIR]),
        "rows.csv": as_csv([("src_lang", "tgt_lang", "source", "target"), ("ja", label, *PAIR)]),
        "a.jsonl": jsonl([{"translation": {"ja": source, label: target}}]),
        "lists.jsonl": jsonl([{"translation": {"language": ["ja", label], "translation": PAIR}}]),
    }
    return [*(saved(folder, name, content) for name, content in contents.items()), sgml(folder, label)]


@pytest.mark.parametrize(("label", "code"), MATCHING)
def test_every_reader_takes_a_matching_code(tmp_path, label, code):
    assert is_language(label, code)
    assert find_code(code, [label, "ja"], "target") == label
    for corpus in files_labelled(tmp_path, label):
        assert read(corpus, source_lang="ja", target_lang=code) == [PAIR], corpus


@pytest.mark.parametrize(("label", "code"), DIFFERING)
def test_every_reader_refuses_another_language_script_or_region(tmp_path, label, code):
    assert not is_language(label, code)
    for corpus in files_labelled(tmp_path, label):
        with pytest.raises(InputError, match=label):
            read(corpus, source_lang="ja", target_lang=code)


@pytest.mark.parametrize(
    ("asked", "codes", "expected"),
    [
        ("pt-BR", ["por", "pob", "spa"], "pob"),
        ("pt-PT", ["por", "pob", "spa"], "por"),
        ("pt", ["por", "pob", "spa"], "por"),
        ("sr-Latn", ["sr", "hbs", "srp_Latn", "srp_Cyrl"], "srp_Latn"),
        ("zh-TW", ["zh", "zh_Hant"], "zh_Hant"),
        ("ZH-cn", ["zho_Hans", "zho_Hant"], "zho_Hans"),
        ("fa", ["pes_Arab", "prs_Arab"], "pes_Arab"),
        ("no", ["nno_Latn", "nob_Latn"], "nob_Latn"),
    ],
)
def test_a_model_gives_its_closest_code(asked, codes, expected):
    check_script(asked, codes)
    assert find_code(asked, codes, "target") == expected


def test_a_code_for_another_script_is_not_imported_but_may_be_tuned():
    with pytest.raises(InputError, match="Its code sr stands for the Cyrillic script, not for Latin"):
        check_script("sr-Latn", ["hr", "sr"])
    assert find_code("sr-Latn", ["hr", "sr"], "target") == "sr"


@pytest.mark.parametrize("code", ["zh-CN", "zho_Hans"])
def test_a_memory_of_two_scripts_gives_the_one_asked_for(caplog, code):
    assert read(PITFALLS / "zh-cn-tw.tmx", target_lang=code) == [("Open the door.", "开门。")]
    assert "skipped 1 without both languages" in caplog.text


def test_two_scripts_are_never_mixed(tmp_path):
    with pytest.raises(InputError, match="both zh-CN and zh-TW") as error:
        read(PITFALLS / "zh-cn-tw.tmx", target_lang="zh")
    assert read_as_advised(PITFALLS / "zh-cn-tw.tmx", error.value) == [("Open the door.", "开门。")]
    saved(tmp_path, "a.po", (PITFALLS / "sr-latin.po").read_text())
    saved(tmp_path, "b.po", 'msgid ""\nmsgstr "Language: sr\\n"\nmsgid "Open"\nmsgstr "Отвори"')
    with pytest.raises(InputError, match="both sr@latin and sr"):
        read(tmp_path / "*.po", target_lang="sr")


def test_the_cases_of_codes():
    assert [target for _, target in read(PITFALLS / "three-languages.tmx", target_lang="de")] == [
        "Der Hund läuft.",
        "Die Suppe ist kalt.",
    ]
    assert read(PITFALLS / "three-languages.tmx")[::2] == [
        ("The dog runs.", "Le chien court."),
        ("Close the gate.", "Fermez le portail."),
    ]
    assert len(read(PITFALLS / "mixed-case.tmx")) == 3
    for code in ("sr", "sr-Latn"):
        assert read(PITFALLS / "sr-latin.po", target_lang=code) == [("Open", "Otvori")]


def test_a_second_text_in_one_language_is_counted(tmp_path, caplog):
    assert read(saved(tmp_path, "a.tmx", tmx([{"en": "Yes", "fr": "Oui", "FR": "Si"}]))) == [("Yes", "Oui")]
    assert "skipped 1 extra texts" in caplog.text


@pytest.mark.parametrize(
    ("header", "code"),
    [
        (("Chinese (Traditional)", "Chinese (Simplified)"), "zh-CN"),
        (("Simplified Chinese", "Traditional Chinese"), "zh-TW"),
        (("Chinese", "Chinese (Taiwan)"), "zh-Hant"),
        (("Portuguese (Portugal)", "Brazilian Portuguese"), "pt-BR"),
        (("Caption (pt-PT)", "Caption (pt-BR)"), "pt-BR"),
        (("text_zh_TW", "text_zh_CN"), "zh-Hans"),
        (("简体中文", "繁體中文"), "zh-TW"),
        (("Croatian", "Serbian"), "sr-Latn"),
    ],
)
def test_a_heading_names_a_variety_in_words(tmp_path, header, code):
    file = saved(tmp_path, "a.csv", as_csv([("English", *header), ("One", "Other", "Wanted")]))
    assert read(file, target_lang=code) == [("One", "Wanted")]


def test_two_varieties_of_one_language_are_the_two_sides(tmp_path):
    file = saved(tmp_path, "a.tmx", tmx([{"en-GB": "Colour", "en-US": "Color"}]))
    assert read(file, source_lang="en-US", target_lang="en-GB") == [("Color", "Colour")]
    assert read(file, source_lang="en", target_lang="en-US") == [("Colour", "Color")]


@pytest.mark.parametrize("header", [("English", "Deutsch"), ("German", "Translation"), ("Source", "de")])
def test_a_header_of_another_language_is_no_pair(tmp_path, header):
    with pytest.raises(InputError, match="no columns for en and fr"):
        read(saved(tmp_path, "a.tsv", tsv([header, PAIR])))


GERMAN = [
    "Die Datei konnte nicht geöffnet werden, weil sie von einem anderen Programm verwendet wird.",
    "Bitte geben Sie Ihr Passwort noch einmal ein, damit wir es überprüfen können.",
    "Möchten Sie die ausgewählten Einträge wirklich endgültig löschen?",
    "Ihre Änderungen wurden gespeichert.",
]


def catalogue(msgids, header=""):
    entries = "".join(f'msgid "{msgid}"\nmsgstr "Texte {n}"\n' for n, msgid in enumerate(msgids))
    return f'msgid ""\nmsgstr "Language: fr\\n{header}"\n{entries}'


def test_a_catalogues_msgids_are_english_unless_its_text_or_its_header_says_otherwise(tmp_path):
    english, german = saved(tmp_path, "a.po", catalogue(["Open"])), saved(tmp_path, "b.po", catalogue(GERMAN))
    with pytest.raises(InputError, match=r"seem to be in en, not in de.*X-Source-Language: de"):
        read(english, source_lang="de")
    with pytest.raises(InputError, match="no pairs from fr to de, only from en to fr"):
        read(english, source_lang="fr", target_lang="de")
    with pytest.raises(InputError, match="seem to be in de, not in en"):
        read(german)
    assert [source for source, _ in read(german, source_lang="de")] == GERMAN
    declared = saved(tmp_path, "c.po", catalogue(["Open"], "X-Source-Language: nl\\n"))
    assert read(declared, source_lang="nl") == [("Open", "Texte 0")]


def named(folder, endings):
    return [saved(folder, f"a.{ending}", text) for ending, text in zip(endings.split(), PAIR, strict=True)]


@pytest.mark.parametrize(
    ("endings", "target_lang"),
    [("en de", "fr"), ("fr en", "fr"), ("it en", "it"), ("eng deu", "fr"), ("EN DE.txt", "fr"), ("en zh_TW", "zh-CN")],
)
def test_plain_files_whose_names_say_other_languages_are_refused(tmp_path, endings, target_lang):
    with pytest.raises(InputError, match=rf"given as en to {target_lang}, but their names say .*check_text=false"):
        read(named(tmp_path, endings), target_lang=target_lang)
    assert read(named(tmp_path, endings), target_lang=target_lang, check_text=False) == [PAIR]


@pytest.mark.parametrize(
    ("endings", "target_lang", "is_warned_of"),
    [
        *((endings, "fr", True) for endings in ("en it", "id tr", "en ts", "en mt", "aa ab")),
        *((endings, "fr", False) for endings in ("src tgt", "src fra", "en tok", "eng fra", "en fr_CA")),
        ("en br", "pt-BR", True),
        ("en kr", "ko", True),
        ("en sr", "sr-Latn", False),
    ],
)
def test_an_ending_that_need_not_be_another_language_is_read(tmp_path, caplog, endings, target_lang, is_warned_of):
    assert read(named(tmp_path, endings), target_lang=target_lang) == [PAIR]
    assert ("their names say" in caplog.text) == is_warned_of
