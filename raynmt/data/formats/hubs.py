"""Corpora that other libraries download: Hugging Face datasets, and sacreBLEU's test sets."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import sacrebleu

from raynmt.config.languages import is_language
from raynmt.config.schema import HubCorpus
from raynmt.data.formats.options import ReadOptions
from raynmt.errors import InputError


def dataset_records(corpus: HubCorpus, options: ReadOptions) -> Iterator[dict[str, object]]:
    """The rows of a dataset on the Hub, or in a folder that `save_to_disk` wrote."""
    import datasets

    origin, split = options.origin, corpus.split or options.default_split
    try:
        if any(Path(corpus.dataset, name).exists() for name in ("state.json", "dataset_dict.json")):
            dataset = datasets.load_from_disk(corpus.dataset)
        else:
            dataset = datasets.load_dataset(corpus.dataset, corpus.config, split=split, revision=corpus.revision)
    except (OSError, ValueError, KeyError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        if "Dataset scripts" in str(error):
            converted = origin.set_corpus(corpus.model_dump(exclude_none=True) | {"revision": "refs/convert/parquet"})
            raise InputError(
                f"{origin.name}: the dataset {corpus.dataset} is loaded by a script, which the datasets library "
                f"no longer runs. Give its data files, or if the Hub has converted it to Parquet, set {converted}"
            ) from error
        advice = "Check its name, its config and its split."
        raise InputError(f"{origin.name}: cannot load the dataset {corpus.dataset}: {error}. {advice}") from error
    if isinstance(dataset, datasets.DatasetDict):
        if split not in dataset:
            example = origin.set_corpus(corpus.model_dump(exclude_none=True) | {"split": next(iter(dataset), "train")})
            raise InputError(
                f"{origin.name}: {corpus.dataset} has no split {split}, only {', '.join(dataset)}. Set {example}"
            )
        dataset = dataset[split]
    for batch in dataset.with_format("arrow").iter(10_000):
        yield from batch.to_pylist()


def _is_pair(pair: str, options: ReadOptions) -> bool:
    source, _, target = pair.partition("-")
    return is_language(source, options.source_lang or "") and is_language(target, options.target_lang or "")


def test_set_directions(name: str, options: ReadOptions) -> dict[tuple[str, str], bool]:
    """The directions of a test set that are in the `named_languages`, each with whether it has the opposite one too."""
    pairs = [
        (source, target) for source, _, target in (p.partition("-") for p in sacrebleu.get_langpairs_for_testset(name))
    ]
    named = options.named_languages
    return {
        pair: pair[::-1] in pairs
        for pair in pairs
        if len(named) < 2 or all(any(is_language(label, code) for code in named) for label in pair)
    }


def test_set_files(name: str, options: ReadOptions) -> tuple[str, str]:
    """The paths of a test set's source and first reference, which sacreBLEU downloads and caches."""
    pair = f"{options.source_lang}-{options.target_lang}"
    pairs = sacrebleu.get_langpairs_for_testset(name)
    matching = [each for each in pairs if _is_pair(each, options)]
    if pair not in pairs and len(matching) == 1:
        (pair,) = matching
    if pair not in pairs:
        names = options.origin.language_options
        advice = f"Set {names} to one of {pairs}." if names else f"It has {pairs}."
        raise InputError(f"{name} has no {pair}. {advice}")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return sacrebleu.get_source_file(name, pair), sacrebleu.get_reference_files(name, pair)[0]
    except (OSError, SystemExit) as error:
        raise InputError(f"sacreBLEU could not download {name}: {error}. Give its two files instead.") from error
