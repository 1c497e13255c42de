"""The recipe `finetune` on 200 corrected pairs: what the kept model has learnt, and what it has lost on news.

Choose settings with newstest2013, and report newstest2014.
"""

import random

import raynmt
from benchmarks.common import arguments, saved
from raynmt.config.loading import parse_overrides
from raynmt.devices.allocator import keep_freed_memory
from raynmt.evaluation.metrics import Metrics
from raynmt.storage.text import read_aligned
from tests.support import runs

Pairs = list[tuple[str, str]]
EDITS, NEWS = 200, 300


def sample(files: list[object], count: int) -> Pairs:
    return random.Random(0).sample(list(zip(*read_aligned(files), strict=True)), count)


def straight(lines: list[str]) -> list[str]:
    return [line.replace("’", "'") for line in lines]


def scores(model: object, pairs: Pairs) -> dict[str, object]:
    sources, references = map(list, zip(*pairs, strict=True))
    translations = raynmt.translate(model, sources, beam=1, raw=True)
    return {
        "bleu": Metrics([references], "fr").score("bleu", translations),
        "with_straight_apostrophes": Metrics([straight(references)], "fr").score("bleu", straight(translations)),
        "translations": translations,
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("model", help="an imported t5-small, from English to French")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--news", default="newstest2014")
    parser.add_argument("--name", default="default", help="of this run's folder and results")
    options = parser.parse_args()
    keep_freed_memory()
    options.out.mkdir(parents=True, exist_ok=True)
    edits = sample([options.data / f"medical/memory.{lang}.gz" for lang in ("en", "fr")], EDITS)
    news = sample([options.data / f"wmt/{options.news}.en-fr.{lang}" for lang in ("en", "fr")], NEWS)

    keys = {"train.init_from": options.model, "data.train": runs.write_pairs(options.out, edits, "edits")}
    keys |= parse_overrides(options.overrides)
    run = options.out / options.name
    summary = saved(options.out / f"{options.name}.json", lambda: runs.train(run, keys, recipe="finetune")[1])
    print({key: summary[key] for key in ("steps", "best_step", "valid_bleu", "initial")}, flush=True)
    for set_name, pairs in {"edits": edits, options.news: news}.items():
        for name, model in {"before": options.model, options.name: run}.items():
            found = saved(options.out / f"{name}-{set_name}.json", lambda m=model, p=pairs: scores(m, p))
            print(f"{set_name}, {name}: {found['bleu']:.2f}, {found['with_straight_apostrophes']:.2f}", flush=True)


if __name__ == "__main__":
    main()
