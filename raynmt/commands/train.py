"""`raynmt train`: claim the run folder, prepare the corpus, run the actors, and write the summary."""

import contextlib
import dataclasses
import logging

from raynmt.cluster import runtime, signals
from raynmt.cluster.paths import check_lasting
from raynmt.commands.backend import Backend, WithinSweep, tracking
from raynmt.commands.prepare import CorpusPlan
from raynmt.config.schema import Config
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.preparation.directions.summary import log_directions
from raynmt.data.preparation.pipeline import Preparation
from raynmt.data.preparation.preview import describe_first_pairs, first_pairs
from raynmt.data.quality.summary import log_quality
from raynmt.errors import Interrupted
from raynmt.storage.location import Location
from raynmt.storage.ownership import LOG_FILE
from raynmt.training import last_error
from raynmt.training.base_check import checked_base_digest
from raynmt.training.monitor import Monitor, Stop
from raynmt.training.records import RunSummary
from raynmt.training.run_folder import Job, RunFolder
from raynmt.training.sweeps.folder import SweepFolder
from raynmt.training.tracking.tracker import Tracker
from raynmt.training.validation_sample import with_validation_sample

log = logging.getLogger(__name__)


def train(
    config: Config,
    folder: Location,
    trial: WithinSweep | None = None,
    inspect_command: str | None = None,
    backend: Backend | None = None,
    recipe: str | None = None,
) -> RunSummary:
    """Start or resume the run in `folder`.

    `config` is resolved, and builds on `recipe`. A warning of bad pairs suggests `inspect_command`.
    """
    check_lasting(folder)
    run, backend = RunFolder(folder), backend or Backend(trial)
    with run.claimed(config), contextlib.ExitStack() as stack:
        # The input is read before Ray starts, so that a mistake in it is reported at once.
        base_digest = checked_base_digest(run, config)
        plan = _plan_corpus(run, config, trial)
        was_prepared = isinstance(plan.corpus, PreparedCorpus)

        output = stack.enter_context(runtime.redirect_library_output(run.files.reserve(LOG_FILE)))
        stack.enter_context(last_error.recording(folder))
        tracker = backend.start_tracker(folder, output)
        stack.callback(tracker.abandon)
        if was_prepared and is_finished(run, config):
            log.info("This run has finished. Raise its limit, such as train.max_steps, to go on.")
            return _conclude(run, tracker, run.read_summary())

        corpus = stack.enter_context(backend.started(plan, config, folder, output))
        run.check_corpus(corpus)
        if not was_prepared and is_finished(run, config):
            return _conclude(run, tracker, run.read_summary())  # Only its corpus was missing.
        if trial is None:
            log_directions(corpus.manifest, config.balance)
            log_quality(corpus.manifest, config.quality, inspect_command)

        run.begin(config, corpus, recipe, base_digest)
        monitor = Monitor(run, trial.pruner if trial else None)
        sampled = with_validation_sample(corpus, config.train.valid_pairs)
        if (used := sampled.manifest.valid_pairs) < (pairs := corpus.manifest.valid_pairs):
            log.info("Validation uses %s of its %s pairs. See train.valid_pairs.", f"{used:,}", f"{pairs:,}")
        job = Job(config, sampled, run, trial.earlier_models if trial else ())
        with tracking(tracker):
            summary = _train_to_end(backend, job, monitor)
        return _conclude(run, tracker, summary)


def _plan_corpus(run: RunFolder, config: Config, trial: WithinSweep | None) -> CorpusPlan:
    """Check the corpus that is prepared already, or else read the input and show its first pairs."""
    translations_owner = SweepFolder(trial.sweep).files if trial else None
    plan = CorpusPlan.make(config, run.corpus, run.may_replace_corpus(), translations_owner)
    if isinstance(plan.corpus, PreparedCorpus):
        run.check_corpus(plan.corpus)
    elif isinstance(plan.corpus, Preparation):
        pairs = first_pairs(run.corpus, config.data)
        text = plan.corpus.input.text
        languages = text.bitexts[text.parts[0].corpus] if text.bitexts else config.data
        log.info("%s", describe_first_pairs(pairs, languages.source_lang, languages.target_lang))
    return plan


def is_finished(run: RunFolder, config: Config) -> bool:
    """Whether the run has ended under this config, and has nothing to restore from a checkpoint."""
    if not (run.summary.exists() and run.config() == config):
        return False
    from raynmt.training.best_model import read_best_step  # This imports torch.

    can_restore = bool(run.checkpoints.usable_steps())
    if read_best_step(run.model) is None:
        if not can_restore:
            log.warning("%s is missing or damaged, and no checkpoint is left. Training starts again.", run.model)
        return False
    datasets = ["valid"] if run.read_summary().test_bleu is None else ["valid", "test"]
    return all(map(run.has_translations, datasets)) or not can_restore


def _train_to_end(backend: Backend, job: Job, monitor: Monitor) -> RunSummary:
    """Raises `Interrupted` if a signal made the run save a checkpoint and stop."""

    def save_and_stop() -> None:
        monitor.stop = Stop.PAUSE

    with signals.stopping_gracefully(save_and_stop):
        backend.run_actors(job, monitor)
    if monitor.ended is None or monitor.ended.summary is None:
        raise Interrupted(f"Stopped, with step {job.run.newest_checkpoint()} saved. The same command resumes.")
    return monitor.ended.summary


def _conclude(run: RunFolder, tracker: Tracker, summary: RunSummary) -> RunSummary:
    run_id = tracker.end("FINISHED", summary.to_json())
    summary = dataclasses.replace(summary, mlflow_tracking_uri=tracker.uri, mlflow_run_id=run_id)
    run.write_summary(summary)
    return summary
