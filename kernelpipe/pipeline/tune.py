"""The `tune` command: a cross-validated search over C and γ, then the best setting on every row."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kernelpipe.kernels.formulas import Kernel, resolve_kernel
from kernelpipe.pipeline.folds import Folds
from kernelpipe.pipeline.ingest import Prepared, ingest
from kernelpipe.pipeline.progress import timed
from kernelpipe.pipeline.search import search_grid
from kernelpipe.pipeline.train import finished_model, fit_once, work_identity
from kernelpipe.pipeline.where import working
from kernelpipe.settings import Settings
from kernelpipe.storage.checkpoint import Checkpoint
from kernelpipe.storage.fingerprint import fingerprint
from kernelpipe.storage.workspace import workspace

if TYPE_CHECKING:
    pass

log = logging.getLogger("kernelpipe")

# The default grid. γ is in units of "scale". A power or a tanh changes faster with it than an
# exponential does, and with no γ to narrow it, a linear kernel has nothing to gain from a large C.
CS, LINEAR_CS = (1 / 4, 1, 4, 16, 64), (1 / 64, 1 / 16, 1 / 4, 1, 4)
DECAYING_GAMMAS, OTHER_GAMMAS = (1 / 16, 1 / 4, 1, 4, 16), (1 / 4, 1 / 2, 1)
CUT_SHORT = "The time ran out on some folds, so another setting may be better. Raise --max-time."
MARKS = {
    "-": "was so far behind on the first fold that it was not tried on the others.",
    "?": "stopped short of the optimum on some fold.",
}

Record = dict[str, Any]


def tune(settings: Settings) -> Record:
    settings.path("data")
    out, seconds = settings.path("out"), {"search": 0.0, "nystrom": 0.0, "refine": 0.0}
    with workspace(out) as work, working(settings) as client:
        with timed(seconds, "ingest"):
            data = ingest(settings, work.path / "data", client)
        Cs, kernels = _grid(data, settings)
        identity = fingerprint(
            work_identity(data, settings),
            data.fold_keys,
            [settings.folds, settings.metric, Cs, [kernel.gamma for kernel in kernels]],
        )
        checkpoint = Checkpoint.within(work.path, fingerprint(identity, "search"))
        resumed, entries = bool(checkpoint.names()), 0
        if earlier := finished_model(out, identity, settings):
            search = earlier[0]["search"]
        else:
            with timed(seconds, "search"):
                folds = Folds.of(data, settings, client, checkpoint)
                # Groups and periods can differ so much that one fold says little of another.
                keys = None if settings.group or settings.time else data.fold_keys
                search, entries = search_grid(folds, Cs, kernels, keys, client)
        best = search["best"]
        log.info("%s", "\n".join(_lines(search)))
        settings = replace(settings, C=best["C"], gamma=best["gamma"])
        data = replace(data, kernel=replace(data.kernel, gamma=best["gamma"]))
        in_time = not settings.max_time or all(one["converged"] for one in search["results"])
        cause, about = None if in_time else CUT_SHORT, {"search": search}
        trained = fit_once(out, identity, data, settings, client, about=about, cause=cause)
        work.is_done = trained.finished
    log.info("The model is in %s.", out)
    spent = {
        "kernel_entries": entries + trained.kernel_entries,
        "seconds": seconds | trained.seconds,
    }
    done = {"model": str(out), "resumed": resumed or trained.resumed}
    return trained.record(settings) | search | spent | done


def _grid(data: Prepared, settings: Settings) -> tuple[list[float], list[Kernel]]:
    kernel = data.kernel
    Cs = settings.C_grid or (LINEAR_CS if kernel.name == "linear" else CS)
    if kernel.name in ("linear", "tanimoto"):
        return sorted(set(Cs)), [kernel]
    factors = DECAYING_GAMMAS if kernel.decays else OTHER_GAMMAS
    gammas = [
        resolve_kernel(kernel.name, gamma, kernel.degree, kernel.coef0, data.rows).gamma
        for gamma in settings.gamma_grid
    ] or [float(f"{kernel.gamma * factor:.3g}") for factor in factors]
    return sorted(set(Cs)), [replace(kernel, gamma=gamma) for gamma in sorted(set(gammas))]


def _lines(search: Record) -> Iterator[str]:
    best, results = search["best"], search["results"]
    Cs, gammas = (sorted({result[name] for result in results}) for name in ("C", "gamma"))

    def mark(one: Record) -> str:
        is_dropped = one["folds"] < search["folds"]
        return "?" if not one["converged"] else "*" if one == best else "-" if is_dropped else " "

    yield f"Mean {search['metric']} over {search['folds']} folds:"
    yield f"{'C  |  gamma':>12}" + "".join(f"{gamma:>10.3g} " for gamma in gammas)
    for C in Cs:
        cells = (f"{one['score']:>10.4f}{mark(one)}" for one in results if one["C"] == C)
        yield f"{C:<12g}" + "".join(cells)
    yield from (
        f"{sign} {meaning}" for sign, meaning in MARKS.items() if sign in map(mark, results)
    )
    yield (
        f"Best: -C {best['C']:g} --gamma {best['gamma']:g}, with {best['score']:.4f} ± "
        f"{best['spread']:.4f}. Guessing the commonest class gives {search['baseline_score']:.4f}."
    )
    for name, tried in (("C", Cs), ("gamma", gammas)):
        if len(tried) > 2 and best[name] in (tried[0], tried[-1]):
            side = "smallest" if best[name] == tried[0] else "largest"
            yield f"That is the {side} {name} tried, so a wider grid may do better."
