"""The experiments of Sutskever et al. 2014 with `tiny-lstm` on Multi30k En-Fr. It resumes if interrupted."""

import itertools
import json
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import sacrebleu

import raynmt
from benchmarks.common import PLAIN_TINY, RAYNMT, arguments, flags, multi30k, saved

SEEDS = {"reversed": (1, 2, 3, 4, 5), "forward": (1, 2, 3)}
LENGTHS = ((1, 9), (10, 12), (13, 15), (16, 99))
NBEST = 20
ROLES = [("a man", "a dog"), ("a woman", "a child"), ("a boy", "a girl"), ("a horse", "a man")]
VERBS = [("is following", "followed"), ("is watching", "watched"), ("is pulling", "pulled"), ("is holding", "held")]


def clauses(agent: str, patient: str, verb: tuple[str, str]) -> list[str]:
    """A sentence, its passive, the sentence with its roles swapped, and that one's passive."""
    pairs = ((agent, patient), (patient, agent))
    return [s.capitalize() for a, p in pairs for s in (f"{a} {verb[0]} {p}.", f"{p} is {verb[1]} by {a}.")]


class Experiments:
    def __init__(self, data: Path, out: Path, steps: int) -> None:
        self.out, self.steps, self.keys = out, steps, multi30k(data)
        self.source, self.reference = map(Path, self.keys["data.test"])
        self.sources, self.references = (file.read_text().splitlines() for file in (self.source, self.reference))

    def runs(self, direction: str) -> list[Path]:
        return [self.out / f"{direction}-{seed}" for seed in SEEDS[direction]]

    def train(self, jobs: int) -> None:
        plain = {"curriculum.competence": "none"}
        raynmt.prepare("tiny-lstm", self.keys | plain | {"quality.scorer": "none"}, out=self.out / "corpus")
        shared = plain | {"data.prepared": self.out / "corpus", "parallel.cpus_per_actor": 1, "train.max_minutes": None}
        shared |= {"train.validate_every": None, "train.checkpoint_every": 500, "decode.length_penalty": 0}
        plans = {"transformer": ("tiny", PLAIN_TINY | {"train.max_steps": 250})}
        for seed, direction in itertools.product(SEEDS["reversed"], SEEDS):
            if seed in SEEDS[direction]:
                keys = {"train.seed": seed, "model.reverse_source": direction == "reversed"}
                plans[f"{direction}-{seed}"] = "tiny-lstm", keys | {"train.max_steps": self.steps}

        def one(name: str) -> None:
            if not (self.out / name / "summary.json").exists():
                recipe, keys = plans[name]
                subprocess.run([*RAYNMT, "train", recipe, *flags(shared | keys), "--out", self.out / name], check=True)

        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(one, sorted(plans, key=lambda name: name == "transformer")))

    def translations(self, name: str, models: list[Path], beam: int) -> list[str]:
        file = self.out / "results" / f"{name}-beam-{beam}.json"
        return saved(file, lambda: raynmt.translate(models, self.sources, beam=beam))

    def bleu(self, translations: list[str], lengths: tuple[int, int] = (0, 999)) -> float:
        rows = [row for row, source in enumerate(self.sources) if lengths[0] <= len(source.split()) <= lengths[1]]
        score = sacrebleu.corpus_bleu([translations[row] for row in rows], [[self.references[row] for row in rows]])
        return round(score.score, 2)

    def directions(self) -> dict[str, object]:
        found = {}
        for direction in SEEDS:
            runs = self.runs(direction)[:3]
            outputs = [self.translations(run.name, [run], 12) for run in runs]
            perplexities = [json.loads((run / "summary.json").read_text())["test_perplexity"] for run in runs]
            found[direction] = {
                "bleu": [self.bleu(each) for each in outputs],
                "perplexity": [round(each, 2) for each in perplexities],
                "bleu_by_length": [round(statistics.mean(self.bleu(o, span) for o in outputs), 2) for span in LENGTHS],
            }
        return found

    def beams(self) -> dict[str, object]:
        five, found = self.runs("reversed"), {}
        for name, models in {five[0].name: five[:1], "ensemble": five}.items():
            found[name] = {beam: self.bleu(self.translations(name, models, beam)) for beam in (1, 2, 12)}
        found["ensemble_by_length"] = [self.bleu(self.translations("ensemble", five, 12), span) for span in LENGTHS]
        return found

    def rescoring(self) -> dict[str, object]:
        """A briefly trained Transformer takes the place of the paper's phrase-based system."""
        lists, five = self.out / "transformer.nbest", self.runs("reversed")
        if not lists.exists():
            files = ["--input", self.source, "--output", lists, "--nbest", str(NBEST)]
            subprocess.run([*RAYNMT, "translate", self.out / "transformer", *files], check=True)
        own = [line.split(" ||| ") for line in lists.read_text().splitlines()[::NBEST]]
        found = {"baseline": self.bleu([fields[1] for fields in own])}
        for name, models in {"one": five[:1], "five": five}.items():
            file = self.out / "results" / f"rescored-by-{name}.json"
            found[name] = self.bleu(saved(file, lambda m=models: list(raynmt.rescore(m, self.source, lists))))
        return found

    def word_order(self) -> dict[str, object]:
        """Is a sentence's vector nearer to its passive, which means the same, than to its roles swapped?"""
        shown = [s for verb in VERBS[:2] for s in clauses(*ROLES[0], verb)]
        raynmt.embed(self.runs("reversed")[0], shown, plot=self.out / "word-order.png")
        sentences = [s for roles, verb in itertools.product(ROLES, VERBS) for s in clauses(*roles, verb)]
        vectors = np.concatenate([raynmt.embed(run, sentences) for run in self.runs("reversed")])
        vectors = vectors.reshape(-1, 4, vectors.shape[1])
        distances = np.linalg.norm(vectors[:, 1:] - vectors[:, :1], axis=2)
        means = dict(zip(("passive", "swapped", "swapped_passive"), distances.mean(0).tolist(), strict=True))
        return means | {"nearer_to_passive": int((distances[:, 0] < distances[:, 1]).sum()), "cases": len(distances)}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time, of one thread each")
    options = parser.parse_args()
    experiments = Experiments(options.data, options.out, options.steps)
    experiments.train(options.jobs)
    for part in (experiments.directions, experiments.beams, experiments.word_order, experiments.rescoring):
        print(part.__name__, json.dumps(saved(options.out / "results" / f"{part.__name__}.json", part)), flush=True)


if __name__ == "__main__":
    main()
