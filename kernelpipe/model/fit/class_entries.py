"""The entries within each class, computed once for all the class pairs that it is in."""

import numpy as np

from kernelpipe.kernels.operators.cached import WHOLE_ROWS
from kernelpipe.kernels.operators.interface import LocalKernel
from kernelpipe.kernels.operators.wrapper import Wrapper
from kernelpipe.kernels.tiles.rounding import FLOAT64


def sharing_classes(operator: LocalKernel, members: list[np.ndarray], memory: int) -> LocalKernel:
    """The operator, wrapped to reuse each small class's own entries if that pays."""
    small = [rows for rows in members if 0 < len(rows) < WHOLE_ROWS]
    fits = sum(FLOAT64.itemsize * len(rows) ** 2 for rows in small) <= memory
    return (
        _SharedClassEntries(operator, small)
        if operator.traits.float64_is_free and len(members) > 2 and fits
        else operator
    )


class _SharedClassEntries(Wrapper):
    def __init__(self, inner: LocalKernel, members: list[np.ndarray]) -> None:
        super().__init__(inner)
        self.members = {int(rows[0]): rows for rows in members}
        self.within: dict[int, np.ndarray] = {}

    def tile(
        self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype, out: np.ndarray | None = None
    ) -> np.ndarray:
        if rows is columns and out is not None and dtype == FLOAT64 and len(rows):
            cut, size = len(self.members.get(int(rows[0]), ())), len(rows)
            if self._is_class(rows[:cut]) and self._is_class(rows[cut:]):
                out[:cut, :cut], out[cut:, cut:size] = map(self._within, (rows[:cut], rows[cut:]))
                self.inner.tile(rows[cut:], rows[:cut], dtype, out[cut:])
                out[:cut, cut:size] = out[cut:, :cut].T
                return out
        return self.inner.tile(rows, columns, dtype, out)

    def _is_class(self, rows: np.ndarray) -> bool:
        return len(rows) > 0 and np.array_equal(rows, self.members.get(int(rows[0]), ()))

    def _within(self, rows: np.ndarray) -> np.ndarray:
        if int(rows[0]) not in self.within:
            self.within[int(rows[0])] = self.inner.tile(rows, rows, FLOAT64)
        return self.within[int(rows[0])]
