"""Which pairs are trained on, and in which order.

- `ranking` sorts a prepared corpus by `difficulty`. The norm-based measure needs `word_vectors`, from `skip_gram`.
- `competence` has the schedules that admit harder pairs, and `data_selection` the one that phases out noisy pairs.
- `stream` gives training its batches. It reads the row groups that `windows` chooses, and applies `augmentation` and
  `batching` to them.
- Under `data.directions`, `direction_ranking` sorts the pairs within each direction, and `mixed_stream` mixes the
  directions by the shares that `balance` gives. `sample_sort` is what both kinds of ranking build on.
- `word_alignment` finds the targets of guided alignment for a batch.
"""
