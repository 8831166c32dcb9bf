"""Which method is quickest at each job, and the row counts where that changes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelpipe.pipeline.comparison.fits import FitCost
from kernelpipe.pipeline.comparison.grams import GramCost
from kernelpipe.pipeline.comparison.methods import Method

JOBS = ("gram", "fit", "predict")
# A method takes the lead only if it goes on to be this much quicker: less is noise.
CLEAR_LEAD = 1.2
# Changes are looked for up to this many times the data's rows.
HORIZON = 10

Curve = Callable[[float], float]


@dataclass(frozen=True)
class MeasuredMethod:
    """A method, with what could be measured of it."""

    method: Method
    gram: GramCost | None
    fit: FitCost | None

    def curve(self, job: str) -> Curve | None:
        """The job's seconds as a function of the number of rows, if it was measured."""
        if job == "gram":
            return self.gram.seconds if self.gram else None
        if self.fit is None or not self.fit.trials:
            return None
        return self.fit.seconds if job == "fit" else self.fit.predict_seconds

    def measured_rows(self, job: str) -> tuple[int, int]:
        """The fewest and the most rows at which a job that has a curve was timed."""
        if job == "gram":
            assert self.gram
            return self.gram.rows, self.gram.rows
        assert self.fit
        return min(self.fit.trials), max(self.fit.trials)


def leaders(curves: Mapping[str, Curve], least: int, most: int) -> list[tuple[str, int]]:
    """The quickest method as the rows grow, each with the row count at which it takes the lead."""
    sizes, names = np.geomspace(least, most, 400), list(curves)
    times = np.array([[curve(size) for curve in curves.values()] for size in sizes])
    leader, since = int(times[0].argmin()), 0
    found = [(names[leader], least)]
    for at, line in enumerate(times):
        if line[leader] > CLEAR_LEAD * line.min():
            quickest = int(line.argmin())
            behind = np.flatnonzero(times[since:at, quickest] >= times[since:at, leader])
            leader, since = quickest, since + 1 + int(behind.max(initial=0))
            found.append((names[leader], int(float(f"{sizes[since]:.2g}"))))
    return found


def winners(methods: Sequence[MeasuredMethod], all_rows: int) -> Iterator[dict[str, Any]]:
    """For one kernel and each job, the leaders among its exact methods, and among all."""
    exact = [one for one in methods if one.method.is_exact]
    for among, group in (("exact", exact), ("all", methods)):
        for job in JOBS:
            curves = {one.method.name: curve for one in group if (curve := one.curve(job))}
            spans = {one.method.name: one.measured_rows(job) for one in group if one.curve(job)}
            if len(curves) < 2:
                continue
            found = leaders(curves, max(least for least, _ in spans.values()), HORIZON * all_rows)
            turns = []
            for (name, rows), (before, _) in zip(found, [found[0], *found], strict=False):
                is_projected = rows > min(spans[name][1], spans[before][1])
                turns.append({"method": name, "from_rows": rows, "projected": is_projected})
            yield {"job": job, "among": among, "leaders": turns}
