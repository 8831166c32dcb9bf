"""The page, from a run's three stored records and the lines of its folder's history."""

from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from kernelpipe.kernel_families import FAMILIES
from kernelpipe.metrics import METRIC_NAMES, shown
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.comparison.costs import cost_table
from kernelpipe.pipeline.report import charts, scatter, uncertainty, verdict
from kernelpipe.tasks import TASKS
from kernelpipe.words import quoted

# A longer name loses its middle, since names that are alike mostly differ at an end.
LONGEST_NAME = 56


def render_report(
    metrics: Record, costs: Record, figures: Record, runs: Sequence[Record] = ()
) -> str:
    """Escaping is automatic, so that labels, column names and file names stay text."""
    environment = Environment(
        loader=PackageLoader("kernelpipe.pipeline.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "name": _name,
        "count": "{:,}".format,
        "share": _share,
        "shown": uncertainty.shown,
    }
    return environment.get_template("page.html.jinja").render(
        run=metrics,
        costs=costs,
        figures=figures,
        runs=runs,
        cost_table=cost_table(costs),
        charts=charts,
        scatter=scatter,
        verdict=verdict,
        scores=uncertainty.scores_of(metrics),
        task=TASKS[metrics["task"]],
        family=FAMILIES[metrics["kernel"]],
        metric_names=METRIC_NAMES,
        as_logged=shown,
    )


def _name(name: Any) -> str:
    """Text from the data, shortened, and with invisible and bidirectional characters escaped."""
    text, half = str(name), LONGEST_NAME // 2
    return quoted(text if len(text) <= LONGEST_NAME else f"{text[:half]}…{text[-half:]}")[1:-1]


def _share(share: float | None, digits: int = 2) -> str:
    """A percentage that is never rounded to 0% or 100%."""
    if share is None:
        return "–"
    least = 10.0 ** -(digits + 2)
    if 0 < share < least:
        return f"<{least:.{digits}%}"
    return f">{1 - least:.{digits}%}" if 1 - least < share < 1 else f"{share:.{digits}%}"
