"""What a model's translations lose, by default and with `--raw`, on news, medicine, software help and a PO file.

The audit here shares no code with raynmt's own checks, and is cruder. The lines that it or a warning names are saved,
to be read, and so are the 50 on which the two translations differ most.
"""

import random
import re
import unicodedata
from collections import Counter
from functools import partial
from pathlib import Path

import polib
import sacrebleu

import raynmt
from benchmarks.common import arguments, saved
from raynmt.storage.text import read_aligned
from raynmt.translation.translator import Translator

LINES_AT_ONCE = 100
SPAN = re.compile(r"</?\w[^<>]*>|&\w+;|%\(\w+\)\w|%[sd]|\{\w*\}|https?://[^\s<\"]*\w")
SMALL_NUMBERS = re.findall(r"\S+", "zéro une?|premi deux trois quatr cinq six sept huit neu[fv] dix onz douz")
SIGNS_IN_WORDS = {"$": "dollar", "€": "euro", "£": "livre", "%": "pour ?cent", "°": "degré"}


def sample(sources: list[str], references: list[str], count: int) -> list[tuple[str, str]]:
    return random.Random(0).sample(list(zip(sources, references, strict=True)), count)


def test_sets(data: Path, catalogue: Path) -> dict[str, list[tuple[str, str]]]:
    """Nothing was tuned on these. The second half of the software help is the test set."""
    help_pages = read_aligned([data / "help-xml/dev.en", data / "help-xml/dev.fr"])
    entries = [entry for entry in polib.pofile(str(catalogue)).translated_entries() if entry.msgstr]
    return {
        "news": sample(*read_aligned([data / f"wmt/newstest2014.en-fr.{side}" for side in ("en", "fr")]), 1000),
        "medical": sample(*read_aligned([data / f"medical/test.{side}" for side in ("en", "fr")]), 1000),
        "help": sample(*(side[1000:] for side in help_pages), 1000),
        "po": sample([entry.msgid for entry in entries], [entry.msgstr for entry in entries], 500),
    }


def numbers(text: str) -> Counter[str]:
    """Each number, with its minus, in a form that is the same in English and in French."""
    text = re.sub(r"(?<=\d)(?<!\b0)[,\s](?=\d{3}(?!\d))", "", text)
    text = re.sub(r"\b(\d\d?)(?: ?h ?|:)(\d\d)\b", r"\1.\2", text)  # A time.
    text = re.sub(r"\b19(?=\d0(?!\d))", "", text)  # The 1990s are `les années 90`.
    text = text.replace("XIXe", "19").replace("XXIe", "21").replace("XXe", "20")
    found = re.findall(r"((?<![^\s(])(?<!\d )[-−])?(\d+)(?:[.,](\d+))?", text)
    return Counter(f"{'-' * len(minus)}{int(whole)}.{fraction}".rstrip(".") for minus, whole, fraction in found)


def audit(source: str, translation: str) -> list[str]:
    """What a French translation lacks of its English source."""
    translation = re.sub(r"%\d\$", "%", translation)
    lost = list(Counter(SPAN.findall(source)) - Counter(SPAN.findall(translation)))
    if re.findall(r"^\s+|\s+$|[\t\n]", source) != re.findall(r"^\s+|\s+$|[\t\n]", translation):
        lost.append("layout")
    source, translation = SPAN.sub(" ", source), SPAN.sub(" ", translation)
    written = numbers(translation)
    for number in numbers(source) - written:
        value = int(number) if number.isdigit() else None
        is_small = value is not None and value <= 12
        is_spelt = is_small and re.search(rf"(?i)\b(?:{SMALL_NUMBERS[value]})", translation)
        hour, _, minutes = number.partition(".")
        is_hour = f"{int(hour) + 12}.{minutes}".rstrip(".") in written and re.search(r"p\.?m\b", source)
        lost += [] if is_spelt or is_hour or value == 0 else [number]
    for character in set(source) - set(translation):
        category = unicodedata.category(character)
        is_sign = category in ("Sm", "Sc", "So", "No") or character in "%\\"
        is_spelt = character in SIGNS_IN_WORDS and re.search(SIGNS_IN_WORDS[character], translation)
        is_foreign_letter = category[0] == "L" and not character.isascii() and character.upper() not in translation
        lost += [character] if (is_sign and not is_spelt) or is_foreign_letter else []
    return lost


def translate(translator: Translator, lines: list[str], raw: bool, folder: Path) -> list[dict]:
    def part(start: int) -> list[dict]:
        found = translator.search(lines[start : start + LINES_AT_ONCE], raw=raw)
        return [
            {"text": best.text, "warnings": [[each.kind, each.message] for each in best.warnings]} for (best,) in found
        ]

    starts = range(0, len(lines), LINES_AT_ONCE)
    return [each for start in starts for each in saved(folder / f"{start}.json", partial(part, start))]


def compare(pairs: list[tuple[str, str]], raw: list[dict], default: list[dict]) -> dict[str, object]:
    lines = [
        {"source": source, "raw": theirs["text"], **ours, "lost": audit(source, ours["text"])}
        for (source, _), theirs, ours in zip(pairs, raw, default, strict=True)
    ]
    references = [[reference for _, reference in pairs]]
    only_warned = [line for line in lines if line["warnings"] and not line["lost"]]
    return {
        "lines": len(lines),
        "bleu_raw": round(sacrebleu.corpus_bleu([line["raw"] for line in lines], references, force=True).score, 2),
        "bleu": round(sacrebleu.corpus_bleu([line["text"] for line in lines], references, force=True).score, 2),
        "lose_raw": sum(bool(audit(line["source"], line["raw"])) for line in lines),
        "lose": sum(bool(line["lost"]) for line in lines),
        "lose_in_silence": sum(bool(line["lost"]) and not line["warnings"] for line in lines),
        "only_warned": len(only_warned),
        "only_warned_by_kind": Counter(kind for line in only_warned for kind in {kind for kind, _ in line["warnings"]}),
        "named": [line for line in lines if line["lost"] or line["warnings"]],
        "most_different": sorted(lines, key=lambda line: sacrebleu.sentence_chrf(line["text"], [line["raw"]]).score)[
            :50
        ],
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("model", help="English to French")
    parser.add_argument(
        "catalogue", type=Path, help="a French PO file, such as Wagtail's admin/locale/fr/LC_MESSAGES/django.po"
    )
    parser.add_argument("--only-raw", action="store_true", help="stop after the raw translations")
    options = parser.parse_args()
    translator = raynmt.load(options.model)
    for name, pairs in test_sets(options.data, options.catalogue).items():
        sources = [source for source, _ in pairs]
        raw = translate(translator, sources, True, options.out / "raw" / name)
        if not options.only_raw:
            default = translate(translator, sources, False, options.out / "default" / name)
            result = saved(options.out / "default" / f"{name}.json", partial(compare, pairs, raw, default))
            print(name, {key: value for key, value in result.items() if not isinstance(value, list)}, flush=True)


if __name__ == "__main__":
    main()
