"""Scoring translations with sacreBLEU, and comparing systems.

metrics, bootstrap     BLEU, chrF and perplexity, and the significance test. Training and sweeps use these too
scoring                `raynmt evaluate`. It reads a `request` and its `references`, translates with `models`,
                       compares `systems`, and may measure `robustness`
comparison, report     `raynmt report`, which compares the `arms` of an experiment, and shows `sentence_differences`
multiway               `evaluate` in all of a model's directions. `by_direction` shows such scores as text
memory_bands           for both, how much of the test set is in a translation memory, and scores by band of match
text_table             aligns the columns of what these commands print
plots                  the plot of `raynmt embed`
"""
