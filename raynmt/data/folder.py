"""The files of a corpus folder, and which of them raynmt may replace."""

from raynmt.data.manifest import Manifest
from raynmt.storage.location import Location
from raynmt.storage.ownership import LOG_FILE, OwnedFolder
from raynmt.vocab.vocabulary import KINDS

MANIFEST = "manifest.json"
TEXT, VERDICTS, PAIRS, RANKED, WORK = "text", "verdicts", "pairs", "ranked", "work"
PERCENTILE_COUNTS = "grades.parquet"  # In a ranking's folder.
ROW_GROUPS = "groups.parquet"  # Likewise, under `data.directions`.
SYNTHETIC = "synthetic"  # Translations are expensive, so they are kept when the corpus is prepared again.

_VOCABULARIES = [side + suffix for side in ("vocabulary", "source", "target") for suffix in KINDS]
_TABLES = [f"{name}.parquet" for name in ("valid", "test", "counts", "norms")]
ENTRIES = (MANIFEST, *_VOCABULARIES, *_TABLES, TEXT, VERDICTS, PAIRS, RANKED, WORK)

# Patterns of the paths that raynmt writes inside these subfolders. It deletes nothing else there.
_STAGES = "read|clean|unique|vocabulary|encode|judge|survey|scatter|gather"
WORK_FILES = (
    rf"raynmt|read\.json|(valid|valid-\w+|test|held_out|held_rows)\.parquet|({_STAGES})/\d+\.(parquet|json|blocks)"
)
WORK_FILES += r"|quality/\w+/[\w.-]+"
_SUBFOLDER_FILES = {
    TEXT: r"\d+\.parquet",
    VERDICTS: r"\d+\.parquet",
    PAIRS: r"\d+\.parquet",
    RANKED: rf"\.lock|[\w-]+/(index\.json|(grades|groups)\.parquet|\d+\.parquet|work/({WORK_FILES}))",
    WORK: WORK_FILES,
}


def owned(folder: Location) -> OwnedFolder:
    return OwnedFolder(folder, "corpus")


def is_begun_by_first_release(folder: Location) -> bool:
    """Whether this is an unfinished corpus of the first release, which wrote this marker and no receipts."""
    return (folder / WORK / "raynmt").exists()


def adopt_finished(folder: Location, manifest: Manifest) -> None:
    """Record the files that the manifest implies as raynmt's own, in case the folder has no receipts for them."""
    names = [MANIFEST, *manifest.vocabularies, "counts.parquet", "norms.parquet"]
    names += [PAIRS, RANKED, LOG_FILE]
    names += [f"{stem}.parquet" for stem in manifest.set_sizes]
    names += [TEXT] if manifest.text_parts else []
    names += [VERDICTS] if manifest.has_verdicts else []
    names += [SYNTHETIC] if manifest.is_synthetic else []
    owned(folder).adopt(names)


def claim_unfinished(folder: Location) -> None:
    """Claim a folder in which to begin or resume preparing. It is refused if a user's file would be replaced."""
    files = owned(folder)
    if is_begun_by_first_release(folder):
        has_vocabulary = (folder / WORK / "vocabulary").exists()
        files.adopt([WORK, LOG_FILE, *([PAIRS, *_VOCABULARIES] if has_vocabulary else [])])
    elif not files.is_claimed:
        files.check_unused()
        files.adopt([])
    files.check([*ENTRIES, LOG_FILE])


def delete_work(folder: Location) -> None:
    owned(folder).delete(WORK, WORK_FILES)


def delete_corpus(folder: Location) -> None:
    """Delete what raynmt wrote of a corpus, finished or not. The log, translations and the user's files stay."""
    files = owned(folder)
    for name in [MANIFEST, *files.names()]:  # The manifest goes first, so that a partial corpus never looks whole.
        if name not in (LOG_FILE, SYNTHETIC):
            files.delete(name, _SUBFOLDER_FILES.get(name, ""))
