"""Preprocessed rows as a Zarr group of shards, beside arrays with one value for each row.

A dataset lives in a folder that its job owns, so a dataset of other work there is replaced.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Matrix, Moments
from kernelpipe.kernels.shards import AnyRows, Piece, Shards, cut, piece_of
from kernelpipe.storage.chunks import DamagedChunk, create_array, read_chunk, write_chunk
from kernelpipe.storage.files import make_folder, remove_tree
from kernelpipe.storage.labels import has_long_text, label_array, plain_array
from kernelpipe.storage.manifest import Format

DATASET = Format("kernelpipe.dataset", "dataset", version=1)
_GROUP = {"zarr_format": 3, "node_type": "group"}
_NO_HASHES = np.empty(0, np.uint64)


class StoredShards(Shards):
    """A dataset's rows. It holds no row and no open file, so it can be sent to workers."""

    def __init__(self, path: Path, identity: str, pieces: Mapping[str, Piece]) -> None:
        super().__init__(list(pieces.values()))
        self.path, self.identity = path, identity
        self.pieces = [(name, *piece[:3]) for name, piece in pieces.items()]

    def _stored(self, number: int) -> Matrix:
        name, shape, dtype, nonzeros = self.pieces[number]
        if nonzeros is None:
            return _read(self.path, f"rows-{name}", dtype, shape)
        parts = (
            _read(self.path, f"values-{name}", dtype, (nonzeros,)),
            _read(self.path, f"indices-{name}", "int32", (nonzeros,)),
            _read(self.path, f"indptr-{name}", "int32", (shape[0] + 1,)),
        )
        return sparse.csr_array(parts, shape)

    @property
    def hashes(self) -> np.ndarray:
        return _read(self.path, "hashes", "uint64", self.shape[:1])


@dataclass(frozen=True)
class Dataset:
    """Preprocessed rows, which are stored or in memory."""

    rows: Shards
    # Labels, weights and the like, by name.
    per_row: dict[str, np.ndarray]
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def labels(self) -> np.ndarray | None:
        return self.per_row.get("labels")


def begin_dataset(path: Path, identity: str) -> None:
    """Make path an empty dataset, marked incomplete."""
    if DATASET.occupant(path):
        DATASET.mark(path, complete=False)
        for entry in list(path.iterdir()):
            if entry.is_dir():
                remove_tree(entry)
    DATASET.write(path, _GROUP | {"attributes": DATASET.record(identity)})


def write_shard(path: Path, name: str, X: Matrix) -> Piece:
    """Add a shard to an unfinished dataset. Workers may write in any order, and may repeat."""
    if not (path / DATASET.manifest).exists():
        raise _unseen(path)
    if isinstance(X, np.ndarray):
        _write(path, f"rows-{name}", X)
    else:
        _write(path, f"values-{name}", X.data)
        _write(path, f"indices-{name}", X.indices.astype(np.int32, copy=False))
        _write(path, f"indptr-{name}", X.indptr.astype(np.int32, copy=False))
    return piece_of(X)


def finish_dataset(
    path: Path,
    identity: str,
    pieces: Mapping[str, Piece],
    per_row: Mapping[str, np.ndarray | None] | None = None,
    details: dict[str, Any] | None = None,
) -> Dataset:
    """Commit the shards, in the order given. `details` is any JSON."""
    given = {
        name: v if has_long_text(v) else plain_array(v)
        for name, v in (per_row or {}).items()
        if v is not None
    }
    columns = {}
    for name, values in given.items():
        words, stored = np.empty(0), values
        if values.dtype.kind in "UO":
            words, stored = np.unique(values, return_inverse=True)
        columns[name] = {"dtype": stored.dtype.name, "words": words.tolist()}
        _write(path, name, stored)
    _write(path, "hashes", np.concatenate([piece.hashes for piece in pieces.values()]))
    shards = [[name, *piece[:4]] for name, piece in pieces.items()]
    record = DATASET.record(identity, shards=shards, per_row=columns, details=details or {})
    DATASET.write(path, _GROUP | {"attributes": record | {"complete": True}})
    return Dataset(StoredShards(path, identity, pieces), given, record["details"])


def write_dataset(
    path: Path,
    identity: str,
    rows: AnyRows,
    per_row: Mapping[str, np.ndarray | None] | None = None,
    details: dict[str, Any] | None = None,
) -> Dataset:
    """Store the rows, unless an intact dataset with that identity is already there."""
    if found := sound_dataset(path, identity):
        return found
    begin_dataset(path, identity)
    pieces = {str(n): write_shard(path, str(n), part) for n, part in enumerate(cut(rows))}
    return finish_dataset(path, identity, pieces, per_row, details)


def read_dataset(path: Path) -> Dataset:
    """The dataset, with its rows left where they are."""
    record = DATASET.read(path)
    pieces = {
        name: Piece(tuple(shape), dtype, nonzeros, Moments(*moments), _NO_HASHES)
        for name, shape, dtype, nonzeros, moments in record["shards"]
    }
    rows, per_row = StoredShards(path, record["identity"], pieces), {}
    for name, column in record["per_row"].items():
        values = _read(path, name, column["dtype"], rows.shape[:1])
        per_row[name] = label_array(column["words"])[values] if column["words"] else values
    return Dataset(rows, per_row, record["details"])


def sound_dataset(path: Path, identity: str) -> Dataset | None:
    """The dataset at path, if it is that work, finished, and passes every checksum."""
    if not DATASET.holds(path, identity):
        return None
    try:
        dataset = read_dataset(path)
        rows = dataset.rows
        threads.parallel_map(lambda number: rows.read(number).shape, range(rows.count))
        return dataset if len(rows.hashes) else None
    except InputError:
        return None


def _chunk_file(path: Path, name: str, dimensions: int) -> Path:
    return path.joinpath(name, "c", *"0" * dimensions)


def _write(path: Path, name: str, values: np.ndarray) -> None:
    """Write the values as a Zarr array of one chunk."""
    file = _chunk_file(path, name, values.ndim)
    if not (path / name / "zarr.json").exists():
        create_array(path / name, values.shape, tuple(n or 1 for n in values.shape), values.dtype)
    if values.size:
        make_folder(file.parent)
        write_chunk(file, values)


def _read(path: Path, name: str, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    if 0 in shape:
        return np.empty(shape, dtype)
    try:
        return read_chunk(_chunk_file(path, name, len(shape)), np.dtype(dtype), shape)
    except DamagedChunk as fault:
        if not (path / DATASET.manifest).exists():
            raise _unseen(path) from None
        raise InputError(
            f"The dataset at {path} is damaged: {name} {fault}. "
            "Run the same job again to rewrite it."
        ) from None


def _unseen(path: Path) -> InputError:
    return InputError(
        f"A worker cannot see {path}. Give --out (checkpoint= in Python) a folder or URL that "
        "every worker shares."
    )
