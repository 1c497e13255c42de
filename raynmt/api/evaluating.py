"""Scoring and comparing systems."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from raynmt.api.translating import load
from raynmt.api.types import Result
from raynmt.errors import InputError

if TYPE_CHECKING:
    from raynmt.decoding.translator import Models
    from raynmt.storage import PathLike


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
