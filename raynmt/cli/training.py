"""The commands `check`, `inspect`, `prepare`, `train` and `sweep`."""

from collections import Counter
from typing import Annotated

import typer

from raynmt.cli.console import displaying
from raynmt.cli.dry_run import describe
from raynmt.cli.options import Device
from raynmt.commands import api
from raynmt.errors import InputError, shell_command, shell_override
from raynmt.evaluation.by_direction import in_a_table
from raynmt.storage.location import Location

ConfigSource = Annotated[str, typer.Argument(metavar="CONFIG", help="A recipe's name, or a YAML file.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Overrides of dotted keys.")]

_SHOWN_FINDINGS, _SHOWN_FILES = 12, 4


def _parsed(overrides: list[str] | None) -> dict[str, object]:
    from raynmt.config.loading import parse_overrides  # This imports pydantic.

    return parse_overrides(overrides or [])


def check(
    device: Device = "auto",
    run_folder: Annotated[
        str | None, typer.Option(help="A folder or URI that every node must reach, as a run's --out.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Check the devices, the collectives and MLflow. On a cluster, it checks every node."""
    from raynmt.cluster import checking  # This imports Ray.

    with displaying():
        report = checking.check(device, None if run_folder is None else Location.of(run_folder))
    print(report.describe(as_json))
    raise typer.Exit(report.exit_code)


def inspect(
    config: ConfigSource,
    out: Annotated[str, typer.Option(help="The folder for report.html and pairs.tsv.")],
    overrides: Overrides = None,
) -> None:
    """Show which pairs would be filtered out, and why.

    \b
    Example:
      raynmt inspect tiny 'data.train=[train.en,train.fr]' --out inspection
    """
    with displaying():
        summary = api.inspect(config, _parsed(overrides), out=out)
    print(summary["headline"])
    width = max(map(len, summary["verdicts"]))
    for verdict, count in summary["verdicts"].items():
        print(f"  {verdict:<{width}} {count:>11,}")
    for finding in summary["findings"][:_SHOWN_FINDINGS]:
        print(finding.replace("`", ""))
    if (more := len(summary["findings"]) - _SHOWN_FINDINGS) > 0:
        print(f"The report has {more:,} more.")
    print(f"Open {summary['report']}")
    files = [corpus["pairs"] for corpus in summary["corpora"]]
    if len(files) > _SHOWN_FILES:
        files = [files[0], f"{len(files) - 1:,} more such files"]
    print("Every pair is in", " and ".join(files))


def prepare(
    config: ConfigSource, out: Annotated[str, typer.Option(help="The folder to write.")], overrides: Overrides = None
) -> None:
    """Clean, score, encode and rank a corpus. `train` does this itself."""
    from raynmt.data.preparation.preview import describe_first_pairs, for_terminal

    with displaying():
        manifest = api.prepare(config, _parsed(overrides), out=out)
    keys = "source_lang", "target_lang"
    if manifest["bitexts"]:
        languages = [manifest["bitexts"][manifest["text_parts"][0]["corpus"]][key] for key in keys]
    else:
        languages = [manifest["settings"][f"data.{key}"] for key in keys]
    print(describe_first_pairs(manifest["first_pairs"], *languages))
    print(f"Read {manifest['pairs_read']:,} pairs and kept {manifest['pairs_kept']:,}.")
    for reason, count in manifest["dropped"].items():
        print(f"  dropped as {reason}: {count:,}")
    for name, count in manifest["rule_matches"].items():
        if count and name not in manifest["dropped"]:
            print(f"  rewritten by {name}: {count:,}")
    print("Training pairs: {train_pairs:,}; validation: {valid_pairs:,}; test: {test_pairs:,}.".format(**manifest))
    for cause, count in manifest["judged_bad"].items():
        print(f"  of the training pairs, judged bad as {cause}: {count:,}")
    found = manifest["difficulty"]
    print(f"Difficulty by {found['measure']}:")
    correlations = {
        "norm_vs_frequency": "a word's norm with its frequency",
        "difficulty_vs_length": "difficulty with length",
    }
    for key, meaning in correlations.items():
        if found.get(key) is not None:
            print(f"  Spearman's correlation of {meaning}: {found[key]:+.2f}")
    for end in ("easiest", "hardest"):
        for sentence in found[end]:
            print(f"  {end}: {for_terminal(sentence)}")


def train(
    config: ConfigSource,
    overrides: Overrides = None,
    out: Annotated[str | None, typer.Option(help="The run folder. The same command again resumes.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only estimate the memory and the time.")] = False,
    gpus: Annotated[int | None, typer.Option(help="With --dry-run: plan for this many GPUs elsewhere.")] = None,
    gpu_memory: Annotated[float | None, typer.Option(help="With --dry-run: the GiB of each of those GPUs.")] = None,
    gpus_per_node: Annotated[int | None, typer.Option(help="With --gpus: how many a node has, if not 8.")] = None,
) -> None:
    """Train a model.

    \b
    Recipes:
      demo            A generated corpus, offline, to see that everything works
      auto            Chooses its settings for your corpus, devices and time
      tiny            A small Transformer for a laptop's CPU, ten minutes long
      tiny-lstm       The same with the LSTM of Sutskever et al. 2014
      finetune        Fine-tunes the model in train.init_from on your corpus
      base            Transformer-base, for one GPU and up
      sutskever2014   That paper's settings, on WMT'14 En-Fr
      liu2020-en-de   The settings of Liu et al. 2020, on WMT'14 En-De
      liu2020-zh-en   The same on WMT'17 Zh-En

    \b
    Example:
      raynmt train auto 'data.train=[train.en,train.fr]' \\
          data.source_lang=en data.target_lang=fr --out runs/first
    """
    if dry_run:
        with displaying():
            plan = api.dry_run(
                config, _parsed(overrides), gpus=gpus, gpu_memory=gpu_memory, gpus_per_node=gpus_per_node
            )
        print(*describe(plan), sep="\n")
        return
    if gpus is not None or gpu_memory is not None:
        raise InputError("--gpus and --gpu-memory go with --dry-run. A run takes its layout from the parallel keys.")
    if gpus_per_node is not None:
        raise InputError("--gpus-per-node goes with --dry-run and --gpus.")
    if out is None:
        raise InputError("Name the run folder, as in --out runs/first.")
    with displaying():
        summary = api.train(config, _parsed(overrides), out=out)
    print(f"Trained {summary['steps']:,} steps in {summary['seconds'] / 60:.1f} minutes.")
    initial = summary["initial"]
    before = f" (before training: {initial['valid_bleu']:.2f})" if initial else ""
    print(f"Validation BLEU: {summary['valid_bleu']:.2f}, at step {summary['best_step']:,}{before}")
    for name, scores in summary["valid_sets"].items():
        before = f" (before training: {initial['valid_sets'][name]['bleu']:.2f})" if initial else ""
        print(f"  on {name}: {scores['bleu']:.2f}{before}")
    if summary["test_bleu"] is not None:
        print(f"Test BLEU: {summary['test_bleu']:.2f}")
    if directions := summary["directions"]:
        titles = {"bleu": "validation BLEU", "chrf": "chrF", "test_bleu": "test BLEU", "test_chrf": "test chrF"}
        columns = {title: {name: each[key] for name, each in directions.items()} for key, title in titles.items()}
        print("These are means over the directions:", *in_a_table(columns, "summary.json"), sep="\n")
    print(f"Model: {out}")
    if summary["mlflow_run_id"]:
        print(f"MLflow: run {summary['mlflow_run_id']} in {summary['mlflow_tracking_uri']}")


def sweep(
    config: ConfigSource,
    out: Annotated[str, typer.Option(help="The sweep folder. The same command again resumes.")],
    overrides: Overrides = None,
) -> None:
    """Run a hyperparameter search or an ablation. By default it searches the curriculum."""
    with displaying():
        summary = api.sweep(config, _parsed(overrides), out=out)
    counts = Counter(summary["trials"].values())
    print("Trials:", ", ".join(f"{count} {status}" for status, count in counts.items()))
    if summary["best_trial"]:
        print(f"Best: {summary['best_trial']}, with validation BLEU {summary['best_valid_bleu']:.2f}")
        for key, value in summary["best_overrides"].items():
            print(f"  {shell_override(key, value)}")
    files = "trials.csv and best.yaml" if summary["best_trial"] else "trials.csv"
    print(f"See {files} in {out}, or run: {shell_command('report', out, '--out', 'report.html')}")
