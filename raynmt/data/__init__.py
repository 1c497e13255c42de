"""From the user's files to batches of training pairs.

- `formats/` reads corpus files. `inputs` and `paths` say which ones a config names, and `demo` is a built-in corpus.
- `synthetic/` translates monolingual text, for back-translation and distillation.
- `preparation/` filters, deduplicates and encodes the pairs, and `quality/` scores them.
- `corpus` opens the result, which `manifest`, `folder` and `verdicts` describe. `reuse` says if it fits a config.
- `curriculum/` ranks the pairs by difficulty and streams them to training. `inspection/` reports on them.
- `parts`, `shuffle` and `hashing` are the tools for a corpus that is larger than memory.
- `threads` lets one task use several cores.
"""
