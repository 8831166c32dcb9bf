"""A fit's checkpoint: a folder of NumPy archives, each replaced whole."""

import io
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from kernelpipe.storage.files import make_folder, replacing

# In the folder's name, so that a checkpoint in another layout is never found.
VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    """The folder is named for the work, and is made at the first save."""

    path: Path
    is_on_worker: bool = False

    @classmethod
    def within(cls, folder: Path, identity: str) -> Checkpoint:
        return cls(folder.absolute() / f"checkpoint-{VERSION}-{identity[:32]}")

    def apart(self, name: str) -> Checkpoint:
        """A second checkpoint for the same work, in a folder of its own."""
        return replace(self, path=self.path.with_name(f"{self.path.name}-{name}"))

    def for_worker(self) -> Checkpoint:
        """A copy that never makes the folder, so a worker saves only if it shares the driver's."""
        make_folder(self.path)
        return replace(self, is_on_worker=True)

    def names(self) -> list[str]:
        return [file.stem for file in self.path.glob("*.npz")]

    def get(self, name: str) -> dict[str, np.ndarray] | None:
        """The saved arrays, or None if they are missing or fail their checksum."""
        try:
            stored = (self.path / f"{name}.npz").read_bytes()
        except FileNotFoundError:
            return None
        if len(stored) <= 4 or _checksum(memoryview(stored)[:-4]) != stored[-4:]:
            return None
        return dict(np.load(io.BytesIO(stored), allow_pickle=False))

    def put(self, name: str, arrays: dict[str, Any]) -> None:
        if not self.is_on_worker:
            make_folder(self.path)
        np.savez(archive := io.BytesIO(), **arrays)
        with (
            suppress(FileNotFoundError),
            replacing(self.path / f"{name}.npz", durable=False) as file,
        ):
            file.write(archive.getbuffer())
            file.write(_checksum(archive.getbuffer()))

    def drop(self, name: str) -> None:
        (self.path / f"{name}.npz").unlink(missing_ok=True)


def _checksum(archive: memoryview) -> bytes:
    """A checksum of the whole file, since a zip archive's own checksums omit its directory."""
    return zlib.crc32(archive).to_bytes(4, "little")
