"""Running a trained model."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

    from raynmt.decoding.translator import Models, Translator
    from raynmt.storage import PathLike


def load(models: Models, *, device: str = "auto", precision: str = "auto") -> Translator:
    """Load once, to `translate`, `search`, `score` or `embed` many times."""
    from raynmt.decoding.translator import Translator

    return Translator.load(models, device, precision)


def translate(
    models: Models,
    sentences: Iterable[str],
    *,
    beam: int | None = None,
    length_penalty: float | None = None,
    tag: str | None = None,
    device: str = "auto",
    precision: str = "auto",
    nbest: int | None = None,
    actors: int | None = None,
    work_folder: PathLike | None = None,
) -> list[str]:
    """The lines that the command would write: a translation for each sentence, or `nbest` in Moses's format.

    Settings left at None are the model's own. `actors` translates on that many Ray actors, and 0 fills the cluster.
    The text then passes through `work_folder`, which on a cluster of several nodes must be one that they share.
    """
    from raynmt.decoding.nbest import output_lines
    from raynmt.decoding.translator import as_sentences

    render = functools.partial(output_lines, nbest=nbest, beam=beam, length_penalty=length_penalty, tag=tag)
    if actors is None:
        return list(render(load(models, device=device, precision=precision), as_sentences(sentences), 0))
    from raynmt.cluster.translation import translate_on_actors
    from raynmt.storage import Location

    workspace = Location.of(tempfile.gettempdir() if work_folder is None else work_folder)
    parts = translate_on_actors(models, as_sentences(sentences), workspace, actors, device, precision, render)
    return "".join(parts).split("\n")[:-1]


def rescore(
    models: Models,
    source: PathLike,
    nbest: PathLike,
    *,
    weight: float = 0.5,
    tag: str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Iterator[str]:
    """Yield the winner of each list in the Moses n-best file. `weight` is the model's share of the score."""
    from raynmt.decoding import nbest as lists
    from raynmt.text import read_lines

    translator = load(models, device=device, precision=precision)
    return lists.rescore(translator, read_lines(source), read_lines(nbest), nbest, weight, tag)


def embed(
    model: PathLike,
    sentences: Sequence[str],
    *,
    plot: PathLike | None = None,
    tag: str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> np.ndarray:
    """A row for each sentence. `plot` names a picture of their first two principal components."""
    vectors = load(model, device=device, precision=precision).embed(sentences, tag)
    if plot is not None:
        from raynmt.evaluation.plots import plot_sentences
        from raynmt.storage import Location

        plot_sentences(vectors, sentences, Location.of(plot))
    return vectors
