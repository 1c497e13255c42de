"""Preparing and streaming one direction with this checkout and with an earlier one, in turns, on one core.

It also says whether the two give the same corpus and the same batches.
"""

import hashlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import arguments, multi30k
from raynmt.commands.prepare import CorpusPlan
from raynmt.config.loading import load_config
from raynmt.data.corpus import read_window
from raynmt.data.curriculum.stream import Stream
from raynmt.data.parts import in_turn
from raynmt.storage.location import Location

BATCHES, ROUNDS = 3000, 3


def measure(data: Path) -> dict[str, object]:
    config, digest = load_config("tiny", multi30k(data)), hashlib.sha256()
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        corpus, _ = CorpusPlan.make(config, Location.of(folder)).complete(config.curriculum.measure, in_turn)
        prepared, stream = time.process_time(), Stream(corpus, config, read_window, None)
        for step in range(BATCHES):
            batch = stream.draw(lambda ahead, step=step: 2 * (step + ahead) / BATCHES).batch
            digest.update(batch.source.values.tobytes() + batch.target.values.tobytes())
        stream.close()
        seconds = {"prepare": prepared - began, "stream": time.process_time() - prepared}
        return seconds | {"result": corpus.identity + digest.hexdigest()}


def in_checkout(checkout: Path, data: Path) -> dict[str, object]:
    """This file, run with the packages of that checkout."""
    code = f"import json, runpy; print(json.dumps(runpy.run_path({__file__!r})['measure']({str(data)!r})))"
    environment = os.environ | {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": "1"}
    return json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=checkout, env=environment))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--before", type=Path, required=True, help="the earlier checkout")
    options = parser.parse_args()
    checkouts = {"before": options.before.absolute(), "now": Path(__file__).parents[2]}
    rounds = [{name: in_checkout(each, options.data) for name, each in checkouts.items()} for _ in range(ROUNDS)]
    found: dict[str, object] = {"same": len({run["result"] for each in rounds for run in each.values()}) == 1}
    for name in checkouts:
        found[name] = {key: statistics.median(each[name][key] for each in rounds) for key in ("prepare", "stream")}
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "one-direction.json").write_text(json.dumps(found | {"rounds": rounds}, indent=2))
    print(json.dumps(found))


if __name__ == "__main__":
    main()
