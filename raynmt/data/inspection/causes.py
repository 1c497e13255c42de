"""What each verdict means, and what a user can do about it."""

from dataclasses import dataclass

from raynmt.config.schema import Config
from raynmt.data.preparation.cleaning import KEPT
from raynmt.data.quality.records import LOW_SCORE, SHIFTED, WRONG_LANGUAGE
from raynmt.data.verdicts import DUPLICATE, HELD_OUT

USED = (KEPT, HELD_OUT)
"""The verdicts on pairs that a run makes use of."""


@dataclass(frozen=True)
class Cause:
    """`cure` is advised if many pairs have this verdict. In it, keys and commands stand between backticks."""

    verdict: str
    meaning: str
    cure: str | None = None


def causes(config: Config) -> list[Cause]:
    """Every verdict that this config can give. After the used pairs, they are in the order of the checks."""
    data = config.data
    is_auto = config.quality.keep == "auto"
    rules = [
        Cause(name, "One of your `data.rules` drops it.", "Check that the rule is no wider than you meant.")
        for name, rule in data.named_rules.items()
        if rule.drop
    ]
    return [
        Cause(KEPT, "It is trained on."),
        Cause(HELD_OUT, "It became part of the validation set, since `data.valid` names none."),
        *rules,
        Cause("empty", "A side is blank.", "Check that the right columns or languages were read."),
        Cause(
            "untranslated",
            "Both sides are the same, and have four words or more.",
            "Such pairs often come from an export of unfinished translations.",
        ),
        Cause(
            "length_ratio",
            f"The sides' lengths are over {data.max_ratio or 0:g} times further apart than is usual in this corpus.",
            "They are often misaligned. If they are sound, raise `data.max_ratio`.",
        ),
        Cause("source_in_test", "Its source is in the test set, whose score it would flatter."),
        Cause("source_in_valid", "Its source is in a validation set, whose score it would flatter."),
        Cause(
            DUPLICATE,
            "The corpus has the same pair elsewhere, and only one copy counts.",
            "That does no harm. To train on every copy, set `data.deduplicate=false`.",
        ),
        Cause(
            "too_long",
            f"A side has over {data.max_length:,} tokens.",
            "Split them into sentences, or raise `data.max_length`.",
        ),
        Cause(WRONG_LANGUAGE, "A side seems to be in another language than the rest of that side."),
        Cause(SHIFTED, "It is in a block of pairs whose translations stand some lines too early or too late."),
        Cause(
            LOW_SCORE,
            "There is evidence that it is misaligned, translated only in part, or in disorder."
            if is_auto
            else f"Its score is not among the best {config.quality.keep:.0%}, which `quality.keep` asks for.",
        ),
    ]
