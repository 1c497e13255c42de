"""The languages in file names, as in `train.en`: finding two aligned files in a zip, and checking two named files."""

from collections import defaultdict

from babel.languages import get_official_languages

from raynmt.config.languages import base_language, is_language, is_language_code, language_of
from raynmt.data.formats.corpus_file import CorpusFile, Languages
from raynmt.data.formats.language_labels import describe
from raynmt.data.formats.notes import log
from raynmt.data.formats.options import ReadOptions
from raynmt.data.formats.tables.column_names import find_sides
from raynmt.errors import InputError
from raynmt.storage.archives import COMPRESSIONS, split_archive, split_extension, zip_members
from raynmt.storage.location import Location

# Language codes that, as extensions, may also mean a side, a processing step, a domain, a part written by `split`,
# or another language.
_AMBIGUOUS = {
    *("tr", "ts", "tt", "tg", "tl", "sl", "sr", "st", "ss", "so", "to", "ta", "or", "mt", "ht", "ps", "nn"),
    *("id", "in", "it", "no", "os", "tk", "lo", "aa", "ab", "ch", "uk"),
}
# Countries that files are often named after, and whose codes are also those of rare languages.
_COUNTRY_EXTENSIONS = {"br": "pt", "kr": "ko", "tw": "zh", "se": "sv", "ee": "et", "si": "sl"}


def stem_and_label(member: str) -> tuple[str, str]:
    """`Books.en-fr.fr` and `Books.en-fr.fr.xml` -> `Books.en-fr` and `fr`."""
    stem, extension = split_extension(member)
    while extension in (".txt", ".xml", ".sgm", *COMPRESSIONS):
        stem, extension = split_extension(stem)
    if not extension:  # As in `data/en.txt`.
        folder, _, name = stem.rpartition("/")
        return folder, name
    return stem, extension.removeprefix(".")


def _members_by_stem(location: Location) -> dict[str, dict[str, str]]:
    """The members of a zip of several files, by their `stem_and_label`. Any other path has none."""
    if split_extension(location.name)[1] != ".zip" or split_archive(location)[1] is not None:
        return {}
    members = zip_members(location)
    by_stem: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for member in members if len(members) > 1 else []:
        stem, label = stem_and_label(member)
        by_stem[stem].setdefault(label, member)
    return by_stem


def find_language_members(location: Location) -> dict[str, Location]:
    """If a zip has just one group of members whose names differ only in their languages, these by their labels."""
    groups = [
        {label: location / member for label, member in by_label.items() if is_language_code(label) and label != "src"}
        for by_label in _members_by_stem(location).values()
    ]
    groups = [group for group in groups if len(group) > 1]
    return groups[0] if len(groups) == 1 else {}


def find_aligned_members(location: Location, file: CorpusFile) -> tuple[Location, Location] | None:
    """In a zip of several files, such as OPUS offers, the two members whose names differ only in the languages.

    This returns None for any other path, and for one that already names a member.
    """
    if not (by_stem := _members_by_stem(location)):
        return None
    members = zip_members(location)
    matches, in_other_languages = [], []
    for by_label in by_stem.values():
        names = list(by_label.values())
        sources, targets = find_sides(list(by_label), file.options.source_lang, file.options.target_lang)
        matches += [[names[source], names[target]] for source in sources for target in targets if source != target]
        in_languages = [member for label, member in by_label.items() if is_language_code(label)]
        if len(in_languages) > 1:
            in_other_languages.append(in_languages[:2])
    if len(matches) == 1:
        source, target = matches[0]
        log.info("%s: of its %d files, read %s and %s", file.name, len(members), source, target)
        return location / source, location / target

    if candidates := matches or in_other_languages:
        example = file.origin.set_corpus([str(location / member) for member in candidates[0]])
        if not matches and (setting := file.set_languages(*(stem_and_label(each)[1] for each in candidates[0]))):
            example += f" {setting}"
    else:
        example = file.override(file=str(location / members[0]))
    raise InputError(f"{file.name} holds {', '.join(members[:8])}. Name one, or the source and target, as in {example}")


def _is_surely_a_language(extension: str, other_extension: str, wanted: str) -> bool:
    """Whether an extension that does not match the `wanted` language can only mean another language."""
    if base_language(wanted) in map(base_language, get_official_languages(extension, de_facto=True)):
        return False  # It may be a country, as in `.br`, `.kr` and `.tw`.
    if len(extension) == 3:  # Most three-letter words are the code of some language: `src`, `tok`, `new`.
        return len(other_extension) == 3 and all(len(base_language(each)) == 2 for each in (extension, other_extension))
    return extension.casefold() not in _AMBIGUOUS


def languages_by_extension(source: Location, target: Location, options: ReadOptions) -> Languages:
    """The languages of two files under `data.directions`: those of their extensions, or else the run's."""
    extensions = stem_and_label(source.name)[1], stem_and_label(target.name)[1]
    declared = options.source_lang, options.target_lang

    def is_code(extension: str) -> bool:
        is_common = is_language_code(extension) and len(base_language(extension)) == 2 and extension != "src"
        return is_common or extension in options.named_languages

    def language(extension: str, wanted: str | None) -> str:
        """The run's language stands if the extension is its code, or that of its main country, as `.br` is."""
        is_country = wanted and _COUNTRY_EXTENSIONS.get(extension.casefold()) == base_language(wanted)
        return wanted if wanted and (is_country or is_language(extension, wanted)) else extension

    is_sure = any(each in options.named_languages or each.casefold() not in _AMBIGUOUS for each in extensions)
    if extensions[0] == extensions[1] or not all(map(is_code, extensions)) or not is_sure:
        return declared
    return language(extensions[0], declared[0]), language(extensions[1], declared[1])


def check_language_extensions(source: Location, target: Location, file: CorpusFile) -> None:
    """Refuse two files whose extensions certainly name other languages, and warn if they possibly do."""
    extensions = stem_and_label(source.name)[1], stem_and_label(target.name)[1]
    are_codes = all(is_language_code(each) and each.casefold() != "src" for each in extensions)
    if not are_codes or extensions[0] == extensions[1]:
        return
    # An extension without a script or a region, such as `.sr`, does not contradict any script or region.
    contradictions = [
        (extension, other, wanted)
        for extension, other, wanted in zip(extensions, extensions[::-1], file.languages, strict=True)
        if wanted and language_of(wanted)
        if not is_language(extension, wanted if len(extension) > 3 else base_language(language_of(wanted) or wanted))
    ]
    cause = (
        f"{source} and {target} are given as {describe(file.languages)}, but their names say {describe(extensions)}. "
        f"If the names are right, give other files{file.or_set_languages(*extensions)}"
    )
    if file.options.check_text and any(_is_surely_a_language(*each) for each in contradictions):
        setting = file.origin.set_option("check_text", False)
        raise InputError(f"{cause}. If they are not, rename the files{f', or set {setting}' if setting else '.'}")
    if any(len(extension) != 3 or _is_surely_a_language(extension, *rest) for extension, *rest in contradictions):
        log.warning("%s", cause)
