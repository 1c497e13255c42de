"""What the default scorer adds to `prepare`: the whole command, with it and under `quality.scorer=none`."""

import functools
import json
import shutil
from pathlib import Path

from benchmarks.common import RAYNMT, arguments, europarl, flags, measured, multi30k, saved

CORPORA = {"multi30k": multi30k, "europarl": europarl}


def prepare(keys: dict[str, object], folder: Path) -> dict[str, float]:
    shutil.rmtree(folder, ignore_errors=True)
    return measured([*RAYNMT, "prepare", "tiny", *flags(keys), "--out", folder])


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--corpora", nargs="+", choices=CORPORA, default=list(CORPORA))
    options = parser.parse_args()
    for name in options.corpora:
        found = {}
        for arm, keys in {"scored": {}, "unscored": {"quality.scorer": "none"}}.items():
            task = functools.partial(prepare, CORPORA[name](options.data) | keys, options.out / f"{name}-{arm}")
            found[arm] = saved(options.out / f"{name}-{arm}.json", task)
        ratio = found["scored"]["wall_seconds"] / found["unscored"]["wall_seconds"] - 1
        print(name, json.dumps(found | {"scoring_over_the_rest": round(ratio, 2)}), flush=True)


if __name__ == "__main__":
    main()
