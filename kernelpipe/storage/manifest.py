"""The JSON file that says what a store's folder holds, and whose last write commits it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelpipe.errors import InputError
from kernelpipe.storage.files import SCRATCH, check_writable, write_text_atomically


@dataclass(frozen=True)
class Format:
    """One kind of store. Its record is a Zarr manifest's attributes, or any other's whole JSON."""

    name: str
    noun: str
    version: int
    manifest: str = "zarr.json"

    def record(self, identity: str, **details: Any) -> dict[str, Any]:
        """The record of a store that has only begun."""
        header = {"format": self.name, "format_version": self.version}
        return {**header, "complete": False, "identity": identity, **details}

    def read(self, path: Path) -> dict[str, Any]:
        """The record of the store at path, which must be complete."""
        record = self.record_at(path)
        if record is None:
            state = f"is not a kernelpipe {self.noun}" if path.exists() else "does not exist"
            raise InputError(f"{path} {state}. Give the folder that the {self.noun} was saved to.")
        if not record["complete"]:
            raise InputError(
                f"The {self.noun} at {path} is incomplete: its job has not finished. "
                "Run the same job again to finish it."
            )
        return record

    def occupant(self, path: Path) -> dict[str, Any] | None:
        """The record at a path about to be written, or None if the path is free."""
        if (record := self.record_at(path)) is not None:
            return record
        if path.exists() and not _is_vacant(path):
            raise InputError(
                f"{path} holds something other than a kernelpipe {self.noun}, "
                "which is never replaced. Choose another path, or move it away."
            )
        check_writable(path)
        return None

    def holds(self, path: Path, identity: str) -> bool:
        """Whether that work is at path, finished or not."""
        record = self.record_at(path)
        return record is not None and record["identity"] == identity

    def taken(self, path: Path) -> InputError:
        return InputError(
            f"{path} holds a {self.noun} made from other data or settings. Choose another path, "
            "or replace it with --overwrite (overwrite=True in Python)."
        )

    def mark(self, path: Path, *, complete: bool, **changes: Any) -> None:
        document = json.loads((path / self.manifest).read_bytes())
        self._within(document).update(changes, complete=complete)
        self.write(path, document)

    def write(self, path: Path, document: dict[str, Any]) -> None:
        write_text_atomically(path / self.manifest, json.dumps(document, indent=1) + "\n")

    def _within(self, document: dict[str, Any]) -> dict[str, Any]:
        return document["attributes"] if self.manifest == "zarr.json" else document

    def record_at(self, path: Path) -> dict[str, Any] | None:
        """The record at path, finished or not. None unless it is a store of this kind."""
        try:
            record = self._within(json.loads((path / self.manifest).read_bytes()))
            if record["format"] != self.name:
                return None
            is_newer = record["format_version"] > self.version
        except FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError:
            return None
        if is_newer:
            raise InputError(
                f"The {self.noun} at {path} has format version {record['format_version']}, and "
                f"this kernelpipe reads up to version {self.version}. Upgrade kernelpipe."
            )
        return record


def _is_vacant(path: Path) -> bool:
    return path.is_dir() and all(entry.name.startswith(SCRATCH) for entry in path.iterdir())
