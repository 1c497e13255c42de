"""Engines on imported models. Ranks import this module, so it must not import transformers, which is slow."""

import dataclasses
import functools

import numpy as np
import torch

from raynmt.engine.batching import Batch
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.parts import stream_to_first_stage
from raynmt.engine.step import Engine, EngineSettings
from raynmt.model_io.inheritance import inherit_weights
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.lora_spec import LoraSpec
from raynmt.models.ragged import Ragged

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
