"""The files that a corpus in a config names, and their stamps, which show whether they have changed."""

import fnmatch
import glob
import re
from typing import overload

from sacrebleu.dataset import DATASETS

from raynmt.config.schema import AlignedCorpus, Corpus, HubCorpus, TableCorpus, ValidationSet
from raynmt.data import demo
from raynmt.errors import InputError
from raynmt.storage.archives import split_archive
from raynmt.storage.location import Location


def is_builtin(corpus: str) -> bool:
    """Whether this names the demo's text or one of sacreBLEU's sets, and not a file."""
    return corpus in demo.SIZES or (corpus in DATASETS and not Location.of(corpus).exists())


def named_by(corpus: Corpus) -> list[str]:
    """The paths or globs in a corpus, as the user wrote them, or else the name of its dataset."""
    if isinstance(corpus, HubCorpus):
        return [corpus.dataset]
    if isinstance(corpus, TableCorpus):
        return [corpus.file]
    if isinstance(corpus, AlignedCorpus):
        return list(corpus.files.values())
    return [corpus] if isinstance(corpus, str) else list(corpus)


def is_score_file(column: str | int) -> bool:
    """Whether `quality.column` names a file, and not a column of the table in `data.train`."""
    return isinstance(column, str) and ("/" in column or Location.of(column).exists())


@overload
def with_absolute_paths(corpus: Corpus) -> Corpus: ...
@overload
def with_absolute_paths(corpus: ValidationSet) -> ValidationSet: ...
def with_absolute_paths(corpus: Corpus | ValidationSet) -> Corpus | ValidationSet:
    """The same corpus, named so that it is found from any working directory."""
    if isinstance(corpus, ValidationSet):
        return corpus.model_copy(update={"corpus": with_absolute_paths(corpus.corpus)})
    if isinstance(corpus, tuple):
        return str(Location.of(corpus[0])), str(Location.of(corpus[1]))
    if isinstance(corpus, AlignedCorpus):
        return AlignedCorpus(files={label: str(Location.of(file)) for label, file in corpus.files.items()})
    if isinstance(corpus, TableCorpus):
        return corpus.model_copy(update={"file": str(Location.of(corpus.file))})
    if isinstance(corpus, HubCorpus):
        folder = Location.of(corpus.dataset)
        return corpus.model_copy(update={"dataset": str(folder)}) if folder.exists() else corpus
    return corpus if is_builtin(corpus) else str(Location.of(corpus))


def expand(pattern: str) -> list[Location]:
    """The files that a path or a glob names, in order. In a URI only the last part may be a glob."""
    where = Location.of(pattern)
    if split_archive(where)[0].exists():
        return [where]
    if where.is_local:
        files = [Location(path) for path in sorted(glob.glob(where.path, recursive=True))]
    else:
        files = [file for file in where.parent.children() if fnmatch.fnmatchcase(file.name, where.name)]
    if not files:
        raise InputError(f"{pattern} does not exist. Check the path.")
    return files


def aligned_files(corpus: tuple[str, str]) -> list[tuple[Location, Location]]:
    """Each source file with its target file. The files of two globs are matched by what varies in their names."""
    sources, targets = expand(corpus[0]), expand(corpus[1])
    if len(sources) != len(targets):
        raise InputError(
            f"{corpus[0]} names {len(sources)} files, but {corpus[1]} {len(targets)}. "
            "Each source file needs one target file."
        )
    names = [[re.findall(r"[^\W\d_]+|\d+", file.path) for file in side] for side in (sources, targets)]
    # A part of the name that all files of one side share, such as the folder or the language, identifies no file.
    shared = {part for side in names for part in set(side[0]).intersection(*side)}
    source_keys, target_keys = ([_without(name, shared) for name in side] for side in names)
    if len(set(source_keys)) < len(sources):  # As in 1-2.en and 2-1.en, whose numbers differ only in their order.
        shared = {part for part in shared if not part.isdecimal()}
        source_keys, target_keys = ([_without(name, shared) for name in side] for side in names)
    unmatched = dict(zip(target_keys, targets, strict=True))
    pairs = []
    for key, source in zip(source_keys, sources, strict=True):
        if key not in unmatched:
            raise InputError(
                f"{source} has no partner with a matching name among {corpus[1]}. "
                "Rename the files so that the names of a source and its target differ only in the language."
            )
        pairs.append((source, unmatched.pop(key)))
    return pairs


def _without(parts: list[str], shared: set[str]) -> tuple[str, ...]:
    return tuple(part for part in parts if part not in shared)


def stamps(corpus: Corpus | ValidationSet) -> list[object]:
    """The corpus's settings and its files' sizes and times, as JSON values. Comparing them needs no reading."""
    if isinstance(corpus, ValidationSet):
        return stamps(corpus.corpus)
    if isinstance(corpus, HubCorpus):
        folder = Location.of(corpus.dataset)
        return [corpus.model_dump(), stamps(corpus.dataset) if folder.exists() else None]
    if isinstance(corpus, TableCorpus):
        # Stored corpora whose stamps lack these keys must still match.
        unset = {key for key in ("quoted", "sheet", "keep_unconfirmed") if getattr(corpus, key) is None}
        return [corpus.model_dump(mode="json", exclude=unset), stamps(corpus.file)]
    if isinstance(corpus, AlignedCorpus):
        return [[label, stamps(file)] for label, file in corpus.files.items()]
    if isinstance(corpus, tuple):
        return [stamps(side) for side in corpus]
    if is_builtin(corpus):
        return [corpus]
    found: list[object] = []
    for file in expand(corpus):
        if file.is_folder():
            found += [stamps(str(child)) for child in file.children()]
        else:
            info = split_archive(file)[0].info()
            found.append([file.path, info.size, info.mtime_ns])
    return found
