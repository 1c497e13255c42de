"""The interface through which `prepare` uses the vocabularies of `train.init_from`, in place of learning new ones."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from raynmt.config.directions import Direction
from raynmt.storage.records import JsonObject
from raynmt.vocab.vocabulary import Vocabularies


class InheritedVocabularies(Protocol):
    @property
    def vocabularies(self) -> Vocabularies:
        """The vocabularies before they are adapted to the corpus."""

    @property
    def settings(self) -> JsonObject:
        """The config keys that identify the vocabularies and say how they are adapted."""

    def adapt(
        self,
        sample: tuple[list[str], list[str]],
        all_sources: Iterable[str],
        all_targets: Iterable[str],
        directions: Sequence[Direction],
    ) -> tuple[Vocabularies, list[str]]:
        """Return the adapted vocabularies, and messages on how they cover the text. `sample` is (sources, targets).

        Under `data.directions`, each text comes in every role that it plays. Otherwise `directions` is empty.
        """
