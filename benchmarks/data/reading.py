"""The CPU time of reading two plain files, in this checkout and in another, such as main before a change.

The checkouts take turns, each reading in a fresh process, so that changes in the machine's load affect both.
"""

import gzip
import json
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.common import arguments, europarl

# `python -c` imports from its working folder first, so this runs the checkout that it is started in.
READ_ONCE = """
import sys, time
from raynmt.config.schema import DataConfig
from raynmt.data.formats import ReadOptions, read_pairs

data = DataConfig(train=sys.argv[1:], source_lang="en", target_lang="fr")
began = time.process_time()
for _ in read_pairs(data.train, ReadOptions.from_config(data, "data.train")):
    pass
print(time.process_time() - began)
"""


def cpu_seconds(checkout: Path, files: list[Path]) -> float:
    return float(subprocess.check_output([sys.executable, "-c", READ_ONCE, *files], cwd=checkout))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--baseline", type=Path, required=True, help="the other checkout")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    options.out.mkdir(parents=True, exist_ok=True)
    files = []
    for compressed in map(Path, europarl(options.data)["data.train"]):
        files.append(options.out / compressed.stem)
        files[-1].write_bytes(gzip.decompress(compressed.read_bytes()))

    checkouts = {"baseline": options.baseline, "this": Path(__file__).parents[2]}
    seconds: dict[str, list[float]] = {name: [] for name in checkouts}
    for _ in range(options.repeats):
        for name, checkout in checkouts.items():
            seconds[name].append(round(cpu_seconds(checkout, files), 3))
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    result = json.dumps({"cpu_seconds": seconds, "median": medians})
    (options.out / "reading.json").write_text(result + "\n")
    print(result)


if __name__ == "__main__":
    main()
