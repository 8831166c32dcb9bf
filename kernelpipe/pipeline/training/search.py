"""Scoring a grid of settings by cross-validation."""

import logging
import math
from itertools import product

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.metrics import ERRORS
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.training.folds import Folds, Series
from kernelpipe.runtime.cluster import MaybeClient

log = logging.getLogger("kernelpipe")

# A setting is dropped this many standard errors behind the leader. The errors are those of
# separate samples, and on the same rows two settings differ by far less.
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
    """Every setting's mean score over the folds, the best of them, and the entries that it took.

    Given the rows' `keys`, settings that are hopeless on the first fold are tried on no other.
    """
    count, sign = len(folds.sides), -1 if folds.metric in ERRORS else 1
    log.info("Searching %d settings on %d folds.", len(steps) * len(kernels), count)

    def run(tasks: list[Series]) -> dict[Series, np.ndarray]:
        # The narrowest kernels take longest, so they go first.
        found = folds.each(folds.scored, tasks[::-1], client)
        return {task: result["lines"] for task, result in zip(tasks[::-1], found, strict=True)}

    tried = dict.fromkeys(kernels, tuple(steps))
    lines = run([Series(kernel, tuple(steps), 0) for kernel in kernels]) if keys is not None else {}
    # An unfinished fit says nothing of its setting, so it neither leads nor is dropped.
    scores = sign * np.array([np.where(one[:, 1], one[:, 0], np.nan) for one in lines.values()])
    floor = -np.inf if keys is None else _floor(folds, keys, scores)
    for task, found in zip(lines, scores, strict=True):
        # Only the largest are worth dropping: they are slow, and no other fit starts from them.
        tried[task.kernel] = task.steps[: np.flatnonzero(~(found < floor)).max(initial=-1) + 1]
    rest = product(kernels, range(bool(lines), count))
    lines |= run([Series(kernel, tried[kernel], fold) for kernel, fold in rest if tried[kernel]])
    results = []
    for (at, step), kernel in product(enumerate(steps), kernels):
        own = [v[at] for task, v in lines.items() if task.kernel == kernel and step in task.steps]
        scores, converged, support, _ = np.transpose(own)
        scores = scores[~np.isnan(scores)]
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
                "n_support": round(support.mean()),
                "converged": bool(converged.all()),
            }
        )
    # Among equals the first is taken, which is the smoothest model.
    best = max(results, key=lambda one: (one["folds"], one["converged"], sign * one["score"]))
    about = {"metric": folds.metric, "folds": count, "baseline_score": folds.baseline()}
    return about | {"best": best, "results": results}, int(
        sum(found[:, 3].sum() for found in lines.values())
    )


def _floor(folds: Folds, keys: np.ndarray, scores: np.ndarray) -> float:
    """The score on the first fold under which a setting has no real chance of being the best.

    Errors are given, and returned, as negative scores.
    """
    if np.isnan(scores).all():
        return -np.inf
    held, best = folds.sides[0][1], float(np.nanmax(scores))
    if not folds.classes:
        squares = 1 + DROPPED_ERRORS * math.sqrt(2 * (KURTOSIS - 1) / len(np.unique(keys[held])))
        return best * math.sqrt(squares) if folds.metric in ERRORS else 1 - (1 - best) * squares
    counts = np.bincount(folds.expected[held])
    # Every other metric rests on its rarest class. Repeated rows are no further evidence.
    rows = float(counts.sum() if folds.metric == "accuracy" else counts[counts > 0].min())
    rows *= len(np.unique(keys[held])) / counts.sum()
    share = (best * rows + 2) / (rows + 4)
    return best - DROPPED_ERRORS * math.sqrt(2 * share * (1 - share) / rows)
