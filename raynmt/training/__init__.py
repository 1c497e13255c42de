"""A training run, without Ray. Start with `loop`.

- `loop` runs on the leader, and broadcasts the commands of `worker`, which every rank executes on its `engine`.
- `checkpoints` saves and resumes, `validation` scores, and `best_model` selects the model to keep.
- `schedules` has the learning rate and the curriculum, and `progress` the run's state and clock.
- `directions` gives each pair of a multilingual run its languages' tokens, and validation a translator for each.
- `run_folder` has the run's files, and `records` their contents. `status` and `last_error` serve `raynmt status`.
- `monitor` is the channel from the leader to the driver, which writes the metrics.
- `resolution` and `finetuning` complete a config, and `settings` derives the model's spec and the engine's settings.
- `base_check` notices that a LoRA run's base has changed. `validation_sample` shortens the validation sets.
- `direction_mix` sets the shares of many directions, by the rule of `direction_competence`.
- `planning` estimates memory and time, `sweeps` holds many runs, and `tracking` mirrors them into MLflow.
"""
