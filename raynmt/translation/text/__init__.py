"""Preprocessing and postprocessing: between text as people write it and the sentences that a model knows."""
