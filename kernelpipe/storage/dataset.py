"""Preprocessed rows and their labels as a Zarr group, chunked by rows."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from scipy import sparse
from zarr.codecs import Crc32cCodec

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Matrix
from kernelpipe.storage.arrays import plain_array
from kernelpipe.storage.files import PathLike
from kernelpipe.storage.fingerprint import fingerprint
from kernelpipe.storage.manifest import Format
from kernelpipe.storage.staging import commit, staging_folder

DATASET = Format("kernelpipe.dataset", "dataset", version=1)
_PAYLOAD = "arrays"
# Larger chunks mean fewer files; smaller ones let a worker read little beyond its shard.
_CHUNK_BYTES = 8 << 20


@dataclass(frozen=True)
class Dataset:
    rows: Matrix
    labels: np.ndarray | None
    preprocessing: dict[str, Any] | None
    fingerprint: str


def write_dataset(path: PathLike, dataset: Dataset, *, overwrite: bool = False) -> None:
    """Store a dataset, unless the same one is there already and can be read."""
    path, rows = Path(path), dataset.rows
    identity = fingerprint(rows, dataset.labels, dataset.preprocessing, dataset.fingerprint)
    earlier = DATASET.occupant(path)
    if earlier and earlier["identity"] != identity and not overwrite:
        raise DATASET.taken(path)
    if earlier and earlier["identity"] == identity and _is_readable(path):
        return
    if isinstance(rows, np.ndarray):
        arrays = {"rows": rows}
    else:
        arrays = {"values": rows.data, "indices": rows.indices, "indptr": rows.indptr}
    classes = None
    if dataset.labels is not None:
        arrays["labels"] = plain_array(dataset.labels)
        if arrays["labels"].dtype.kind == "U":
            distinct, arrays["labels"] = np.unique(arrays["labels"], return_inverse=True)
            classes = distinct.tolist()
    record = DATASET.record(
        identity,
        shape=rows.shape,
        arrays=list(arrays),
        classes=classes,
        preprocessing=dataset.preprocessing,
        fingerprint=dataset.fingerprint,
    )
    folder = path
    if earlier:
        folder = staging_folder(path, identity)
        shutil.rmtree(folder, ignore_errors=True)
    group = zarr.create_group(folder, attributes=record).create_group(_PAYLOAD)
    for name, array in arrays.items():
        _write_array(group, name, array)
    commit(DATASET, folder, path, _PAYLOAD)


def read_dataset(path: PathLike) -> Dataset:
    path = Path(path)
    record = DATASET.read(path)
    try:
        arrays = {name: _read_array(path / _PAYLOAD / name) for name in record["arrays"]}
    except (OSError, ValueError) as error:
        raise InputError(
            f"The dataset at {path} is damaged ({error}). Run the same job again to rewrite it."
        ) from error
    rows: Matrix
    if "rows" in arrays:
        rows = arrays["rows"]
    else:
        parts = arrays["values"], arrays["indices"], arrays["indptr"]
        rows = sparse.csr_array(parts, shape=tuple(record["shape"]))
    labels = arrays.get("labels")
    if record["classes"] is not None:
        labels = np.array(record["classes"])[labels]
    return Dataset(rows, labels, record["preprocessing"], record["fingerprint"])


def _is_readable(path: Path) -> bool:
    try:
        read_dataset(path)
    except InputError:
        return False
    return True


def _write_array(group: zarr.Group, name: str, array: np.ndarray) -> None:
    length = max(1, min(len(array), _CHUNK_BYTES // max(1, array[:1].nbytes)))
    stored = group.create_array(
        name,
        shape=array.shape,
        dtype=array.dtype,
        chunks=(length, *array.shape[1:]),
        compressors=Crc32cCodec(),
        config={"write_empty_chunks": True},
    )
    stored[...] = array


def _read_array(path: Path) -> np.ndarray:
    stored = zarr.open_array(path, mode="r")
    # Zarr would fill a missing chunk with zeros.
    if stored.size and stored.nchunks_initialized != stored.nchunks:
        raise ValueError(f"a chunk of {path.name} is missing")
    return np.asarray(stored[...])
