"""Rows that need not fit in memory: a sequence of shards, each of which does."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.kernels.formulas import Matrix, Moments, moments_of, pooled
from kernelpipe.kernels.hashes import row_hashes

# Larger shards mean fewer files and tasks. Smaller ones leave a small worker more room.
SHARD_BYTES = 8 << 20


class Piece(NamedTuple):
    """What is known of a shard without reading it."""

    shape: tuple[int, int]
    dtype: str
    # None for dense rows.
    nonzeros: int | None
    moments: Moments
    hashes: np.ndarray


def piece_of(X: Matrix) -> Piece:
    nonzeros = None if isinstance(X, np.ndarray) else int(X.nnz)
    return Piece(X.shape, X.dtype.name, nonzeros, moments_of(X), row_hashes(X))


def bytes_of(X: AnyRows) -> int:
    if isinstance(X, sparse.csr_array):
        return X.nnz * (X.dtype.itemsize + 4) + 4 * X.shape[0]
    return X.nbytes


class Shards(ABC):
    """Shard n holds the rows from edges[n] up to edges[n + 1]. Index it by rows, as an array.

    Sparse shards may differ in width. Each is padded to the widest as it is read.
    """

    ndim = 2

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self.edges = np.cumsum([0, *(piece.shape[0] for piece in pieces)])
        self.shape = int(self.edges[-1]), max(piece.shape[1] for piece in pieces)
        self.dtype = np.result_type(*{piece.dtype for piece in pieces})
        self.is_sparse = pieces[0].nonzeros is not None
        cells = self.shape[0] * self.shape[1]
        held = sum(piece.nonzeros or 0 for piece in pieces) if self.is_sparse else cells
        self.nbytes = held * self.dtype.itemsize + 4 * (held + self.shape[0]) * self.is_sparse
        self.variance = pooled([piece.moments for piece in pieces], cells).variance

    @abstractmethod
    def _stored(self, number: int) -> Matrix: ...

    @property
    @abstractmethod
    def hashes(self) -> np.ndarray:
        """Each row's hash."""

    @property
    def count(self) -> int:
        return len(self.edges) - 1

    def read(self, number: int) -> Matrix:
        X = self._stored(number).astype(self.dtype, copy=False)
        if isinstance(X, np.ndarray):
            return X
        return sparse.csr_array((X.data, X.indices, X.indptr), (X.shape[0], self.shape[1]))

    def whole(self) -> Matrix:
        return self[:]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> Matrix:
        index = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        index = index.nonzero()[0] if index.dtype == bool else index
        wanted = list(locate(self.edges, index))

        def fetch(shard: tuple[int, Any, np.ndarray]) -> tuple[Any, Matrix]:
            return shard[1], picked(self.read(shard[0]), shard[2])

        # Shards are read a few at a time, so that no second copy of the rows builds up.
        batches = (wanted[at : at + 8] for at in range(0, len(wanted), 8))
        parts = (part for batch in batches for part in threads.parallel_map(fetch, batch))
        return self.joined(len(index), parts)

    def joined(self, size: int, parts: Iterable[tuple[np.ndarray | slice, Matrix]]) -> Matrix:
        """One matrix of `size` rows, from parts that each say which of its rows they are."""
        if not self.is_sparse:
            rows: Any = np.empty((size, self.shape[1]), self.dtype)
            for places, part in parts:
                rows[places] = part
            return rows
        order, blocks, done = np.empty(size, np.int64), [], 0
        for places, part in parts:
            order[places] = np.arange(done, done + part.shape[0])
            blocks.append(part)
            done += part.shape[0]
        if not blocks:
            return sparse.csr_array((0, self.shape[1]), dtype=self.dtype)
        rows = sparse.vstack(blocks, format="csr")
        return rows if (np.diff(order) == 1).all() else rows[order]


class ListedShards(Shards):
    """Shards that are in memory."""

    def __init__(self, parts: Sequence[Matrix]) -> None:
        self.parts, self._whole = list(parts), np.empty(0)
        pieces = threads.parallel_map(piece_of, self.parts)
        super().__init__(pieces)
        self._hashes = np.concatenate([piece.hashes for piece in pieces])

    def _stored(self, number: int) -> Matrix:
        return self.parts[number]

    @property
    def hashes(self) -> np.ndarray:
        return self._hashes

    def whole(self) -> Matrix:
        """The rows as one matrix. Dense shards become views of it, so nothing is held twice."""
        if self.count == 1:
            return self.read(0)
        if self.is_sparse:
            return self[:]
        if not self._whole.size:
            self._whole = np.empty(self.shape, self.dtype)
            for number, span in enumerate(map(slice, self.edges, self.edges[1:])):
                self._whole[span] = self.parts[number]
                self.parts[number] = self._whole[span]
        return self._whole


type AnyRows = Matrix | Shards


def locate(
    edges: np.ndarray, rows: np.ndarray
) -> Iterator[tuple[int, np.ndarray | slice, np.ndarray]]:
    """For each shard with some of the rows: its number, their positions in `rows` and in it."""
    order = None if (rows[:-1] <= rows[1:]).all() else np.argsort(rows)
    ordered = rows if order is None else rows[order]
    cuts = np.searchsorted(ordered, edges)
    for number in np.flatnonzero(np.diff(cuts)).tolist():
        span = slice(cuts[number], cuts[number + 1])
        inside = (ordered[span] - edges[number]).astype(np.int32)
        yield number, span if order is None else order[span], inside


def picked(X: Matrix, rows: np.ndarray) -> Matrix:
    """X[rows], without a copy if `rows` selects all of X in order."""
    return X if len(rows) == X.shape[0] and (np.diff(rows) == 1).all() else X[rows]


def cut(X: AnyRows) -> Iterator[Matrix]:
    """The rows, a shard at a time."""
    if isinstance(X, Shards):
        return map(X.read, range(X.count))
    step = max(1, SHARD_BYTES * X.shape[0] // max(1, bytes_of(X)))
    return (X[start : start + step] for start in range(0, X.shape[0], step))
