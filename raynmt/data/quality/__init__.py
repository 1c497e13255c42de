"""Pair scoring: a quality score for every sentence pair, and the decision which pairs are bad.

- `scorer` has the interface, and `scorers/` has the implementations and their registry.
- `assessment` runs a scorer over the corpora. It uses the next three modules, in this order.
- `calibration` turns scores on any scale into log likelihood ratios, with the help of `classifier`.
- `blocks` finds runs of misaligned pairs, and the offset that realigns each.
- `decision` gives each pair its final score and, if it is bad, a cause.
- `records` has what the corpus's manifest stores of all this, and `summary` logs it.

Which pairs a run then trains on is decided in `raynmt.data.curriculum.data_selection`.
"""
