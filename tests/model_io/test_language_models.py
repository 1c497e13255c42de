"""Each family of language models against transformers."""

import functools

import pytest

from raynmt.model_io.model_folder import ModelFolder
from tests.model_io.language_model_peer import LanguageModelPeer, assert_same_ids, assert_same_scores
from tests.support.language_models import VARIANTS, WINDOW, imported_language_model


@pytest.fixture(scope="module")
def language_model(tmp_path_factory):
    """A variant's name and whether it chats -> its model folder, beside which lies `published`."""
    return functools.cache(lambda name, chat: imported_language_model(name, tmp_path_factory.mktemp("lm"), chat))


@pytest.mark.parametrize("chat", [True, False], ids=["chat", "bare"])
@pytest.mark.parametrize("name", VARIANTS)
def test_ids_and_scores_are_those_of_transformers(language_model, name, chat):
    model = language_model(name, chat)
    peer = LanguageModelPeer(model.parent / "published", chat)
    assert_same_ids(model, peer)
    assert_same_scores(model, peer)
    assert not chat or len(ModelFolder.open(model).spec.tokens.source_prefix) > WINDOW
