"""A trained model's beam search against CTranslate2's, in float32 on an idle machine, from text to text."""

import functools
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import ctranslate2
import sentencepiece

import raynmt
from benchmarks.common import arguments, multi30k, saved
from raynmt.devices.allocator import keep_freed_memory
from raynmt.storage.text import read_aligned

BEAM, ROUNDS = 5, 3
# CTranslate2 is given its best: (translators, threads of each), and sentences in a batch.
THREADS, BATCHES = ((2, 1), (1, 2)), (32, 128)
Translate = Callable[[list[str]], list[str]]


def with_ctranslate2(folder: Path, threads: tuple[int, int], batch: int) -> Translate:
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "vocabulary.model"))
    options = json.loads((folder / "generation.json").read_text()) | {"beam_size": BEAM, "max_batch_size": batch}
    translator = ctranslate2.Translator(str(folder), inter_threads=threads[0], intra_threads=threads[1])

    def translate(sentences: list[str]) -> list[str]:
        results = translator.translate_batch(pieces.encode(sentences, out_type=str), **options)
        return [pieces.decode(result.hypotheses[0]) for result in results]

    return translate


def timed(translate: Translate, sentences: list[str]) -> tuple[float, list[str]]:
    """The sentences a second in the quickest round, and the translations."""
    seconds = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        lines = translate(sentences)
        seconds.append(time.perf_counter() - began)
    return round(len(sentences) / min(seconds), 1), lines


def compare(model: str, data: Path) -> dict[str, object]:
    keep_freed_memory()  # As `raynmt translate` does.
    sentences = read_aligned(multi30k(data)["data.valid"])[0]
    speed, ours = timed(functools.partial(raynmt.load(model).translate, beam=BEAM, raw=True), sentences)
    found: dict[str, object] = {"sentences": len(sentences), "raynmt": speed}
    with tempfile.TemporaryDirectory() as folder:
        raynmt.export(model, format="ctranslate2", quantization="float32", out=folder)
        for threads in THREADS:
            for batch in BATCHES:
                speed, theirs = timed(with_ctranslate2(Path(folder), threads, batch), sentences)
                found[f"CTranslate2, {threads[0]} x {threads[1]} threads, batches of {batch}"] = speed
    return found | {"equal_lines": sum(a == b for a, b in zip(ours, theirs, strict=True))}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("model", help="of Multi30k En-Fr")
    options = parser.parse_args()
    print(json.dumps(saved(options.out / "translating.json", lambda: compare(options.model, options.data)), indent=2))


if __name__ == "__main__":
    main()
