"""The commands that score and compare systems."""

import json
from typing import Annotated

import typer

from raynmt.cli.console import displaying
from raynmt.cli.options import Beam, Device, Penalty, Precision, Tag
from raynmt.commands import api
from raynmt.commands.api import Result
from raynmt.config.yaml_text import parse_yaml
from raynmt.evaluation.by_direction import in_a_table
from raynmt.storage import records
from raynmt.training.records import METRIC_NAMES

TestSet = Annotated[
    list[str] | None,
    typer.Option(metavar="F...", help="A test set in any form that a corpus may have: one file, or two aligned ones."),
]
Memory = Annotated[
    str | None, typer.Option(metavar="F", help="A translation memory for the models. Adds scores by band of match.")
]
SourceLang = Annotated[
    str | None, typer.Option(help="Picks the test set's source, and a multilingual model's. Default: the models'.")
]
TargetLang = Annotated[
    str | None, typer.Option(help="The same for the target, and picks BLEU's tokenizer. Default: the models'.")
]


def _parse_test_set(values: list[str] | None) -> list[str] | dict[str, object] | None:
    """Files, or one YAML value such as `{file: pairs.csv, columns: [2, 3]}`."""
    if values and len(values) == 1 and values[0][:1] + values[0][-1:] in ("{}", "[]"):
        parsed = parse_yaml(values[0], "The value of --test-set")
        assert isinstance(parsed, list | dict)
        return parsed
    return values or None


def _describe(scores: Result) -> str:
    from raynmt.evaluation import systems  # This imports sacreBLEU.

    note = f"\n{scores['tokenizer_note']}" if "tokenizer_note" in scores else ""
    if "systems" in scores:
        return systems.describe(records.parse(systems.SystemTable, scores, "The scores")) + note
    perplexity = "" if scores["perplexity"] is None else f"  perplexity {scores['perplexity']:.3f}"
    return f"BLEU {scores['bleu']:.2f}  chrF {scores['chrf']:.2f}{perplexity}\n{scores['signature']}{note}"


def _describe_directions(scores: Result) -> list[str]:
    if not (directions := scores.get("directions")):
        return []
    if "systems" in scores:
        columns = {
            system["name"]: {name: each["systems"][index]["bleu"] for name, each in directions.items()}
            for index, system in enumerate(scores["systems"])
        }
    else:
        columns = {title: {name: each[key] for name, each in directions.items()} for key, title in METRIC_NAMES.items()}
    heading = f"These are means over the directions.{' BLEU in each:' if 'systems' in scores else ''}"
    return ["\n".join([heading, *in_a_table(columns, "the output of --json")])]


def _describe_memory(scores: Result) -> list[str]:
    if "memory" not in scores:
        return []
    from raynmt.evaluation import memory_bands

    return [memory_bands.describe(records.parse(memory_bands.MemoryScores, scores["memory"], "The scores"))]


def _describe_robustness(table: Result) -> str:
    from raynmt.evaluation import robustness  # This imports torch.

    rows = records.parse(list[robustness.RobustnessRow], table["rows"], "The scores")
    return f"{table['name']}\n{robustness.render(rows)}"


def evaluate(
    models: Annotated[
        list[str] | None,
        typer.Argument(metavar="[MODEL...]", help="Model or run folders. Several form an ensemble, unless --compare."),
    ] = None,
    source: Annotated[str | None, typer.Option(metavar="F", help="The source text. Only models need it.")] = None,
    reference: Annotated[
        list[str] | None, typer.Option(metavar="F...", help="One or more files of reference translations.")
    ] = None,
    test_set: TestSet = None,
    hypotheses: Annotated[
        list[str] | None, typer.Option(metavar="F...", help="Translations to score, in a file for each system.")
    ] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Score each model as a system of its own.")] = False,
    output: Annotated[
        list[str] | None, typer.Option(metavar="F...", help="Save the translations: one file, or one for each model.")
    ] = None,
    robustness: Annotated[
        bool, typer.Option("--robustness", help="Also score perturbed sources: capitals, URLs, typos and more.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    beam: Beam = None,
    length_penalty: Penalty = None,
    tag: Tag = None,
    raw: Annotated[bool, typer.Option("--raw", help="Skip pre- and post-processing.")] = False,
    glossary: Annotated[
        str | None, typer.Option(metavar="F", help="Source and target terms, in any form that a corpus may have.")
    ] = None,
    memory: Memory = None,
    source_lang: SourceLang = None,
    target_lang: TargetLang = None,
    tokenize: Annotated[
        str | None, typer.Option(help="sacreBLEU's tokenizer. Default: by the target language or its script.")
    ] = None,
    lowercase: Annotated[bool, typer.Option("--lowercase", help="Ignore case.")] = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Score models, or any system's translations, with sacreBLEU. Significance is tested against the first."""
    with displaying():
        scores = api.evaluate(
            models,
            source,
            reference,
            test_set=_parse_test_set(test_set),
            hypotheses=hypotheses,
            compare=compare,
            robustness=robustness,
            output=output,
            beam=beam,
            length_penalty=length_penalty,
            tag=tag,
            raw=raw,
            glossary=glossary,
            memory=memory,
            source_lang=source_lang,
            target_lang=target_lang,
            tokenize=tokenize,
            lowercase=lowercase,
            device=device,
            precision=precision,
        )
    if as_json:
        print(json.dumps(scores))
    else:
        print(
            _describe(scores),
            *_describe_directions(scores),
            *_describe_memory(scores),
            *map(_describe_robustness, scores.get("robustness", [])),
            sep="\n\n",
        )


def report(
    folders: Annotated[list[str], typer.Argument(metavar="FOLDER...", help="Run, sweep or model folders.")],
    out: Annotated[str, typer.Option(help="The HTML file to write.")],
    test_set: TestSet = None,
    source_lang: SourceLang = None,
    target_lang: TargetLang = None,
    beam: Beam = None,
    device: Device = "auto",
    memory: Memory = None,
) -> None:
    """Compare runs or models in an HTML report. It tests whether a curriculum, or any other change, helped."""
    with displaying():
        conclusion = api.report(
            folders,
            out=out,
            test_set=_parse_test_set(test_set),
            source_lang=source_lang,
            target_lang=target_lang,
            beam=beam,
            device=device,
            memory=memory,
        )
    print(conclusion)
