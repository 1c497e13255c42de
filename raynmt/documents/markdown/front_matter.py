"""A page's front matter, which is data. Only the values that a reader sees are translated."""

import json
import re
from collections.abc import Callable, Iterator

import yaml

from raynmt.errors import InputError

FRONT_MATTER = re.compile(
    r"""
    ---[ \t]*\r?\n (?P<yaml> (?=(?:\s*\#[^\n]*\n)*+\s*["']?[\w-]+["']?:\s) .*? ) ^(?:---|\.\.\.)[ \t]*\r?$
    | \+\+\+[ \t]*\r?\n .*? ^\+\+\+[ \t]*\r?$
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_PROSE_KEYS = ("title", "subtitle", "description", "summary")
_STRING = "tag:yaml.org,2002:str"


def find_values(found: re.Match[str], error: Callable[[int, str], InputError]) -> Iterator[tuple[int, int, str]]:
    """The range and the text of each value to translate."""
    if (text := found["yaml"]) is None:
        return
    offset = found.start("yaml")
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as cause:
        mark, problem = getattr(cause, "problem_mark", None), getattr(cause, "problem", "it cannot be read")
        place = offset + (mark.index if mark else 0)
        raise error(place, f"its front matter is not valid YAML: {problem}. Fix it there.") from None
    for key, value in root.value if isinstance(root, yaml.MappingNode) else ():
        start, source = value.start_mark.index, text[value.start_mark.index : value.end_mark.index].rstrip()
        if key.value in _PROSE_KEYS and value.tag == _STRING and not source.startswith(("&", "!")):
            yield offset + start, offset + start + len(source), value.value.strip()


def scalar(text: str, source: str) -> str:
    """The text as a YAML string, which is plain if the source's was, and if it reads back as itself."""
    if source.startswith("'") and text.isprintable():
        return "'" + text.replace("'", "''") + "'"
    try:
        is_plain = text[:1].isalnum() and source[:1] not in '"|>' and yaml.safe_load(f"a: {text}") == {"a": text}
    except (yaml.YAMLError, ValueError):
        is_plain = False
    return text if is_plain else json.dumps(text, ensure_ascii=False)
