"""Scoring a grid of settings by cross-validation."""

import math
from itertools import product

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.logs import log
from kernelpipe.metrics import ERRORS
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.training.folds import Folds, FoldScore, Series
from kernelpipe.runtime.cluster import MaybeClient

# A setting is dropped when it is this many standard errors behind the best one. That is cautious:
# the errors assume independent samples, and on the same rows two settings differ by far less.
DROPPED_ERRORS = 2
# The kurtosis assumed of a regression's residuals. It is cautious: normal ones have 3.
KURTOSIS = 16


def search_grid(
    folds: Folds,
    steps: list[float],
    kernels: list[Kernel],
    keys: np.ndarray | None,
    client: MaybeClient,
) -> tuple[Record, int]:
    """Each setting's mean score over the folds, and the best. Also counts the kernel entries.

    Given the rows' `keys`, settings that are hopeless on the first fold are tried on no other.
    """
    count, sign = len(folds.splits), -1 if folds.metric in ERRORS else 1
    log.info("Searching %d settings on %d folds.", len(steps) * len(kernels), count)

    def run(tasks: list[Series]) -> dict[Series, list[FoldScore]]:
        # The narrowest kernels take longest, so they go first.
        return dict(zip(tasks[::-1], folds.each(folds.scored, tasks[::-1], client), strict=True))

    tried = dict.fromkeys(kernels, tuple(steps))
    fits = run([Series(kernel, tuple(steps), 0) for kernel in kernels]) if keys is not None else {}
    # An unfinished fit says nothing about its setting, so it is neither the best nor dropped.
    scores = sign * np.array(
        [[fit.score if fit.converged else np.nan for fit in series] for series in fits.values()]
    )
    floor = -np.inf if keys is None else _floor(folds, keys, scores)
    for task, found in zip(fits, scores, strict=True):
        # Only the last steps are dropped: they are slow, and no other fit starts from them.
        tried[task.kernel] = task.steps[: np.flatnonzero(~(found < floor)).max(initial=-1) + 1]
    rest = product(kernels, range(bool(fits), count))
    fits |= run([Series(kernel, tried[kernel], fold) for kernel, fold in rest if tried[kernel]])
    results: list[Record] = []
    for (at, step), kernel in product(enumerate(steps), kernels):
        own = [v[at] for task, v in fits.items() if task.kernel == kernel and step in task.steps]
        scores = np.array([fit.score for fit in own if not math.isnan(fit.score)])
        if not len(scores):
            lack = "rows of both classes" if folds.classes else "targets that differ"
            raise InputError(
                f"{folds.metric} is undefined on every fold, as none has {lack}. "
                "Ask for fewer --folds, or another --metric."
            )
        results.append(
            {
                "C": None,
                folds.stepped: float(step),
                "gamma": kernel.gamma,
                "score": float(scores.mean()),
                "folds": len(own),
                "spread": float(scores.std()),
                "n_support": round(np.mean([fit.n_support for fit in own])),
                "converged": all(fit.converged for fit in own),
            }
        )
    # Among equals the first is taken, which is the smoothest model.
    best = max(results, key=lambda one: (one["folds"], one["converged"], sign * one["score"]))
    about = {"metric": folds.metric, "folds": count, "baseline_score": folds.baseline()}
    entries = sum(fit.kernel_entries for series in fits.values() for fit in series)
    return about | {"best": best, "results": results}, entries


def _floor(folds: Folds, keys: np.ndarray, scores: np.ndarray) -> float:
    """The score on the first fold under which a setting has no real chance of being the best.

    Errors are given, and returned, as negative scores.
    """
    if np.isnan(scores).all():
        return -np.inf
    held, best = folds.splits[0][1], float(np.nanmax(scores))
    if not folds.classes:
        squares = 1 + DROPPED_ERRORS * math.sqrt(2 * (KURTOSIS - 1) / len(np.unique(keys[held])))
        return best * math.sqrt(squares) if folds.metric in ERRORS else 1 - (1 - best) * squares
    counts = np.bincount(folds.expected[held])
    # Except for accuracy, the rarest class sets the error. Duplicate rows count only once.
    rows = float(counts.sum() if folds.metric == "accuracy" else counts[counts > 0].min())
    rows *= len(np.unique(keys[held])) / counts.sum()
    share = (best * rows + 2) / (rows + 4)
    return best - DROPPED_ERRORS * math.sqrt(2 * share * (1 - share) / rows)
