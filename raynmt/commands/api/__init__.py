"""A function for each command. Each imports only what it needs, so that translating never loads Ray or MLflow.

`config` is a recipe's name or a YAML file, and `overrides` maps dotted keys to values.
`models` is a model folder or a run folder, or a list of them for an ensemble.
"""
