"""Finding the cues of an SRT or a WebVTT file, with their offsets."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from raynmt.errors import InputError

_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n|\Z)")
_TIME = r"-?(?:(\d{1,6}):)?(\d{1,2}):(\d{1,2})(?:[.,:](\d{1,4}))?"
_TIMING = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(?:\s.*)?")
_OTHER_BLOCK = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)(?:\s|$)")
_VOICE = re.compile(r"<v[\s.][^<>]*>")


@dataclass(frozen=True, eq=False)
class Cue:
    """It is shown from `begins` to `ends`, in seconds. `lines` has the range of each line of its text."""

    start: int
    starts_block: bool
    """Whether a blank line comes before it, as it should."""
    begins: float
    ends: float
    lines: list[tuple[int, int]]
    voice: str


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction or 0}")


def _blocks(text: str, is_vtt: bool) -> Iterator[list[re.Match[str]]]:
    """The runs of lines between blank ones. In WebVTT, a line of spaces does not end a cue."""
    block: list[re.Match[str]] = []
    for line in _LINE.finditer(text):
        if line[1].strip(" \t\x1a"):
            block.append(line)
        elif block and not (is_vtt and line[1] and "-->" in block[-1][1]):
            yield block
            block = []


def read_cues(text: str, is_vtt: bool, error: Callable[[int, str], InputError]) -> Iterator[Cue]:
    """`error` makes the error for an offset. Like players, this accepts cues with no blank line between them."""
    if is_vtt and not re.match(r"WEBVTT(?:\s|$)", text):
        raise error(0, "a WebVTT file must start with WEBVTT. Add that line, or name the file .srt if it is SRT.")
    example = "00:01:02.500 --> 00:01:04.000" if is_vtt else "00:01:02,500 --> 00:01:04,000"
    for block in _blocks(text, is_vtt):
        timings = {index: found for index, line in enumerate(block) if (found := _TIMING.fullmatch(line[1]))}
        is_other = is_vtt and bool(_OTHER_BLOCK.match(block[0][1]))
        wrong = [line for index, line in enumerate(block) if re.match(r"\s*\d+:.*->", line[1]) and index not in timings]
        if not is_other and (wrong or min(timings, default=2) > 1):
            line = [*wrong, block[len(block) > 1 and block[0][1].strip().isdigit()]][0]
            raise error(line.start(), f"expected a cue's times, as in {example}. Fix it there.")
        starts = [index - (index > 0 and block[index - 1][1].strip().isdigit()) for index in timings]
        starts[:1] = starts[:1] if is_other else [0]
        for (index, timing), start, end in zip(timings.items(), starts, [*starts[1:], len(block)], strict=False):
            lines = block[index + 1 : end]
            voice = _VOICE.search("".join(line[1] for line in lines))
            begins, ends = _seconds(*timing.groups()[:4]), _seconds(*timing.groups()[4:])
            ranges = [line.span(1) for line in lines]
            yield Cue(block[start].start(), start == 0, begins, ends, ranges, voice[0] if voice else "")
