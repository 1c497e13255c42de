"""Ten minutes of `finetune` against ten of `trl_peer`, on SmolLM2-135M and Multi30k En-Fr, with the bare prompt.

The two run at the same time, each on a core of its own, so that they meet the same machine. It needs Linux.
"""

import json
import os
import subprocess
import sys

import raynmt
from benchmarks.common import RAYNMT, arguments, flags, multi30k
from benchmarks.language_models.lora_speed import MODEL, PROMPTS
from raynmt.storage.text import read_aligned


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--lines", type=int, default=300, help="of test2016, translated greedily")
    parser.add_argument("--model", default=MODEL, help="its folder, where there is no network")
    options = parser.parse_args()
    out, keys = options.out, multi30k(options.data)
    if not (out / "model").exists():
        languages = {"source_lang": "en", "target_lang": "fr"}
        raynmt.import_model(options.model, out=out / "model", prompt=PROMPTS["bare"], **languages)
    test_set = [out / "test.en", out / "test.fr"]
    for file, lines in zip(test_set, read_aligned(keys.pop("data.test")), strict=True):
        file.write_text("".join(f"{line}\n" for line in lines[: options.lines]))

    keys |= {"train.init_from": out / "model", "train.max_minutes": options.minutes}
    peer = ["--data", options.data, "--out", out / "peer", "--bare", "--set", "test2016", "--lines", options.lines]
    peer += ["--model", options.model]
    commands = (
        [*RAYNMT, "train", "finetune", *flags(keys), "--out", out / "run"],
        [sys.executable, "-m", "benchmarks.language_models.trl_peer", *peer, "--seconds", 60 * options.minutes],
    )
    processes = [
        subprocess.Popen(list(map(str, ["taskset", "-c", core, *command])))
        for core, command in zip(sorted(os.sched_getaffinity(0)), commands, strict=False)
    ]
    if {process.wait() for process in processes} != {0}:
        sys.exit("A contestant failed.")
    summary = json.loads((out / "run" / "summary.json").read_text())
    scores = raynmt.evaluate(out / "run", test_set=test_set, beam=1, raw=True, output=out / "test.hyp")
    print("raynmt", {"steps": summary["steps"], "seconds": summary["seconds"], "bleu": scores["bleu"]})
    print("peer", (out / "peer" / "result.json").read_text())


if __name__ == "__main__":
    main()
