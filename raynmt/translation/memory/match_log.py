"""Telling the user how close each line's best match was: a summary in the log, and a file with a record for each."""

import contextlib
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from raynmt.errors import InputError
from raynmt.storage import records
from raynmt.storage.location import Location, PathLike
from raynmt.translation.memory.match import BANDS, Match, band_of

log = logging.getLogger(__name__)

_NO_MATCH = Match(0, "", "")


def check_matches_file(file: PathLike | None, has_memory: bool, other_outputs: Iterable[PathLike | None]) -> None:
    if file is None:
        return
    if not has_memory:
        raise InputError("--matches lists the matches in a memory. Name one with --memory.")
    if file == "-" or Location.of(file) in [Location.of(other) for other in other_outputs if other]:
        raise InputError("--matches needs a file of its own. Name one, such as matches.jsonl.")


@contextlib.contextmanager
def reporting_matches(has_memory: bool, file: PathLike | None) -> Iterator[Callable[[int, Match | None], None]]:
    """Yield a function that takes a line's number and its match, and writes them to `file` as a line of JSON."""
    counts: Counter[str] = Counter()
    with contextlib.ExitStack() as stack:
        stream = None
        if file is not None:
            draft = stack.enter_context(Location.of(file).writing())
            stream = stack.enter_context(draft.open("w", encoding="utf-8", newline="\n"))

        def report(line: int, match: Match | None) -> None:
            match = match or _NO_MATCH
            counts.update({band_of(match): 1, "stored": match.is_stored, "adapted": match.is_adapted})
            if stream is not None:
                stream.write(json.dumps({"line": line, **records.to_json(match)}, ensure_ascii=False) + "\n")

        yield report
    if has_memory:
        bands = ", ".join(f"{counts[band]:,} at {band}%" for band in BANDS)
        stored, adapted = f"{counts['stored']:,}", f"{counts['adapted']:,}"
        log.info("From the memory: %s as stored, and %s adapted. Best matches: %s.", stored, adapted, bands)
