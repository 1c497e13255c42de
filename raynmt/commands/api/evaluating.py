"""Scoring and comparing systems."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from raynmt.commands.api.types import Result

if TYPE_CHECKING:
    from raynmt.evaluation.references import NamedSet
    from raynmt.storage.location import PathLike
    from raynmt.translation.text.glossary import GlossaryLike

    Paths = PathLike | Sequence[PathLike]


def _listed(paths: Paths | None) -> list[PathLike]:
    from raynmt.storage.location import as_list

    return [] if paths is None else as_list(paths)


def evaluate(
    models: Paths | None = None,
    source: PathLike | None = None,
    references: Paths | None = None,
    *,
    test_set: NamedSet | None = None,
    hypotheses: Paths | None = None,
    compare: bool = False,
    robustness: bool = False,
    output: Paths | None = None,
    beam: int | None = None,
    length_penalty: float | None = None,
    tag: str | None = None,
    raw: bool = False,
    glossary: GlossaryLike | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    tokenize: str | None = None,
    lowercase: bool = False,
    device: str = "auto",
    precision: str = "auto",
) -> Result:
    """Score `models`, and the files of translations in `hypotheses`, on `source` and `references` or on `test_set`.

    Several models are one ensemble, unless `compare` makes each a system. `output` has a file for each such system.
    Returns the first system's `bleu`, `chrf`, `perplexity` (of the first reference; None for a file) and `signature`.
    Where BLEU's tokenizer is not sacreBLEU's own for the language, a `tokenizer_note` says so.
    With several systems there are also `chrf_signature`, and `systems` with each one's scores and p-values.
    `robustness` adds a key of that name, with each model's `name` and the `rows` of its table.
    """
    from raynmt.evaluation.request import Decoding, EvaluationRequest, SetLanguages
    from raynmt.evaluation.scoring import score

    request = EvaluationRequest(
        models=_listed(models),
        hypotheses=_listed(hypotheses),
        source=source,
        references=_listed(references),
        test_set=test_set,
        compare=compare,
        robustness=robustness,
        outputs=_listed(output),
        decoding=Decoding(beam, length_penalty, tag, raw, glossary, device, precision),
        languages=SetLanguages(source_lang, target_lang),
        tokenize=tokenize,
        lowercase=lowercase,
    )
    return score(request)


def report(
    folders: Paths,
    *,
    out: PathLike,
    test_set: NamedSet | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    beam: int | None = None,
    device: str = "auto",
) -> str:
    """Write one HTML page that compares runs or a sweep's trials. Returns its verdict.

    With a `test_set`, every model translates that anew, so `folders` may be any runs, and model folders too.
    """
    from raynmt.evaluation.comparison import Comparison
    from raynmt.evaluation.report import render
    from raynmt.evaluation.request import Decoding, SetLanguages
    from raynmt.storage.location import Location
    from raynmt.storage.ownership import check_report_output
    from raynmt.training.sweeps.retesting import gather_arms

    check_report_output(Location.of(out))
    places = [Location.of(folder) for folder in _listed(folders)]
    languages, decoding = SetLanguages(source_lang, target_lang), Decoding(beam=beam, device=device)
    arms, scored_on, unfinished = gather_arms(places, test_set, languages, decoding)
    comparison = Comparison(arms, scored_on)
    Location.of(out).write_text(render(comparison, unfinished))
    return " ".join(filter(None, [comparison.verdict(), comparison.tokenizer_note]))
