"""Corpora that other libraries fetch: Hugging Face datasets, and sacreBLEU's test sets."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import sacrebleu

from raynmt.config.languages import is_language
from raynmt.config.schema import DataConfig, HubCorpus
from raynmt.errors import InputError, shell_override


def _default_split(key: str) -> str:
    """That of `data.valid_sets` too is `validation`."""
    return "validation" if key.startswith("data.valid") else "test" if key == "data.test" else "train"


def dataset_records(corpus: HubCorpus, key: str) -> Iterator[dict[str, object]]:
    """The rows of a dataset on the Hub, or in a folder that `save_to_disk` wrote."""
    import datasets

    split = corpus.split or _default_split(key)
    try:
        if any(Path(corpus.dataset, name).exists() for name in ("state.json", "dataset_dict.json")):
            dataset = datasets.load_from_disk(corpus.dataset)
        else:
            dataset = datasets.load_dataset(corpus.dataset, corpus.config, split=split, revision=corpus.revision)
    except (OSError, ValueError, KeyError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        if "Dataset scripts" in str(error):
            converted = shell_override(key, corpus.model_dump(exclude_none=True) | {"revision": "refs/convert/parquet"})
            raise InputError(
                f"{key}: the dataset {corpus.dataset} is loaded by a script, which the datasets library no longer "
                f"runs. Give its data files, or if the Hub has converted it to Parquet, set {converted}"
            ) from error
        cure = "Check its name, its config and its split."
        raise InputError(f"{key}: cannot load the dataset {corpus.dataset}: {error}. {cure}") from error
    if isinstance(dataset, datasets.DatasetDict):
        if split not in dataset:
            example = shell_override(
                key, corpus.model_dump(exclude_none=True) | {"split": next(iter(dataset), "train")}
            )
            raise InputError(f"{key}: {corpus.dataset} has no split {split}, only {', '.join(dataset)}. Set {example}")
        dataset = dataset[split]
    for batch in dataset.with_format("arrow").iter(10_000):
        yield from batch.to_pylist()


def _is_pair(pair: str, data: DataConfig) -> bool:
    source, _, target = pair.partition("-")
    return is_language(source, data.source_lang or "") and is_language(target, data.target_lang or "")


def test_set_files(name: str, data: DataConfig) -> tuple[str, str]:
    """The source and the first reference, which sacreBLEU downloads once."""
    pair = f"{data.source_lang}-{data.target_lang}"
    pairs = sacrebleu.get_langpairs_for_testset(name)
    matching = [each for each in pairs if _is_pair(each, data)]
    if pair not in pairs and len(matching) == 1:
        (pair,) = matching
    if pair not in pairs:
        raise InputError(f"{name} has no {pair}. Set data.source_lang and data.target_lang to one of {pairs}.")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return sacrebleu.get_source_file(name, pair), sacrebleu.get_reference_files(name, pair)[0]
    except (OSError, SystemExit) as error:
        raise InputError(f"sacreBLEU could not download {name}: {error}. Give its two files instead.") from error
