"""Assertions that a model folder and a folder of transformers or CTranslate2 are the same model."""

import pytest
import torch

import raynmt
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.spec import longest_translation
from raynmt.storage.text import normalize
from raynmt.translation.search.beam import beam_search
from raynmt.translation.search.ensemble import Ensemble
from tests.model_io.families import ENGLISH, FRENCH, UNTIDY, text

SOURCES = [normalize(line) for line in text(ENGLISH, 6, seed=1) + UNTIDY]
TARGETS = [normalize(line) for line in text(FRENCH, 6, seed=1) + UNTIDY[::-1]]
SHORT = ["The cat.", "A dog sees", "My old fox!"]


def assert_same_ids(model, peer, sources=SOURCES, targets=TARGETS):
    folder = ModelFolder.open(model)
    tokens, vocabularies = folder.spec.tokens, folder.vocabularies
    ours = vocabularies.source.encode(sources).surround(tokens.source_prefix, tokens.source_suffix)
    assert ours.tolist() == peer.source_ids(sources)
    ours = vocabularies.target.encode(targets).surround(tokens.forced_prefix, [tokens.eos])
    assert ours.tolist() == peer.target_ids(targets)


def assert_same_scores(model, peer, sources=SOURCES[4:9], targets=TARGETS[4:9]):
    theirs = [float(peer.token_scores(*pair).double().sum()) for pair in zip(sources, targets, strict=True)]
    assert raynmt.load(model, device="cpu").score(sources, targets) == pytest.approx(theirs, abs=1e-4)


@torch.no_grad()
def greedy_ids(folder):
    """Our translation of each of SHORT. A random model seldom ends one before the length limit."""
    ensemble = Ensemble([folder.load(torch.device("cpu"), torch.float32)])
    sources, suppressed = folder.vocabularies.source.encode(SHORT), folder.vocabularies.target.suppressed_ids
    return [found[0].tokens for found in beam_search(ensemble, [sources], 1, 1.0, suppressed)]


def assert_same_translations(model, peer):
    """transformers is given raynmt's rules: no special token, no empty output, and the same limit."""
    folder = ModelFolder.open(model)
    tokens, ours = folder.spec.tokens, greedy_ids(folder)
    limits = [longest_translation(n, folder.spec) for n in folder.vocabularies.source.encode(SHORT).lengths]
    rows = peer.greedy(
        SHORT,
        decoder_input_ids=torch.tensor([tokens.decoder_prefix] * len(SHORT)),
        suppress_tokens=folder.vocabularies.target.suppressed_ids,
        min_new_tokens=1,
        max_new_tokens=max(limits) + 1,
    )
    theirs = [row[len(tokens.decoder_prefix) :][:limit] for row, limit in zip(rows, limits, strict=True)]
    theirs = [row[: row.index(tokens.eos)] if tokens.eos in row else row for row in theirs]
    assert ours == theirs
    assert raynmt.translate(model, SHORT, beam=1, device="cpu", raw=True) == [
        normalize(line) for line in peer.decode(theirs)
    ]


def assert_same_in_ctranslate2(model, peer):
    folder = ModelFolder.open(model)
    ours = [[folder.vocabularies.target.pieces[token] for token in row] for row in greedy_ids(folder)]
    limits = [longest_translation(n, folder.spec) for n in folder.vocabularies.source.encode(SHORT).lengths]
    least = len(peer.target_prefix) + 1
    theirs = peer.greedy(SHORT, max_decoding_length=int(max(limits)) + 2, min_decoding_length=least)
    assert ours == [row[:limit] for row, limit in zip(theirs, limits, strict=True)]
