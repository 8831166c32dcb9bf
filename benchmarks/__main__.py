"""Run kernelpipe beside its peers, and print Markdown tables. Use a quiet machine."""

import argparse
import platform
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from importlib import metadata
from itertools import chain
from pathlib import Path

from benchmarks import fits, generated, landmarks, sweep, workloads
from benchmarks.fits import Row
from benchmarks.processes import RELEASED
from benchmarks.trial import PEERS
from benchmarks.workloads import NINE, Workload
from kernelpipe.limits import available_cores
lazy from benchmarks import (
    kills,
    memory,
    noisy,
    pca,
    plans,
    plot,
    reading,
    stores,
    tuning,
    warm,
    workers,
)

SUITES: tuple[str, ...] = ("public", "large", "tasks", "sweep", "gram", "start", "nystrom")
SUITES += ("workers", "memory", "plans", "reading", "tune", "lifted", "pca", "warm", "kills")
SUITES += ("noisy", "scaling", "millions")
_LINEAR, _SQUARE = {"kernel": "linear"}, {"kernel": "poly", "degree": 2, "gamma": 1, "coef0": 1}
# Kernels with a small lift, at C = 1.
LIFTED = dict.fromkeys(["a9a", "w8a", "connect4"], _LINEAR)
LIFTED |= dict.fromkeys(["ijcnn1", "letter"], _SQUARE)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="a folder with workloads.json and the public sets"
    )
    parser.add_argument("--suite", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument(
        "--only", nargs="+", metavar="WORKLOAD", help="leave the other workloads out"
    )
    parser.add_argument(
        "--peers", nargs="+", choices=(*PEERS, RELEASED), default=PEERS, help="the ones to try"
    )
    parser.add_argument("--seed", type=int, default=2, help="for generated data")
    parser.add_argument("--plot", type=Path, help="where to draw the public workloads' fit times")
    options = parser.parse_args()
    if options.data and not (options.data / "workloads.json").is_file():
        parser.error(f"{options.data} has no workloads.json. See docs/performance.md.")

    def sets(public: Iterable[str], otherwise: Iterable[str] = ()) -> Iterator[Workload]:
        """The public sets if there is a folder of them, else the generated ones."""
        names = [n for n in (public if options.data else otherwise) if n in (options.only or [n])]
        yield from (
            workloads.public(options.data, names)
            if options.data
            else generated.varied(names, options.seed)
        )

    def tasks() -> Iterator[Workload]:
        yield from sets(["cadata"])
        if "regression-100k" in (options.only or ["regression-100k"]):
            yield generated.generate("regression-100k", generated.LONG_REGRESSION, options.seed)
        yield from (
            each.as_novelty(nu) for each in sets(["ijcnn1"], ["defaults"]) for nu in (0.5, 0.05)
        )

    def noisy_sets(names: Iterable[str]) -> Iterator[Workload]:
        for name in options.only or names:
            if name in generated.NOISY:
                yield generated.generate(name, generated.NOISY[name], options.seed)

    # The commands take rows, and a kernel by its name.
    plain = [
        name
        for name, case in generated.VARIED.items()
        if name in (options.only or [name])
        and not (case.matrix or callable(case.settings.get("kernel")))
    ]
    suites: dict[str, Callable[[], Iterable[Row]]] = {
        "public": lambda: fits.beside_peers(sets(NINE), options.peers),
        "large": lambda: fits.beside_peers(sets(["covtype-100k"]), options.peers),
        "tasks": lambda: fits.beside_peers(tasks(), options.peers),
        "sweep": lambda: sweep.sweep(options.only or sweep.CASES, options.seed, options.peers),
        "gram": lambda: stores.gram_stores(),
        "start": lambda: chain(
            landmarks.starts(sets(NINE, ["defaults", "C-100"])),
            landmarks.starts(sets(["connect4"], ["noisy-weighted"]), as_function=True),
        ),
        "nystrom": lambda: landmarks.unrefined(
            sets(["a9a", "ijcnn1", "connect4", "letter"], ["defaults"])
        ),
        "workers": lambda: workers.on_workers(sets(["fashion"], ["10-classes"]), options.seed),
        "plans": lambda: plans.plans(chain(sets(NINE), generated.varied(plain, options.seed))),
        "reading": lambda: reading.reading(options.seed),
        "tune": lambda: tuning.searches(sets(["a9a", "ijcnn1"], ["defaults"]), options.peers),
        "lifted": lambda: fits.beside_peers(
            (
                replace(each, settings=LIFTED.get(each.name, each.settings))
                for each in sets(LIFTED, ["linear", "poly"])
            ),
            options.peers,
        ),
        "pca": lambda: pca.components(options.seed),
        "warm": lambda: warm.warm_starts(sets([*NINE, "covtype-100k"], ["defaults", "C-100"])),
        "noisy": lambda: noisy.beside_released(noisy_sets(generated.NOISY)),
        "scaling": lambda: noisy.on_more_workers(noisy_sets(["mixture", "skewed"])),
        "millions": lambda: noisy.millions(options.seed, options.only),
        "kills": lambda: kills.kills(options.seed),
        "memory": lambda: memory.large_tables(options.seed),
    }
    versions = (
        f"{name} {metadata.version(name)}" for name in ("kernelpipe", "numba", "scikit-learn")
    )
    print(f"{available_cores()} cores, {platform.machine()}; {', '.join(versions)}")
    print(workloads.SOURCES if options.data else "No --data folder, so all data is generated.")
    failed = False
    for suite in options.suite:
        rows = _print_table(suite, suites[suite]())
        failed |= any(fits.FAILED in row.values() for row in rows)
        if suite == "public" and rows and options.plot:
            plot.plot_fits(rows, options.plot)
    sys.exit(
        "A fit of ours has a gap above tol, or a command did not survive a kill." if failed else 0
    )


def _print_table(title: str, rows: Iterable[Row]) -> list[Row]:
    """Print each row as it is measured. The first names the columns."""
    printed: list[Row] = []
    for row in rows:
        if not printed:
            print(f"\n## {title}\n\n| {' | '.join(row)} |\n|{' --- |' * len(row)}")
        printed.append(row)
        print(f"| {' | '.join(_cell(row.get(column, '')) for column in printed[0])} |", flush=True)
    return printed


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


if __name__ == "__main__":
    main()
