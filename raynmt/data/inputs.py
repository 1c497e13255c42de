"""The training corpora and the validation and test sets that a config names, with their languages and tags."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from raynmt.config.directions import Direction
from raynmt.config.schema import Corpus, DataConfig, ExtraCorpus, QualityConfig, ValidationSet
from raynmt.config.synthetic_keys import SyntheticCorpus
from raynmt.data.manifest import Bitext, key_of_corpus, named_set
from raynmt.errors import InputError, shell_override
from raynmt.storage.location import Location


@dataclass(frozen=True)
class TrainingCorpus:
    """`data.train` or one of `data.extra`. `corpus` names the user's files, which are monolingual if `synthetic`."""

    corpus: Corpus
    weight: float
    direction: Direction
    synthetic: SyntheticCorpus | None

    @property
    def tag(self) -> str | None:
        return self.direction.tag

    @property
    def synthetic_side(self) -> Literal["source", "target"] | None:
        return self.synthetic.written_side if self.synthetic else None

    @classmethod
    def of(cls, corpus: Corpus | SyntheticCorpus, weight: float, direction: Direction) -> Self:
        if isinstance(corpus, SyntheticCorpus):
            return cls(corpus.text, weight, direction, corpus)
        return cls(corpus, weight, direction, None)


def _direction_of_extra(entry: ExtraCorpus, data: DataConfig) -> Direction:
    """A tag may imply the target language, unless the corpus is synthetic: its tag `mt` does not mean Maltese.

    Under `data.directions`, tags name only domains.
    """
    if data.directions or isinstance(entry.corpus, SyntheticCorpus) or entry.source_lang or entry.target_lang:
        return Direction(entry.source_lang or data.source_lang, entry.target_lang or data.target_lang, entry.tag)
    return Direction.of_run(data).under_tag(entry.tag)


def training_corpora(data: DataConfig) -> list[TrainingCorpus]:
    """`data.train` and then `data.extra`. A pair's corpus id is an index into this list."""
    if data.train is None:
        example = shell_override("data.train", ["train.en", "train.fr"])
        raise InputError(f"There is no corpus. Set data.train, as in {example}.")
    extra = [TrainingCorpus.of(each.corpus, each.weight, _direction_of_extra(each, data)) for each in data.extra]
    return [TrainingCorpus.of(data.train, 1.0, Direction.of_run(data)), *extra]


def corpora_of_bitexts(data: DataConfig, bitexts: Sequence[Bitext]) -> list[TrainingCorpus]:
    """Each bitext's entry, with the bitext's languages. Under `data.directions`, corpus ids are indices into this."""
    entries = training_corpora(data)
    directions = [Direction(each.source_lang, each.target_lang, entries[each.entry].tag) for each in bitexts]
    return [
        dataclasses.replace(entries[each.entry], direction=direction)
        for each, direction in zip(bitexts, directions, strict=True)
    ]


def key_of_files(corpus: int) -> str:
    """The config key that names the files of the training corpus with this id."""
    return key_of_corpus(corpus) + (".corpus" if corpus else "")


def synthetic_corpora(data: DataConfig) -> dict[int, SyntheticCorpus]:
    """The corpora of which a model writes one side, by corpus id."""
    return {index: each.synthetic for index, each in enumerate(training_corpora(data)) if each.synthetic}


def back_translated_corpora(data: DataConfig) -> list[int]:
    """The ids of the corpora whose sources a model writes."""
    return [index for index, each in enumerate(training_corpora(data)) if each.synthetic_side == "source"]


def held_out_corpus(data: DataConfig) -> int:
    """The id of the corpus that a validation set is held out of.

    That is `data.train`, or if that is synthetic, the first authentic corpus that has the default tag.
    """
    corpora = training_corpora(data)
    authentic = [index for index, each in enumerate(corpora) if not each.synthetic]
    if data.valid is not None or not authentic:
        return 0
    for index in authentic:
        if corpora[index].tag == data.tag:
            return index
    raise InputError(
        "data.train is synthetic and the authentic pairs have other tags, so no validation set can be held out. "
        "Set data.valid, or give the authentic pairs the tag in data.tag."
    )


def evaluation_sets(data: DataConfig) -> dict[str, Corpus]:
    """The validation and test sets that the config names, by the stems of their files in a prepared corpus."""
    sets = {"valid": data.valid, "test": data.test}
    for name, entry in sorted(data.valid_sets.items()):
        sets[named_set(name)] = entry.corpus if isinstance(entry, ValidationSet) else entry
    return {stem: corpus for stem, corpus in sets.items() if corpus is not None}


def _direction_of_set(name: str, data: DataConfig) -> Direction:
    """A set that names only a tag, or only languages, takes the rest from the training corpus that matches."""
    entry, run = data.valid_sets[name], Direction.of_run(data)
    if not isinstance(entry, ValidationSet):
        return run
    trained = [each.direction for each in training_corpora(data)]
    if entry.tag:
        tagged = next((each for each in trained if each.tag == entry.tag), run.under_tag(entry.tag))
        return tagged.overridden(entry.source_lang, entry.target_lang)
    own = run.overridden(entry.source_lang, entry.target_lang)
    tag = next((each.tag for each in trained if each.has_languages_of(own)), data.tag)
    return Direction(own.source_lang, own.target_lang, tag)


def set_directions(data: DataConfig) -> dict[str, Direction]:
    """The languages and the tag of each validation and test set, by its stem. A held-out set has its corpus's.

    Under `data.directions`, a set has only its tag here, and the manifest's `directions` have the rest.
    """
    if data.directions:
        entries = {named_set(name): each for name, each in data.valid_sets.items() if isinstance(each, ValidationSet)}
        tags = dict.fromkeys(["valid", *evaluation_sets(data)], data.tag)
        tags |= {stem: entry.tag for stem, entry in entries.items() if entry.tag}
        return {stem: Direction(tag=tag) for stem, tag in tags.items()}
    directions = dict.fromkeys(evaluation_sets(data), Direction.of_run(data))
    if data.valid is None:
        directions["valid"] = training_corpora(data)[held_out_corpus(data)].direction
    return directions | {named_set(name): _direction_of_set(name, data) for name in data.valid_sets}


def scorer_weights(quality: QualityConfig) -> list[Location]:
    """The weight files of those of the scorer's models that are model folders or runs, and not names on the Hub."""
    models = map(Location.of, quality.models if quality.takes_models else ())
    folders = [folder for model in models for folder in (model, model / "model") if folder.is_folder()]
    return [file for folder in folders for file in folder.children() if file.name.endswith(".safetensors")]
