"""Planning a run before it starts.

- `memory` estimates a rank's peak memory, and `fitting` searches for the fastest layout that fits.
- `speed` benchmarks a device, and `corpus_size` estimates the corpus.
- `scaling` estimates a step's time on any number of GPUs, with `communication`.
- `dry_run` puts these together for `--dry-run`, `auto` for `train.auto`, and `finetune` for that recipe.
"""
