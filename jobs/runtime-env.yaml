# For `ray job submit --runtime-env jobs/runtime-env.yaml`, from the repository's root.
# The job runs this checkout's code; the nodes need only its dependencies, which cluster.yaml installs.
working_dir: .
excludes: [.git, .venv, runs, docs, tests, mlflow.db, mlflow-artifacts]
env_vars:
  MLFLOW_DISABLE_TELEMETRY: "true"
  RAY_JOB_STOP_WAIT_TIME_S: "300"  # After Ray's default of 3 s, `ray job stop` would kill a run that is still saving.
  RAY_TRAIN_HEALTH_CHECK_INTERVAL_S: "0.5"
