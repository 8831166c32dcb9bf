"""The monomials of one degree, in lexicographic order, as the leaves of a tree."""

from typing import NamedTuple

import numpy as np


class Monomials(NamedTuple):
    # Each monomial's variables, ascending, and its coefficient in (z₁ + z₂ + …) ^ degree.
    factors: np.ndarray
    multinomials: np.ndarray
    # At depth d, node n times variable v is the node offsets[depths[d] + n] + v of the next depth.
    offsets: np.ndarray
    depths: np.ndarray


def monomials(variables: int, degree: int) -> Monomials:
    factors, offsets = np.empty((1, 0), np.intp), [np.empty(0, np.intp)]
    last, multinomials = np.zeros(1, np.intp), np.ones(1)
    for length in range(1, degree + 1):
        # Each monomial so far is extended by every variable from its last one on.
        choices = variables - last
        parent = np.repeat(np.arange(len(last)), choices)
        offsets.append(np.cumsum(choices) - variables)
        last = np.arange(len(parent)) - offsets[-1][parent]
        factors = np.column_stack([factors[parent], last])
        multinomials = multinomials[parent] * length / (factors == last[:, None]).sum(axis=1)
    depths = np.cumsum([len(level) for level in offsets])
    return Monomials(factors, multinomials, np.concatenate(offsets), depths)
