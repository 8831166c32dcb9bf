"""A fit's checkpoint: a folder of NumPy archives, each replaced whole."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kernelpipe.storage.files import make_folder, replacing

# In the folder's name, so that a checkpoint in another layout is never found.
VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    """The folder is named for the work, and is made when there is first something to keep."""

    path: Path

    @classmethod
    def within(cls, folder: Path, identity: str) -> "Checkpoint":
        return cls(folder / f"checkpoint-{VERSION}-{identity[:32]}")

    def names(self) -> list[str]:
        return [file.stem for file in self.path.glob("*.npz")]

    def get(self, name: str) -> dict[str, np.ndarray] | None:
        """None if it is missing or fails its checksum: then its work is done again."""
        try:
            with (self.path / f"{name}.npz").open("rb") as file:
                return dict(np.load(file, allow_pickle=False))
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):
            return None

    def put(self, name: str, arrays: dict[str, Any]) -> None:
        make_folder(self.path)
        with replacing(self.path / f"{name}.npz", durable=False) as file:
            np.savez(file, **arrays)

    def drop(self, name: str) -> None:
        (self.path / f"{name}.npz").unlink(missing_ok=True)
