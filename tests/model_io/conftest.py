import functools

import pytest

import raynmt
from tests.model_io import families


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """A variant's name -> its folder, as transformers saved it. Tests must not change it."""

    @functools.cache
    def folder_of(name):
        families.save(name, folder := tmp_path_factory.mktemp(name))
        return folder

    return folder_of


@pytest.fixture(scope="session")
def imported(saved):
    """A variant's name -> its model folder, from English to French."""

    @functools.cache
    def folder_of(name):
        out = saved(name).with_name(f"imported-{name}")
        raynmt.import_model(saved(name), out=out, source_lang="en", target_lang="fr")
        return out

    return folder_of
