"""Everything that runs on Ray. No other package imports Ray.

Connecting: `discovery` finds a running cluster, `runtime` joins it or starts a private Ray, `slurm` starts one on the
    nodes of a Slurm job, and `ray_internals` holds every use of Ray's private API.
Resources: `gpus` finds the usable GPUs, `placement` sizes the actors, `reservations` holds their placement groups,
    `measuring` times a device for `train.auto`, and `paths` refuses folders that the nodes do not share.
Training: `supervisor` runs and restarts the actors on Ray Train, `actor` is what each runs, `mailbox` carries their
    messages to the driver, `hangs` keeps the time-outs, and `signals` and `spot` receive requests to stop.
Sweeps: `tuning` runs trials on Ray Tune, and `trial_resources` divides the cluster among them.
Corpora and translation: `data` runs tasks on Ray Data. `pool` is the actor pool behind both `synthesis`
    (`translate_with`) and `translation` (`translate --actors`), whose files are in `translation_parts`.
`serving` runs the replicas of `raynmt serve --actors` on Ray Serve.
`checking` runs `raynmt check` on every node.
"""
