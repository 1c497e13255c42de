"""Stand-ins for a model. They know the tokens of `raynmt.documents.segments`, as the real pipeline does."""

import re

from raynmt.documents.document import Languages
from raynmt.documents.segments import Result
from raynmt.translation.text.checks.checker import TranslationWarning

EN_FR = Languages("en", "fr")
PROTECTED = re.compile(r'(</?g\d+>|<x\d+/>|<hr id="\d+"/>|\{[^{}]*\}|%(?:\(\w+\)|\d\$)?[a-z])')
NUMBERS = TranslationWarning("numbers", "the translation lacks 5 & <6> -->")


def copying(lines):
    return [Result(line) for line in lines]


def shouting(lines):
    """Capitals show which text was translated."""
    parts = (PROTECTED.split(line) for line in lines)
    return [Result("".join(part if i % 2 else part.upper() for i, part in enumerate(line))) for line in parts]


def saying(answers, **details):
    """Gives the answer for each line, or the one answer for all."""
    return lambda lines: [Result(answers if isinstance(answers, str) else answers[each], **details) for each in lines]
