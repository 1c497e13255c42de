"""Telling the language from the text, where a file does not state it and only a convention is left to go by."""

from collections.abc import Sequence

from raynmt.config.languages import parse_language

_MOST_CHARACTERS = 20_000
_CLEAR_MARGIN = 1.15  # Related languages, and English labels, score closer to the best language than this.
_FEWEST_DISTINCT = 12  # Characters.
_LETTERS_FOR_ANY, _LETTERS_FOR_TWO = 200, 25  # To tell one language from all others, and from one other.


def _has_letters(text: str, fewest: int) -> bool:
    return sum(map(str.isalpha, text)) >= fewest and len(set(text)) >= _FEWEST_DISTINCT


def _scores(text: str) -> dict[str, float]:
    """Log-likelihoods, the best first. `zxx` is text in no language, such as codes."""
    import py3langid

    scores = {language: score for language, score in py3langid.rank(text) if language != "zxx"}
    return scores | {"nb": scores["no"]}


def other_language_of_msgids(msgids: Sequence[str], code: str) -> str | None:
    """The language that a catalogue's msgids are in, or None if that may be `code`. In doubt they are English."""
    text, wanted = " ".join(msgids)[:_MOST_CHARACTERS], parse_language(code).language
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
    """Whether the sources are clearly in the target's language, and the targets in the source's."""
    codes = parse_language(source_lang).language, parse_language(target_lang).language
    texts = [" ".join(side)[:_MOST_CHARACTERS] for side in (sources, targets)]
    if not all(_has_letters(text, _LETTERS_FOR_TWO) for text in texts):
        return False
    for text, (own, other) in zip(texts, (codes, codes[::-1]), strict=True):
        scores = _scores(text)
        if own not in scores or other not in scores or scores[own] >= _CLEAR_MARGIN * scores[other]:
            return False
    return True
