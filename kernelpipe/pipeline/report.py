"""The report stage: a run as one HTML page that needs no script and no network."""

import math
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from kernelpipe.pipeline.costs import cost_table

# More points than this cannot be told apart in the plot.
MOST_POINTS = 400


def render_report(metrics: dict[str, Any], costs: dict[str, Any]) -> str:
    """The page. Escaping is automatic, so that labels and file names stay text."""
    environment = Environment(
        loader=PackageLoader("kernelpipe.pipeline", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html.jinja").render(
        run=metrics,
        costs=costs,
        cost_table=cost_table(costs),
        plot=_gap_plot(metrics["history"], metrics["tol"]),
    )


def _gap_plot(history: list[dict[str, Any]], tol: float) -> dict[str, Any] | None:
    """The gap's line and its axes, in percent of the plot: time across, log₁₀ of the gap down."""
    points = [(at["seconds"], at["gap"]) for at in history if at["gap"] is not None]
    if not points:
        return None
    points = points[: -1 : 1 + len(points) // MOST_POINTS] + points[-1:]
    # A gap may be 0, or below it, which a logarithmic axis draws on its floor.
    top = math.floor(math.log10(max(tol, *(gap for _, gap in points)))) + 1
    bottom = math.ceil(math.log10(tol)) - 1
    end = max(points[-1][0], 1e-3)
    decade = 10.0 ** math.floor(math.log10(end / 5))
    step = next(decade * factor for factor in (1, 2, 5, 10) if end / (decade * factor) <= 5)
    steps = math.ceil(end / step)

    def down(gap: float) -> float:
        return round(100 * (top - math.log10(max(gap, 10.0**bottom))) / (top - bottom), 2)

    powers = range(top, bottom - 1, -1 - (top - bottom) // 8)
    return {
        "points": [
            (round(100 * seconds / (step * steps), 2), down(gap)) for seconds, gap in points
        ],
        "tol": down(tol),
        "gap_ticks": [(down(10.0**power), f"{10.0**power:g}") for power in powers],
        "time_ticks": [(100 * at / steps, f"{at * step:g} s") for at in range(steps + 1)],
    }
