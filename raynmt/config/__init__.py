"""The config: its schema, and reading it from recipes, files and overrides.

- `schema` has `Config`. The longer sections are in `corpus_keys`, `synthetic_keys` and `training_keys`.
- `loading` merges a recipe from `recipes/`, a file and overrides. `stored` opens the config of an existing run.
- `inactive` says which keys have no effect under the other settings.
- `languages` matches language codes, and `directions` gives each corpus its languages.
- `reference` generates `docs/config.md`.
"""
