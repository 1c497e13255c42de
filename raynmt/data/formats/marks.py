"""The marks by which a file says that a translation is not to be trusted. `data.keep_unconfirmed` overrules them."""

import functools
import re

FUZZY, REJECTED, MACHINE_MADE, UNCONFIRMED = MARKS = ("fuzzy", "rejected", "machine-made", "unconfirmed")

# The states of XLIFF 1.2 and 2.x, Trados, memoQ and Weblate, in lower case and without signs or spaces.
_STATES = {
    REJECTED: re.compile(r"(translation|signoff)?rejected\w*"),
    FUZZY: re.compile(r"fuzzy(match)?|tmsuggestion|assembledfromfragments"),
    MACHINE_MADE: re.compile(r"(leveraged)?n?mt(suggestion)?|machine|(machine|auto)translat(ed|ion)"),
    UNCONFIRMED: re.compile(
        r"draft|initial|needs\w+|un(confirmed|specified|finished)|not(started|translated)|pretranslated|partiallyedited"
    ),
}


@functools.lru_cache(1024)
def mark_of_state(state: str | None) -> str | None:
    """None for a state that speaks for the translation, or that is unknown. A tool's `x-` or `tool:` is ignored."""
    name = re.sub(r"^x-|^\w+:|[\W_]", "", (state or "").strip().casefold())
    return next((mark for mark, pattern in _STATES.items() if pattern.fullmatch(name)), None)


def as_flag(value: str | None) -> bool | None:
    """None for what is neither yes nor no. Spreadsheets write these words in their own language."""
    word = (value or "").strip().casefold()
    if word in ("true", "yes", "y", "1", "1.0", "x", "fuzzy", "wahr", "vrai", "verdadero"):
        return True
    return False if word in ("false", "no", "n", "0", "0.0", "falsch", "faux", "falso") else None
