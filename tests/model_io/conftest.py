import functools

import pytest

import raynmt
from tests.model_io import families
from tests.support.language_models import imported_language_model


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


@pytest.fixture(scope="session")
def language_model(tmp_path_factory):
    """A variant's name, and whether it chats -> its model folder, beside which lies `published`."""
    return functools.cache(lambda name, chat: imported_language_model(name, tmp_path_factory.mktemp("lm"), chat))
