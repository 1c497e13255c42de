"""What `prepare` asks of a model whose vocabularies it uses, in place of learning new ones."""

from collections.abc import Iterable
from typing import Protocol

from raynmt.storage.records import JsonObject
from raynmt.vocab.vocabulary import Vocabularies


class Inherited(Protocol):
    @property
    def vocabularies(self) -> Vocabularies:
        """As they are before they have seen the corpus."""

    @property
    def settings(self) -> JsonObject:
        """The config keys that identify them, and say how they adapt."""

    def adapt(
        self, sample: tuple[list[str], list[str]], all_sources: Iterable[str], all_targets: Iterable[str]
    ) -> tuple[Vocabularies, list[str]]:
        """The vocabularies for this corpus, and sentences on how they fit it. `sample` has sources and targets."""
