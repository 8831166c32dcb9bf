"""The sentence of advice that follows from a comparison's figures."""

import math
from collections.abc import Sequence

from kernelpipe.kernels.formulas import Kernel
from kernelpipe.pipeline.comparison.fits import Trial
from kernelpipe.pipeline.comparison.winners import MeasuredMethod
from kernelpipe.words import duration

# An approximation is worth naming if it is this much quicker, and loses no more score than this.
WORTH_IT, SMALL_LOSS = 2.0, 0.005


def advise(
    kernels: Sequence[Sequence[MeasuredMethod]], sample: int, all_rows: int, metric: str
) -> str:
    """The best kernel's quickest exact method, and any approximation that is worth it.

    Without a score no kernel can be called the best, so the advice names the quickest.
    """
    fitted = [group for group in kernels if _quickest(group, "fit", sample, all_rows, exact=True)]
    if not fitted:
        return _on_grams(kernels, all_rows)
    ways = [_quickest(group, "fit", sample, all_rows, exact=True) for group in fitted]

    def rank(at: int) -> tuple[float, float]:
        best = ways[at][0]
        score = _trials(best)[sample].score
        return -math.inf if score is None else score, -_seconds(best, "fit", all_rows)

    chosen = max(range(len(fitted)), key=rank)
    best, *others = ways[chosen]
    seconds, score = _seconds(best, "fit", all_rows), _trials(best)[sample].score
    sentence = f"Use {_named(best.method.kernel)}"
    if len(fitted) > 1 and score is None:
        sentence = (
            f"With no score to choose a kernel by, the quickest is {_named(best.method.kernel)}"
        )
    elif len(fitted) > 1:
        sentence += f", which scored best at these settings ({metric} {score:.4f})"
    sentence += (
        f": the {best.method.name} should fit {all_rows:,} rows in about {duration(seconds)}"
    )
    for other in others:
        sentence += f" (the {other.method.name} in {duration(_seconds(other, 'fit', all_rows))})"
    approximations = _quickest(fitted[chosen], "fit", sample, all_rows, exact=False)
    for other in approximations:
        rows = max(_trials(other).keys() & _trials(best).keys())
        own, exact = _trials(other)[rows].score, _trials(best)[rows].score
        quick = _seconds(other, "fit", all_rows)
        is_close = own is not None and exact is not None and exact - own <= SMALL_LOSS
        if is_close and WORTH_IT * quick <= seconds:
            name = "the Taylor lift" if other.method.order else other.method.name
            return (
                f"{sentence}, or {name} in {duration(quick)} if an approximation will do "
                f"({metric} {own:.4f} against {exact:.4f}, trained on {rows:,} rows)."
            )
    if approximations and score is not None:
        sentence += ", and no approximation is both twice as quick and about as accurate"
    return f"{sentence}."


def _on_grams(kernels: Sequence[Sequence[MeasuredMethod]], all_rows: int) -> str:
    by_method: dict[str, list[str]] = {}
    for group in kernels:
        best = _quickest(group, "gram", 0, all_rows, exact=True)[0].method
        degree = f" {best.kernel.degree}" * best.kernel.family.has_degree
        by_method.setdefault(best.name, []).append(best.kernel.name + degree)
    ways = ", and ".join(f"the {way} for {', '.join(names)}" for way, names in by_method.items())
    return f"No exact fit was timed, but for an exact Gram matrix of {all_rows:,} rows use {ways}."


def _quickest(
    group: Sequence[MeasuredMethod], job: str, sample: int, rows: int, *, exact: bool
) -> list[MeasuredMethod]:
    """The exact methods, or the others, that finished the job on the sample: the quickest first."""
    done = (one for one in group if (one.gram if job == "gram" else sample in _trials(one)))
    alike = (one for one in done if one.method.is_exact == exact)
    return sorted(alike, key=lambda one: _seconds(one, job, rows))


def _trials(measured: MeasuredMethod) -> dict[int, Trial]:
    return measured.fit.trials if measured.fit else {}


def _seconds(measured: MeasuredMethod, job: str, rows: int) -> float:
    curve = measured.curve(job)
    assert curve
    return curve(rows)


def _named(kernel: Kernel) -> str:
    return f"--kernel {kernel.name}" + f" --degree {kernel.degree}" * kernel.family.has_degree
