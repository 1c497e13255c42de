"""`evaluate --robustness`: BLEU on copies of a test set that are perturbed with capitals, markup, URLs and the like."""

import logging
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sacrebleu.metrics import BLEU

from raynmt.evaluation.request import Decoding
from raynmt.evaluation.text_table import aligned_lines
from raynmt.translation import long_lines
from raynmt.translation.text.words import WORD, is_punctuation
from raynmt.translation.translator import Translator

log = logging.getLogger(__name__)
_SENTENCES_ON_A_LINE = (2, 3, 5)
_ODD_SPACES = ("\xa0", "\u202f", "\u2009", "\u3000", "  ")
# Each form is one span, or the tags that go around some words. The line's number replaces `#`.
_SPANS: dict[str, tuple[tuple[str, ...], ...]] = {
    "URLs": (("https://example.org/p/#?lang=en",), ("www.example.com/Item_#",)),
    "E-mail addresses": (("anna.berg#@example.org",), ("help+#@mail.example.com",)),
    "Emoji": (("😀",), ("👍🏽",), ("👩\u200d👩\u200d👧",), ("🇨🇦",), ("❤\ufe0f",)),
    "Product codes": (("XK-48#-B",), ("SKU90#",), ("B07X#ZQ",)),
    "Placeholders": (("{name}",), ("%s",), ("{0}",), ("%1$s",), ("{{user}}",), ("%(item)s",), ("${title}",)),
    "Inline tags": (("<b>", "</b>"), ('<a href="/p/#">', "</a>"), ("<b>", "<i>", "</i>", "</b>")),
    "Paths and file names": (("C:\\Games\\notes#.txt",), ("/etc/app#/config",), ("settings#.yaml",)),
    "Signs and units": (("≥6# µg",), ("−1# °C",), ("¥5#",), ("1#½",), ("≤ 4# ‰",)),
    "Numbers": (("-37#",), ("48#",)),
    "Foreign names": (("Dvořák",), ("Łódź",), ("Þórsmörk",), ("Nguyễn",), ("東京",)),
}
# The text to put before and after a line.
_LAYOUTS = (("## ", ""), ("    - ", ""), ("• ", ""), ("a) ", ""), ("\t", "\n"), ("> ", " "), ("", "\\n"))
_ARGUMENTS = re.compile(r"%(?:(\d)\$)?([sd])")


@dataclass(frozen=True)
class RobustnessResult:
    """`kept` counts the lines that keep the perturbation: each span once, unchanged and nested, or the capitals."""

    bleu: float
    kept: int | None = None


@dataclass(frozen=True)
class RobustnessRow:
    """One perturbation of the test set, translated with `--raw` and with pre- and post-processing."""

    input: str
    lines: int
    raw: RobustnessResult
    default: RobustnessResult


@dataclass(frozen=True)
class PerturbedSet:
    """A perturbed test set. `references` has a list for each reference, and `spans` what was put into each source."""

    name: str
    sources: Sequence[str]
    references: Sequence[Sequence[str]]
    ignores_case: bool = False
    is_upper: bool = False
    spans: Sequence[tuple[str, ...]] = ()
    frames: Sequence[tuple[str, str]] = ()
    """What was put before and after each source."""
    has_arguments: bool = False
    """Whether each source has `%s`, and then `%d`."""


def _joined(lines: Sequence[str], count: int) -> list[str]:
    return [long_lines.join(lines[start : start + count]) for start in range(0, len(lines), count)]


def _title_case(line: str) -> str:
    return re.sub(r"(?<!\S)\w", lambda letter: letter[0].upper(), line)


def _with_spans(line: str, spans: tuple[str, ...], rng: random.Random) -> str:
    """Put a span before a random word or after the line, or put tags around one to three words."""
    words = [word.span() for word in WORD.finditer(line) if not is_punctuation(word[0])] or [(0, len(line))]
    if len(spans) == 1:
        starts = [start for start, _ in words if line[start - 1 : start] not in ("'", "’")]
        offset = rng.choice([*starts, len(line)])
        return f"{line[:offset].rstrip()} {spans[0]} {line[offset:]}".strip()
    first = rng.randrange(len(words))
    start, end = words[first][0], words[min(len(words) - 1, first + rng.randrange(3))][1]
    half = len(spans) // 2
    return line[:start] + "".join(spans[:half]) + line[start:end] + "".join(spans[half:]) + line[end:]


def perturbed_sets(sources: Sequence[str], references: Sequence[Sequence[str]]) -> Iterator[PerturbedSet]:
    """The perturbed test sets, which are deterministic. Each has all the sentences, so their BLEU is comparable."""
    yield PerturbedSet("Plain", sources, references)
    for count in _SENTENCES_ON_A_LINE:
        joined = [_joined(each, count) for each in references]
        yield PerturbedSet(f"{count} sentences on a line", _joined(sources, count), joined)
    yield PerturbedSet("Plain, case ignored", sources, references, ignores_case=True)
    yield PerturbedSet(
        "ALL CAPITALS, case ignored", [line.upper() for line in sources], references, True, is_upper=True
    )
    yield PerturbedSet(
        "Title Case, case ignored", [_title_case(line) for line in sources], references, ignores_case=True
    )
    rng = random.Random(0)
    spaced = [re.sub(" ", lambda space: rng.choice((" ", rng.choice(_ODD_SPACES))), line) for line in sources]
    yield PerturbedSet("No-break and other odd spaces", spaced, references)
    for name, forms in _SPANS.items():
        spans = [tuple(span.replace("#", str(number)) for span in rng.choice(forms)) for number in range(len(sources))]
        with_spans = [_with_spans(line, each, rng) for line, each in zip(sources, spans, strict=True)]
        yield PerturbedSet(name, with_spans, references, spans=spans)
    frames = [rng.choice(_LAYOUTS) for _ in sources]
    framed = [before + line + after for line, (before, after) in zip(sources, frames, strict=True)]
    yield PerturbedSet("Markers, indents and line breaks", framed, references, frames=frames)
    with_arguments = [_with_spans(line, ("%s's %d",), rng) for line in sources]
    yield PerturbedSet("Two printf arguments", with_arguments, references, has_arguments=True)


def is_kept(translation: str, spans: Sequence[str]) -> bool:
    """Whether each span is there once, in this order."""
    offsets = [translation.find(span) for span in spans]
    return all(translation.count(span) == 1 for span in spans) and offsets == sorted(offsets)


def _has_its_arguments(translation: str) -> bool:
    """Whether `%s` still gets the first value and `%d` the second, by their order or by their numbers."""
    found = _ARGUMENTS.findall(translation)
    return found == [("", "s"), ("", "d")] or sorted(found) == [("1", "s"), ("2", "d")]


def _without(translation: str, spans: Sequence[str]) -> str:
    for span in spans:
        translation = translation.replace(span, "")
    return translation


def score(perturbed: PerturbedSet, translations: Sequence[str], bleu: BLEU) -> RobustnessResult:
    """The inserted spans are removed before BLEU is computed, since the references lack them."""
    kept, references = None, perturbed.references
    if perturbed.spans:
        kept = sum(map(is_kept, translations, perturbed.spans))
        translations = list(map(_without, translations, perturbed.spans))
    if perturbed.frames:
        pairs = list(zip(translations, perturbed.frames, strict=True))
        kept = sum(line.startswith(before) and line.endswith(after) for line, (before, after) in pairs)
        translations = [line.removeprefix(before).removesuffix(after) for line, (before, after) in pairs]
    if perturbed.has_arguments:
        kept = sum(map(_has_its_arguments, translations))
        translations = [_ARGUMENTS.sub("", line) for line in translations]
    if perturbed.is_upper:
        kept = sum(bool(line) and line == line.upper() for line in translations)
    if perturbed.ignores_case:  # By casefold, under which ß equals SS.
        translations = [line.casefold() for line in translations]
        references = [[line.casefold() for line in each] for each in references]
    return RobustnessResult(bleu.corpus_score(translations, references).score, kept)


def measure(
    translator: Translator, sources: Sequence[str], references: Sequence[Sequence[str]], bleu: BLEU, decoding: Decoding
) -> list[RobustnessRow]:
    """Translate each perturbed test set with and without `raw`. `references` has a list for each reference."""
    log.info("Translating perturbed copies of the test set, which takes about 40 times as long as translating it")
    search = decoding.beam, decoding.length_penalty, decoding.tag
    rows = []
    plain: dict[bool, list[str]] = {}
    for perturbed in perturbed_sets(sources, references):
        by_raw = {}
        for raw in (True, False):
            if perturbed.sources is sources and raw in plain:
                translations = plain[raw]
            else:
                results = translator.search(perturbed.sources, 1, *search, raw=raw)
                translations = [best.text for (best,) in results]
                plain.setdefault(raw, translations)
            by_raw[raw] = score(perturbed, translations, bleu)
        rows.append(RobustnessRow(perturbed.name, len(perturbed.sources), raw=by_raw[True], default=by_raw[False]))
        log.info("%s: BLEU %.1f", perturbed.name, by_raw[False].bleu)
    return rows


def render(rows: Sequence[RobustnessRow]) -> str:
    """The table as aligned text."""

    def kept(result: RobustnessResult, lines: int) -> str:
        # Rounded down, so that 100% means every line.
        return "" if result.kept is None else f"{1000 * result.kept // lines / 10:.1f}%"

    table = [("Input", "BLEU, --raw", "BLEU", "Kept, --raw", "Kept")]
    for row in rows:
        scores = f"{row.raw.bleu:.1f}", f"{row.default.bleu:.1f}"
        table.append((row.input, *scores, kept(row.raw, row.lines), kept(row.default, row.lines)))
    note = (
        "Kept: the lines that stay in capitals, or that hold each inserted span once, unchanged and well nested. "
        "BLEU ignores those spans."
    )
    return "\n".join([*aligned_lines(table), "", note])
