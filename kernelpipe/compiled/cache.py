"""Numba's cache on disk, with files that are named after everything that decides their content.

Numba numbers its files and reuses the numbers, so a failed write, or two processes that write at
once, can leave its index pointing at other machine code. Here a name never changes its meaning.

Numba has no public interface for this, so pyproject.toml caps its version.
"""

import hashlib
import logging
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

from kernelpipe.compiled.sources import source_stamp


def _digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


_SOURCE = source_stamp()
_BUILD = _digest(_SOURCE, numba.__version__, llvmlite.__version__, np.__version__)


class Cache(FunctionCache):
    """One function's machine code. Any failure to read or write it only costs a compilation."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import and register all that it can compile, which takes 0.3 s.
        rtsys.initialize(context)
        key = self._index_key(signature, context.codegen())
        with suppress(Exception):  # Unpickling a damaged file can raise anything.
            if (saved := self._files(key).load(key)) is not None:
                return self._impl.rebuild(context, saved)
        _announce()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        key = self._index_key(signature, compiled.codegen)
        files = self._files(key)
        with suppress(OSError):
            # After an upgrade under a running process, its modules may be of both versions.
            if self._impl.check_cachable(compiled) and source_stamp() == _SOURCE:
                self._impl.locator.ensure_cache_path()
                self._remove_other_builds()
                files.flush()  # The index may be damaged, and saving would read it.
                files.save(key, self._impl.reduce(compiled))

    def _files(self, key: Any) -> IndexDataCacheFile:
        """An index and a data file for just this signature, processor and build."""
        name = f"{self._impl.filename_base}.{_BUILD}.{_digest(key)}"
        return IndexDataCacheFile(self.cache_path, name, _BUILD)

    def _remove_other_builds(self) -> None:
        function = self._impl.filename_base.rpartition("-")[0]
        for path in Path(self.cache_path).glob(f"{function}-*.nb[ic]*"):
            if _BUILD not in path.name:
                with suppress(OSError):
                    path.unlink()


@cache
def _announce() -> None:
    # This logger is separate, so the message appears even while the package's logger is silenced.
    logging.getLogger(__package__).info("Compiling for this processor. Later runs skip this.")
