"""What LoRA adapts (Hu et al. 2021), and how its factors are named and laid out. This needs no torch."""

import typing
from dataclasses import dataclass
from typing import Literal

Target = Literal["query", "key", "value", "out", "gate", "up", "down"]
"""A kind of projection. The first four are those of self-attention and of cross-attention alike."""

TARGETS: tuple[Target, ...] = typing.get_args(Target)


@dataclass(frozen=True)
class AdaptedPart:
    """One projection, which has the `rows` of a matrix. Its factors have `rows_of_a` and `rows_of_b` of the layer's."""

    target: Target
    rows: slice
    rows_of_a: slice
    rows_of_b: slice


@dataclass(frozen=True)
class LoraSpec:
    """Each of the `targets` computes `W x + alpha / rank * B A dropout(x)`. Only A and B are trained."""

    rank: int
    alpha: float
    dropout: float = 0.0
    targets: tuple[Target, ...] = TARGETS

    @property
    def scale(self) -> float:
        return self.alpha / self.rank

    def check(self) -> None:
        if self.rank < 1 or not self.alpha > 0 or not 0 <= self.dropout < 1 or not self.targets:
            raise ValueError("LoRA needs a rank and an alpha above 0, a dropout below 1, and a target")

    def parts(self, layer: str, outputs: int, query_width: int) -> list[AdaptedPart]:
        """The adapted projections of the linear layer with this name. A fused one has several, as in PEFT."""
        match layer.rpartition(".")[2]:
            case "query_key_value":
                widths = {"query": query_width} | dict.fromkeys(("key", "value"), (outputs - query_width) // 2)
            case "key_value":
                widths = dict.fromkeys(("key", "value"), outputs // 2)
            case name:
                widths = {name: outputs}
        parts: list[AdaptedPart] = []
        first_row = first_of_b = 0
        for target in TARGETS:
            width = widths.get(target, 0)
            if width and target in self.targets:
                rows_of_a = slice(len(parts) * self.rank, (len(parts) + 1) * self.rank)
                rows, rows_of_b = slice(first_row, first_row + width), slice(first_of_b, first_of_b + width)
                parts.append(AdaptedPart(target, rows, rows_of_a, rows_of_b))
                first_of_b += width
            first_row += width
        return parts


def factor_names(layer: str) -> tuple[str, str]:
    """The parameters A and B of the linear layer with this name."""
    return f"{layer}.lora.a", f"{layer}.lora.b"


def is_factor(parameter: str) -> bool:
    return ".lora." in parameter
