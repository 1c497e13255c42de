"""An inspection as one HTML page that needs no other file, and runs no script."""

import re
from dataclasses import dataclass
from importlib import resources

import jinja2
from markupsafe import Markup, escape

from raynmt.data.inspection import conclusions, pairs_file, plots
from raynmt.data.inspection.causes import causes
from raynmt.data.inspection.inspection import InspectedCorpus, Inspection
from raynmt.data.inspection.survey import PLOTTED_PAIRS


@dataclass(frozen=True)
class Plots:
    """Each is an image's URI. `scores` is None for a corpus without any."""

    along_the_file: str
    scores: str | None
    lengths: str


def _threshold(inspection: Inspection, corpus: InspectedCorpus) -> float | None:
    """With a share in `quality.keep`, that is the lowest score that is kept."""
    if corpus.assessment is None:
        return None
    if inspection.config.quality.keep == "auto":
        return corpus.assessment.threshold
    lowest_kept = corpus.survey.just_kept.by_key
    return lowest_kept[0].score if lowest_kept and corpus.survey.judged_bad else None


def _draw(inspection: Inspection, corpus: InspectedCorpus) -> Plots:
    survey, is_scored, threshold = corpus.survey, corpus.assessment is not None, _threshold(inspection, corpus)
    return Plots(
        plots.along_the_file(survey, is_scored, threshold, [each.block for each in corpus.blocks]),
        plots.score_histogram(survey, threshold) if is_scored else None,
        plots.lengths(survey),
    )


def _with_code(text: str) -> Markup:
    """What stands between backticks is set as code. The text is escaped first, since it may hold a file's name."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def render(inspection: Inspection, train_command: str | None) -> str:
    def read_template(name: str) -> str:
        return (resources.files("raynmt.data.inspection") / "templates" / name).read_text(encoding="utf-8")

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(read_template),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"grouped": "{:,}".format, "with_code": _with_code}
    environment.filters |= {"percent": conclusions.percent, "plural": conclusions.plural}
    data = inspection.config.data
    environment.globals |= {
        "colour_of": plots.colour_of,
        "file_name_for": pairs_file.name_for,
        "languages": {"source": data.source_lang, "target": data.target_lang},
    }
    return environment.get_template("report.html").render(
        inspection=inspection,
        headline=conclusions.headline(inspection),
        findings=conclusions.findings(inspection),
        causes=[cause for cause in causes(inspection.config) if inspection.count(cause.verdict)],
        plots=[_draw(inspection, corpus) for corpus in inspection.corpora],
        plotted_pairs=PLOTTED_PAIRS,
        train_command=train_command,
    )
