"""Language identification with py3langid, for files whose languages follow only from a convention."""

from collections.abc import Sequence

import py3langid

from raynmt.config.languages import parse_language

_MAX_CHARACTERS = 20_000
# The ratio of two log-likelihoods that counts as a clear difference. Related languages are closer than this.
_CLEAR_MARGIN = 1.15
_MIN_DISTINCT_CHARACTERS = 12
_LETTERS_FOR_ANY = 200  # The letters needed to tell one language from all others.
_LETTERS_FOR_TWO = 25  # The letters needed to choose between two given languages.


def _has_letters(text: str, minimum: int) -> bool:
    return sum(map(str.isalpha, text)) >= minimum and len(set(text)) >= _MIN_DISTINCT_CHARACTERS


def _scores(text: str) -> dict[str, float]:
    """Each language's log-likelihood, the best first. The class `zxx`, for text in no language, is left out."""
    scores = {language: score for language, score in py3langid.rank(text) if language != "zxx"}
    return scores | {"nb": scores["no"]}


def other_language_of_msgids(msgids: Sequence[str], code: str) -> str | None:
    """The language of a PO file's msgids, or None if it may be `code`. When in doubt, they count as English."""
    text, wanted = " ".join(msgids)[:_MAX_CHARACTERS], parse_language(code).language
    is_long = _has_letters(text, _LETTERS_FOR_ANY)
    if wanted == "en" and not is_long:
        return None
    scores = _scores(text)
    best, own = next(iter(scores)), scores.get(wanted)
    if own is None:
        return "en" if scores[best] == scores["en"] else None
    if wanted != "en" and scores["en"] >= own:
        return best if is_long else "en"
    return best if is_long and own < _CLEAR_MARGIN * scores[best] else None


def are_swapped(sources: Sequence[str], targets: Sequence[str], source_lang: str, target_lang: str) -> bool:
    """Whether the sources are clearly in the target language, and the targets clearly in the source language."""
    codes = parse_language(source_lang).language, parse_language(target_lang).language
    texts = [" ".join(side)[:_MAX_CHARACTERS] for side in (sources, targets)]
    if not all(_has_letters(text, _LETTERS_FOR_TWO) for text in texts):
        return False
    for text, (own, other) in zip(texts, (codes, codes[::-1]), strict=True):
        scores = _scores(text)
        if own not in scores or other not in scores or scores[own] >= _CLEAR_MARGIN * scores[other]:
            return False
    return True
