"""t5-small, fine-tuned on Multi30k from English to French and to German in one run, and its export in transformers."""

import json
from pathlib import Path
from typing import Any

import py3langid
import sacrebleu
import torch
import transformers

import raynmt
from benchmarks.common import arguments, saved
from raynmt.devices.allocator import keep_freed_memory
from raynmt.storage.text import read_aligned
from tests.support import runs

LANGUAGES = ("en", "fr", "de")


def train(options: Any, text: dict[str, list[str]]) -> dict[str, Any]:
    """The run validates on other lines than those that are scored, and only once, so that nothing is chosen by them."""
    for language, lines in text.items():
        (options.out / f"valid.{language}").write_text("\n".join(lines[-20:]) + "\n")
    keys = {
        "train.init_from": options.out / "t5",
        "data.train": {"files": {code: f"{options.data}/multi30k/train.{code}" for code in LANGUAGES}},
        "data.valid": {"files": {code: f"{options.out}/valid.{code}" for code in LANGUAGES}},
        "data.directions": ["en>fr", "en>de"],
        "quality.scorer": "none",
        "train.max_minutes": options.minutes,
        "train.validate_first": False,
        "train.validate_every": None,
    }
    summary = runs.train(options.out / "run", keys, recipe="finetune")[1]
    return {key: summary[key] for key in ("steps", "seconds")}


def translate(model: Path, sources: list[str]) -> dict[str, list[str]]:
    translator = raynmt.load(model, device="cpu")
    return {code: translator.translate(sources, beam=1, raw=True, target_lang=code) for code in LANGUAGES[1:]}


def translate_with_export(run: Path, out: Path, sources: list[str]) -> dict[str, list[str]]:
    """This uses the export's files alone."""
    raynmt.export(run, format="transformers", out=out)
    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    model, found = transformers.AutoModelForSeq2SeqLM.from_pretrained(out), {}
    for name, request in json.loads((out / "directions.json").read_text()).items():
        prompts = [request["prompt"].replace("{source}", source) for source in sources]
        rows = model.generate(**tokenizer(prompts, padding=True, return_tensors="pt"), num_beams=1, max_length=80)
        found[name.partition(">")[2]] = tokenizer.batch_decode(rows, skip_special_tokens=True)
    return found


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--lines", type=int, default=300, help="of the validation set, to score")
    parser.add_argument("--exported-lines", type=int, default=100)
    options = parser.parse_args()
    keep_freed_memory()
    out, parent = options.out, options.out / "t5"
    text = dict(
        zip(LANGUAGES, read_aligned([f"{options.data}/multi30k/val.{code}" for code in LANGUAGES]), strict=True)
    )
    sources = text["en"][: options.lines]

    saved(out / "import.json", lambda: raynmt.import_model(options.model, out=parent))
    print(saved(out / "training.json", lambda: train(options, text)), "on", torch.get_num_threads(), "threads")
    before = saved(out / "before.json", lambda: translate(parent, sources))
    after = saved(out / "after.json", lambda: translate(out / "run", sources))
    exported = saved(
        out / "exported.json",
        lambda: translate_with_export(out / "run", out / "export", sources[: options.exported_lines]),
    )
    for code in LANGUAGES[1:]:
        references = [text[code][: options.lines]]
        for metric in (sacrebleu.BLEU(), sacrebleu.CHRF()):
            scores = (metric.corpus_score(each[code], references).score for each in (before, after))
            print(f"en>{code} {type(metric).__name__}:", " -> ".join(f"{score:.1f}" for score in scores))
        same = sum(ours == theirs for ours, theirs in zip(after[code], exported[code], strict=False))
        in_language = sum(py3langid.classify(line)[0] == code for line in exported[code])
        print(f"en>{code} export: of {len(exported[code])} lines, {same} are raynmt's, and {in_language} are in {code}")


if __name__ == "__main__":
    main()
