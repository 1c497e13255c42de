"""The run's `model/` folder, which holds the best weights that were validated."""

import dataclasses
import logging

from raynmt.errors import InputError
from raynmt.model_io.model_folder import ModelFolder
from raynmt.storage import records
from raynmt.storage.location import Location
from raynmt.training.commands import SaveModel
from raynmt.training.records import DECISIVE_PAIRS, METRIC_NAMES, ValidatedStep, validation_score
from raynmt.training.selection import Selection, ValidationOutcome
from raynmt.training.state import TrainingState
from raynmt.training.validation import Evaluation
from raynmt.training.worker import Worker

log = logging.getLogger(__name__)
_NOTICEABLE_BLEU = 1.0


def read_best_step(folder: Location) -> ValidatedStep | None:
    """None if the model is missing or damaged."""
    try:
        model = ModelFolder.open(folder)
        model.verify()
        return records.parse(ValidatedStep, dict(model.trained), folder)
    except InputError:
        return None


class BestModel:
    """A new model is measured against the one on disk, which may be from later than the checkpoint that was resumed."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._job = worker, worker.job
        self.selection = Selection(worker.job)
        self.kept = read_best_step(worker.job.run.model)

    def rescore(self, state: TrainingState) -> None:
        """Score the kept model's translations again, if the run resumes with another tokenizer for BLEU."""
        run, metrics, kept = self._job.run, self.selection.metrics, self.kept
        if kept is None or kept.valid_signature == metrics.signature() or not run.has_translations("valid"):
            return
        translations = run.translations("valid")
        if len(translations) != self._job.corpus.manifest.valid_pairs:
            return
        bleu = metrics.score("bleu", translations)
        self.kept = dataclasses.replace(kept, valid_bleu=bleu, valid_signature=metrics.signature())
        if self._job.config.train.best_by == "bleu" and bleu != kept.valid_bleu:
            state.best_score, state.best_statistics = bleu, None

    def offer(self, state: TrainingState, evaluation: Evaluation) -> ValidationOutcome:
        """Keep the weights just validated, unless the kept ones score better and are later, or are shown to be better.

        So later weights win a tie, such as a BLEU of 0, and whatever a small validation set cannot tell from one.
        """
        job, offered = self._job, evaluation.at_step(state.step)
        best_by, outcome = job.config.train.best_by, self.selection.judge(state, evaluation)
        is_behind = self.kept and validation_score(offered, best_by) < validation_score(self.kept, best_by)
        if self.kept and is_behind and (outcome is ValidationOutcome.LOSS or self.kept.step > offered.step):
            return outcome
        job.run.write_translations("valid", evaluation.translations)
        self._worker.on_all_ranks(SaveModel(offered))
        self.kept = offered
        return outcome

    def warn_of_losses(self, initial: ValidatedStep) -> None:
        """Say where the kept model is no better than the one that the run started from."""
        assert self.kept is not None
        best_by, pairs = self._job.config.train.best_by, self._job.corpus.manifest.valid_pairs
        if self.kept.step == 0:
            log.warning(
                "Training never improved on the model that it started from, so the run keeps that model's weights. "
                "Check the corpus, or lower train.learning_rate."
            )
        elif validation_score(self.kept, best_by) < validation_score(initial, best_by):
            doubt = f" On {pairs} pairs that may be chance, so check it on more." if pairs < DECISIVE_PAIRS else ""
            log.warning(
                "The kept model has a worse validation %s than the model that it started from.%s",
                METRIC_NAMES[best_by],
                doubt,
            )
        for name, scores in self.kept.valid_sets.items():
            if (lost := initial.valid_sets[name].bleu - scores.bleu) > _NOTICEABLE_BLEU:
                log.warning(
                    "The model has lost %.1f BLEU on %s. To keep it, mix such text in as data.extra.", lost, name
                )
