"""Identical rows of one class, solved as one row with the sum of their bounds.

They share one residual, so the merged optimum is still optimal once it is split among them.
"""

from typing import NamedTuple

import numpy as np

from kernelpipe.compiled import jit_brief


class Coefficients(NamedTuple):
    """Values at some of the training rows, and 0 at the rest."""

    rows: np.ndarray
    values: np.ndarray


def stacked(each_pair: list[Coefficients]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pair, the row and the value of every coefficient."""
    pair = np.repeat(np.arange(len(each_pair)), [len(each.rows) for each in each_pair])
    rows, values = map(np.concatenate, zip(*each_pair, strict=True))
    return pair, rows, values


class Duplicates:
    def __init__(self, firsts: np.ndarray, bounds: np.ndarray) -> None:
        """`firsts` maps each row to the first row that equals it, which stands for them all."""
        self.firsts, self.bounds, self.nexts = firsts, bounds, _chained(firsts)
        self.merged = np.bincount(firsts, bounds, len(firsts))

    def merge(self, found: Coefficients) -> Coefficients:
        rows, places = np.unique(self.firsts[found.rows], return_inverse=True)
        return Coefficients(rows, np.bincount(places, found.values))

    def split(self, found: Coefficients) -> Coefficients:
        """Split each merged coefficient, filling its duplicates to their bounds one by one."""
        return Coefficients(*_split(self.nexts, self.bounds, self.merged, *found))


@jit_brief
def _chained(firsts: np.ndarray) -> np.ndarray:
    """Each row's next duplicate, or −1."""
    nexts = np.full(len(firsts), -1)
    for row in range(len(firsts) - 1, -1, -1):
        if firsts[row] != row:
            nexts[row], nexts[firsts[row]] = nexts[firsts[row]], row
    return nexts


@jit_brief
def _split(
    nexts: np.ndarray, bounds: np.ndarray, merged: np.ndarray, rows: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    owners, shares, count = np.empty(len(nexts), np.int64), np.empty(len(nexts)), 0
    for at, row in enumerate(rows):
        # At the merged bound, every duplicate is exactly at its own, whatever the rounding.
        left = values[at] * np.inf if abs(values[at]) == merged[row] else values[at]
        while row >= 0 and left != 0:
            owners[count], shares[count] = row, max(-bounds[row], min(left, bounds[row]))
            left -= shares[count]
            count += shares[count] != 0
            row = nexts[row]
    return owners[:count].copy(), shares[:count].copy()
