"""Whether a real language model is the same in raynmt as in transformers, and whether a tuned one is after each export.

Token ids are compared on whole test sets. Log-probabilities and greedy translations are compared on a sample.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

import raynmt
from benchmarks.common import arguments
from benchmarks.model_io.published_agreement import compare
from raynmt.model_io.model_folder import ModelFolder
from raynmt.storage.text import normalize, read_aligned
from raynmt.translation.search.ensemble import Ensemble
from tests.model_io.language_model_peer import (
    BARE_TEXT,
    SOURCES,
    TARGETS,
    LanguageModelPeer,
    greedy_in_ctranslate2,
    greedy_in_raynmt,
    up_to_the_end,
)

BATCH, LIMIT, SCORED = 25, 40, 20
Pairs = list[tuple[str, str]]


class ExportPeer(LanguageModelPeer):
    """Takes its prompt from the export."""

    def __init__(self, folder: Path, model: Any) -> None:
        self.about = json.loads((folder / "prompt.json").read_text())
        super().__init__(folder, chat=not self.about["add_special_tokens"], model=model)

    def prompt(self, source: str) -> str:
        return str(self.about["prompt"].replace("{source}", source))


def read_pairs(data: Path, stem: str) -> Pairs:
    sources, targets = read_aligned([data / f"{stem}.en", data / f"{stem}.fr"])
    return [(normalize(source), normalize(target)) for source, target in zip(sources, targets, strict=True)]


def same_ids(folder: ModelFolder, peer: LanguageModelPeer, pairs: Pairs) -> dict[str, Any]:
    (sources, targets), tokens = zip(*pairs, strict=True), folder.spec.tokens
    prompts = folder.vocabularies.source.encode(sources)
    prompts = prompts.surround(tokens.source_prefix, [*tokens.source_suffix, tokens.decoder_start])
    rows = zip(pairs, prompts.tolist(), folder.vocabularies.target.encode(targets).tolist(), strict=True)
    differing = [pair for pair, prompt, answer in rows if prompt + answer != peer.ids(*pair)]
    return {"same": f"{len(pairs) - len(differing)} of {len(pairs)}", "differing": differing[:3]}


@torch.no_grad()
def largest_difference(folder: ModelFolder, peer: LanguageModelPeer, pairs: Pairs) -> float:
    """Between the log-probabilities of a target's token."""
    ensemble, (sources, targets) = Ensemble([folder.load(torch.device("cpu"), torch.float32)]), zip(*pairs, strict=True)
    states = ensemble.encode([folder.vocabularies.source.encode(sources)])
    ours = torch.from_numpy(ensemble.score_tokens(states, folder.vocabularies.target.encode(targets)))
    theirs = torch.cat([peer.token_scores(*pair, folder.spec.tokens.eos) for pair in pairs])
    return float((ours - theirs).abs().max())


def lines_of(folder: ModelFolder, rows: list[list[int]]) -> list[str]:
    return [folder.vocabularies.target.decode(row) for row in up_to_the_end(rows, folder.spec.tokens)]


def with_transformers(folder: ModelFolder, peer: LanguageModelPeer, sources: list[str], **settings: Any) -> list[str]:
    batches = (sources[start : start + BATCH] for start in range(0, len(sources), BATCH))
    return lines_of(folder, [row for batch in batches for row in peer.greedy(batch, max_new_tokens=LIMIT, **settings)])


def measure_import(original: str, chat: bool, data: Path, sources: list[str], model: Path) -> dict[str, Any]:
    prompt = None if chat else BARE_TEXT.format("{source}")
    raynmt.import_model(original, out=model, source_lang="en", target_lang="fr", prompt=prompt, chat=chat)
    folder, peer = ModelFolder.open(model), LanguageModelPeer(original, chat)
    tidy, untidy = read_pairs(data, "multi30k/test2016"), list(zip(SOURCES, TARGETS, strict=True))
    pairs = tidy + read_pairs(data, "tico/test") + untidy
    results: dict[str, Any] = {"ids of AutoTokenizer": same_ids(folder, peer, pairs)}
    # For some classes, AutoTokenizer replaces steps of tokenizer.json. This class uses the file as it is.
    peer.tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(original)
    results["ids of tokenizer.json"] = same_ids(folder, peer, pairs)
    results["log-probabilities"] = largest_difference(folder, peer, tidy[:SCORED] + untidy)
    ours, tokens = lines_of(folder, greedy_in_raynmt(folder, sources, LIMIT)), folder.spec.tokens
    theirs = with_transformers(folder, peer, sources, eos_token_id=[tokens.eos, *tokens.other_ends])
    results["greedy"] = compare(sources, ours, theirs)
    return results


def measure_exports(tuned: Path, original: str, sources: list[str], scratch: Path) -> dict[str, Any]:
    """Every export is run in float32, so a difference comes from its weights and not from the arithmetic."""
    folder, results = ModelFolder.open(tuned), {}
    ours = lines_of(folder, greedy_in_raynmt(folder, sources, LIMIT))
    for library, quantization in (
        ("transformers", None),
        ("transformers", "bfloat16"),
        ("peft", None),
        ("ctranslate2", None),
    ):
        out = scratch / f"{library} in {quantization or 'float32'}"
        raynmt.export(tuned, format=library, out=out, quantization=quantization)
        if library == "ctranslate2":
            theirs = lines_of(folder, greedy_in_ctranslate2(out, sources, max_length=LIMIT, max_batch_size=BATCH))
        else:
            model = None
            if library == "peft":
                model = peft.PeftModel.from_pretrained(LanguageModelPeer(original, chat=False).model, out)
            settings = transformers.GenerationConfig.from_pretrained(out)
            theirs = with_transformers(folder, ExportPeer(out, model), sources, generation_config=settings)
        results[out.name] = compare(sources, ours, theirs)
        print(out.name, results[out.name]["same"], flush=True)
    return results


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tuned", type=Path, help="a LoRA run of it, whose exports are compared")
    parser.add_argument("--lines", type=int, default=100)
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    options.out.mkdir(parents=True, exist_ok=True)
    sources = sorted((source for source, _ in read_pairs(options.data, "multi30k/test2016")[: options.lines]), key=len)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if options.tuned:
            results = measure_exports(options.tuned, options.model, sources, scratch)
        else:
            results = {
                "chat": measure_import(options.model, True, options.data, sources, scratch / "chat"),
                "bare": measure_import(options.model, False, options.data, sources, scratch / "bare"),
            }
    text = json.dumps(results, indent=2, ensure_ascii=False)
    (options.out / f"language-model-{'exports' if options.tuned else 'agreement'}.json").write_text(text)
    print(text)


if __name__ == "__main__":
    main()
