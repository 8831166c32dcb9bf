"""A run's cost log: polynomial Gram matrices by the lift and by the trick, and its advice."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel, Matrix, resolve_kernel
from kernelpipe.kernels.operators.factory import operator_for
from kernelpipe.kernels.shards import AnyRows, bytes_of
from kernelpipe.limits import format_bytes
from kernelpipe.logs import log
from kernelpipe.pipeline.comparison.grams import GRAM_ROWS, gram_record, measure_grams
from kernelpipe.pipeline.comparison.methods import ExactLift, Trick
from kernelpipe.settings import Settings
from kernelpipe.words import aligned, count

# Limits on the bytes of all the lifted features and their matrices, and of all the rows that the
# trick reads. They keep the cost log under about a second.
LIFTED_BYTES, TRICK_BYTES = 96 * 2**20, 64 * 2**20

HEADINGS = ("degree", "method", "dimension", "operations", "time", "memory", "largest difference")


def cost_log(rows: AnyRows, kernel: Kernel, settings: Settings) -> dict[str, Any]:
    """Time both methods at each degree, with the γ and coef0 of a liftable polynomial `kernel`."""
    (all_rows, features), degrees = rows.shape, settings.degrees
    row_bytes = 2 * len(degrees) * bytes_of(rows) / all_rows
    size = min(GRAM_ROWS, all_rows, max(16, int(TRICK_BYTES / row_bytes)))
    chosen = np.random.default_rng(settings.seed).choice(all_rows, size, replace=False)
    sample = rows[np.sort(chosen)].astype(np.float64)
    poly = kernel
    if not (kernel.family.has_degree and kernel.has_exact_lift):
        poly = Kernel("poly", coef0=max(kernel.coef0, 0.0))
        # Rows that overflow a polynomial may still suit the run's kernel, so that is no error here.
        with suppress(InputError):
            poly = resolve_kernel("poly", "scale", 1, poly.coef0, sample)
    entries, room = [], LIFTED_BYTES
    with threads.using(1):
        for each in (replace(poly, degree=degree) for degree in degrees):
            methods = lift, trick = ExactLift(each, features), Trick(each, features)
            room -= lift.feature_bytes(size) + 16 * size**2
            found = {}
            with suppress(InputError):
                found = measure_grams(methods if room >= 0 else [trick], sample)
            entries += [gram_record(method, size, found.get(method)) for method in methods]
        advice = _advice(kernel, poly, degrees, sample, all_rows)
    costs = {"sample_rows": size, "features": features, "gamma": poly.gamma, "coef0": poly.coef0}
    costs |= {"rows": entries, "advice": advice}
    formula, table = f"({poly.gamma:.4g} x.y + {poly.coef0:g}) ^ degree", cost_table(costs)
    log.info("The Gram matrix of %s on %d rows:\n%s\n%s", formula, size, aligned(table, 0), advice)
    return costs


def cost_table(costs: dict[str, Any]) -> list[dict[str, str]]:
    """The cost log in words and units, by heading: for the log, the report and Prefect."""
    table = []
    for entry in costs["rows"]:
        cells = [str(entry["degree"]), entry["method"]]
        cells += [count(entry["dimension"]), count(entry["operations"])]
        if entry["measured"]:
            cells += [f"{entry['seconds'] * 1e3:,.2f} ms", format_bytes(entry["peak_bytes"])]
            error = "overflow" if entry["max_error"] is None else f"{entry['max_error']:.1e}"
            cells.append("reference" if entry["method"] == "trick" else error)
        else:
            needs = f"needs {format_bytes(entry['feature_bytes'])}"
            cells += ["not measured", needs if entry["feature_bytes"] else "", "not measured"]
        table.append(dict(zip(HEADINGS, cells, strict=True)))
    return table


def _advice(own: Kernel, poly: Kernel, degrees: list[int], sample: Matrix, rows: int) -> str:
    """A fit computes kernel-vector products, not a Gram matrix, so this uses their cost model."""

    def lifts(kernel: Kernel) -> bool:
        try:
            free, trick = (operator_for(kernel, sample, route) for route in (None, "trick"))
        except InputError:
            return False
        product = rows, rows // 16, trick.traits.precision
        return free.nanoseconds(*product) < trick.nanoseconds(*product)

    lifted = [degree for degree in degrees if lifts(replace(poly, degree=degree))]
    others = [degree for degree in degrees if degree not in lifted]
    routes = (("lift", lifted), ("trick", others))
    ways = ", and ".join(f"by the {route} {_at_degrees(some)}" for route, some in routes if some)
    if own.family.is_polynomial:
        first = f"Keep to the {'lift' if lifts(own) else 'trick'}, which this kernel's fit takes"
    else:
        first = f"Keep to the trick, as the {own.name} kernel has no exact lift of finite size"
    return f"{first}; on {rows:,} rows, a polynomial kernel's large products cost less {ways}."


def _at_degrees(degrees: list[int]) -> str:
    *most, last = degrees
    return f"at degrees {', '.join(map(str, most))} and {last}" if most else f"at degree {last}"
