"""Engines on imported models. Ranks import this module, so it must not import transformers, which is slow."""

import dataclasses
import functools

import numpy as np
import torch

from raynmt.config.directions import Direction
from raynmt.engine.batching import Batch
from raynmt.engine.decoding import whole_model
from raynmt.engine.mixed_batches import shared_tokens
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.parts import stream_to_first_stage
from raynmt.engine.step import Engine, EngineSettings
from raynmt.model_io.inheritance import inherit_weights
from raynmt.model_io.languages import ModelLanguages, tokens_of_directions
from raynmt.model_io.model_folder import DecodingDefaults, ModelFolder
from raynmt.models.lora_spec import LoraSpec
from raynmt.models.ragged import Ragged
from raynmt.training.directions import RunDirections
from raynmt.translation.mixed_directions import MixedTranslator

LORA = LoraSpec(rank=2, alpha=3.0)
SETTINGS = EngineSettings(OptimizerSettings("muon"), precision="float64", label_smoothing=0.0)


def engine_for(mesh, folder, lora):
    parent = ModelFolder.open(folder)
    is_narrow = parent.spec.arch == "decoder_only"
    settings = dataclasses.replace(SETTINGS, base_dtype=torch.bfloat16 if is_narrow else torch.float32)
    load = functools.partial(inherit_weights, parent, parent.vocabularies)
    return Engine(dataclasses.replace(parent.spec, dropout=0.0, lora=lora), settings, mesh, load=load)


def random_batch(sentences, seed):
    rng = np.random.default_rng(seed)
    sides = (Ragged.of([rng.integers(8, 30, rng.integers(1, 9)).tolist() for _ in range(sentences)]) for _ in "st")
    return Batch(*sides, np.ones(sentences))


def train_all(mesh, models):
    """For each model and each kind of training: the losses, the gradients' norms, and all weights in the end."""
    results = {}
    for name, folder in models.items():
        for lora in (None, LORA):
            engine = engine_for(mesh, folder, lora)
            steps = [dataclasses.astuple(engine.step(random_batch(7, step), step, 0.01)) for step in range(2)]
            blocks = stream_to_first_stage(engine.model.spec, engine.parameters, mesh)
            results[name, lora] = steps, [value for block in blocks for value in block.flatten().tolist()]
    return results if mesh.is_leader else None


def mixed_engine(mesh, folder, names, lora=None):
    """An engine that trains the model on the directions with these names, and their `RunDirections`."""
    parent, directions = ModelFolder.open(folder), tuple(map(Direction.parse, names))
    tokens = tokens_of_directions(parent.spec.tokens, parent.vocabularies, parent.origin, directions)
    spec = dataclasses.replace(parent.spec, dropout=0.0, lora=lora, tokens=shared_tokens(tokens))
    languages = ModelLanguages(
        "", spec.tokens, parent.vocabularies, DecodingDefaults(directions=directions), parent.origin
    )
    load = functools.partial(inherit_weights, parent, parent.vocabularies)
    return Engine(spec, SETTINGS, mesh, load=load), RunDirections(languages, spec)


def train_mixed(mesh, models, names):
    """For each model and each kind of training: the losses, the gradients' norms, and then each direction's scores."""
    results = {}
    for name, folder in models.items():
        for lora in (None, LORA):
            (engine, directions), found = mixed_engine(mesh, folder, names, lora), []
            for step in range(2):
                batch = dataclasses.replace(random_batch(7, step), directions=np.arange(7) % len(names))
                found += dataclasses.astuple(engine.step(directions.add_tokens(batch), step, 0.01))
            with whole_model(engine.model, mesh, engine.precision) as model:
                if model:
                    languages, each_one = directions.languages, [["The cat.", "A dog sees"]] * len(names)
                    translator = MixedTranslator(model, languages, languages.defaults.directions, engine.precision)
                    found += np.ravel(translator.score(each_one, [["Le chat", "Un chien voit."]] * len(names))).tolist()
                if model and lora and name == "qwen2":  # A step of a search is slow on so many ranks.
                    found += map(ord, translator.translate([[], [], ["a"]], beam=2)[2][0])
            results[name, lora] = found
    return results if mesh.is_leader else None
