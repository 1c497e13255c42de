import random

import pytest
from markdown_it import MarkdownIt

from raynmt.documents.markdown.blocks import Markdown
from raynmt.errors import InputError
from tests.documents.translators import EN_FR, copying, saying, shouting


def translated(text, translate=shouting):
    return Markdown(text, "a.md", EN_FR).translate(translate).text


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("# a b #\n\nc\n===\n", "# A B #\n\nC\n===\n"),
        ("a **b** _c_ ~~d~~ `e` <http://f.g> h", "A **B** _C_ ~~D~~ `e` <http://f.g> H"),
        ('[a](b "c") and ![d *e*](f)', '[A](b "C") AND ![D *E*](f)'),
        ("[a] or [b][] or [c][a]\n\n[a]: x\n[b]: y", "[A][a] OR [B][b] OR [C][a]\n\n[a]: x\n[b]: y"),
        ("[![build](a.svg)](b)", "[![BUILD](a.svg)](b)"),
        ("> 1. a b\r\n>    c d\r\n\r\n- [x] e\r\n\t- f", "> 1. A B\r\n>    C D\r\n\r\n- [x] E\r\n\t- F"),
        ("a  \nb\n\nc\\\nd", "A  \nB\n\nC\\\nD"),
        ("```sh\na\n```\n\n    b\n\nc", "```sh\na\n```\n\n    b\n\nC"),
        ("| a | a |\n|:--|--:|\n| b \\| `c\\|d` | e |", "| A | A |\n|:--|--:|\n| B \\| `c\\|d` | E |"),
        ("&copy; a \\*b\\* c_d", "&copy; A \\*B\\* C_D"),
        (
            "a <kbd>b</kbd> <b title='c'>d</b> <i translate=no>e</i>",
            "A <kbd>b</kbd> <b title='C'>D</b> <i translate=no>e</i>",
        ),
        (
            '<p align="center">\n  a <img alt="b">\n</p>\n\n<!-- c -->',
            '<p align="center">\n  A <img alt="B">\n</p>\n\n<!-- c -->',
        ),
        (
            "<div translate=no>\n\n<div>a</div>\n\nb\n\n</div>\n\nc",
            "<div translate=no>\n\n<div>a</div>\n\nb\n\n</div>\n\nC",
        ),
        ("a[^n] $x_i$ :tada: {{ b }} [c][d.e]\n\n[^n]: f g", "A[^n] $x_i$ :tada: {{ b }} [c][d.e]\n\n[^n]: F G"),
        ("> [!note]\n> a\n\n:::tip\nb\n:::\n\n$$\nx\n$$\nc", "> [!note]\n> A\n\n:::tip\nB\n:::\n\n$$\nx\n$$\nC"),
        ("---\ntitle: a b # c\nslug: d\nsummary: 'e'\n---\nf", "---\ntitle: A B # c\nslug: d\nsummary: 'E'\n---\nF"),
        ("+++\nslug = 'a'\n+++\nb", "+++\nslug = 'a'\n+++\nB"),
        ("## a b\n\n[c](#a-b)\n\n## d", '## <a id="a-b"></a>A B\n\n[C](#a-b)\n\n## D'),
    ],
)
def test_only_the_prose_changes(source, expected):
    assert translated(source) == expected
    assert translated(source, copying) == source


def test_a_wrapped_sentence_is_read_whole():
    assert Markdown("- Bake **fresh\n  bread** in [the\n  oven](x) with `heat`.", "a").lines == [
        "Bake <g1>fresh bread</g1> in <g2>the oven</g2> with {1}."
    ]


def test_emphasis_that_markdown_cannot_start_there_becomes_html():
    assert translated("the **a**", saying("l<g1>« a »</g1>b")) == "l<strong>« a »</strong>b"


def test_a_title_stays_one_string_of_yaml():
    assert translated("---\ntitle: a\n---\n", saying("b: #c")) == '---\ntitle: "b: #c"\n---\n'
    with pytest.raises(InputError, match="line 3: its front matter is not valid YAML"):
        translated("---\nslug: a\ntitle: b: c\n---\n")


def test_what_the_model_writes_stays_text():
    pieces = [*'*_`[]()<>!#|\\&-+=~:"\n   a', "\n\n", "**", "```", "1. ", "<b>", "&amp;", "](a)", "[a]: ", "---"]
    source = 'a b\nc d\n\n# e\n\n> - f g\n>   h i\n\nx | y\n--|--\nz | w\n\n![alt](a "title")\n\n[a]: b'
    parser, generator = MarkdownIt("commonmark").enable(["table", "strikethrough"]), random.Random(0)
    blocks = [token.type for token in parser.parse(source)]
    for _ in range(150):
        answer = "".join(generator.choices(pieces, k=8)) + "a" + "".join(generator.choices(pieces, k=3))
        tokens = parser.parse(translated(source, saying(answer)))
        assert [token.type for token in tokens] == blocks, answer
        *texts, (image,) = [token.children for token in tokens if token.type == "inline"]
        for children in texts:
            assert {child.type for child in children} <= {"text", "softbreak"}, answer
            assert " ".join(child.content for child in children).split() == answer.split()
        assert image.type == "image" and image.attrs["title"].split() == answer.split()


def test_a_templates_statements_keep_their_order():
    source = "a {% if n %}b{% endif %} c"
    written = Markdown(source, "a.md").translate(saying("a <x1/>d<x2/> c"))
    assert written.text == source.replace("b", "d") and "condition" in written.warnings[0][1].message
    assert translated(source, saying("a c<x2/> <x1/>b")) == source


@pytest.mark.parametrize(
    "kept",
    [
        "{% highlight ruby %}\ndef show\n\n# a comment\nend\n{% endhighlight %}",
        "{{< highlight go >}}\r\nfunc main\r\n{{< /highlight >}}",
        "\\[\nx = \\text{y}\n\\]",
        "\n<div lang=de>\n\nguten Tag\n\n</div>\n",
        "\n<i lang=de>danke</i>\n",
    ],
)
def test_a_generators_listings_and_other_languages_stay(kept):
    assert translated(f"before\n{kept}\nafter\n") == f"BEFORE\n{kept}\nAFTER\n"
