"""Unfinished work, kept inside the folder of the model or the store that it will become."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kernelpipe.errors import InputError
from kernelpipe.paths import is_url
from kernelpipe.storage.access import make_folder_like
from kernelpipe.storage.files import SCRATCH, remove_if_empty, remove_tree
from kernelpipe.storage.locking import writing
from kernelpipe.storage.manifest import Format
from kernelpipe.storage.model import MODEL

WORK = f"{SCRATCH}work"


@dataclass
class Workspace:
    path: Path
    # Set once there is nothing left to resume.
    is_done: bool = False


@contextmanager
def workspace(path: Path, kind: Format = MODEL) -> Iterator[Workspace]:
    """Hold an output's folder against other writers. Work stays in it until it is done."""
    with writing(path):
        occupant = kind.occupant(path)
        work = Workspace(path.absolute() / WORK)
        had_folder, had_work = path.exists(), work.path.exists()
        if occupant and not is_url(path):
            # The work holds rows, so it is as private as the store that it will replace.
            stored = [entry for entry in path.iterdir() if not entry.name.startswith(SCRATCH)]
            make_folder_like(work.path, stored)
        try:
            yield work
        except InputError:
            # Refused input cannot be resumed, so remove the work unless an earlier job began it.
            work.is_done = not had_work
            raise
        finally:
            if work.is_done:
                remove_tree(work.path)
                if not had_folder:
                    remove_if_empty(path)
