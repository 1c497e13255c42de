"""When two runs' validation scores may be compared."""

import hashlib
import json
from dataclasses import dataclass
from typing import Self

from raynmt.corpus.prepared import PreparedCorpus
from raynmt.evaluation.metrics import default_tokenizer
from raynmt.training.records import Metric


@dataclass(frozen=True)
class Validation:
    """How a run was validated. `text` hashes the set and BLEU's tokenizer, and `vocabulary` the model's."""

    text: str
    vocabulary: str

    @classmethod
    def of(cls, corpus: PreparedCorpus) -> Self:
        sources, references = corpus.text("valid") or ([], [])
        language = corpus.manifest.settings.get("data.target_lang")
        tokenizer = default_tokenizer(language if isinstance(language, str) else None)
        scored = json.dumps([sorted(zip(sources, references, strict=True)), tokenizer])
        return cls(hashlib.sha256(scored.encode()).hexdigest(), corpus.vocabularies.digest)

    def is_comparable(self, other: Self, metric: Metric) -> bool:
        """Perplexity is per token, so it also needs the same vocabulary."""
        return self.text == other.text and (metric != "perplexity" or self.vocabulary == other.vocabulary)
