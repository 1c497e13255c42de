"""Whether a sweep may resume in a folder: it must be intact, and be the sweep that the config asks for."""

from raynmt.config.schema import Config
from raynmt.data import reuse
from raynmt.data.corpus import PreparedCorpus
from raynmt.errors import DamagedFile, InputError
from raynmt.storage.location import Location
from raynmt.training.resolution import inherited_vocabularies, resolve
from raynmt.training.run_folder import changed_keys
from raynmt.training.sweeps.effects import check_effects
from raynmt.training.sweeps.folder import SweepFolder
from raynmt.training.sweeps.trials import SEARCH_TRIAL_NAME, Trial, fixed_trials

# The keys that may differ when a sweep resumes. Those that shape the corpus are checked by its identity.
_CHANGEABLE = (
    *("parallel", "data", "vocab", "quality.column", "quality.trusted"),
    *("sweep.trials", "sweep.seeds", "sweep.concurrency"),
)


def _refusal(sweep: SweepFolder, cause: str) -> InputError:
    return InputError(f"{sweep.folder} holds a sweep from another config: {cause}. Undo that, or change --out.")


def _check_intact(sweep: SweepFolder, trials: list[Trial]) -> None:
    for trial in trials:
        run = sweep.run(trial)
        if trial.has_result and not (run.exists() and run.summary.exists()):
            raise DamagedFile(
                f"The trial {trial.name} has ended, but its run in {run.folder} is missing. Restore it, "
                f"or delete {sweep.record_file(trial.name)} to have the trial run again."
            )
        if trial.has_result:
            run.read_summary()
    # An arm's run can resume without its record, but a search would give the trial's name to another point.
    recorded = {trial.name for trial in trials}
    for entry in sweep.trials_folder.children():
        if SEARCH_TRIAL_NAME.fullmatch(entry.name) and entry.name not in recorded:
            raise DamagedFile(
                f"{sweep.record_file(entry.name)} is missing. Restore it, or move {entry} out of the sweep."
            )


def _check_own_corpus(sweep: SweepFolder, trial: Trial, base: Config) -> None:
    run, config = sweep.run(trial), resolve(trial.config(base))
    if config.data.prepared:
        corpus = PreparedCorpus.open(Location.of(config.data.prepared))
    else:
        corpus = PreparedCorpus.open(run.corpus)
        if difference := reuse.mismatch(corpus.manifest, config, inherited_vocabularies(config)):
            raise _refusal(sweep, f"in the corpus of {trial.name}, {difference}")
    if corpus.identity != run.origin().identity:
        raise _refusal(sweep, f"{trial.name} was trained on other data")


def check_shared_corpus(sweep: SweepFolder, corpus: PreparedCorpus) -> None:
    """Refuse a corpus other than the one that the trials so far have shared. Each run has recorded its own."""
    for trial in sweep.trials():
        run = sweep.run(trial)
        if trial.shares_corpus and run.has_results() and run.origin().identity != corpus.identity:
            raise _refusal(sweep, f"{trial.name} was trained on other data")


def check_sweep(sweep: SweepFolder, config: Config) -> None:
    """Check a resolved config, and the sweep that the folder holds, if any. The shared corpus is not checked."""
    fixed_trials(config)  # This refuses seeds without arms.
    trials = sweep.trials()
    if not trials:
        _check_intact(sweep, trials)
        check_effects(config)
        return
    stored = sweep.config()
    if changes := changed_keys(stored, config, _CHANGEABLE):
        raise _refusal(sweep, changes)
    _check_intact(sweep, trials)
    if config.data.prepared and not stored.data.prepared:  # A prepared corpus overrules arms that vary the corpus.
        check_effects(config)
    for trial in trials:
        if not trial.shares_corpus and sweep.run(trial).has_results():
            _check_own_corpus(sweep, trial, config)
