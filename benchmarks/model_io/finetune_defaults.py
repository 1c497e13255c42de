"""Short runs of the recipe `finetune` on TICO-19, each with one setting changed. Only the validation set is read."""

import shutil
from typing import Any

import torch

from benchmarks.common import arguments, saved, tico
from raynmt.devices.allocator import keep_freed_memory
from tests.support import runs

RECIPE = {"train.optimizer": "adam", "train.learning_rate": 0.001, "model.dropout": 0.1, "train.label_smoothing": 0.1}
CURRICULUM = {"curriculum.competence": "sqrt", "curriculum.difficulty": "rarity", "curriculum.lambda_w": 0}
ARMS: dict[str, dict[str, Any]] = {
    "adam-0.001": {},
    "adam-0.003": {"train.learning_rate": 0.003},
    "muon-0.003": {"train.optimizer": "muon", "train.learning_rate": 0.003},
    "no-dropout": {"model.dropout": 0.0},
    "curriculum": CURRICULUM,
    "adam-0.0003": {"train.learning_rate": 0.0003},
    "muon-0.001": {"train.optimizer": "muon"},
}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("model", help="an imported t5-small, from English to French")
    parser.add_argument("arms", nargs="*", default=list(ARMS))
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(options.threads)
    common = tico(options.data) | RECIPE | {"data.test": None, "train.init_from": options.model}
    common |= {"train.max_steps": options.steps, "train.batch_tokens": 512, "train.validate_first": False}

    def train(arm: str) -> dict[str, float]:
        _, summary = runs.train(options.out / arm, common | ARMS[arm], recipe="finetune")
        shutil.rmtree(options.out / arm)
        return {key: summary[key] for key in ("valid_bleu", "valid_chrf", "valid_perplexity", "seconds")}

    for arm in options.arms:
        print(arm, saved(options.out / f"{arm}.json", lambda arm=arm: train(arm)), flush=True)


if __name__ == "__main__":
    main()
