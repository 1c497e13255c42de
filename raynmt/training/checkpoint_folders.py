"""The folder `checkpoints/`: which of its entries are checkpoints, and which of those to keep. It needs no torch."""

import re
from dataclasses import dataclass

from raynmt.errors import InputError
from raynmt.storage.location import Location
from raynmt.storage.ownership import delete_matching

MANIFEST = "manifest.json"
_UNUSABLE = "unusable.txt"
_FOLDER_NAME = re.compile(r"step-(\d{9,})")
_FILES = r"manifest\.json|unusable\.txt|(rank|seat)-\d+\.safetensors"  # The first release wrote `seat-N`.


@dataclass(frozen=True)
class CheckpointFolders:
    """Any entry of `root` that is not named `step-` and nine digits is the user's, and is never read or deleted."""

    root: Location

    def folder(self, step: int) -> Location:
        return self.root / f"step-{step:09}"

    def _steps(self) -> list[int]:
        names = (_FOLDER_NAME.fullmatch(entry.name) for entry in self.root.children() if entry.is_folder())
        return sorted((int(name[1]) for name in names if name), reverse=True)

    def usable_steps(self) -> list[int]:
        """The checkpoints that have a manifest, and have not been set aside. Newest first."""
        names = {step: {file.name for file in self.folder(step).children()} for step in self._steps()}
        return [step for step, files in names.items() if MANIFEST in files and _UNUSABLE not in files]

    def set_aside(self, step: int, reason: str) -> None:
        """Stop resuming from a checkpoint, and counting it among those kept. Its files stay until newer ones exist."""
        (self.folder(step) / _UNUSABLE).write_text(f"{reason}\nDelete this file to let raynmt try it again.\n")

    def delete(self, step: int) -> None:
        if not self.folder(step).is_folder():
            return
        (self.folder(step) / MANIFEST).delete()  # First, so that half a checkpoint never looks whole.
        delete_matching(self.folder(step), _FILES)

    def keep_newest(self, count: int) -> None:
        """Delete what is older than the `count` newest usable checkpoints."""
        kept = self.usable_steps()[:count]
        for step in self._steps():
            if kept and step < kept[0] and step not in kept:
                self.delete(step)

    def all_damaged(self) -> InputError:
        return InputError(f"Every checkpoint in {self.root} is damaged. Restore one, or move that folder away.")
