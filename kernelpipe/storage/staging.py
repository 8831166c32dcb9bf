"""Replacing a Zarr store in its own folder, which keeps whatever else a user has put there."""

from pathlib import Path

from kernelpipe.paths import is_url
from kernelpipe.storage.access import make_folder_like
from kernelpipe.storage.files import SCRATCH, remove_stale, remove_tree, sweep_replacements
from kernelpipe.storage.manifest import Format


def staging_folder(path: Path, identity: str) -> Path:
    """Where the successor of the store at path is built, while that store stays readable."""
    return path / f"{SCRATCH}next-{identity[:16]}"


def begin_staging(folder: Path, path: Path, payload: str) -> None:
    """Empty the folder, and give its chunks the permissions of those of the store at path."""
    remove_stale(folder)
    folder.mkdir()
    make_folder_like(folder / payload, [path / payload])


def recover(kind: Format, folder: Path, path: Path, payload: str) -> None:
    """Finish a commit that a crash cut off after the manifest had moved, but not the chunks."""
    is_orphan = (folder / payload).exists() and not (folder / kind.manifest).exists()
    if is_orphan and (folder / "replaced").exists() and not (path / payload).exists():
        (folder / payload).rename(path / payload)


def commit(kind: Format, folder: Path, path: Path, payload: str) -> None:
    """Make the finished store in folder the one at path. payload names its folder of chunks.

    A crash between any two steps leaves a manifest that describes the chunks beside it.
    """
    if folder != path:
        kind.mark(path, complete=False)
        if (path / payload).exists():
            (path / payload).rename(folder / "replaced")
        (folder / kind.manifest).replace(path / kind.manifest)
        (folder / payload).rename(path / payload)
    kind.mark(path, complete=True)
    if not is_url(path):
        sweep_replacements(path / kind.manifest)
        for leftover in path.glob(SCRATCH + "next-*"):
            remove_tree(leftover)
