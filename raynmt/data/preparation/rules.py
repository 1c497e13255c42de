"""The user's own rules, `data.rules`, which drop or mend pairs by pattern. RE2 matches them, and never backtracks."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raynmt.config.schema import DataConfig, Rule
from raynmt.errors import InputError
from raynmt.storage.text import normalize


@dataclass(frozen=True)
class Applied:
    """`table` has all its rows still, with `source` and `target` mended.

    `touched` has, by the names of `DataConfig.named_rules`, [rows] that says which pairs a rule dropped or changed.
    """

    table: pa.Table
    touched: dict[str, np.ndarray]


def _mended(texts: pa.Array, rule: Rule, name: str, skipped: np.ndarray) -> pa.Array:
    """What a rule writes is normalised, like all text that is read."""
    matches = pc.match_substring_regex(texts, rule.pattern).to_numpy(zero_copy_only=False) & ~skipped
    try:
        replaced = pc.replace_substring_regex(texts.filter(matches), rule.pattern, rule.by).to_pylist()
    except UnicodeDecodeError as error:
        raise InputError(f"In data.rules, {name} cuts a character in two. Match characters, not bytes.") from error
    return pc.replace_with_mask(texts, pa.array(matches), pa.array(map(normalize, replaced), pa.string()))


def apply_rules(table: pa.Table, data: DataConfig) -> Applied:
    """Each rule sees the text as the rules before it left it, and does not see a pair that they dropped."""
    touched, dropped = {}, np.zeros(len(table), bool)
    for name, rule in data.named_rules.items():
        rows = np.zeros(len(table), bool)
        for side in rule.sides:
            texts = table[side].combine_chunks()
            if rule.drop:
                rows |= pc.match_substring_regex(texts, rule.pattern).to_numpy(zero_copy_only=False) & ~dropped
            else:
                mended = _mended(texts, rule, name, dropped)
                rows |= pc.not_equal(mended, texts).to_numpy(zero_copy_only=False)
                table = table.set_column(table.column_names.index(side), side, mended)
        touched[name] = rows
        if rule.drop:
            dropped |= rows
    return Applied(table, touched)
