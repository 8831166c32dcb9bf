"""Digests of content, which identify a piece of work."""

import hashlib
import json
from operator import methodcaller
from typing import Any

import numpy as np
from scipy import sparse

from kernelpipe.kernels.hashes import row_hashes
from kernelpipe.kernels.shards import AnyRows, Shards
from kernelpipe.storage.labels import has_long_text, plain_array


def fingerprint(*parts: Any) -> str:
    """A SHA-256 digest of dense arrays, sparse arrays and JSON values, in the order given."""
    digest = hashlib.sha256()
    for part in parts:
        if sparse.issparse(part):
            part = sparse.csr_array(part)
            # SciPy picks the width of the indices, so it is no part of the content.
            where = part.indptr.astype(np.int64), part.indices.astype(np.int64)
            digest.update(fingerprint("sparse", part.shape, *where, part.data).encode())
        elif isinstance(part, np.ndarray) and has_long_text(part):
            words, codes = np.unique(part, return_inverse=True)
            digest.update(fingerprint("words", words.tolist(), codes).encode())
        elif isinstance(part, np.ndarray):
            part = plain_array(part)
            digest.update(f"{part.dtype.str}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            digest.update(
                json.dumps([part], sort_keys=True, default=methodcaller("tolist")).encode()
            )
    return digest.hexdigest()


def rows_fingerprint(X: AnyRows) -> str:
    """A digest of the rows' values and order, however they are held or cut into shards."""
    return fingerprint(X.shape, X.hashes if isinstance(X, Shards) else row_hashes(X))
