import io

import pytest
from lxml import etree

from raynmt.data.formats.inline_tags import segment_texts
from raynmt.data.formats.xml_stream import find_elements
from raynmt.documents import xliff
from raynmt.documents.document import Languages
from raynmt.errors import InputError
from tests.documents.translators import EN_FR, NUMBERS, saying, shouting

REVIEW = 'state="needs-review-translation" state-qualifier="mt-suggestion"'
MT = 'state="translated" subState="raynmt:mt"'


def version_1(units, languages='source-language="en" target-language="fr-CA"'):
    return f'<xliff version="1.2" xmlns:sdl="s" xmlns:mq="m"><file {languages}><body>{units}</body></file></xliff>'


def version_2(units, languages='srcLang="en" trgLang="fr"'):
    return f'<xliff version="2.0" {languages}><file id="f">{units}</file></xliff>'


def unit(content, attributes=""):
    return f"<trans-unit{attributes}>{content}</trans-unit>"


def translated(text, translate=shouting, languages=EN_FR):
    written = xliff.parse(text, "a.xlf", languages).translate(translate).text
    etree.fromstring(written)
    return written


@pytest.mark.parametrize(
    "target",
    ["", "<target/>", "<target> </target>", '<target state="new">a <g id="1">b</g></target>'],
)
def test_an_open_unit_gets_a_target_for_review(target):
    source = '<source>a <g id="1">b</g></source>'
    assert translated(version_1(unit(source + target))) == version_1(
        unit(f'{source}<target {REVIEW}>A <g id="1">B</g></target>')
    )


@pytest.mark.parametrize(
    "text",
    [
        version_1(unit("<source>a</source><target>b</target>")),
        version_1(unit("<source>a</source><target>a</target>")),
        version_1(unit('<source>a</source><target state="needs-translation">b</target>')),
        version_1(unit('<source>a</source><target state="final"/>')),
        version_1(unit("<source>a</source>", ' translate="no"')),
        version_1(unit("<source>a</source>", ' approved="yes"')),
        version_1(unit("<source>a</source>", ' mq:locked="locked"')),
        version_1(f'<group translate="no"><group>{unit("<source>a</source>")}</group></group>'),
        version_2('<unit translate="no"><segment><source>a</source></segment></unit>'),
        version_2('<unit><segment state="final"><source>a</source><target/></segment></unit>'),
        version_2('<unit><segment state="initial"><source>a</source><target>b</target></segment></unit>'),
    ],
)
def test_what_people_translated_or_locked_stays(text):
    assert translated(text) == text and xliff.parse(text, "a").kept == 1


def test_new_elements_keep_the_indentation_and_a_suggestion_is_no_target():
    rest = "\r\n  <alt-trans><target>c</target></alt-trans>\r\n"
    text = version_1(unit(f'\r\n  <source xml:space="preserve"> a\r\n  b</source>{rest}'))
    added = (
        f'\r\n  <target xml:space="preserve" {REVIEW}> x\r\n  &lt;y&gt;&amp;</target>'
        '\r\n  <note from="raynmt">the translation lacks 5 &amp; &lt;6&gt; --&gt;</note>'
    )
    assert translated(text, saying({"a\n  b": "x\n  <y>&"}, warnings=(NUMBERS,))) == text.replace(rest, added + rest)


def test_inline_codes_are_copied_whole_and_pairs_move_together():
    bold = '<bpt id="1">&lt;b></bpt>', '<ept id="1">&lt;/b></ept>'
    name, count = '<mrk mtype="protected">Acme</mrk>', '<x id="2" equiv-text="{count}"/>'
    text = version_1(unit(f"<source>{name} has {count} {bold[0]}red{bold[1]} cars</source>"))
    written = translated(text, saying({"{1} has {count} <g1>red</g1> cars": "{1} a {count} autos <g1>rouges</g1>"}))
    assert f">{name} a {count} autos {bold[0]}rouges{bold[1]}</target>" in written


def test_angulars_two_halves_are_a_pair():
    source = (
        '<source>a <x id="START_LINK_1"/>b<x id="CLOSE_LINK"/> <x id="INTERPOLATION" equiv-text="{{ n }}"/></source>'
    )
    assert xliff.parse(version_1(unit(source)), "a").lines == ["a <g1>b</g1> {{ n }}"]


@pytest.mark.parametrize(
    ("source", "answer"),
    [
        ('a <bx id="1"/>b <bx id="2"/>c<ex id="1"/> d<ex id="2"/> e', "a <x3/>d <g1>b <x2/>c</g1> e"),
        ('a <ph id="1">%s</ph> of <ph id="2">%d</ph>', "{2} de {1}"),
        ('a <x id="1" canReorder="firstNo"/> of <x id="2" canReorder="no"/>', "{2} de {1}"),
    ],
)
def test_codes_that_must_keep_their_order_leave_a_note_and_no_target(source, answer):
    text = version_1(unit(f"<source>{source}</source>"))
    note = (
        '<note from="raynmt">left untranslated, since the translation reorders tags that must keep their order</note>'
    )
    written = translated(text, saying(answer))
    assert written == text.replace("</source>", "</source>" + note) == translated(written, saying(answer))


def test_a_unit_has_the_text_of_the_same_unit_in_a_memory():
    tmx = b'<seg>Put <ph x="1">{count}</ph> eggs in <ph x="2"/> <bpt i="1"/>now<ept i="1"/></seg>'
    (found,) = find_elements(io.BufferedReader(io.BytesIO(tmx)), "a.tmx", {"seg"})
    source = '<source>Put <x id="7" equiv-text="{count}"/> eggs in <x id="8"/> <g id="9">now</g></source>'
    (line,) = xliff.parse(version_1(unit(source)), "a").lines
    assert line.replace("<g1>", "").replace("</g1>", "") == segment_texts(found.element, None, {})[0]


def test_trados_segments_are_filled_one_by_one():
    def segments(*texts):
        marks = (f'<mrk mtype="seg" mid="{mid}">{text}</mrk>' for mid, text in enumerate(texts, 1))
        return f'<g id="1">{" ".join(marks)}</g>'

    def document(target, first=""):
        statuses = f'<sdl:seg id="1"{first}/><sdl:seg id="2" locked="true"/><sdl:seg id="3" conf="Translated"/>'
        source = f"<source>a b c</source><seg-source>{segments('a', 'b', 'c')}</seg-source>"
        return version_1(unit(f"{source}{target}<sdl:seg-defs>{statuses}</sdl:seg-defs>"))

    expected = document(f"<target {REVIEW}>{segments('A', '', 'c')}</target>", ' conf="Draft" origin="mt"')
    assert translated(document(f"<target>{segments('', '', 'c')}</target>")) == expected
    assert translated(document(f"<target>{segments('a', '', 'c')}</target>")) == expected
    assert f"</seg-source><target {REVIEW}>{segments('A', 'b', 'C')}</target>" in translated(document(""))


@pytest.mark.parametrize("target", ["mine", '<mrk mtype="seg" mid="x">mine</mrk>', '<mrk mtype="seg" mid="1"/> mine'])
def test_a_target_that_is_segmented_in_another_way_stays(target):
    marks = '<mrk mtype="seg" mid="1">a</mrk><mrk mtype="seg" mid="2">b</mrk>'
    text = version_1(unit(f"<source>ab</source><seg-source>{marks}</seg-source><target>{target}</target>"))
    assert translated(text) == text


def test_a_result_from_the_memory_says_so():
    first, second = (
        version_1(unit("<source>a</source>")),
        version_2("<unit><segment><source>a</source></segment></unit>"),
    )
    assert 'state="translated" state-qualifier="exact-match"' in translated(first, saying("b", origin="memory"))
    assert 'review-translation" state-qualifier="fuzzy-match"' in translated(first, saying("b", origin="adapted"))
    assert 'subState="raynmt:exact-match"' in translated(second, saying("b", origin="memory"))


def test_a_translation_over_the_units_width_gets_a_note():
    text = version_1(unit("<source>a</source>", ' maxwidth="3" size-unit="char"'))
    assert "has 4 characters, and the unit allows 3</note>" in translated(text, saying("four"))


def test_version_2_gets_states_notes_and_its_target_language():
    data, gap = '<originalData><data id="d">{name}</data></originalData>', "<ignorable><source> </source></ignorable>"
    first = '<source>hi <ph id="1" dataRef="d"/>, <pc id="2">go</pc> <mrk id="m" translate="no">Acme</mrk></source>'
    second = '<source>b <sm id="s" translate="no"/>c<em startRef="s"/></source>'
    text = version_2(
        f"<unit>{data}<segment>{first}</segment>{gap}<segment>{second}<target/></segment></unit>", 'srcLang="en"'
    )
    answers = {"hi {name}, <g1>go</g1> {1}": "{1} <g1>va</g1> {name}", "b {1}": "{1} B"}
    assert translated(text, saying(answers, warnings=(NUMBERS,))) == version_2(
        '<unit><notes><note category="raynmt">the translation lacks 5 &amp; &lt;6&gt; --&gt;</note></notes>'
        f"{data}<segment {MT}>{first}"
        '<target><mrk id="m" translate="no">Acme</mrk> <pc id="2">va</pc> <ph id="1" dataRef="d"/></target></segment>'
        f'{gap}<segment {MT}>{second}<target><sm id="s" translate="no"/>c<em startRef="s"/> B</target></segment>'
        "</unit>",
        'srcLang="en" trgLang="fr"',
    )


def test_a_namespace_prefix_is_kept():
    body = "<x:body><x:trans-unit><x:source>a</x:source></x:trans-unit></x:body>"
    text = f'<x:xliff xmlns:x="u"><x:file>{body}</x:file></x:xliff>'
    expected = text.replace("</x:source>", f"</x:source><x:target {REVIEW}>A</x:target>")
    assert translated(text) == expected.replace("<x:file>", '<x:file target-language="fr">')


@pytest.mark.parametrize(
    ("text", "languages", "message"),
    [
        (version_1(""), Languages("de", "fr"), "its source is in en, but the model reads de"),
        (version_1(""), Languages("en", "de"), "it asks for fr-CA, but the model writes de"),
        (version_2("", 'srcLang="en" trgLang="zh-TW"'), Languages("en", "zh"), "it asks for zh-TW"),
        (version_2("", 'srcLang="en"'), Languages(), "Add trgLang"),
        (version_1("\n" + unit("")), EN_FR, "line 2: this <trans-unit> has no <source>"),
        (version_1("\n\n" + unit("<source>a & b</source>")), EN_FR, "line 3: not well-formed XML: invalid token"),
        (version_1("")[:-15], EN_FR, "it ends too early"),
        ("<tmx/>", EN_FR, "its root element is <tmx>"),
    ],
)
def test_refusals(text, languages, message):
    with pytest.raises(InputError, match=message):
        xliff.parse(text, "a.xlf", languages)


@pytest.mark.parametrize(
    ("file", "frame", "done"),
    [
        (version_1, "<trans-unit{}>{}</trans-unit>", ' mq:status="ManuallyConfirmed"'),
        (version_2, "<unit><segment{}>{}</segment></unit>", ' state="final"'),
    ],
)
def test_copies_without_a_state_are_translated_only_in_a_file_that_has_nothing_else(file, frame, done):
    def lines(*units):
        parts = (frame.format(state, f"<source>{a}</source><target>{b}</target>") for a, b, state in units)
        return xliff.parse(file("".join(parts)), "a").lines

    assert lines(("a", "a", ""), ("b", "b", ""), ("c", "c", done)) == ["a", "b"]
    assert lines(("a", "a", ""), ("b", "b", ""), ("c", "d", "")) == []
