import pytest

from raynmt.processing.spans import find_spans

SPANS = {
    "url": [
        *("https://example.org/p/7", "HTTP://EXAMPLE.ORG/A", "www.example.com/a_b?x=1&y=%20#top", "example.org"),
        *("https://en.wikipedia.org/wiki/Dog_(disambiguation)", "s3://bucket/key", "https://example.org/{id}"),
    ],
    "email": ["anna.berg+news@mail.example.co.uk", "josé@example.es"],
    "emoji": ["😀", "👍🏽", "👩\u200d👩\u200d👧", "🇨🇦", "❤\ufe0f", "1\ufe0f\u20e3", "🎉🎉"],
    "code": ["XK-4821-B", "SKU9017", "B07X12ZQ", "v2.3.1", "4821-B", "ab12cd34", "RTX4090", "A-113", "12AB34", "X200"],
    "placeholder": [
        *("{name}", "{0}", "{}", "{0:.2f}", "{{x}}", "{{ user.name }}", "${x}", "%{count}", "$USER", "%PATH%"),
        *("%s", "%d", "%1$s", "%(name)s", "%.2f", "%@", "%lld", "%1", "{% if x %}", "<%= x %>"),
        "{n, plural, one {# dog} other {# dogs}}",
    ],
    "tag": ["<b>", "</b>", "<br/>", "<br />", '<a href="/p?a>b" class=x>', "<0>", '<x id="1"/>', "[b]", "<!-- a -->"],
    "entity": ["&amp;", "&#160;", "&#xA0;"],
    "name": ["@anna", "#monday", "max_length"],
    "literal": ["`ls -l`", "<code>x = 1</code>"],
}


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
    ],
)
def test_ordinary_text_has_no_spans(line):
    assert list(find_spans(line)) == []
