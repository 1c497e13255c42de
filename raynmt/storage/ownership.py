"""What a command may replace or delete: only the files that raynmt can show that it wrote itself.

Before raynmt first writes an entry of an output folder, it stores a receipt for it in that folder's `.raynmt-files`.
An entry without a receipt belongs to the user, and a command that needs its name refuses to start. The receipt of a
result also has its hash, so a result that the user has since edited belongs to the user too. Inside one of its own
subfolders, raynmt deletes only the files that match its own naming patterns.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from raynmt.errors import InputError, Interrupted
from raynmt.storage import records
from raynmt.storage.location import Location, PathLike, hash_file, json_text
from raynmt.storage.locking import is_lock_file

RECEIPTS = ".raynmt-files"
LOG_FILE = "ray.log"  # Commands only append to it, so it may serve a corpus and a run in the same folder.
MODEL_FILES = re.compile(
    r"model\.json|(model|adapter)\.safetensors|(vocabulary|source|target)\.(model|json|tokenizer|prompted)"
)


@dataclass(frozen=True)
class Receipt:
    """The record that `owner` wrote an entry.

    `hashes` are those of the last two contents written. Without any, raynmt owns the entry whatever its content is.
    """

    owner: str
    hashes: tuple[str, ...] = ()


def _is_occupied(entry: Location) -> bool:
    return bool(entry.children()) if entry.is_folder() else entry.exists()


def delete_matching(folder: Location, pattern: str) -> None:
    """Delete the files whose paths below `folder` match the regular expression, and the folders left empty."""
    for file in folder.files_below():
        if file.is_partial or re.fullmatch(pattern, file.path.removeprefix(f"{folder.path}/")):
            file.delete()
    folder.delete_empty_folders()


@dataclass(frozen=True)
class OwnedFolder:
    """The entries of `folder` that belong to one `owner`, such as "run" or "corpus"."""

    folder: Location
    owner: str

    @property
    def _readme(self) -> Location:
        return self.folder / RECEIPTS / f"README-{self.owner}"

    @property
    def is_claimed(self) -> bool:
        """Whether `adopt` has run, so that the receipts are complete."""
        return self._readme.exists()

    def _receipt_file(self, name: str) -> Location:
        return self.folder / RECEIPTS / f"{name}.receipt"

    def _receipt(self, name: str) -> Receipt | None:
        file = self._receipt_file(name)
        if not file.exists():
            return None
        receipt = file.read_record(Receipt)
        return receipt if receipt.owner == self.owner or name == LOG_FILE else None

    def _write_receipt(self, name: str, hashes: tuple[str, ...] = ()) -> None:
        self._receipt_file(name).write_json(records.to_json(Receipt(self.owner, hashes)))

    def owns(self, name: str) -> bool:
        receipt, entry = self._receipt(name), self.folder / name
        if receipt is None:
            return False
        if not receipt.hashes or not entry.exists():
            return True
        return not entry.is_folder() and hash_file(entry) in receipt.hashes

    def adopt(self, names: Iterable[str]) -> None:
        """Write receipts for a folder that has none. The caller must have verified that raynmt wrote these entries.

        The first release wrote no receipts, and a copy of a folder may lack its hidden files.
        """
        if self.is_claimed:
            return
        for name in names:
            if (self.folder / name).exists() and not self._receipt_file(name).exists():
                self._write_receipt(name)
        self._readme.write_text(
            f"raynmt notes here which files of this {self.owner} it wrote, and replaces no others.\n"
        )

    def check(self, names: Iterable[str]) -> None:
        """Refuse if any of these names is taken by something that raynmt does not own."""
        for name in names:
            if not _is_occupied(self.folder / name) or self.owns(name):
                continue
            if self._receipt(name):
                cause = f"{self.folder / name} has been changed since raynmt wrote it"
            elif self.names():
                cause = f"{self.folder / name} was not written by this {self.owner}"
            else:
                cause = f"{self.folder} is not a {self.owner}, yet holds {name}"
            raise InputError(f"{cause}, and it would be replaced. Move it, or choose another --out.")

    def check_unused(self) -> None:
        """Refuse a folder that holds any of the user's files."""
        for entry in self.folder.children():
            if entry.name != RECEIPTS and not is_lock_file(entry) and not self.owns(entry.name):
                raise InputError(
                    f"{self.folder} is not empty: it holds other files, such as {entry.name}. "
                    "Give --out a new or empty folder."
                )

    def reserve(self, name: str) -> Location:
        """Claim a subfolder, or a file that is too large or changes too often to be hashed, and return its location."""
        self.check([name])
        if self._receipt(name) is None:
            self._write_receipt(name)
        return self.folder / name

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a local path to fill, which then becomes the result of this name."""
        file = self.folder / name
        self.check([name])
        with file.writing() as path:
            yield path
            self.check([name])  # The user may have saved a file there meanwhile.
            # The receipt is written first and matches both contents, so a crash between the two writes does no harm.
            before = (hash_file(file),) if file.exists() else ()
            self._write_receipt(name, (*before, hash_file(Location(str(path)))))

    def write_text(self, name: str, text: str) -> None:
        with self.writing(name) as path:
            path.write_bytes(text.encode())

    def write_json(self, name: str, value: object) -> None:
        self.write_text(name, json_text(value))

    def delete(self, name: str, pattern: str = "") -> None:
        """Delete a file if raynmt owns it. In a subfolder, delete only the files that match `pattern`."""
        entry = self.folder / name
        if not self.owns(name):
            return
        if entry.is_folder():
            delete_matching(entry, pattern)
        else:
            entry.delete()
        if not entry.exists():
            self._receipt_file(name).delete()

    def delete_all(self) -> None:
        """Delete every file of this owner, and any partial files. A subfolder needs `delete`, with its pattern."""
        for name in self.names():
            self.delete(name)
        for file in self.folder.files_below():
            if file.is_partial and file.parent == self.folder:
                file.delete()

    def names(self) -> list[str]:
        """The names of the entries for which this owner has a receipt."""
        files = (self.folder / RECEIPTS).children()
        names = [file.name.removesuffix(".receipt") for file in files if file.name.endswith(".receipt")]
        return [name for name in names if self._receipt(name)]

    def hand_over(self) -> None:
        """Delete this owner's receipts, so that whatever is left in the folder belongs to the user."""
        for name in self.names():
            self._receipt_file(name).delete()
        self._readme.delete()
        (self.folder / RECEIPTS).delete_empty_folders()

    def _delete_partial_files(self) -> None:
        """Clean up after Ray's workers, which may be killed while they write a file in a subfolder."""
        for name in self.names() if self.folder.is_local else []:
            for file in (self.folder / name).files_below():
                if file.is_partial:
                    file.delete()

    @contextlib.contextmanager
    def tidied(self) -> Iterator[None]:
        """On exit, delete the receipts if the command wrote nothing, and the partial files if a signal stopped it."""
        try:
            yield
        except (KeyboardInterrupt, SystemExit, Interrupted):
            with contextlib.suppress(OSError, InputError):
                self._delete_partial_files()
            raise
        finally:
            with contextlib.suppress(OSError, InputError):
                if not any((self.folder / name).exists() for name in self.names()):
                    self.hand_over()


def check_named_output(output: Location, inputs: Iterable[PathLike | Location]) -> None:
    """Refuse an output path that is a folder, an input, or a file of a stored corpus, run or model.

    Any other file that the user names as the output may be replaced.
    """
    if output.is_folder():
        raise InputError(f"The output {output} is a folder. Name a file.")
    if not output.exists():
        return
    for each in map(Location.of, inputs):
        both_files = output.is_local and os.path.isfile(output.path) and os.path.isfile(each.path)
        if each == output or (both_files and os.path.samefile(each.path, output.path)):
            raise InputError(f"The output {output} is also an input, and would be lost. Name another file.")
    is_model_file = MODEL_FILES.fullmatch(output.name) and (output.parent / "model.json").exists()
    if is_model_file or (output.parent / RECEIPTS / f"{output.name}.receipt").exists():
        raise InputError(f"The output {output} is a file that raynmt keeps in {output.parent}. Name another file.")


def check_report_output(output: Location) -> None:
    """Refuse to replace anything but an empty file or an earlier report, which is recognised by its title."""
    check_named_output(output, [])
    if output.info().is_file and output.info().size:
        with output.open() as file:
            if b"<title>raynmt report</title>" not in file.read(2048):
                raise InputError(
                    f"{output} is in the way: it is not a raynmt report. Move it, or choose another --out."
                )
