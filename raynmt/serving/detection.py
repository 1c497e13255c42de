"""Detecting the language of a text whose request names none."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from raynmt.config.languages import base_language

_CHARACTERS_READ = 1000
_CERTAIN = 0.9  # A probability. A few words rarely reach it.
_TAG = re.compile(r"<[^<>]*>")
_LABELS = {"nb": "no"}  # py3langid's own, where they differ.


@dataclass(frozen=True)
class Detection:
    """`language` is the likeliest of the candidates, and `confidence` its percentage among them.

    `other` is a language outside the candidates that the text is clearly in, if there is one.
    """

    language: str
    confidence: float
    other: str | None = None


@functools.cache
def _identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _label(code: str) -> str:
    return _LABELS.get(base_language(code), base_language(code))


def detect(text: str, candidates: Sequence[str], is_markup: bool = False) -> Detection:
    prose = _TAG.sub(" ", text) if is_markup else text
    probabilities: dict[str, float] = dict(_identifier().rank(prose[:_CHARACTERS_READ]))
    own = {label: probabilities.get(label, 0.0) for label in map(_label, candidates)}
    best, likeliest = max(candidates, key=lambda code: own[_label(code)]), next(iter(probabilities))
    is_other = probabilities[likeliest] >= _CERTAIN and likeliest not in (*own, "zxx")  # zxx is text in no language.
    if is_other and (unknown := [code for code in candidates if _label(code) not in probabilities]):
        return Detection(unknown[0], 0.0)  # py3langid takes a language that it lacks for a related one.
    if is_other:
        return Detection(best, 0.0, likeliest)
    return Detection(best, round(100 * own[_label(best)] / (sum(own.values()) or 1), 1))
