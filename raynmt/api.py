"""A function for each command. Each imports only what it needs, so that translating never loads Ray or MLflow.

`config` is a recipe's name or a YAML file, and `overrides` maps dotted keys to values.
`models` is a model folder or a run folder, or a list of them for an ensemble.
"""

from __future__ import annotations

import functools
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from raynmt.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from raynmt.config.schema import Config
    from raynmt.decoding.translator import Models, Translator
    from raynmt.storage import PathLike

Overrides = Mapping[str, object] | None
Result = dict[str, Any]
"""A record as plain JSON values, with the keys that `docs/formats.md` lists."""


def _resolved(config: PathLike, overrides: Overrides) -> Config:
    from raynmt.command_config import load_resolved

    return load_resolved(config, overrides)


def prepare(config: PathLike, overrides: Overrides = None, *, out: PathLike) -> Result:
    """Clean, encode and rank a corpus into the folder `out`. Returns its manifest."""
    from raynmt import records
    from raynmt.corpus.preview import first_pairs
    from raynmt.storage import Location

    resolved = _resolved(config, overrides)
    if resolved.data.prepared:
        raise InputError("data.prepared names a corpus that is prepared already. Set data.train in its place.")
    from raynmt.cluster import running

    corpus, index = running.prepare(resolved, Location.of(out))
    difficulty = {key: value for key, value in records.to_json(index).items() if key not in ("rows", "groups")}
    return records.to_json(corpus.manifest) | {
        "difficulty": {"measure": resolved.curriculum.measure, **difficulty},
        "first_pairs": [list(pair) for pair in first_pairs(corpus.folder, resolved.data)],
    }


def train(config: PathLike, overrides: Overrides = None, *, out: PathLike) -> Result:
    """Train in the run folder `out`, or go on with the run there. Returns its summary."""
    from raynmt.storage import Location

    resolved = _resolved(config, overrides)
    from raynmt.cluster import running

    return running.train(resolved, Location.of(out)).to_json()


def sweep(config: PathLike, overrides: Overrides = None, *, out: PathLike) -> Result:
    """Run the search or the ablation in the config's `sweep` keys, or go on with it. Returns its summary."""
    from raynmt.storage import Location

    resolved = _resolved(config, overrides)
    from raynmt.cluster import sweeping

    return sweeping.sweep(resolved, Location.of(out))


def report(folders: PathLike | Sequence[PathLike], *, out: PathLike) -> str:
    """Write one HTML page that compares runs or a sweep's trials. Returns its verdict."""
    from raynmt.evaluation.comparison import Comparison
    from raynmt.evaluation.report import render
    from raynmt.ownership import check_report_output
    from raynmt.storage import Location, as_list
    from raynmt.sweeping.results import gather

    check_report_output(Location.of(out))
    arms, test_set, unfinished = gather([Location.of(folder) for folder in as_list(folders)])
    comparison = Comparison(arms, test_set)
    Location.of(out).write_text(render(comparison, unfinished))
    return comparison.verdict()


def dry_run(config: PathLike, overrides: Overrides = None) -> Result:
    """The model's `parameters`, and each actor's role, parameters and memory. Needs no data, Ray or GPU."""
    from raynmt import records
    from raynmt.training.sizing import size_up

    return records.to_json(size_up(_resolved(config, overrides)))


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


def evaluate(
    models: Models,
    source: PathLike,
    references: PathLike | Sequence[PathLike],
    *,
    beam: int | None = None,
    length_penalty: float | None = None,
    tag: str | None = None,
    tokenize: str | None = None,
    lowercase: bool = False,
    device: str = "auto",
    precision: str = "auto",
) -> Result:
    """Translate the file `source`, and return `bleu`, `chrf`, `perplexity` (of the first reference) and `signature`."""
    from raynmt import records
    from raynmt.evaluation.metrics import make_bleu, score_corpus
    from raynmt.storage import as_list
    from raynmt.text import read_aligned

    sources, *targets = read_aligned([source, *as_list(references)])
    if not targets:
        raise InputError("Name at least one file of references.")
    translator = load(models, device=device, precision=precision)
    translator.check_lengths(sources, "source", source)
    for lines, file in zip(targets, as_list(references), strict=True):
        translator.check_lengths(lines, "target", file)
    bleu = make_bleu(translator.defaults.target_lang, tokenize, lowercase)
    translations = translator.translate(sources, beam, length_penalty, tag)
    log_probability, tokens = sum(translator.score(sources, targets[0], tag)), sum(translator.target_tokens(targets[0]))
    return records.to_json(score_corpus(bleu, translations, targets, log_probability, tokens))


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


def import_model(
    name_or_folder: PathLike,
    *,
    out: PathLike,
    source_lang: str | None = None,
    target_lang: str | None = None,
    revision: str | None = None,
) -> Result:
    """Make the model folder `out` from a published model, on the Hugging Face Hub or in a folder.

    Returns its `name`, `revision`, `license`, `family`, `source_lang`, `target_lang` and `parameters`.
    """
    from raynmt import records
    from raynmt.decoding import importing
    from raynmt.published.language_codes import Languages
    from raynmt.storage import Location

    languages = Languages(source_lang, target_lang)
    return records.to_json(importing.import_model(os.fspath(name_or_folder), Location.of(out), languages, revision))


def export(model: PathLike, *, format: str, out: PathLike, quantization: str = "float32") -> None:
    """Write a Transformer for `ctranslate2` (also as `int8`) or `transformers`. An import keeps its family."""
    from raynmt.decoding.export import export as write
    from raynmt.decoding.model_folder import ModelFolder
    from raynmt.storage import Location

    write(ModelFolder.open(model), format, Location.of(out), quantization)
