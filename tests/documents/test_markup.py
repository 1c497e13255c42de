"""HTML and fragments of XML."""

import pytest

from raynmt.documents.document import Languages
from raynmt.documents.html import Html, HtmlFragment
from raynmt.documents.xml import XmlFragment
from raynmt.errors import InputError
from tests.documents.translators import EN_FR, copying, saying, shouting


def page(text, translate=shouting, languages=EN_FR):
    return Html(text, "a.html", languages).translate(translate).text


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            "<P Class=a>Go <a href='/x?a&b' title=home>back</a>.",
            "<P Class=a>GO <a href='/x?a&b' title=\"HOME\">BACK</a>.",
        ),
        ("<p>&copy; us &amp; them&nbsp;too</p>", "<p>&copy; US &amp; THEM&nbsp;TOO</p>"),
        ("<p>it&#x27;s <a id='a'>so</a>", "<p>IT&#x27;S <a id='a'>SO</a>"),
        ("<p>run <code>a &lt; b</code> now<!-- soon --></p>", "<p>RUN <code>a &lt; b</code> NOW<!-- soon --></p>"),
        (
            "<script>if (a<b) c('</p>')</script><pre>as is</pre>to",
            "<script>if (a<b) c('</p>')</script><pre>as is</pre>TO",
        ),
        (
            "<p translate=no title=a>no <b translate=yes>yes</b><p>so",
            "<p translate=no title=a>no <b translate=yes>YES</b><p>SO",
        ),
        ("<li class='x notranslate'>no<li>yes", "<li class='x notranslate'>no<li>YES"),
        ("<p>say <i lang=de>danke</i> <i lang=en-GB>ta</i>", '<p>SAY <i lang=de>danke</i> <i lang="fr">TA</i>'),
        ("<p>a <img src=a.png alt='cat'> b</p>", "<p>A <img src=a.png alt='CAT'> B</p>"),
        (
            '<meta name="description" content="hi"><meta name="robots" content="all">',
            '<meta name="description" content="HI"><meta name="robots" content="all">',
        ),
        (
            '<input type=submit value="go"><input type=submit name=n value="go"><input value="go">',
            '<input type=submit value="GO"><input type=submit name=n value="go"><input value="go">',
        ),
        (
            "<title>a <b> c</title><textarea placeholder='say'>x</textarea>",
            "<title>A &lt;B&gt; C</title><textarea placeholder='SAY'>x</textarea>",
        ),
        (
            "<p>hi {{ a|b }}{% if a > b %} you{% endif %}<?php a ?>",
            "<p>HI {{ a|b }}{% if a > b %} YOU{% endif %}<?php a ?>",
        ),
        ("<p>\r\n  one two\r\n  three four\r\n</p>", "<p>\r\n  ONE TWO\r\n  THREE FOUR\r\n</p>"),
        ("<b>one <i>two</b> three</i></div>four", "<b>ONE <i>TWO</b> THREE</i></div>FOUR"),
    ],
)
def test_only_the_prose_of_html_changes(source, expected):
    assert page(source) == expected
    assert page(source, copying, Languages()) == source


def test_a_sentence_is_read_whole_and_a_menu_link_by_link():
    document = HtmlFragment(
        "<p> <img src=a> Ask <a href=x>the\n <b>baker</b></a> about <code>rye</code>,<br>or not.<br>Thanks</p>"
        "<nav><a>back</a> | <a>next</a></nav><p><span>The </span><span>end</span></p><h1><b>Title</b></h1>"
    )
    assert document.lines == [
        'Ask <g1>the <g2>baker</g2></g1> about {1},<x3/>or not.<hr id="4"/>Thanks',
        "back",
        "next",
        "<g1>The </g1><g2>end</g2>",
        "Title",
    ]


def test_tags_move_with_their_words_and_take_their_attributes_along():
    answers = {"a <g1>red</g1> <g2>rose</g2>": "une <g2>rose</g2> <g1>rouge</g1>", "plant": "plante"}
    assert (
        page('a <b>red</b> <a title="plant">rose</a>', saying(answers)) == 'une <a title="plante">rose</a> <b>rouge</b>'
    )


def test_what_the_model_writes_stays_text():
    written = page("<p title='a'>b</p>", saying("<script>\"'&amp;\n\n-->\0x"))
    escaped = '&lt;script&gt;"{}&amp;amp; --&gt; x'
    assert written == f"<p title='{escaped.format('&#39;')}'>{escaped.format(chr(39))}</p>"


def test_text_that_spells_a_token_is_not_taken_for_a_code():
    source = "<p>&lt;g1&gt; and {1} <b>or</b> <code>x</code></p>"
    assert page(source, lambda lines: saying(lines[0] + "!")(lines)) == source.replace("</p>", "!</p>")


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("a <g1>b</g1> c", "lacks or repeats a tag"),
        ("a <g1>b</g1> <g2>c</g2> <g2>", "lacks or repeats a tag"),
        ("a <g1>b <g2></g1>c</g2>", "do not nest"),
        ("a </g1>b<g1> <g2>c</g2>", "do not nest"),
        ("- <g1>-</g1> <g2>-</g2>", "has no words"),
    ],
)
def test_a_translation_with_broken_tags_is_not_used(answer, cause):
    source = "<hr>\n<p>x <b>y</b> <i>z</i></p>"
    written = HtmlFragment(source).translate(saying(answer))
    ((line, warning),) = written.warnings
    assert (written.text, line) == (source, 2) and cause in warning.message


def test_the_page_gets_the_targets_language_and_direction():
    source = '<html lang="en-US"><p>a'
    assert page(source, languages=Languages("en", "pt_BR")) == '<html lang="pt-BR"><p>A'
    assert page(source, languages=Languages("eng_Latn", "heb_Hebr")) == '<html lang="he" dir="rtl"><p>A'
    with pytest.raises(InputError, match="line 1: its source is in en-US, but the model reads de"):
        page(source, languages=Languages("de", "fr"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("<p>a\n<!-- b", "line 2: this tag or comment is never closed"),
        ('<p>a\n<a href="b>c</a>', "line 2: this tag or comment is never closed"),
        ("\n\n<script>a", "line 3: this <script> is never closed"),
        ("<div>" * 101, "nested over 100 levels"),
    ],
)
def test_html_that_would_swallow_its_text_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        page(source)


def test_xml_keeps_its_tags_exactly_and_skips_the_ignored_ones():
    source = "Héllo <x id=\"6\"></x> &amp; it&#x27;s <k a='>'>as is</k>,\n<b>now</b><e/> <![CDATA[a<b]]>"
    document = XmlFragment(source, ignore_tags=["x", "k"])
    assert document.lines == ["Héllo {1} & it's {2},\n<g1>now</g1><x2/> a<b"]
    expected = "HÉLLO <x id=\"6\"></x> &amp; IT'S <k a='>'>as is</k>,\n<b>NOW</b><e/> A&lt;B"
    assert document.translate(shouting).text == expected
    assert document.translate(copying).text == source


def test_where_sentences_end_in_xml():
    assert XmlFragment('<?xml version="1.0"?><r><a>one</a><b>two</b></r>').lines == ["one", "two"]
    assert XmlFragment("<a>one </a><a>two</a>", non_splitting_tags=["a"]).lines == ["<g1>one </g1><g2>two</g2>"]
    assert XmlFragment("one<s/>two", splitting_tags=["s"]).lines == ["one", "two"]
    assert XmlFragment('<?xml version="1.0"?><r>one</r>', ignore_tags=["r"]).lines == []


def test_xml_expands_no_entity_and_refuses_what_is_malformed():
    source = '<!DOCTYPE r [<!ENTITY a "secret"><!ENTITY b SYSTEM "b.txt">]><r>see &a; and &b;</r>'
    assert XmlFragment(source).translate(shouting).text == source.replace("see", "SEE").replace("and", "AND")
    with pytest.raises(InputError, match="line 2: not well-formed XML: mismatched tag"):
        XmlFragment("a\n<b>c</i>")


def test_a_form_sends_what_it_sent_before():
    source = '<select><option selected> "red"  one<option title=t>blue</option><option value=g>green<option>7</select>'
    assert page(source) == (
        '<select><option selected value="&quot;red&quot; one"> "RED" ONE<option title="T" value="blue">BLUE</option>'
        "<option value=g>GREEN<option>7</select>"
    )
    assert page(source, copying) == source


@pytest.mark.parametrize(
    ("source", "answer"),
    [
        ("a {% filter upper %}b{% endfilter %} c", "a c<x2/> <x1/>b"),
        ("a {{< em >}}b{{< /em >}} c", "a c{2} {1}b"),
    ],
)
def test_a_templates_statements_keep_their_order(source, answer):
    written = Html(source, "a.html").translate(saying(answer))
    assert written.text == source and "reorders" in written.warnings[0][1].message


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ("<p>see <a href=/docs/>this</a> <a id='a=b'/>now", ["see <g1>this</g1> <x2/>now"]),
        ("{% block title %}Home{% endblock %} {% block body %}Hi{% endblock %}", ["Home", "Hi"]),
        ("<p>a {% if n %}b{% else %}c{% endif %} d {{ format }} e", ["a", "b", "c", "d {1} e"]),
        ("<p>a <?php if ($n) { ?>b <?php echo $n ?> c<?php } ?> d", ["a", "b {1} c", "d"]),
        ("<p>a {{#each n}}b{{/each}} c", ["a", "b", "c"]),
        ("<p>run{% highlight c %}if (a<b) go();{% endhighlight %}", ["run"]),
    ],
)
def test_minified_pages_and_templates_are_read_as_they_will_be_shown(source, lines):
    assert Html(source, "a.html").lines == lines
