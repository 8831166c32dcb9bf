"""Pilot fits on growing samples, and projecting from them to a fit on every row."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kernelpipe.kernels.formulas import Kernel, Matrix
from kernelpipe.model.fit.fitting import Fit
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.model.fit.targets import TrainingSet
from kernelpipe.pipeline.rows.prepared import Prepared
from kernelpipe.runtime.fits import fit_anywhere
from kernelpipe.tasks import TASKS

FIRST_ROWS = 500
# Pilots double in size until one takes ENOUGH_SECONDS, or up to three times that while it is under
# ENOUGH_SHARE of the projected job. Longer pilots project better, but keep the user waiting.
ENOUGH_SECONDS, ENOUGH_SHARE = 0.6, 0.02
# A pilot is stopped after this long, and then gives only a lower bound on the fit's time.
MOST_SECONDS = 8.0
# Twice the rows take at most about four times as long. More than this means code was compiled.
SUSPECT_GROWTH = 5
# Rows that are scored, to time prediction.
SCORED_ROWS = 4096


class Labelled(NamedTuple):
    """A sample of rows in memory."""

    X: Matrix
    # Classes or targets. Novelty detection may have none, and uses them only for scoring.
    labels: np.ndarray | None
    weights: np.ndarray | None = None

    @classmethod
    def of(cls, data: Prepared, rows: np.ndarray) -> Labelled:
        labels, weights = (None if v is None else v[rows] for v in (data.labels, data.weights))
        return cls(data.rows[rows], labels, weights)

    def first(self, count: int) -> Labelled:
        labels, weights = (None if v is None else v[:count] for v in (self.labels, self.weights))
        return Labelled(self.X[:count], labels, weights)

    def fit(self, kernel: Kernel, options: FitOptions) -> Fit:
        y = self.labels if TASKS[options.task].is_supervised else None
        return fit_anywhere(TrainingSet(self.X, y, self.weights), kernel, options, None)


def growth(
    sizes: Sequence[int], values: Sequence[float], rows: float, least: float = 0, most: float = 1
) -> float:
    """The factor by which a quantity grows from the last pilot to a fit on `rows` rows.

    It follows the power law of the last three pilots, with an exponent from `least` to `most`.
    """
    first, power = max(0, len(sizes) - 3), most
    if len(sizes) > 1 and values[first] * values[-1]:
        power = math.log(values[-1] / values[first], sizes[-1] / sizes[first])
    return float((rows / sizes[-1]) ** min(max(power, least), most))


class Pilot(NamedTuple):
    """The size and the cost of a fit, measured or projected."""

    rows: int
    support: float
    # Over all class pairs.
    coefficients: float
    entries: float
    seconds: float
    seconds_per_prediction: float
    is_finished: bool = True


def run_pilots(data: Prepared, options: FitOptions, all_rows: int) -> list[Pilot]:
    order, pilots = shuffled(data, options.random_state), list[Pilot]()
    options = replace(options, max_time=MOST_SECONDS)
    count = max(FIRST_ROWS, 4 * (int(data.codes.max()) + 1))
    while True:
        rows = np.sort(order[: count if 1.5 * count < len(order) else None])
        sample = Labelled.of(data, rows)
        pilot = _pilot(sample, data.kernel, options)
        if not pilots or pilot.seconds > SUSPECT_GROWTH * pilots[-1].seconds:
            pilot = _pilot(sample, data.kernel, options)
        pilots.append(pilot)
        allowed = min(ENOUGH_SHARE * project(pilots, all_rows).seconds, 3 * ENOUGH_SECONDS)
        is_enough = pilot.seconds > max(ENOUGH_SECONDS, allowed) and len(pilots) > 1
        if len(rows) == len(order) or is_enough or not pilot.is_finished:
            return pilots
        count *= 2


def project(pilots: Sequence[Pilot], rows: int, most_support: float = math.inf) -> Pilot:
    """Project a fit on `rows` rows. Its kernel entries grow as rows × support vectors."""
    earlier, last = pilots[max(0, len(pilots) - 3)], pilots[-1]
    grown = partial(growth, [pilot.rows for pilot in pilots], rows=rows)
    more = min(grown([pilot.support for pilot in pilots]), most_support / max(last.support, 1))
    # Entries for each row can grow more slowly than the support vectors do, as when distant rows
    # are skipped. The projection takes the geometric mean of the two.
    each = min(more, grown([pilot.entries / pilot.rows for pilot in pilots]))
    entries = last.entries * math.sqrt(more * each) * rows / last.rows
    # Fixed costs dominate small pilots, so further entries are priced at the marginal rate.
    average = last.seconds / max(last.entries, 1)
    added = last.entries - earlier.entries
    marginal = (last.seconds - earlier.seconds) / added if added > 0 else average
    price = min(max(marginal, average / 4), 1.5 * average)
    return Pilot(
        rows,
        last.support * more,
        last.coefficients * min(more, grown([pilot.coefficients for pilot in pilots])),
        entries,
        last.seconds + price * (entries - last.entries),
        last.seconds_per_prediction * math.sqrt(more * each),
        last.is_finished,
    )


def shuffled(data: Prepared, seed: int) -> np.ndarray:
    """The rows of nonzero weight in random order, with one of each class first."""
    codes = data.codes
    order = np.random.default_rng(seed).permutation(len(codes))
    order = order if data.weights is None else order[data.weights[order] > 0]
    firsts = np.unique(codes[order], return_index=True)[1]
    return np.concatenate([order[firsts], np.delete(order, firsts)])


def _pilot(sample: Labelled, kernel: Kernel, options: FitOptions) -> Pilot:
    started = time.perf_counter()
    fit = sample.fit(kernel, options)
    seconds, model, scored = time.perf_counter() - started, fit.model, sample.X[:SCORED_ROWS]
    model.predict(scored[:256])
    started = time.perf_counter()
    model.predict(scored)
    each = (time.perf_counter() - started) / scored.shape[0]
    counts = len(model.support), model.coefficients.nnz, fit.kernel_entries
    return Pilot(sample.X.shape[0], *counts, seconds, each, seconds < MOST_SECONDS)
