"""Three short runs of everyday work: a corpus as it comes, fine-tuning, and one model for two target languages."""

import json
import subprocess
from pathlib import Path

import pyarrow.parquet as pq

import raynmt
from benchmarks.common import NORM_CURRICULUM, PLAIN_TINY, RAYNMT, arguments, europarl, flags, multi30k, saved

SHORT = {"train.max_minutes": None, "train.max_steps": 500, "train.validate_every": None, "parallel.cpus_per_actor": 1}
SHORT |= NORM_CURRICULUM | PLAIN_TINY | {"quality.scorer": "none"}


def train(run: Path, keys: dict[str, object]) -> dict[str, object]:
    subprocess.run([*RAYNMT, "train", "tiny", *flags(SHORT | keys), "--out", run], check=True)
    summary, manifest = (json.loads((run / name).read_text()) for name in ("summary.json", "corpus/manifest.json"))
    figures = {key: summary[key] for key in ("steps", "valid_bleu", "valid_chrf", "signature")}
    return figures | {key: manifest[key] for key in ("pairs_read", "pairs_kept", "dropped", "valid_pairs")}


def chinese(data: Path, out: Path) -> dict[str, object]:
    keys = {"data.train": data / "tatoeba/cmn.txt", "data.source_lang": "en", "data.target_lang": "zh"}
    result = train(out / "en-zh", keys | {"vocab.size": 6000, "train.batch_tokens": 1024, "train.max_steps": 800})
    return result | {"examples": raynmt.translate(out / "en-zh", ["Where is my book?", "I don't want to go today."])}


def fine_tuning(data: Path, out: Path) -> dict[str, object]:
    keys = {"data.source_lang": "en", "data.target_lang": "fr", "decode.beam": 1}
    parent = train(out / "europarl", keys | europarl(data) | {"vocab.sample": 50_000})
    keys |= {"data.train": data / "tmx/tico19.en-fr.tmx", "train.init_from": out / "europarl"}
    tuned = train(out / "tico", keys | {"train.max_steps": 100, "train.learning_rate": 0.002})
    files = [out / "tico-held-out.en", out / "tico-held-out.fr"]
    for file, column in zip(files, pq.read_table(out / "tico/corpus/valid.parquet").columns, strict=True):
        file.write_text("".join(f"{line}\n" for line in column.to_pylist()))
    scores = {name: raynmt.evaluate(out / name, *files, beam=5) for name in ("europarl", "tico")}
    return {"parent": parent, "tuned": tuned, "before": scores["europarl"], "after": scores["tico"]}


def two_languages(data: Path, out: Path) -> dict[str, object]:
    sets, run = {lang: multi30k(data, lang) for lang in ("fr", "de")}, out / "fr-and-de"
    extra = [{"corpus": sets["de"]["data.train"], "tag": "de"}]
    result = train(run, sets["fr"] | {"data.test": None, "data.tag": "fr", "data.extra": extra, "decode.beam": 1})
    for tag in sets:
        for lang, keys in sets.items():
            result[f"tag {tag}, reference {lang}"] = raynmt.evaluate(run, *keys["data.test"], tag=tag)["bleu"]
        result[tag] = raynmt.translate(run, ["Two dogs are playing in the snow."], tag=tag)
    return result


def main() -> None:
    options = arguments(__doc__).parse_args()
    for work in (chinese, fine_tuning, two_languages):
        result = saved(options.out / f"{work.__name__}.json", lambda work=work: work(options.data, options.out))
        print(json.dumps(result, ensure_ascii=False), flush=True)


if __name__ == "__main__":
    main()
