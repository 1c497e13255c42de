"""Gathers finished runs and sweeps into the arms that a report compares."""

from collections.abc import Sequence

from raynmt.config.schema import Config
from raynmt.corpus.prepared import PreparedCorpus
from raynmt.curriculum.difficulty import token_costs
from raynmt.errors import InputError
from raynmt.evaluation.comparison import Arm, Run, TestSet
from raynmt.storage import Location
from raynmt.sweeping.folder import SweepFolder
from raynmt.training.run_folder import CHANGEABLE, RunFolder, changed_keys

_SAME_ARM = ("train.seed", *(key for key in CHANGEABLE if key in ("parallel", "sweep") or "checkpoint" in key))


def _named_runs(folders: Sequence[Location]) -> list[tuple[str, RunFolder]]:
    """Each run with its arm's name. Runs that differ only in seed or layout are one arm."""
    found: list[tuple[str, RunFolder]] = []
    plain: dict[str, Config] = {}
    for folder in dict.fromkeys(folders):
        if (sweep := SweepFolder(folder)).exists():
            prefix = f"{folder.name}/" if len(folders) > 1 else ""
            found += [(prefix + trial.arm, sweep.run(trial)) for trial in sweep.trials()]
        elif (run := RunFolder(folder)).exists():
            config = run.config()
            name = next((name for name, other in plain.items() if not changed_keys(other, config, _SAME_ARM)), None)
            name = name or (folder.path if folder.name in plain else folder.name)
            plain.setdefault(name, config)
            found.append((name, run))
        else:
            raise InputError(f"{folder} is neither a run nor a sweep. Name a folder that was given to --out.")
    return found


def _test_set(corpora: list[PreparedCorpus], language: str | None) -> TestSet:
    name = "test" if all(corpus.manifest["test_pairs"] for corpus in corpora) else "valid"
    texts = [corpus.text(name) for corpus in corpora]
    if texts[0] is None or any(text != texts[0] for text in texts):
        raise InputError(f"These runs have different data.{name} sets, so they cannot be compared. Report them apart.")
    corpus = max(corpora, key=lambda each: each.token_values("norms") is not None)
    ids, counts, norms = corpus.vocabularies.source.encode(texts[0][0]), *map(corpus.token_values, ("counts", "norms"))
    measures = ["length", "rarity", *([] if norms is None else ["norm"])]
    difficulties = {each: ids.sums(token_costs(each, counts, norms)[ids.values]) for each in measures}
    return TestSet(name, *texts[0], language, difficulties)


def gather(folders: Sequence[Location]) -> tuple[list[Arm], TestSet, list[str]]:
    """The arms, the set that they are scored on, and the names of runs that have not finished."""
    runs = _named_runs(folders)
    unfinished = [run.folder.name for _, run in runs if not run.summary.exists()]
    runs = [(name, run) for name, run in runs if run.summary.exists()]
    if not runs:
        raise InputError("None of these runs has finished. Let one end first.")
    test_set = _test_set([run.open_corpus() for _, run in runs], runs[0][1].config().data.target_lang)
    arms: dict[str, Arm] = {}
    for name, run in runs:
        curriculum, summary = run.config().curriculum, run.summary.read_json()
        weights = f"lambda_w {curriculum.lambda_w:.2g}" if curriculum.lambda_w else "no weights"
        pace = f"lambda_m {curriculum.lambda_m:.2g}, " if curriculum.competence == "norm" else ""
        described = (
            f"{curriculum.competence} competence by {curriculum.measure}, c0 {curriculum.c0:.2g}, {pace}{weights}"
        )
        arm = arms.setdefault(name, Arm(name, None if curriculum.competence == "none" else described, []))
        arm.runs.append(Run(run.records(), run.translations(test_set.name), summary["valid_bleu"], summary["pruned"]))
    return list(arms.values()), test_set, unfinished
