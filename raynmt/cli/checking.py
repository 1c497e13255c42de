"""The command that checks a machine or a cluster."""

from typing import Annotated

import typer

from raynmt.cli.console import displaying
from raynmt.cli.options import Device


def check(
    device: Device = "auto",
    run_folder: Annotated[
        str | None, typer.Option(help="A folder or URI that every node must reach, as a run's --out.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Check the devices, the collectives and MLflow, on this machine or on every node of a cluster."""
    from raynmt.cluster import checking
    from raynmt.storage.location import Location

    with displaying():
        report = checking.check(device, None if run_folder is None else Location.of(run_folder))
    print(report.describe(as_json))
    raise typer.Exit(report.exit_code)
