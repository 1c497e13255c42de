"""Finding the two aligned files in a zip, such as a download from OPUS."""

from collections import defaultdict

from raynmt.config.languages import is_language_code
from raynmt.data.formats.corpus_file import CorpusFile
from raynmt.data.formats.headings import find_sides
from raynmt.data.formats.notes import log
from raynmt.errors import InputError
from raynmt.storage.archives import COMPRESSIONS, split_archive, split_ending, zip_members
from raynmt.storage.location import Location


def stem_and_label(member: str) -> tuple[str, str]:
    """`Books.en-fr.fr` and `Books.en-fr.fr.xml` -> `Books.en-fr` and `fr`."""
    stem, ending = split_ending(member)
    while ending in (".txt", ".xml", ".sgm", *COMPRESSIONS):
        stem, ending = split_ending(stem)
    if not ending:  # As in `data/en.txt`.
        folder, _, name = stem.rpartition("/")
        return folder, name
    return stem, ending.removeprefix(".")


def aligned_members(location: Location, file: CorpusFile) -> tuple[Location, Location] | None:
    """The members whose names differ only in the two languages. None unless this is a whole zip of several files."""
    if split_ending(location.name)[1] != ".zip" or split_archive(location)[1] is not None:
        return None
    members = zip_members(location)
    if len(members) < 2:
        return None
    by_stem: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for member in members:
        stem, label = stem_and_label(member)
        by_stem[stem].setdefault(label, member)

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
        log.info("%s: of its %d files, took %s and %s", file.name, len(members), source, target)
        return location / source, location / target

    if candidates := matches or in_other_languages:
        example = file.origin.set_corpus([str(location / member) for member in candidates[0]])
        if not matches and (setting := file.set_languages(*(stem_and_label(each)[1] for each in candidates[0]))):
            example += f" {setting}"
    else:
        example = file.override(file=str(location / members[0]))
    raise InputError(f"{file.name} holds {', '.join(members[:8])}. Name one, or the source and target, as in {example}")
