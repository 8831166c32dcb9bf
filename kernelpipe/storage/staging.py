"""Replacing a Gram store in its own folder, which keeps whatever else a user has put there."""

from pathlib import Path

from kernelpipe.paths import is_url
from kernelpipe.storage.access import make_folder_like
from kernelpipe.storage.files import SCRATCH, remove_stale, remove_tree, sweep_replacements
from kernelpipe.storage.tiles import CHUNKS, GRAM


def staging_folder(path: Path, identity: str) -> Path:
    """Where the successor of the store at path is built, while that store stays readable."""
    return path / f"{SCRATCH}next-{identity[:16]}"


def begin_staging(folder: Path, path: Path) -> None:
    """Empty the folder, and give its chunks the permissions of those of the store at path."""
    remove_stale(folder)
    folder.mkdir()
    make_folder_like(folder / CHUNKS, [path / CHUNKS])


def recover(folder: Path, path: Path) -> None:
    """Finish a commit that a crash cut off after the manifest had moved, but not the chunks."""
    is_orphan = (folder / CHUNKS).exists() and not (folder / GRAM.manifest).exists()
    if is_orphan and (folder / "replaced").exists() and not (path / CHUNKS).exists():
        (folder / CHUNKS).rename(path / CHUNKS)


def commit(folder: Path, path: Path) -> None:
    """Make the finished store in folder the one at path.

    A crash between any two steps leaves a manifest that describes the chunks beside it.
    """
    if folder != path:
        GRAM.mark(path, complete=False)
        if (path / CHUNKS).exists():
            (path / CHUNKS).rename(folder / "replaced")
        (folder / GRAM.manifest).replace(path / GRAM.manifest)
        (folder / CHUNKS).rename(path / CHUNKS)
    GRAM.mark(path, complete=True)
    if not is_url(path):
        sweep_replacements(path / GRAM.manifest)
        for leftover in path.glob(SCRATCH + "next-*"):
            remove_tree(leftover)
