"""The run's `model/` folder, which holds the best weights that were validated."""

import logging

from raynmt import records
from raynmt.decoding.model_folder import ModelFolder
from raynmt.errors import InputError
from raynmt.storage import Location
from raynmt.training.commands import SaveModel
from raynmt.training.records import ValidatedStep, validation_score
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
        self.kept = read_best_step(worker.job.run.model)

    def offer(self, step: int, evaluation: Evaluation) -> None:
        """Keep the weights just validated, unless better ones are kept. Later ones win a tie, such as a BLEU of 0."""
        job, offered = self._job, evaluation.at_step(step)
        best_by = job.config.train.best_by
        if self.kept and validation_score(offered, best_by) < validation_score(self.kept, best_by):
            return
        job.run.write_translations("valid", evaluation.translations)
        self._worker.on_all_ranks(SaveModel(offered))
        self.kept = offered

    def warn_of_losses(self, initial: ValidatedStep) -> None:
        """Say where the kept model is no better than the one that the run started from."""
        assert self.kept is not None
        best_by = self._job.config.train.best_by
        if self.kept.step == 0:
            log.warning(
                "Training never improved on the model that it started from, so the run keeps that model's weights. "
                "Check the corpus, or lower train.learning_rate."
            )
        elif validation_score(self.kept, best_by) < validation_score(initial, best_by):
            log.warning("The kept model has a worse validation %s than the model that it started from.", best_by)
        for name, scores in self.kept.valid_sets.items():
            if (lost := initial.valid_sets[name].bleu - scores.bleu) > _NOTICEABLE_BLEU:
                log.warning(
                    "The model has lost %.1f BLEU on %s. To keep it, mix such text in as data.extra.", lost, name
                )
