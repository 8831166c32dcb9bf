"""Small fits on growing samples, and what their counts say of a fit on every row."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelpipe.model.fit.options import FitOptions
from kernelpipe.pipeline.rows.prepared import Prepared
from kernelpipe.runtime.fits import fit_anywhere

FIRST_ROWS = 500
# Pilots double until one takes this long, or up to three times that if it is still a small share
# of the job. Longer ones see further, and keep the user waiting.
ENOUGH_SECONDS, ENOUGH_SHARE = 0.6, 0.02
# A pilot is stopped after this long, and then tells only the least that a fit takes.
MOST_SECONDS = 8.0
# Twice the rows take about four times as long at most. Beyond this, code was being compiled.
SUSPECT_GROWTH = 5
# Rows that are scored, to time prediction.
SCORED_ROWS = 4096


class Pilot(NamedTuple):
    """A fit, measured or foreseen."""

    rows: int
    support: float
    # Over all class pairs.
    coefficients: float
    entries: float
    seconds: float
    seconds_per_prediction: float
    is_finished: bool = True


def run_pilots(data: Prepared, options: FitOptions, all_rows: int) -> list[Pilot]:
    order, pilots = mixed(data, options.random_state), list[Pilot]()
    options = replace(options, max_time=MOST_SECONDS)
    count = max(FIRST_ROWS, 4 * (int(data.codes.max()) + 1))
    while True:
        rows = np.sort(order[: count if 1.5 * count < len(order) else None])
        pilot = _pilot(data, rows, options)
        if not pilots or pilot.seconds > SUSPECT_GROWTH * pilots[-1].seconds:
            pilot = _pilot(data, rows, options)
        pilots.append(pilot)
        deserved = min(ENOUGH_SHARE * foresee(pilots, all_rows).seconds, 3 * ENOUGH_SECONDS)
        is_enough = pilot.seconds > max(ENOUGH_SECONDS, deserved) and len(pilots) > 1
        if len(rows) == len(order) or is_enough or not pilot.is_finished:
            return pilots
        count *= 2


def foresee(pilots: Sequence[Pilot], rows: int, most_support: float = math.inf) -> Pilot:
    """A fit on so many rows. Entries go as rows × support vectors, which may level off."""
    earlier, last = pilots[max(0, len(pilots) - 3)], pilots[-1]

    def growth(before: float, after: float) -> float:
        if earlier is last or not before * after:
            return rows / last.rows
        power = math.log(after / before, last.rows / earlier.rows)
        return (rows / last.rows) ** min(max(power, 0), 1)

    more = min(growth(earlier.support, last.support), most_support / max(last.support, 1))
    # Where far rows are skipped, or blocks outgrow the pilots, fewer are computed for each row.
    each = min(more, growth(earlier.entries / earlier.rows, last.entries / last.rows))
    entries = last.entries * math.sqrt(more * each) * rows / last.rows
    # Fixed costs fill the small pilots, so further entries are priced as the last ones added were.
    average = last.seconds / max(last.entries, 1)
    added = last.entries - earlier.entries
    marginal = (last.seconds - earlier.seconds) / added if added > 0 else average
    price = min(max(marginal, average / 4), 1.5 * average)
    return Pilot(
        rows,
        last.support * more,
        last.coefficients * min(more, growth(earlier.coefficients, last.coefficients)),
        entries,
        last.seconds + price * (entries - last.entries),
        last.seconds_per_prediction * math.sqrt(more * each),
        last.is_finished,
    )


def mixed(data: Prepared, seed: int) -> np.ndarray:
    """The rows that count, shuffled, with one of each class first."""
    codes = data.codes
    order = np.random.default_rng(seed).permutation(len(codes))
    order = order if data.weights is None else order[data.weights[order] > 0]
    firsts = np.unique(codes[order], return_index=True)[1]
    return np.concatenate([order[firsts], np.delete(order, firsts)])


def _pilot(data: Prepared, rows: np.ndarray, options: FitOptions) -> Pilot:
    X, labels = data.rows[rows], None if data.y is None else data.y[rows]
    weights = None if data.weights is None else data.weights[rows]
    started = time.perf_counter()
    fit = fit_anywhere(X, labels, data.kernel, options, None, weights=weights)
    seconds, model, scored = time.perf_counter() - started, fit.model, X[:SCORED_ROWS]
    model.predict(scored[:256])
    started = time.perf_counter()
    model.predict(scored)
    each = (time.perf_counter() - started) / scored.shape[0]
    counts = len(model.support), model.coefficients.nnz, fit.kernel_entries
    return Pilot(len(rows), *counts, seconds, each, seconds < MOST_SECONDS)
