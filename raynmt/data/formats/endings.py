"""Whether the endings of two plain files, as in `train.en` and `train.de`, contradict the corpus's languages."""

from babel.languages import get_official_languages

from raynmt.config.languages import base_language, is_language, is_language_code, language_of
from raynmt.data.formats.archives import stem_and_label
from raynmt.data.formats.corpus_file import CorpusFile
from raynmt.data.formats.direction import describe
from raynmt.data.formats.notes import log
from raynmt.errors import InputError
from raynmt.storage.location import Location

# Codes that also name a side, a step of processing, a domain or a part from `split`, or stand for another language.
_AMBIGUOUS = {
    *("tr", "ts", "tt", "tg", "tl", "sl", "sr", "st", "ss", "so", "to", "ta", "or", "mt", "ht", "ps", "nn"),
    *("id", "in", "it", "no", "os", "tk", "lo", "aa", "ab", "ch", "uk"),
}


def _is_sure(ending: str, other_ending: str, wanted: str) -> bool:
    """Whether a code that is not the `wanted` language can only be meant as another one."""
    if base_language(wanted) in map(base_language, get_official_languages(ending, de_facto=True)):
        return False  # It may be a country, as in `.br`, `.kr` and `.tw`.
    if len(ending) == 3:  # Most words of three letters are some language's code: `src`, `tok`, `new`.
        return len(other_ending) == 3 and all(len(base_language(each)) == 2 for each in (ending, other_ending))
    return ending.casefold() not in _AMBIGUOUS


def check_endings(source: Location, target: Location, file: CorpusFile) -> None:
    """Refuse the files where their endings are surely other languages, and warn where they may be."""
    endings = stem_and_label(source.name)[1], stem_and_label(target.name)[1]
    if endings[0] == endings[1] or not all(is_language_code(each) and each.casefold() != "src" for each in endings):
        return
    # An ending without a script or a region, such as `.sr`, says nothing of either.
    contradictions = [
        (ending, other, wanted)
        for ending, other, wanted in zip(endings, endings[::-1], file.languages, strict=True)
        if wanted and language_of(wanted)
        if not is_language(ending, wanted if len(ending) > 3 else base_language(language_of(wanted) or wanted))
    ]
    cause = (
        f"{source} and {target} are given as {describe(file.languages)}, but their names say {describe(endings)}. "
        f"If the names are right, give other files{file.or_set_languages(*endings)}"
    )
    if file.options.check_text and any(_is_sure(*each) for each in contradictions):
        setting = file.origin.set_option("check_text", False)
        raise InputError(f"{cause}. If they are not, rename the files{f', or set {setting}' if setting else '.'}")
    if any(len(ending) != 3 or _is_sure(ending, *rest) for ending, *rest in contradictions):
        log.warning("%s", cause)
