"""Detect numeric columns that are row identifiers, and so may leak the target."""

import re
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.logs import log
from kernelpipe.tables.columns.kinds import IDENTIFYING, MANY_ROWS
from kernelpipe.words import option, quoted

_NAME = re.compile(r"(?i:(?:^|[-_ .])id|^(?:idx|index|row|rowid|serial))$|[a-z]I[dD]$")
# Columns are screened on the first rows. A few suspects are then read whole into memory.
_HEAD_ROWS, _MOST_SUSPECTS = 200, 8


def check_identifiers(
    source: str,
    names: Mapping[int, str],
    batches: Callable[[], Iterable[np.ndarray]],
    target: np.ndarray | None,
    is_numeric_target: bool,
    is_lone: bool,
) -> None:
    """Refuse an identifier whose order gives the target away, and warn of any other.

    `names` holds the columns to check, by their index in the batches. `is_lone` says that the
    table has just one feature.
    """
    head = _head(batches())
    if len(head) < MANY_ROWS:
        return
    counts = _counts_rows(head)
    named = [at for at, name in names.items() if _NAME.search(name)]
    suspects = list(dict.fromkeys([*(at for at in names if counts[at]), *named]))[:_MOST_SUSPECTS]
    if not suspects:
        return
    columns = np.concatenate([batch[:, suspects] for batch in batches()]).T
    for at, values in zip(suspects, columns, strict=True):
        name = names[at]
        drop, keep = option("--drop", name), option("--numeric", name)
        # The only column must be meant as a feature, unless it is named like an identifier.
        may_leak = at in named or not is_lone
        if may_leak and target is not None and _leaks_target(values, target, is_numeric_target):
            raise InputError(
                f"{source}: the column {quoted(name)} numbers the rows, as an identifier would, "
                "and in its order they are sorted by the target. A model would learn that order, "
                f"and fail on new rows. Leave it out with {drop}, give {option('--time', name)} "
                f"if it is a time, or keep it with {keep} if it is a measurement."
            )
        log.warning(
            "Column %s looks like an identifier, yet is a feature. If it is one, give %s; "
            "if not, %s.",
            *(quoted(name), drop, keep),
        )


def _head(batches: Iterable[np.ndarray]) -> np.ndarray:
    """The first rows, which in a wide table span several batches."""
    parts, wanted = [], _HEAD_ROWS
    for batch in batches:
        parts.append(batch[:wanted])
        if not (wanted := wanted - len(parts[-1])):
            break
    return np.concatenate(parts)


def _counts_rows(rows: np.ndarray) -> np.ndarray:
    """Which columns mostly change by a constant integer step, unlike a sorted measurement."""
    steps = np.diff(rows, axis=0)
    usual = np.sort(steps, axis=0)[len(steps) // 2]
    is_even = (steps == usual).mean(axis=0) > 0.5
    return np.asarray(is_even & (usual != 0) & ~(rows % 1 > 0).any(axis=0))


def _leaks_target(values: np.ndarray, target: np.ndarray, is_numeric_target: bool) -> bool:
    """Whether nearly every row has its own value, and sorting by it sorts the target."""
    present = np.flatnonzero(~np.isnan(values))
    if len(present) < MANY_ROWS or len(np.unique(values[present])) <= IDENTIFYING * len(present):
        return False
    target = target[present[values[present].argsort(kind="stable")]]
    if is_numeric_target:
        rises, falls = (target[1:] > target[:-1]).sum(), (target[1:] < target[:-1]).sum()
        return bool(20 * min(rises, falls) < max(rises, falls))
    # In a random order, two neighbours differ in class with probability 1 − Σ share².
    shares = np.unique_counts(target).counts / len(target)
    return bool((target[1:] != target[:-1]).mean() < (1 - shares @ shares) / 2)
