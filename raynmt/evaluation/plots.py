"""Plotting sentence embeddings to a file, without a display."""

import warnings
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from raynmt.errors import InputError
from raynmt.storage.location import Location

_MAX_LABELS = 40


def principal_components(vectors: np.ndarray) -> np.ndarray:
    """[rows, width] -> [rows, 2]."""
    centred = vectors - vectors.mean(0)
    points = centred @ np.linalg.svd(centred, full_matrices=False).Vh[:2].T
    return np.pad(points, ((0, 0), (0, 2 - points.shape[1])))


def plot_sentences(vectors: np.ndarray, sentences: Sequence[str], file: Location) -> None:
    """The 2-D PCA of Sutskever et al. 2014, figure 2. Up to 40 sentences are labelled."""
    figure = Figure(figsize=(9, 6), layout="constrained")
    ending = file.name.rpartition(".")[2].lower()
    if ending not in figure.canvas.get_supported_filetypes() or not len(vectors):
        raise InputError(
            f"Cannot plot {len(vectors)} sentences to {file}. Give some text, and a name such as plot.png."
        )
    points, axes = principal_components(vectors), figure.subplots()
    axes.scatter(*points.T)
    axes.set(xlabel="First principal component", ylabel="Second principal component")
    axes.margins(0.12)
    if len(sentences) <= _MAX_LABELS:
        middle = (points[:, 0].min() + points[:, 0].max()) / 2
        for sentence, point in zip(sentences, points, strict=True):
            offset, side = (-6, "right") if point[0] > middle else (6, "left")
            axes.annotate(
                sentence[:80], point, (offset, 2), textcoords="offset points", ha=side, fontsize=9, parse_math=False
            )
    with file.writing() as path, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(path, format=ending, dpi=110)
