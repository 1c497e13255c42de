"""The run's `model/` folder, which holds the best weights that were validated."""

from dataclasses import dataclass

from raynmt import records
from raynmt.decoding.model_folder import ModelFolder
from raynmt.errors import InputError
from raynmt.storage import Location
from raynmt.training.records import validation_score
from raynmt.training.run_folder import Job
from raynmt.training.validation import Evaluation, decoding_defaults


@dataclass(frozen=True)
class ValidatedStep:
    """A step's validation scores. The model folder stores this for the step that its weights are from."""

    step: int
    valid_bleu: float
    valid_chrf: float
    valid_perplexity: float
    valid_signature: str

    @classmethod
    def of(cls, step: int, evaluation: Evaluation) -> "ValidatedStep":
        return cls(step, evaluation.bleu, evaluation.chrf, evaluation.perplexity, evaluation.signature)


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

    def __init__(self, job: Job) -> None:
        self._job = job
        self.kept = read_best_step(job.run.model)

    def offer(self, step: int, evaluation: Evaluation) -> None:
        """Keep the model unless a better one is kept. A later one wins a tie, such as a BLEU that is still 0."""
        job, offered = self._job, ValidatedStep.of(step, evaluation)
        best_by = job.config.train.best_by
        if self.kept and validation_score(offered, best_by) < validation_score(self.kept, best_by):
            return
        job.run.write_translations("valid", evaluation.translations)
        model, defaults = evaluation.model, decoding_defaults(job.config)
        ModelFolder(job.run.model, model.spec, job.corpus.vocabularies, defaults, records.to_json(offered)).write(model)
        self.kept = offered
