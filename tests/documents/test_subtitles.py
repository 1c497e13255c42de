import pytest

from raynmt.documents.subtitles.sentences import Srt, WebVtt
from raynmt.errors import InputError
from tests.documents.translators import EN_FR, NUMBERS, saying, shouting


def srt(*texts, pause=0):
    times = (f"00:00:{n * (1 + pause):02},000 --> 00:00:{n * (1 + pause) + 1:02},000" for n in range(len(texts)))
    return "\n".join(f"{n}\n{time}\n{text}\n" for n, (time, text) in enumerate(zip(times, texts, strict=True), 1))


def translated(text, translate):
    return Srt(text, "a.srt").translate(translate).text


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (srt("- Where is it\n- Here"), ["Where is it", "Here"]),
        (srt("Go and ask Mr.\nSmith.", "Hmm.", "Why?"), ["Go and ask Mr. Smith.", "Hmm.", "Why?"]),
        (srt("<i>I knew that</i>\n<i>you had it.</i>"), ["I knew that you had it."]),
        (srt("Stop.\nNow."), ["Stop.", "Now."]),
        (srt("{\\an8}<i>If it stops...</i>", "...we leave."), ["If it stops we leave."]),
        (srt("Well...", "No."), ["Well", "No."]),
        (srt("I gave it to", "John."), ["I gave it to John."]),
        (srt("Chapter One", "It rained."), ["Chapter One", "It rained."]),
        (srt("We go", "later.", pause=5), ["We go", "later."]),
        (srt("[door closes]\nMAN 2: get <b>out</b>", "♪ la la ♪", "♪"), ["door closes", "get <g1>out</g1>", "la la"]),
        (srt("-5 degrees"), ["-5 degrees"]),
    ],
)
def test_what_is_one_sentence(text, lines):
    assert Srt(text, "a.srt").lines == lines
    expected = text.upper().replace("I>", "i>").replace("B>", "b>").replace("AN8", "an8")
    assert translated(text, shouting).split() == expected.split()


def test_a_sentence_is_spread_over_its_cues_and_tags_end_with_each():
    text = srt("- <i>If the rain stops...</i>", "...we <b>leave</b>\nthis very night.")
    answer = "Si la <g1>pluie s'arrête, nous</g1> partirons dès ce soir."
    assert translated(text, saying(answer)) == srt(
        "- <i>Si la <b>pluie s'arrête,</b>...</i>", "...<b>nous</b> partirons\ndès ce soir."
    )


def test_short_and_long_translations_leave_no_cue_empty_and_no_line_too_long():
    assert translated(srt("<i>it is\nnot so</i>", "at all."), saying("Non !")) == srt("<i>Non !</i>", "Non !")
    long = "Je ne sais vraiment pas du tout, mon cher ami de toujours."
    assert translated(srt("No idea."), saying(long)) == srt(long.replace(", ", ",\n"))
    assert translated(srt("If it stops,", "we will go."), saying("雨停了，我们就走。")) == srt("雨停了，", "我们就走。")


def test_what_the_model_writes_stays_text():
    answer = "<i>a\n\n1 --> {\\an8} &"
    assert translated(srt("Hi."), saying(answer)) == srt("＜i＞a 1 → ｛＼an8｝ &")
    text = "WEBVTT\n\n00:01.000 --> 00:02.000\nHi.\n"
    assert WebVtt(text, "a").translate(saying(answer)).text == text.replace("Hi.", "&lt;i&gt;a 1 --&gt; {\\an8} &amp;")


def test_webvtt_keeps_its_blocks_settings_and_voices_and_gets_notes():
    start = "WEBVTT - film\r\nLanguage: {}\r\n\r\nSTYLE\r\n::cue {{ color: red }}\r\n\r\nNOTE keep me\r\n\r\n"
    cue = "intro\r\n00:01.000 --> 00:02.000 line:0\r\n<v Ann>{}\r\n<v.loud Bob>{}</v>\r\n"
    text = start.format("en") + cue.format("you &amp; me", "one<00:01.500><c.red> two</c>")
    document = WebVtt(text, "a.vtt", EN_FR)
    assert document.lines == ["you & me", "one<x1/><g2> two</g2>"]
    assert document.translate(shouting).text == start.format("fr") + cue.format(
        "YOU &amp; ME", "ONE<00:01.500><c.red> TWO</c>"
    )
    written = document.translate(lambda lines: saying(dict(zip(lines, lines, strict=True)), warnings=(NUMBERS,))(lines))
    assert "NOTE raynmt: the translation lacks 5 & <6> →\r\n\r\nintro\r\n" in written.text


def test_cues_without_a_blank_line_between_them_are_still_cues():
    text = srt("One.", "Two.").replace("\n\n", "\n")
    assert translated(text, shouting) == text.upper()


@pytest.mark.parametrize(
    ("format", "text", "message"),
    [
        (Srt, srt("a", "b").replace("01,000 -->", "01,000 ->"), "line 6: expected a cue's times"),
        (Srt, srt("a\n\nb"), "line 5: expected a cue's times"),
        (WebVtt, srt("a"), "line 1: a WebVTT file must start with WEBVTT"),
    ],
)
def test_refusals(format, text, message):
    with pytest.raises(InputError, match=message):
        format(text, "a")
