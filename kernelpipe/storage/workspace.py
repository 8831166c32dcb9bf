"""Unfinished work, kept inside the folder of the model that it will become."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kernelpipe.errors import InputError
from kernelpipe.paths import is_url
from kernelpipe.storage.files import SCRATCH, remove_tree
from kernelpipe.storage.locking import writing
from kernelpipe.storage.model import MODEL

WORK = f"{SCRATCH}work"


@dataclass
class Workspace:
    path: Path
    # Set once there is nothing left to resume.
    is_done: bool = False


@contextmanager
def workspace(model: Path) -> Iterator[Workspace]:
    """Hold a model's folder against other writers. Work stays in it until it is done."""
    with writing(model):
        MODEL.occupant(model)
        work = Workspace(model.absolute() / WORK)
        had_folder, had_work = model.exists(), work.path.exists()
        try:
            yield work
        except InputError:
            # Refused work can never be finished, but what an earlier job left still can.
            work.is_done = not had_work
            raise
        finally:
            if work.is_done:
                remove_tree(work.path)
                if not had_folder and not is_url(model):
                    with suppress(OSError):
                        model.rmdir()
