"""Mirroring run and sweep folders into MLflow. No other package imports MLflow.

- `tracker` is the driver's side. It starts `mirror_process` and exchanges `messages` with it. That runs a `mirror`.
- `uris` finds the store and hides its credentials, `store` opens it, and `reachability` tests it.
- `record` is `mlflow.json`, which ties a folder to its MLflow run.
- `model_logging` logs the final model, with `served_model` as its code, and its `requirements`.
"""
