"""What each of the user's rules did, with examples before and after."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from raynmt.config.schema import DataConfig, Rule
from raynmt.data.inspection.examples import for_display
from raynmt.data.preparation.rules import apply_rules

_EXAMPLES = 5


@dataclass(frozen=True)
class RuleExample:
    """A pair before and after one rule. Both are (source, target)."""

    corpus: int
    number: int
    before: tuple[str, str]
    after: tuple[str, str]


@dataclass
class RuleEffect:
    """`pairs` counts the pairs that the rule dropped or changed."""

    name: str
    rule: Rule
    pairs: int
    examples: list[RuleExample] = field(default_factory=list)


class RuleEffects:
    def __init__(self, data: DataConfig, rule_matches: dict[str, int]) -> None:
        self._data = data
        self.effects = [RuleEffect(name, rule, rule_matches.get(name, 0)) for name, rule in data.named_rules.items()]

    def _after(self, rules: int, pairs: pa.Table) -> list[tuple[str, str]]:
        """The text of the pairs after the first `rules` rules."""
        table = apply_rules(pairs, self._data.model_copy(update={"rules": self._data.rules[:rules]})).table
        return [(for_display(row["source"]), for_display(row["target"])) for row in table.to_pylist()]

    def add(self, verdicts: pa.Table) -> None:
        """Take examples that are spread over this part, for the rules that still lack some."""
        if all(len(effect.examples) >= min(effect.pairs, _EXAMPLES) for effect in self.effects):
            return
        matches = apply_rules(verdicts, self._data).matches
        for index, effect in enumerate(self.effects):
            rows = np.flatnonzero(matches[effect.name])
            wanted = min(len(rows), _EXAMPLES - len(effect.examples))
            if wanted:
                pairs = verdicts.take(rows[np.arange(wanted) * len(rows) // wanted])
                origins = pairs["corpus"].to_pylist(), pairs["number"].to_pylist()
                effect.examples += map(RuleExample, *origins, self._after(index, pairs), self._after(index + 1, pairs))
