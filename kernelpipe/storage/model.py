"""A model on disk: model.json, and the archive of NumPy arrays that it names."""

import errno
import io
import re
import uuid
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.paths import is_url, located
from kernelpipe.storage.files import SCRATCH, PathLike, check_writable, replacing
from kernelpipe.storage.labels import plain_array
from kernelpipe.storage.locking import writing
from kernelpipe.storage.manifest import Format

MODEL = Format("kernelpipe.model", "model", version=1, manifest="model.json")
# An earlier archive, or one that a crash left half written.
_LEFTOVER = re.compile(rf"arrays-[0-9a-f]{{32}}\.npz|{re.escape(SCRATCH)}[0-9a-f]{{32}}")


def holds_model(path: PathLike, identity: str, *, overwrite: bool = False) -> bool:
    """Whether that same work is at path, whole. Raises if saving it there would be refused."""
    if not _may_save(path, identity, overwrite):
        return False
    try:
        read_model(path)
    except InputError:
        return False
    return True


def save_model(
    path: PathLike,
    meta: dict[str, Any],
    arrays: dict[str, np.ndarray],
    *,
    identity: str,
    overwrite: bool = False,
) -> None:
    """Save a model. An earlier one stays readable until model.json names the new archive."""
    path, archive = located(path), f"arrays-{uuid.uuid4().hex}.npz"
    plain: dict[str, Any] = {name: plain_array(array) for name, array in arrays.items()}
    objects = [name for name, array in arrays.items() if np.asarray(array).dtype.hasobject]
    record = MODEL.record(identity, archive=archive, object_arrays=objects, meta=meta)
    with writing(path):
        _may_save(path, identity, overwrite)
        if (earlier := MODEL.occupant(path)) is None:
            MODEL.write(path, record)
        old = _archive(path, earlier or record)
        with replacing(path / archive, like=old if old.exists() else path / MODEL.manifest) as file:
            np.savez(file, **plain)
        MODEL.write(path, {**record, "complete": True})
        for entry in path.iterdir():
            if _LEFTOVER.fullmatch(entry.name) and entry.name != archive:
                entry.unlink(missing_ok=True)


def read_model(path: PathLike) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """What save_model was given. The archive's checksums are verified, and no code runs."""
    path = located(path)
    record = MODEL.read(path)
    while True:
        try:
            return record["meta"], _arrays(path, record)
        except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
            # A save removes the old archive once model.json names the new one.
            if (latest := MODEL.read(path)).get("archive") != record.get("archive"):
                record = latest
                continue
            # Damage can cause an invalid seek. Other faults are the disk's or the store's.
            is_missing = isinstance(error, FileNotFoundError | IsADirectoryError)
            if isinstance(error, OSError) and not is_missing and error.errno != errno.EINVAL:
                raise
            raise InputError(
                f"The model at {path} is damaged ({error}). Copy it again, or train it again."
            ) from error


def _archive(path: Path, record: dict[str, Any]) -> Path:
    return path / Path(record.get("archive", "unnamed")).name


def _arrays(path: Path, record: dict[str, Any]) -> dict[str, np.ndarray]:
    archive = _archive(path, record)
    # Downloaded first, since zipfile would report a fault of the store as a damaged archive.
    with io.BytesIO(archive.read_bytes()) if is_url(path) else archive.open("rb") as file:
        arrays = dict(np.load(file, allow_pickle=False))
    return arrays | {name: arrays[name].astype(object) for name in record["object_arrays"]}


def _may_save(path: PathLike, identity: str, overwrite: bool) -> bool:
    """Raise unless this work may be saved at path. Returns whether it has been before."""
    check_writable(path)
    record = MODEL.occupant(located(path))
    if record is None:
        return False
    if record["identity"] != identity and record["complete"] and not overwrite:
        raise MODEL.taken(located(path))
    return bool(record["identity"] == identity)
