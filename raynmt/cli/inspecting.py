"""The command that shows what a run would make of a corpus."""

from typing import Annotated

import typer

from raynmt.cli.console import displaying
from raynmt.cli.training import Config, Overrides
from raynmt.commands.api import inspecting as api


def inspect(
    config: Config,
    out: Annotated[str, typer.Option(help="The folder for report.html and pairs.tsv.")],
    overrides: Overrides = None,
) -> None:
    """Show which pairs a run would leave out, and why.

    \b
    Example:
      raynmt inspect tiny 'data.train=[train.en,train.fr]' --out inspection
    """
    from raynmt.config.loading import parse_overrides

    with displaying():
        summary = api.inspect(config, parse_overrides(overrides or []), out=out)
    print(summary["headline"])
    width = max(map(len, summary["verdicts"]))
    for verdict, count in summary["verdicts"].items():
        print(f"  {verdict:<{width}} {count:>11,}")
    for finding in summary["findings"]:
        print(finding.replace("`", ""))
    print(f"Open {summary['report']}")
    print("Every pair is in", " and ".join(corpus["pairs"] for corpus in summary["corpora"]))
