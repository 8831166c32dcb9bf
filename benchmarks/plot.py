"""The README's plot of fit times."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.fits import Row


def plot_fits(rows: list[Row], path: Path) -> None:
    timed = [row for row in rows if "fit s" in row]
    pairs = sorted(zip(timed[::2], timed[1::2], strict=True), key=lambda pair: pair[0]["fit ×"])
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 10}):
        figure = Figure(figsize=(7, 0.32 * len(pairs) + 1), layout="constrained")
        axes = figure.subplots()
        for line, (ours, peer) in enumerate(pairs):
            axes.plot([ours["fit s"], peer["fit s"]], [line, line], color="0.8", zorder=1)
            axes.annotate(
                f"{ours['fit ×']:.1f}×",
                (peer["fit s"], line),
                (8, 0),
                textcoords="offset points",
                va="center",
            )
        for side, (label, colour) in enumerate(
            (("kernelpipe", "#0b6bcb"), ("fastest peer", "0.4"))
        ):
            axes.scatter(
                [pair[side]["fit s"] for pair in pairs], range(len(pairs)), c=colour, label=label
            )
        axes.set(xscale="log", xlabel="seconds to fit", xmargin=0.12)
        axes.set_yticks(range(len(pairs)), [ours["workload"] for ours, _ in pairs])
        axes.xaxis.set_major_formatter("{x:g}")
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside upper center", ncols=2, frameon=False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
