"""When two runs' validation scores may be compared."""

import hashlib
import json
from dataclasses import dataclass
from typing import Self

from raynmt.data.corpus import PreparedCorpus
from raynmt.evaluation.metrics import Metrics
from raynmt.training.records import Metric


def validation_metrics(corpus: PreparedCorpus) -> Metrics:
    _, references = corpus.text("valid") or ([], [])
    return Metrics([references], corpus.manifest.direction_of("valid").target_lang)


@dataclass(frozen=True)
class Validation:
    """How a run was validated. `text` is a hash of the set and of BLEU's tokenizer, and `vocabulary` of the model's."""

    text: str
    vocabulary: str

    @classmethod
    def of(cls, corpus: PreparedCorpus) -> Self:
        sources, references = corpus.text("valid") or ([], [])
        scored = json.dumps([sorted(zip(sources, references, strict=True)), validation_metrics(corpus).signature()])
        return cls(hashlib.sha256(scored.encode()).hexdigest(), corpus.vocabularies.digest)

    def is_comparable(self, other: Self, metric: Metric) -> bool:
        """Perplexity is per token, so it also needs the same vocabulary."""
        return self.text == other.text and (metric != "perplexity" or self.vocabulary == other.vocabulary)
