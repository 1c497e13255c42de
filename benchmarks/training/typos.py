"""Whether `train.typos` helps: a Multi30k model is fine-tuned with and without it, and then translates noisy input."""

from functools import partial
from pathlib import Path

import numpy as np

import raynmt
from benchmarks.common import PLAIN_TINY, arguments, multi30k, saved
from benchmarks.translation.processing import bleu
from raynmt.data.curriculum.augmentation import with_typo
from raynmt.storage.text import read_aligned

PROBABILITIES = (0.0, 0.3)
FURTHER_TRAINING = {
    "data.test": None,
    "quality.scorer": "none",
    "curriculum.competence": "none",
    "train.max_steps": 300,
    "train.max_minutes": None,
    "train.learning_rate": 0.002,
    "train.warmup_steps": 20,
}


def careless_scores(model: Path, data: Path) -> dict[str, float]:
    """Greedy BLEU on the validation set."""
    sources, references = read_aligned([data / f"multi30k/val.{language}" for language in ("en", "fr")])
    rng, translator = np.random.default_rng(0), raynmt.load(model, device="cpu")

    def score(lines: list[str], references: list[str] = references) -> float:
        return bleu([best.text for (best,) in translator.search(lines, beam=1)], references)

    def without_stop(lines: list[str]) -> list[str]:
        return [line.rstrip(".") for line in lines]

    return {
        "plain": score(sources),
        "a_typo_in_each_line": score([with_typo(line, rng) for line in sources]),
        "lower_case_start": score([line[0].lower() + line[1:] for line in sources]),
        "no_full_stop": score(without_stop(sources), without_stop(references)),
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("model", type=Path)
    args = parser.parse_args()
    for probability in PROBABILITIES:
        run = args.out / f"typos-{probability}"
        keys = (
            multi30k(args.data)
            | FURTHER_TRAINING
            | PLAIN_TINY
            | {"train.init_from": str(args.model), "train.typos": probability}
        )
        raynmt.train("tiny", keys, out=run)
        print(probability, saved(args.out / f"typos-{probability}.json", partial(careless_scores, run, args.data)))


if __name__ == "__main__":
    main()
