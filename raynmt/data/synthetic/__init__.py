"""Synthetic corpora, for back-translation and distillation: a model writes one side from monolingual text.

- `inputs` reads and hashes the text and the models.
- `generation` translates. Only this module needs torch.
- `store` keeps the translations, so that an interrupted command resumes.
"""
