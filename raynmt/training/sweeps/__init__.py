"""Hyperparameter searches and ablations, without Ray. `commands/sweep.py` runs them.

- `trials` says what a sweep runs, and `search` chooses a search's next trial with Optuna.
- `folder` has the sweep's files, and `checks` refuses a sweep that is pointless, damaged or changed.
- `ranking` prunes trials and picks the winner.
- `status` serves `raynmt status`, and `results` gathers runs for `raynmt report`.
"""
