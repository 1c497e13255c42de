"""The writing system that each sentence is mostly in."""

import functools
from collections.abc import Sequence

import numpy as np
from fontTools import unicodedata

NO_LETTERS = "No letters"
_NOT_A_SCRIPT = ("Zyyy", "Zinh", "Zzzz")  # ISO 15924's codes for what all scripts share, and for the unassigned.
_HAN_AND_KANA = ("Hani", "Hira", "Kana")  # Japanese mixes these in every sentence.
_MAX_CHARACTERS = 500  # Only the start of a longer sentence is counted.


@functools.cache
def _script_of(code_point: int) -> str:
    script = unicodedata.script(chr(code_point))
    if script in _NOT_A_SCRIPT:
        return NO_LETTERS
    return "Han or kana" if script in _HAN_AND_KANA else str(unicodedata.script_name(script))


def main_scripts(sentences: Sequence[str]) -> np.ndarray:
    """[sentences]: the English name of the script that has most of each one's letters.

    A Han character carries about as much as three Latin letters, so letters are weighted by their bytes in UTF-8.
    """
    sentences = [sentence[:_MAX_CHARACTERS] for sentence in sentences]
    code_points = np.frombuffer("".join(sentences).encode("utf-32-le"), "<u4")
    present = np.flatnonzero(np.bincount(code_points, minlength=1))
    names = [NO_LETTERS, *sorted({_script_of(each) for each in present.tolist()} - {NO_LETTERS})]
    script_ids = np.zeros(present.max(initial=0) + 1, np.int64)
    script_ids[present] = [names.index(_script_of(each)) for each in present.tolist()]

    scripts = script_ids[code_points]
    weights = np.where(scripts == 0, 0, 1 + (code_points >= 0x80).astype(int) + (code_points >= 0x800))
    rows = np.repeat(np.arange(len(sentences)), [len(sentence) for sentence in sentences])
    totals = np.bincount(rows * len(names) + scripts, weights, len(sentences) * len(names))
    return np.array(names)[totals.reshape(len(sentences), len(names)).argmax(axis=1)]
