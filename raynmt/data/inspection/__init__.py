"""`raynmt inspect`: an HTML report on a prepared corpus, and a table of every pair.

- `folder` writes the output. `pairs_file` is the table, and `page`, `plots` and `templates/` are the report.
- `inspection` makes the one pass over the pairs, and `findings` turns its results into advice.
- That pass feeds `statistics` (with `examples`, `repeats` and `scripts`), `overlap` and `rule_effects`.
- `blocks` locates the misaligned blocks in the user's files.
"""
