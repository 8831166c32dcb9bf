"""Arrays of labels, which need no pickle, and whose memory does not grow with the longest."""

from collections.abc import Sequence

import numpy as np

from kernelpipe.errors import InputError

# NumPy pads every text in an array to the longest, at 4 bytes a character. Up to this length that
# is worth it, as such an array sorts several times faster than one of Python objects.
_LONGEST_PADDED = 64


def label_array(labels: Sequence[object]) -> np.ndarray:
    """Distinct labels, as an array to index by each row's code. Rows share a long text."""
    is_long = any(isinstance(label, str) and len(label) > _LONGEST_PADDED for label in labels)
    return np.array(labels, object if is_long else None)


def has_long_text(values: np.ndarray) -> bool:
    """Whether these are Python strings, of which some are too long to pad the others to."""
    is_text = values.dtype == object and all(isinstance(value, str) for value in values.flat)
    return is_text and max(map(len, values.flat), default=0) > _LONGEST_PADDED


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
