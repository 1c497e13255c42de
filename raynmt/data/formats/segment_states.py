"""The statuses by which a file marks a translation as unreliable. Such segments need `data.keep_unconfirmed`."""

import functools
import re

FUZZY, REJECTED, MACHINE_TRANSLATED, UNCONFIRMED = STATUSES = ("fuzzy", "rejected", "machine-translated", "unconfirmed")

# The states of XLIFF 1.2 and 2.x, Trados, memoQ and Weblate, in lower case and without punctuation or spaces.
_STATES = {
    REJECTED: re.compile(r"(translation|signoff)?rejected\w*"),
    FUZZY: re.compile(r"fuzzy(match)?|tmsuggestion|assembledfromfragments"),
    MACHINE_TRANSLATED: re.compile(r"(leveraged)?n?mt(suggestion)?|machine|(machine|auto)translat(ed|ion)"),
    UNCONFIRMED: re.compile(
        r"draft|initial|needs\w+|un(confirmed|specified|finished)|not(started|translated)|pretranslated|partiallyedited"
    ),
}


@functools.lru_cache(1024)
def status_of_state(state: str | None) -> str | None:
    """Map a tool's state to one of `STATUSES`, or to None if the state is a confirmed or an unknown one.

    A vendor's prefix, such as `x-` or `tool:`, is ignored.
    """
    name = re.sub(r"^x-|^\w+:|[\W_]", "", (state or "").strip().casefold())
    return next((status for status, pattern in _STATES.items() if pattern.fullmatch(name)), None)


def parse_boolean(value: str | None) -> bool | None:
    """None for a value that is neither true nor false. Spreadsheets write these words in the user's language."""
    word = (value or "").strip().casefold()
    if word in ("true", "yes", "y", "1", "1.0", "x", "fuzzy", "wahr", "vrai", "verdadero"):
        return True
    return False if word in ("false", "no", "n", "0", "0.0", "falsch", "faux", "falso") else None
