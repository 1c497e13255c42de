"""Running a trained model."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

    from raynmt.storage.location import PathLike
    from raynmt.translation.text.glossary import GlossaryLike
    from raynmt.translation.translator import Models, Translator


def load(models: Models, *, device: str = "auto", precision: str = "auto") -> Translator:
    """Load once, to `translate`, `search`, `score` or `embed` many times."""
    from raynmt.translation.translator import Translator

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
    raw: bool = False,
    glossary: GlossaryLike | None = None,
    warnings: PathLike | None = None,
) -> list[str]:
    """The lines that the command would write: a translation for each sentence, or `nbest` in Moses's format.

    Settings left at None are the model's own. `actors` translates on that many Ray actors, and 0 fills the cluster.
    The text then passes through `work_folder`, which on a cluster of several nodes must be one that they share.
    With `raw`, each line goes to the model as it is. A `glossary` is a corpus of terms, or a mapping of them.
    The first few warnings are logged, and the file `warnings` gets all of them.
    """
    from raynmt.storage.location import Location
    from raynmt.storage.ownership import check_named_output
    from raynmt.translation.output import TranslationRequest, reporting
    from raynmt.translation.text.documents import plain_lines
    from raynmt.translation.text.glossary import glossary_files
    from raynmt.translation.translator import as_sentences

    request = TranslationRequest(nbest, beam, length_penalty, tag, raw, glossary)
    lines = list(plain_lines(as_sentences(sentences), "The input"))
    if warnings is not None:
        check_named_output(Location.of(warnings), glossary_files(glossary))
    written: list[str] = []
    with contextlib.ExitStack() as parts, reporting(warnings) as report:
        if actors is None:
            outputs = iter([request.run(load(models, device=device, precision=precision), lines, 0)])
        else:
            from raynmt.cluster.translation import translating_on_actors

            workspace = Location.of(tempfile.gettempdir() if work_folder is None else work_folder)
            outputs = parts.enter_context(
                translating_on_actors(models, lines, workspace, actors, device, precision, request)
            )
        for output in outputs:
            written += output.lines
            report(output.warnings)
    return written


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
    from raynmt.storage.text import read_lines
    from raynmt.translation import nbest as lists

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
        from raynmt.storage.location import Location

        plot_sentences(vectors, sentences, Location.of(plot))
    return vectors
