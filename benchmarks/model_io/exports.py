"""Using a Multi30k En-Fr model: the wait for a first translation, and whether its exports translate as it does."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import sacrebleu

import raynmt
from benchmarks.common import RAYNMT, arguments, multi30k, saved
from raynmt.storage.text import read_aligned
from tests.support.exports import with_ctranslate2, with_transformers


def seconds_to_answer(command: list[object]) -> float:
    """From the start to the first line of output, while the input is still open."""
    began = time.monotonic()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"A man is riding a bike.\n")
        process.stdout.readline()
        return time.monotonic() - began


def first_line(model: str) -> dict[str, float]:
    commands = {"import_torch": [sys.executable, "-c", "import torch; print(input(), flush=True)"]}
    commands["translate"] = [*RAYNMT, "translate", model]
    rounds = [{name: seconds_to_answer(command) for name, command in commands.items()} for _ in range(5)]
    return {name: round(statistics.median(each[name] for each in rounds), 2) for name in commands}


def exports(model: str, data: Path) -> dict[str, object]:
    sources, references = read_aligned(multi30k(data)["data.valid"])
    outputs = {"raynmt": raynmt.translate(model, sources, beam=1, raw=True)}
    for format, quantization in (("ctranslate2", "float32"), ("ctranslate2", "int8"), ("transformers", "float32")):
        with tempfile.TemporaryDirectory() as folder:
            raynmt.export(model, format=format, quantization=quantization, out=folder)
            translate = with_ctranslate2 if format == "ctranslate2" else with_transformers
            outputs[f"{format} {quantization}"] = translate(Path(folder), sources)
    return {
        name: {
            "equal": sum(a == b for a, b in zip(lines, outputs["raynmt"], strict=True)),
            "of": len(lines),
            "bleu": round(sacrebleu.corpus_bleu(lines, [references]).score, 2),
        }
        for name, lines in outputs.items()
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("model")
    options = parser.parse_args()
    print(json.dumps(saved(options.out / "first-line.json", lambda: first_line(options.model))))
    print(json.dumps(saved(options.out / "exports.json", lambda: exports(options.model, options.data))))


if __name__ == "__main__":
    main()
