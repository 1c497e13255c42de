"""What a corpus in a config names, and whether that has changed."""

import fnmatch
import glob

from sacrebleu.dataset import DATASETS

from raynmt.config.schema import Corpus, HubCorpus, TableCorpus
from raynmt.corpus import demo
from raynmt.errors import InputError
from raynmt.storage import Location
from raynmt.text import split_archive


def is_name(corpus: str) -> bool:
    """Whether this names the demo's text or one of sacreBLEU's sets, and not a file."""
    return corpus in demo.SIZES or (corpus in DATASETS and not Location.of(corpus).exists())


def is_score_file(column: str | int) -> bool:
    """Whether `quality.column` names a file, and not a column of the table in `data.train`."""
    return isinstance(column, str) and ("/" in column or Location.of(column).exists())


def anchored(corpus: Corpus) -> Corpus:
    """The same corpus, named so that it is found from any working folder."""
    if isinstance(corpus, tuple):
        return str(Location.of(corpus[0])), str(Location.of(corpus[1]))
    if isinstance(corpus, TableCorpus):
        return corpus.model_copy(update={"file": str(Location.of(corpus.file))})
    if isinstance(corpus, HubCorpus):
        folder = Location.of(corpus.dataset)
        return corpus.model_copy(update={"dataset": str(folder)}) if folder.exists() else corpus
    return corpus if is_name(corpus) else str(Location.of(corpus))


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


def stamps(corpus: Corpus) -> list[object]:
    """The corpus's settings and its files' sizes and times, as JSON values that show cheaply if it has changed."""
    if isinstance(corpus, HubCorpus):
        folder = Location.of(corpus.dataset)
        return [corpus.model_dump(), stamps(corpus.dataset) if folder.exists() else None]
    if isinstance(corpus, TableCorpus):
        # Stored stamps from before these keys existed must still match.
        unset = {key for key in ("quoted", "sheet") if getattr(corpus, key) is None}
        return [corpus.model_dump(mode="json", exclude=unset), stamps(corpus.file)]
    if isinstance(corpus, tuple):
        return [stamps(side) for side in corpus]
    if is_name(corpus):
        return [corpus]
    found: list[object] = []
    for file in expand(corpus):
        if file.is_folder():
            found += [stamps(str(child)) for child in file.children()]
        else:
            info = split_archive(file)[0].info()
            found.append([file.path, info.size, info.mtime_ns])
    return found
