"""The commands `status` and `track`, which read a run or a sweep that another command wrote."""

import json
from typing import Annotated

import typer

from raynmt.cli.console import displaying, duration, steps_of_total
from raynmt.commands import api
from raynmt.commands.api import Result
from raynmt.evaluation.by_direction import in_a_table
from raynmt.training.records import METRIC_NAMES

Folder = Annotated[str, typer.Argument(metavar="FOLDER", help="The --out of a run or a sweep, or its URI.")]


def _best_score(found: Result) -> str:
    return "" if found["best_score"] is None else f"{METRIC_NAMES[found['best_by']]} {found['best_score']:.2f}"


def _steps(run: Result) -> str:
    return steps_of_total(run["step"], run["total_steps"], run["total_is_estimate"])


def _run_rows(run: Result) -> dict[str, str]:
    if run["layout"] is None:
        return {"Step": "training has not begun"}
    rows = {"Step": f"{_steps(run)}, epoch {run['epochs']:.2f}, after {duration(run['seconds'])}"}
    if score := _best_score(run):
        rows["Best"] = f"validation {score}, at step {run['best_step']:,}"
    if run["state"] != "done":
        rows["Checkpoint"] = f"step {run['checkpoint_step']:,}" if run["checkpoint_step"] else "none yet"
    return rows


def _sweep_rows(sweep: Result) -> dict[str, str]:
    if sweep["total_trials"] is None:
        return {"Trials": "none has begun"}
    rows = {"Trials": f"{sweep['trials_ended']} of {sweep['total_trials']} have ended"}
    if score := _best_score(sweep):
        rows["Best"] = f"validation {score}, by {sweep['best_trial']}"
    return rows


def _trial_line(trial: Result, name_width: int) -> str:
    run, state = trial["run"], trial["outcome"]
    if state == "pending":
        state = run["state"] if run else "waiting"
    progress = [f"step {_steps(run)}", _best_score(run)] if run and run["layout"] else []
    details = "  ".join(filter(None, [*progress, (trial["error"] or "").partition("\n")[0]]))
    return f"  {trial['name']:<{name_width}}  {state:<8}  {details}".rstrip()


def status(folder: Folder, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """Show how far a run or a sweep has come. It changes nothing."""
    found = api.status(folder)
    if as_json:
        print(json.dumps(found))
        return
    rows = {found["kind"].capitalize(): found["state"]}
    rows |= _run_rows(found) if found["kind"] == "run" else _sweep_rows(found)
    if found["seconds_left"]:
        rows["Time left"] = duration(found["seconds_left"]) + (", once resumed" if found["state"] == "stopped" else "")
    if found["layout"]:
        rows["Layout"] = f"{found['layout']} (replicas x stages x softmax shards)"
    if error := found["last_error"]:
        rows["Last error"] = f"{error['time']}  {error['message']}"
    for name, text in rows.items():
        print(f"{name + ':':<12}{text}")
    if directions := found.get("directions"):
        columns = {METRIC_NAMES[key]: {name: each[key] for name, each in directions.items()} for key in METRIC_NAMES}
        columns["share, %"] = {name: 100 * share for name, share in found["shares"].items()}
        print("", *in_a_table(columns, "the output of --json"), sep="\n")
    trials = found.get("trials", [])
    for trial in trials:
        print(_trial_line(trial, max(len(each["name"]) for each in trials)))


def track(folder: Folder) -> None:
    """Send a run or a sweep to MLflow. Its folder is enough, so the cluster may be gone."""
    with displaying():
        logged = api.track(folder)
    print(f"MLflow: run {logged['mlflow_run_id']} in {logged['mlflow_tracking_uri']}")
