"""How much clean text the default scorer keeps: software catalogues, terms, help pages and Tatoeba. Nothing is trained.

Each text is scored alone, which is also how a corpus of `data.extra` is scored, and inside the file of another corpus.
The figures are percentages of the pairs that pass the rule-based filters.
"""

import contextlib
import functools
import json
import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.common import arguments, saved
from benchmarks.data import noise
from benchmarks.data.detection import REAL, judge, read
from raynmt.config.schema import DataConfig
from raynmt.data.formats import ReadOptions, read_pairs
from raynmt.errors import InputError

# The scorer was developed on the first group. The second is only measured.
DEVELOPMENT_LOCALES = ("de", "fr", "ru", "ar", "ja", "ko")
HELD_OUT_LOCALES = ("fi", "hu", "tr", "vi", "pl", "uk", "el", "he", "fa", "hi", "ta", "ka", "th", "zh_Hans")
PROJECTS = ("django", "wagtail")
LABEL_WORDS = 3  # The "labels" are the entries of both projects that are at most so long.
GUEST_PAIRS = 3000  # At most so many pairs of a text go into another corpus.
HOST_PAIRS = 12_000

Pairs = list[tuple[str, str]]


@dataclass(frozen=True)
class Case:
    """A corpus from English into `language`. `is_measured` [pairs] marks the clean text."""

    pairs: Pairs
    language: str
    is_measured: np.ndarray


def catalogues(folder: Path, locale: str) -> Pairs:
    """Every translated entry of a project, in one language. Wagtail names some locales with a region."""
    pairs: Pairs = []
    for file in sorted(folder.glob(f"**/locale/{locale}/**/*.po")) or sorted(folder.glob(f"**/{locale}_??/**/*.po")):
        with contextlib.suppress(InputError):  # Nothing in the file is translated yet.
            pairs += read_pairs(str(file), ReadOptions.from_config(DataConfig(check_text=False), "data.train"))
    return pairs


def alone(pairs: Pairs, language: str) -> Case:
    return Case(pairs, language, np.ones(len(pairs), bool))


def mixed(guest: Pairs, host: Pairs, language: str, is_scattered: bool) -> Case:
    """The guest follows the host as one block, or is scattered over it. Either way the host keeps its order."""
    rows = sorted(random.Random(0).sample(range(len(guest)), min(len(guest), GUEST_PAIRS)))
    guests, hosts = iter([guest[row] for row in rows]), iter(host[:HOST_PAIRS])
    is_guest = np.repeat([False, True], [min(len(host), HOST_PAIRS), len(rows)])
    if is_scattered:
        is_guest = np.random.default_rng(0).permutation(is_guest)
    return Case([next(guests if each else hosts) for each in is_guest], language, is_guest)


def cases(data: Path, projects: Path) -> Iterator[tuple[str, Callable[[], Case]]]:
    """Each case's name, and a function that reads it."""

    @functools.cache
    def text(name: str) -> Pairs:
        if name == "noisy Multi30k En-Fr":
            (english, french), (_, german) = (read(data, *REAL[f"Multi30k En-{each}"]) for each in ("Fr", "De"))
            sources, targets, _ = noise.add_noise(english, french, german, 0.4, noise.DEVELOPMENT_KINDS, seed=0)
            return list(zip(sources, targets, strict=True))
        if name.startswith("labels"):
            entries = [pair for project in PROJECTS for pair in text(name.replace("labels", project))]
            return [(source, target) for source, target in entries if len(source.split()) <= LABEL_WORDS]
        if name.startswith(PROJECTS):
            project, locale = name.split()
            return catalogues(projects / project, locale)
        others = {
            "terms": ("terms/en-de.tsv", "en", "de"),
            "help": (("help-xml/dev.en", "help-xml/dev.fr"), "en", "fr"),
        }
        return list(zip(*read(data, *(REAL | others)[name]), strict=True))

    languages = {"terms": "de", "help": "fr", "Tatoeba En-Zh": "zh", "Tatoeba En-Fr": "fr"}
    for locale in DEVELOPMENT_LOCALES + HELD_OUT_LOCALES:
        languages |= {f"{kind} {locale}": locale[:2] for kind in (*PROJECTS, "labels")}
    for name, language in languages.items():
        yield name, lambda name=name, language=language: alone(text(name), language)

    hosts = [
        ("terms", "Multi30k En-De"),
        ("terms", "django de"),
        ("django de", "Multi30k En-De"),
        ("help", "Multi30k En-Fr"),
        ("help", "noisy Multi30k En-Fr"),
        ("Tatoeba En-Fr", "Multi30k En-Fr"),
        ("wagtail de", "Subtitles En-De"),
        ("terms", "Subtitles En-De"),
        ("django fr", "Europarl En-Fr"),
        ("Tatoeba En-Fr", "Europarl En-Fr"),
        ("wagtail fr", "noisy Multi30k En-Fr"),
        ("django zh_Hans", "Tatoeba En-Zh"),
        ("Tatoeba En-Zh", "wagtail zh_Hans"),
    ]
    for guest, host in hosts:
        for place, is_scattered in {"after": False, "among": True}.items():
            yield (
                f"{guest} {place} {host}",
                lambda g=guest, h=host, s=is_scattered: mixed(text(g), text(h), languages[g], s),
            )


def measure(case: Case) -> dict[str, object]:
    result = judge(*zip(*case.pairs, strict=True), "en", case.language)
    verdicts = Counter(result.verdicts[case.is_measured].tolist())
    pairs = verdicts.total() - verdicts["rule"]
    kept = round(100 * verdicts["kept"] / pairs, 1)
    return {"pairs": pairs, "kept": kept, "verdicts": verdicts, "note": result.assessment.corpora[0].note}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--catalogues", type=Path, required=True, help="the unpacked wheels of Django and Wagtail")
    options = parser.parse_args()
    for name, read_case in cases(options.data, options.catalogues):
        result = saved(options.out / "clean" / f"{name}.json", lambda read_case=read_case: measure(read_case()))
        print(name, json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
