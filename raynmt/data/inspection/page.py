"""Renders an inspection as one self-contained HTML page, without scripts."""

import re
from dataclasses import dataclass

import jinja2
from markupsafe import Markup, escape

from raynmt.config.directions import Direction
from raynmt.data.inspection import findings, pairs_file, plots
from raynmt.data.inspection.inspection import InspectedCorpus, Inspection
from raynmt.data.inspection.statistics import PLOTTED_PAIRS


@dataclass(frozen=True)
class CorpusPlots:
    """Each is the data URI of an image. `scores` is None for a corpus without scores."""

    by_position: str
    scores: str | None
    lengths: str


def _threshold(inspection: Inspection, corpus: InspectedCorpus) -> float | None:
    """If `quality.keep` is a fraction, the threshold is the lowest score that is kept."""
    if corpus.assessment is None:
        return None
    if inspection.config.quality.keep == "auto":
        return corpus.assessment.threshold
    lowest_kept = corpus.stats.lowest_kept.by_key
    return lowest_kept[0].score if lowest_kept and corpus.stats.judged_bad else None


def _draw(inspection: Inspection, corpus: InspectedCorpus) -> CorpusPlots:
    stats, is_scored, threshold = corpus.stats, corpus.assessment is not None, _threshold(inspection, corpus)
    return CorpusPlots(
        plots.by_position(stats, is_scored, threshold, [each.block for each in corpus.blocks]),
        plots.score_histogram(stats, threshold) if is_scored else None,
        plots.lengths(stats),
    )


def _with_code(text: str) -> Markup:
    """Set text between backticks as code. The text is escaped first, since it may contain a file's name."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def render(inspection: Inspection, train_command: str | None) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("raynmt.data.inspection"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"grouped": "{:,}".format, "with_code": _with_code}
    environment.filters |= {"percent": findings.percent, "plural": findings.plural}
    data = inspection.config.data
    languages = Direction() if data.directions else Direction.of_run(data)  # A bitext's name has its own.
    environment.globals |= {
        "colour_of": plots.colour_of,
        "file_name_for": pairs_file.names_in(inspection.prepared.manifest).__getitem__,
        "languages": {"source": languages.source_lang, "target": languages.target_lang},
    }
    return environment.get_template("report.html").render(
        inspection=inspection,
        headline=findings.headline(inspection),
        findings=findings.findings(inspection),
        explanations=[each for each in findings.explanations(inspection.config) if inspection.count(each.verdict)],
        plots=[_draw(inspection, corpus) for corpus in inspection.detailed],
        plotted_pairs=PLOTTED_PAIRS,
        train_command=train_command,
    )
