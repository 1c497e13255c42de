"""The options of `evaluate`, and the checks of how they combine."""

import dataclasses
from dataclasses import dataclass

from raynmt.errors import InputError
from raynmt.evaluation.references import NamedSet, SetLanguages
from raynmt.storage.location import PathLike
from raynmt.translation.memory.memory import MemoryLike
from raynmt.translation.text.glossary import GlossaryLike


@dataclass(frozen=True)
class Decoding:
    """How the models translate. An option that is None takes each model's own default."""

    beam: int | None = None
    length_penalty: float | None = None
    tag: str | None = None
    raw: bool = False
    glossary: GlossaryLike | None = None
    device: str = "auto"
    precision: str = "auto"
    memory: MemoryLike | None = None

    @property
    def given(self) -> list[str]:
        """The options that are not at their defaults, as the command spells them."""
        changed = [field.name for field in dataclasses.fields(self) if getattr(self, field.name) != field.default]
        return [f"--{name.replace('_', '-')}" for name in changed]


@dataclass(frozen=True)
class EvaluationRequest:
    """The arguments of `raynmt.evaluate`."""

    models: list[PathLike]
    hypotheses: list[PathLike]
    source: PathLike | None
    references: list[PathLike]
    test_set: NamedSet | None
    compare: bool
    robustness: bool
    outputs: list[PathLike]
    decoding: Decoding
    languages: SetLanguages
    tokenize: str | None
    lowercase: bool

    @property
    def ensembles(self) -> list[list[PathLike]]:
        """The models of each system: all of them as one ensemble, or with `compare` each on its own."""
        return [[model] for model in self.models] if self.compare or not self.models else [self.models]

    def check(self) -> None:
        """Refuse options that can have no effect."""
        if not self.models and not self.hypotheses:
            raise InputError("There is nothing to score. Name at least one model, or give --hypotheses.")
        for_models = [each for each in self.decoding.given if each != "--memory"]  # That sorts any lines into bands.
        for_models += ["--output"] * bool(self.outputs) + ["--robustness"] * self.robustness
        if for_models and not self.models:
            raise InputError(f"{for_models[0]} has no effect on --hypotheses. Leave it out, or name a model.")
        if self.robustness and (self.decoding.raw or self.decoding.glossary is not None):
            raise InputError("--robustness translates both with and without --raw. Leave out --raw and --glossary.")
        if self.robustness and self.decoding.memory is not None:
            raise InputError("--robustness translates both with and without --raw. Leave out --memory.")
        if self.outputs and len(self.outputs) != len(self.ensembles):
            cure = "Give a file for each model." if self.compare else "Give one file, or compare models with --compare."
            raise InputError(f"--output names {len(self.outputs)} files, and needs {len(self.ensembles)}. {cure}")
