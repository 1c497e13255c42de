"""Beam search with a language model against transformers' `generate`, in float32, on Multi30k's validation lines.

    python -m benchmarks.language_models.beam_search MODEL PUBLISHED --data DATA --out OUT [--tokens 24]

MODEL is raynmt's folder, and PUBLISHED the same weights for transformers. Both read the same prompt's ids. A model that
is not tuned rambles, so `--tokens` makes every hypothesis that long. transformers is timed at each batch size.
"""

import json
import time
from collections.abc import Callable
from functools import partial

import torch
import transformers

import raynmt
from benchmarks.common import arguments
from raynmt.devices.allocator import keep_freed_memory
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec, longest_translation
from raynmt.translation.search.beam import beam_search
from raynmt.translation.search.generator import Generator

BEAM = 5


def with_raynmt(generator: Generator, sources: Ragged, tokens: int | None) -> dict[int, list[int]]:
    """Each row's best ids. With `tokens` no hypothesis may end, and so there is none."""
    ensemble, best = generator.ensemble, {}
    banned = [*generator.target.suppressed_ids, *(ensemble.end_ids.tolist() if tokens else [])]
    with generator.inference():
        for rows in generator.groups(sources.lengths, BEAM):
            limits = [tokens - 1] * len(rows) if tokens else None  # The step after the limit is for the end token.
            found = beam_search(ensemble, [sources.take(rows)], BEAM, 1.0, banned, limits)
            best |= {row: each[0].tokens for row, each in zip(rows.tolist(), found, strict=True) if each}
    return best


@torch.no_grad()
def with_transformers(model, spec: ModelSpec, sources: Ragged, tokens: int | None, size: int) -> dict[int, list[int]]:
    special, ids, best = spec.tokens, sources.tolist(), {}
    ends = [special.eos, *special.other_ends]
    order = sorted(range(len(ids)), key=lambda row: -len(ids[row]))
    for rows in (order[first : first + size] for first in range(0, len(order), size)):
        prompts = [[*special.source_prefix, *ids[row], *special.source_suffix, special.decoder_start] for row in rows]
        width = len(prompts[0])
        written = model.generate(
            torch.tensor([[special.pad] * (width - len(each)) + each for each in prompts]),
            attention_mask=torch.tensor([[0] * (width - len(each)) + [1] * len(each) for each in prompts]),
            num_beams=BEAM,
            do_sample=False,
            min_new_tokens=tokens or 1,
            max_new_tokens=tokens or longest_translation(len(ids[rows[0]]), spec) + 1,
            # `generate` keeps a beam of candidates for each end token, so it gets no more of them than it needs.
            eos_token_id=ends if len(ends) < BEAM else special.eos,
            pad_token_id=special.pad,
        )
        for row, each in zip(rows, written[:, width:].tolist(), strict=True):
            best[row] = each[: next((index for index, token in enumerate(each) if token in ends), len(each))]
    return best


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("model")
    parser.add_argument("published")
    parser.add_argument("--lines", type=int, default=32)
    parser.add_argument("--tokens", type=int)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[8, 16, 32])
    options = parser.parse_args()
    keep_freed_memory()
    generator = raynmt.load(options.model, device="cpu")._generator
    spec = generator.ensemble.models[0].spec
    peer = transformers.AutoModelForCausalLM.from_pretrained(options.published, dtype=torch.float32).eval()
    lines = (options.data / "multi30k/val.en").read_text().splitlines()[: options.lines]
    (sources,) = generator.encode(lines, None)

    systems: dict[str, Callable[..., dict[int, list[int]]]] = {"raynmt": partial(with_raynmt, generator)}
    for size in options.batch_sizes:
        systems[f"transformers, batches of {size}"] = partial(with_transformers, peer, spec, size=size)
    results, found = {}, {}
    for name, search in systems.items():
        search(generator.encode(lines[:2], None)[0], 2)  # A warm-up.
        began = time.monotonic()
        found[name] = search(sources, options.tokens)
        results[name] = {"seconds": round(time.monotonic() - began, 1)}
        if not options.tokens:
            results[name]["tokens"] = sum(map(len, found[name].values()))
            results[name]["same_lines"] = sum(found["raynmt"][row] == ids for row, ids in found[name].items())
        print(name, results[name], flush=True)
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "beam_search.json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
