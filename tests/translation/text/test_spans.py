import pytest

from raynmt.translation.text.spans import find_spans

SPANS = {
    "url": [
        *("https://example.org/p/7", "HTTP://EXAMPLE.ORG/A", "www.example.com/a_b?x=1&y=%20#top", "example.org"),
        *("https://en.wikipedia.org/wiki/Dog_(disambiguation)", "s3://bucket/key", "https://example.org/{id}"),
    ],
    "email": ["anna.berg+news@mail.example.co.uk", "josé@example.es"],
    "emoji": ["😀", "👍🏽", "👩\u200d👩\u200d👧", "🇨🇦", "❤\ufe0f", "1\ufe0f\u20e3", "🎉🎉"],
    "code": ["XK-4821-B", "SKU9017", "B07X12ZQ", "v2.3.1", "4821-B", "ab12cd34", "RTX4090", "A-113", "12AB34", "X200"],
    "variable": [
        *("{name}", "{0}", "{}", "{0:.2f}", "{{x}}", "{{ user.name }}", "${x}", "%{count}", "$USER", "%PATH%"),
        *("%s", "%d", "%1$s", "%(name)s", "%.2f", "%@", "%lld", "%1", "{% if x %}", "<%= x %>"),
        *("{n, plural, one {# dog} other {# dogs}}", "{0, number, integer}", "{ $name }", "%.*s", "%2$.*1$s"),
        "[X6X]",
    ],
    "tag": [
        "<details open>",
        "<!DOCTYPE html>",
        "<b>",
        "</b>",
        "<br/>",
        "<br />",
        '<a href="/p?a>b" class=x>',
        "<0>",
        '<x id="1"/>',
        "[b]",
        "<!-- a -->",
    ],
    "path": [
        r"C:\Games\notes.txt",
        r"C:\Program Files\new",
        r"\\host\tmp",
        r"docs\notes.txt",
        "settings.yaml",
        "a/b.py",
    ],
    "entity": ["&amp;", "&#160;", "&#xA0;"],
    "name": ["@anna", "#monday", "max_length", "__init__", "--dry-run"],
    "literal": ["`ls -l`", "``a `b` c``", "<code>x = 1</code>", "<kbd>Ctrl</kbd>", "x" * 200],
}


def test_weblates_placeholders_are_tags_where_they_touch_a_word():
    assert [span.kind for span in find_spans("Ask [X4X] to [X12X]save[X19X] it.")] == ["variable", "tag", "tag"]


@pytest.mark.parametrize("frame", ["{}", "See {} now.", "It is {}.", "(see {}), then", "请看{}。"])
def test_each_kind_of_span_is_found_whole(frame):
    for kind, texts in SPANS.items():
        for text in texts:
            assert [(span.kind, span.text) for span in find_spans(frame.format(text))] == [(kind, text)]


@pytest.mark.parametrize(
    "line",
    [
        "50% of them, 20%off, and 100 % sure.",
        "If a < b and c > d, or a<b and c>d, then 1 <3.",
        "A 20-year-old in his mid-20s came 21st in the 1990s, at 10km/h or 5pm.",
        "A 20-YEAR-OLD CAME 21ST IN THE MID-1990S.",
        "It costs $5, or US$3.50, on 12/05/2024 at 10h30.",
        "An MP3 on A4 paper, CO2, 3D, a 4x4, 1-on-1, post-2015, 16GB.",
        "R&D at AT&T; the U.S. e.g. is no. 1, and #1 too [sic].",
        "I don`t know and can`t say, and/or 2*3*4 -- or 5 * 6.",
        "A CO2-intensive, UN-backed farm at 60 mg/ kg/ day, 1/2 of it, 5 micrograms/0.5 ml.",
    ],
)
def test_ordinary_text_has_no_spans(line):
    assert list(find_spans(line)) == []


@pytest.mark.parametrize(
    ("line", "texts"),
    [
        ("Run ``make clean`` before the ``docs`` folder", ["``make clean``", "``docs``"]),
        ("Use <b>--size=big</b> or --out=<file> now", ["<b>", "--size=big", "</b>", "--out=<file>"]),
        ("Use --out=<g1>name</g1> or --in=<x2/>it", ["--out", "<g1>", "</g1>", "--in", "<x2/>"]),
        ("An anti-CD20 and XK-4821-based drug", ["CD20", "XK-4821"]),
        ("A **big _red_** max_length in /usr/bin.", ["**", "_", "_", "**", "max_length", "/usr/bin"]),
        (r"A dog runs\nand\tsits", [r"\n", r"\t"]),
    ],
)
def test_a_span_takes_in_no_prose(line, texts):
    assert [span.text for span in find_spans(line)] == texts
