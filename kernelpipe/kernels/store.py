"""The interface through which the operators read a Gram store."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np


class Store(ABC):
    """A Gram matrix on disk, in square tiles. `open_gram` returns one."""

    attrs: dict[str, Any]

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def dtype(self) -> np.dtype: ...

    @property
    @abstractmethod
    def tile(self) -> int: ...

    @abstractmethod
    def pick(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The entries at these rows × these columns, all of which lie in one tile."""
