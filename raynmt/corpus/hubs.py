"""Corpora that other libraries fetch: Hugging Face datasets, and sacreBLEU's test sets."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import sacrebleu

from raynmt.advice import override
from raynmt.config.schema import DataConfig, HubCorpus
from raynmt.errors import InputError

_SPLITS = {"data.valid": "validation", "data.test": "test"}


def dataset_records(corpus: HubCorpus, key: str) -> Iterator[dict[str, object]]:
    """The rows of a dataset on the Hub, or in a folder that `save_to_disk` wrote."""
    import datasets

    split = corpus.split or _SPLITS.get(key, "train")
    try:
        if any(Path(corpus.dataset, name).exists() for name in ("state.json", "dataset_dict.json")):
            dataset = datasets.load_from_disk(corpus.dataset)
        else:
            dataset = datasets.load_dataset(corpus.dataset, corpus.config, split=split, revision=corpus.revision)
    except (OSError, ValueError, KeyError, datasets.exceptions.DatasetsError) as error:
        raise InputError(f"{key}: cannot load the dataset {corpus.dataset}: {error}. Check its name.") from error
    if isinstance(dataset, datasets.DatasetDict):
        if split not in dataset:
            example = override(key, corpus.model_dump(exclude_none=True) | {"split": next(iter(dataset), "train")})
            raise InputError(f"{key}: {corpus.dataset} has no split {split}, only {', '.join(dataset)}. Set {example}")
        dataset = dataset[split]
    for batch in dataset.with_format("arrow").iter(10_000):
        yield from batch.to_pylist()


def test_set_files(name: str, data: DataConfig) -> tuple[str, str]:
    """The source and the first reference, which sacreBLEU downloads once."""
    pair = f"{data.source_lang}-{data.target_lang}"
    pairs = sacrebleu.get_langpairs_for_testset(name)
    if pair not in pairs:
        raise InputError(f"{name} has no {pair}. Set data.source_lang and data.target_lang to one of {pairs}.")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return sacrebleu.get_source_file(name, pair), sacrebleu.get_reference_files(name, pair)[0]
    except (OSError, SystemExit) as error:
        raise InputError(f"sacreBLEU could not download {name}: {error}. Give its two files instead.") from error
