"""The user's own rules, `data.rules`, which drop or rewrite pairs by pattern. RE2 matches in linear time."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raynmt.config.schema import DataConfig, Rule
from raynmt.errors import InputError
from raynmt.storage.text import normalize


@dataclass(frozen=True)
class RuleResults:
    """`table` still has all its rows, with `source` and `target` rewritten.

    For each of `DataConfig.named_rules`, `matches` has a mask [rows] of the pairs that the rule dropped or changed.
    """

    table: pa.Table
    matches: dict[str, np.ndarray]


def _rewrite(texts: pa.Array, rule: Rule, name: str, skipped: np.ndarray) -> pa.Array:
    """The result is normalised, like all text that is read."""
    is_match = pc.match_substring_regex(texts, rule.pattern).to_numpy(zero_copy_only=False) & ~skipped
    try:
        replaced = pc.replace_substring_regex(texts.filter(is_match), rule.pattern, rule.by).to_pylist()
    except UnicodeDecodeError as error:
        raise InputError(f"In data.rules, {name} cuts a character in two. Match characters, not bytes.") from error
    return pc.replace_with_mask(texts, pa.array(is_match), pa.array(map(normalize, replaced), pa.string()))


def apply_rules(table: pa.Table, data: DataConfig) -> RuleResults:
    """Each rule sees the text as the rules before it left it, and does not see a pair that they dropped."""
    matches, dropped = {}, np.zeros(len(table), bool)
    for name, rule in data.named_rules.items():
        rows = np.zeros(len(table), bool)
        for side in rule.sides:
            texts = table[side].combine_chunks()
            if rule.drop:
                rows |= pc.match_substring_regex(texts, rule.pattern).to_numpy(zero_copy_only=False) & ~dropped
            else:
                rewritten = _rewrite(texts, rule, name, dropped)
                rows |= pc.not_equal(rewritten, texts).to_numpy(zero_copy_only=False)
                table = table.set_column(table.column_names.index(side), side, rewritten)
        matches[name] = rows
        if rule.drop:
            dropped |= rows
    return RuleResults(table, matches)
