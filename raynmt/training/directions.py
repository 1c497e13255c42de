"""What a run's directions mean to its model: the tokens of each pair in a batch, and those of the stored model."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from raynmt.config.directions import Direction
from raynmt.config.schema import Config
from raynmt.engine.batching import Batch
from raynmt.engine.mixed_batches import DirectionTokens
from raynmt.model_io.languages import ModelLanguages, pair_of, shared_language
from raynmt.model_io.model_folder import DecodingDefaults, ModelFolder
from raynmt.model_io.origin import ModelOrigin
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec
from raynmt.training.run_folder import Job
from raynmt.vocab.prompted import PromptedSource
from raynmt.vocab.whole_tokenizer import Frame


def decoding_defaults(config: Config, directions: Sequence[Direction] = ()) -> DecodingDefaults:
    """Those of a run's model. With several `directions`, a side has a default only if they all share its language."""
    data = config.data.model_dump(include={"source_lang", "target_lang", "tag", "max_length"})
    if directions:
        data |= {f"{side}_lang": shared_language(directions, side) for side in ("source", "target")}
        data["directions"] = tuple(directions)
    return DecodingDefaults(**data, beam=config.decode.beam, length_penalty=config.decode.length_penalty)


class RunDirections:
    """`spec` is the run's, and `languages` has its corpus's vocabularies. With one direction, this changes nothing."""

    def __init__(self, languages: ModelLanguages, spec: ModelSpec) -> None:
        self.languages, self._spec, self._directions = languages, spec, languages.defaults.directions

    @classmethod
    def of(cls, job: Job, spec: ModelSpec, origin: ModelOrigin | None) -> Self:
        """`origin` is that of the run's parent."""
        defaults = decoding_defaults(job.config, [each.direction for each in job.corpus.manifest.directions])
        return cls(ModelLanguages(str(job.run.model), spec.tokens, job.corpus.vocabularies, defaults, origin), spec)

    @cached_property
    def _tokens(self) -> DirectionTokens:
        return DirectionTokens([self.languages.tokens_for(each) for each in self._directions], self._spec)

    @cached_property
    def _other_frames(self) -> dict[int, Frame]:
        """The directions whose sources must be encoded again, by index, as under a Chinese prompt of Hunyuan's.

        A source's ids also spell the edges of the prompt, and the corpus was encoded in a single one.
        """
        source = self.languages.vocabularies.source
        if not isinstance(source, PromptedSource):
            return {}
        frames = [source.prompt_for(pair_of(each)).source for each in self._directions]
        edges = source.prompt.source.lead, source.prompt.source.trail
        return {index: frame for index, frame in enumerate(frames) if (frame.lead, frame.trail) != edges}

    def add_tokens(self, batch: Batch) -> Batch:
        """The batch with each pair's language codes or prompt. Nothing may change its pairs after this."""
        if batch.directions is None:
            return batch
        stored = self.languages.vocabularies.source
        for index, frame in self._other_frames.items():
            assert isinstance(stored, PromptedSource)
            if len(rows := np.flatnonzero(batch.directions == index)):
                texts = [stored.decode(ids) for ids in batch.source.take(rows).tolist()]
                encoded = Ragged.of(stored.tokenizer.encode_within(frame, texts))
                batch = dataclasses.replace(batch, source=batch.source.replace(rows, encoded))
        return self._tokens.added_to(batch)

    def as_stored(self, folder: ModelFolder) -> ModelFolder:
        """The run's model with the tokens and any prompt of its first direction. Of only one, that is the default."""
        if not self._directions:
            return folder
        first = dataclasses.replace(self._directions[0], tag=folder.defaults.tag)
        return dataclasses.replace(
            folder,
            spec=dataclasses.replace(folder.spec, tokens=self.languages.tokens_for(first)),
            vocabularies=self.languages.vocabularies_for(first),
            defaults=folder.defaults if len(self._directions) > 1 else folder.defaults.only(first),
        )
