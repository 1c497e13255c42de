"""Train `tiny` on Multi30k for ten minutes, and score its translation of test2016 with sacreBLEU's own command."""

import json
import subprocess
import sys

from benchmarks.common import RAYNMT, arguments, flags, measured, multi30k, saved


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--target", default="fr", choices=["fr", "de"])
    options = parser.parse_args()
    keys = multi30k(options.data, options.target) | {"train.max_minutes": 10}
    run, output = options.out / f"tiny-en-{options.target}", options.out / f"test2016.{options.target}"
    source, reference = keys["data.test"]

    def measure() -> dict[str, object]:
        cost = measured([*RAYNMT, "train", "tiny", *flags(keys), "--out", run])
        subprocess.run([*RAYNMT, "translate", run, "--input", source, "--output", output], check=True)
        score = json.loads(subprocess.check_output([sys.executable, "-m", "sacrebleu", reference, "-i", output, "-w2"]))
        summary = json.loads((run / "summary.json").read_text())
        figures = {key: summary[key] for key in ("steps", "seconds", "valid_bleu")}
        return {"test_bleu": score["score"], "signature": score["signature"], **figures, **cost}

    print(json.dumps(saved(run.with_suffix(".json"), measure), indent=2))


if __name__ == "__main__":
    main()
