"""Arrays in the types that can be stored without pickle."""

import numpy as np

from kernelpipe.errors import InputError


def plain_array(array: np.ndarray) -> np.ndarray:
    """The array itself or, for one of Python objects, the same values as text or numbers."""
    array = np.asarray(array)
    if not array.dtype.hasobject:
        return array
    values = array.tolist()
    plain = np.array(values)
    if plain.dtype.hasobject or plain.tolist() != values:
        kinds = ", ".join(sorted({type(value).__name__ for value in array.flat}))
        raise InputError(
            f"Labels of type {kinds} cannot be stored. Make them all text, or all numbers."
        )
    return plain
