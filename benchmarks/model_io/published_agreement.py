"""Whether a real T5 is the same model in raynmt as in transformers, and again after each export.

Token ids are compared on the whole test set. Log-probabilities and greedy translations are compared on a sample.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch

import raynmt
from benchmarks.common import arguments
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.packing import decoder_input, decoder_labels
from raynmt.models.spec import longest_translation
from raynmt.storage.text import normalize, read_aligned
from raynmt.translation.search.ensemble import Ensemble
from tests.model_io.families import UNTIDY
from tests.model_io.peers import CTranslate2, Transformers

PROMPT = "translate English to French: "
BATCH = 10


def same_ids(folder: ModelFolder, peer: Transformers, sources: list[str], targets: list[str]) -> str:
    tokens, vocabularies = folder.spec.tokens, folder.vocabularies
    source_ids = vocabularies.source.encode([normalize(line) for line in sources])
    target_ids = vocabularies.target.encode([normalize(line) for line in targets])
    ours = source_ids.surround(tokens.source_prefix, tokens.source_suffix).tolist()
    ours += target_ids.append(tokens.eos).tolist()
    theirs = peer.source_ids(sources) + peer.target_ids(targets)
    return f"{sum(a == b for a, b in zip(ours, theirs, strict=True))} of {len(ours)}"


@torch.no_grad()
def largest_differences(folder: ModelFolder, peer: Transformers, pairs: list[tuple[str, str]]) -> dict[str, float]:
    """Between the log-probabilities of a target's tokens, and of whole targets."""
    model = folder.load(torch.device("cpu"), torch.float32)
    differences = []
    for source, target in pairs:
        (state,) = Ensemble([model]).encode([folder.vocabularies.source.encode([source])])
        ids = folder.vocabularies.target.encode([target])
        labels = torch.from_numpy(decoder_labels(ids, model.spec)[0].values).long()
        hidden = model.decode(decoder_input(ids, model.spec), state)
        ours = model.logits(hidden[: len(labels)]).log_softmax(1).gather(1, labels[:, None])[:, 0]
        differences.append(ours.double() - peer.token_scores(source, target).double())
    return {
        "token": max(float(each.abs().max()) for each in differences),
        "sentence": max(float(each.sum().abs()) for each in differences),
    }


def with_transformers(peer: Transformers, sources: list[str], limits: list[int]) -> list[str]:
    """With no limit of raynmt's, except that a batch stops at twice its largest."""
    lines = []
    for start in range(0, len(sources), BATCH):
        batch = slice(start, start + BATCH)
        lines += peer.decode(peer.greedy(sources[batch], max_length=2 * max(limits[batch])))
    return lines


def with_ctranslate2(peer: CTranslate2, sources: list[str]) -> list[str]:
    rows = [peer.tokenizer.convert_tokens_to_ids(pieces) for pieces in peer.greedy(sources, max_batch_size=BATCH)]
    return [line.strip() for line in peer.tokenizer.batch_decode(rows, skip_special_tokens=True)]


def compare(sources: list[str], ours: list[str], theirs: list[str]) -> dict[str, Any]:
    rows = zip(sources, ours, theirs, strict=True)
    differing = [{"source": source, "raynmt": a, "other": b} for source, a, b in rows if a != b]
    return {"same": f"{len(sources) - len(differing)} of {len(sources)}", "differing": differing}


def measure(original: str, data: Path, lines: int, scratch: Path) -> dict[str, Any]:
    sources, targets = read_aligned([data / "tico/test.en", data / "tico/test.fr"])
    model = scratch / "model"
    raynmt.import_model(original, out=model, target_lang="fr")
    folder, peer = ModelFolder.open(model), Transformers(original, PROMPT)
    sample = list(zip(sources, targets, strict=True))[:: max(1, len(sources) // lines)][:lines]
    untidy = list(zip(map(normalize, UNTIDY), map(normalize, reversed(UNTIDY)), strict=True))
    results = {
        "ids": same_ids(folder, peer, sources, targets),
        "untidy ids": same_ids(folder, peer, UNTIDY, UNTIDY),
        "log-probabilities": largest_differences(folder, peer, sample),
        "untidy log-probabilities": largest_differences(folder, peer, untidy),
    }

    sources = sorted((source for source, _ in sample), key=len)
    limits = [longest_translation(n, folder.spec) for n in folder.vocabularies.source.encode(sources).lengths.tolist()]
    ours = raynmt.translate(model, sources, beam=1, device="cpu", raw=True)
    results["transformers"] = compare(sources, ours, with_transformers(peer, sources, limits))
    for library in ("transformers", "ctranslate2"):
        raynmt.export(model, format=library, out=scratch / library)
    exported = with_transformers(Transformers(scratch / "transformers", PROMPT), sources, limits)
    results["export in transformers"] = compare(sources, ours, exported)
    exported = with_ctranslate2(CTranslate2(scratch / "ctranslate2", PROMPT), sources)
    results["export in CTranslate2"] = compare(sources, ours, exported)
    return results


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("models", nargs="*", default=["google-t5/t5-small", "google/flan-t5-small"])
    parser.add_argument("--lines", type=int, default=100)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for original in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            results = measure(original, options.data, options.lines, Path(scratch))
        text = json.dumps(results, indent=2, ensure_ascii=False)
        (options.out / f"agreement-{Path(original).name}.json").write_text(text)
        print(original, text, flush=True)


if __name__ == "__main__":
    main()
