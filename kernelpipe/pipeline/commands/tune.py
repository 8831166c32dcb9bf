"""The `tune` command: a cross-validated search, then the best setting on every row."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel, resolve_kernel
from kernelpipe.logs import log
from kernelpipe.metrics import (
    OF_A_CLASS,
    REGRESSION_METRICS,
    guess_for,
    of_class,
    shown,
)
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.progress import timed
from kernelpipe.pipeline.rows.ingest import ingest
from kernelpipe.pipeline.rows.prepared import Prepared
from kernelpipe.pipeline.scoring.imbalance import (
    is_dominated,
    label_at,
    positive_index,
    training_classes,
    with_scoring_defaults,
)
from kernelpipe.pipeline.scoring.tallies import WEIGHT_CURE
from kernelpipe.pipeline.training.fitting import finished_model, fit_once, work_identity
from kernelpipe.pipeline.training.folds import Folds
from kernelpipe.pipeline.training.missed import never_predicted
from kernelpipe.pipeline.training.search import search_grid
from kernelpipe.pipeline.where import working
from kernelpipe.settings import Settings, flag
from kernelpipe.storage.checkpoint import Checkpoint
from kernelpipe.storage.fingerprint import fingerprint
from kernelpipe.storage.workspace import workspace
from kernelpipe.tasks import TASKS

# The default grid, with γ in multiples of "scale". Polynomial and sigmoid kernels are more
# sensitive to γ, so they get a narrower range. A linear kernel gains nothing from a large C.
CS, LINEAR_CS = (1 / 4, 1, 4, 16, 64), (1 / 64, 1 / 16, 1 / 4, 1, 4)
NUS = (0.01, 0.03, 0.1, 0.2, 0.5)
DECAYING_GAMMAS, OTHER_GAMMAS = (1 / 16, 1 / 4, 1, 4, 16), (1 / 4, 1 / 2, 1)
# If balanced accuracy beats guessing by less than this, the model finds few of the rarer rows.
USEFUL_GAIN = 0.05
CUT_SHORT = "The time ran out on some folds, so another setting may be better. Raise --max-time."
NO_LABELS = (
    "A search needs a score, and so rows of both kinds. Give --target a column that is 1 for every "
    "normal row and -1 for every novel one. Without labels, use `train` with --nu, the share of "
    "rows that may be flagged."
)
MARKS = {
    "-": "was so far behind on the first fold that it was not tried on the others.",
    "?": "stopped short of the optimum on some fold.",
}


def tune(settings: Settings) -> Record:
    settings.path("data")
    out, seconds = settings.path("out"), {"search": 0.0, "nystrom": 0.0, "refine": 0.0}
    with workspace(out) as work, working(settings) as client:
        with timed(seconds, "ingest"):
            data = ingest(settings, work.path / "data", client)
        task = TASKS[data.task]
        if not task.is_supervised and (data.labels is None or np.ptp(data.labels) == 0):
            raise InputError(NO_LABELS)
        settings, classes = with_scoring_defaults(settings, data), training_classes(data)
        positive = positive_index(settings.positive, classes)
        steps, kernels = _steps(settings, data.kernel), _kernels(data, settings)
        identity = fingerprint(
            work_identity(data, settings),
            data.labels,
            data.fold_keys,
            [settings.folds, settings.chosen_metric, steps, [kernel.gamma for kernel in kernels]],
            *([positive] if settings.chosen_metric in OF_A_CLASS else []),
        )
        checkpoint = Checkpoint.within(work.path, fingerprint(identity, "search"))
        resumed, entries = bool(checkpoint.names()), 0
        if earlier := finished_model(out, identity, settings):
            search = earlier.meta["search"]
        else:
            with timed(seconds, "search"):
                folds = Folds.of(data, settings, client, checkpoint, positive=positive)
                # Groups and periods can differ so much that one fold says little of another.
                keys = None if settings.group or settings.time else data.fold_keys
                search, entries = search_grid(folds, steps, kernels, keys, client)
        search, best = search | {"positive": label_at(positive, classes)}, search["best"]
        stepped = task.regulariser
        log.info("%s", "\n".join(_lines(search, stepped)))
        if _needs_class_weights(search, data, settings):
            log.warning(
                "Even the best setting finds few rows of the rarer classes. %s", WEIGHT_CURE
            )
        settings = replace(settings, **{stepped: best[stepped]}, gamma=best["gamma"])
        data = replace(data, kernel=replace(data.kernel, gamma=best["gamma"]))
        in_time = not settings.max_time or all(one["converged"] for one in search["results"])
        cause, about = None if in_time else CUT_SHORT, {"search": search}
        trained = fit_once(out, identity, data, settings, client, about=about, cause=cause)
        missed = never_predicted(trained.model, data)
        work.is_done = trained.finished
    log.info("The model is in %s.", out)
    spent = {
        "kernel_entries": entries + trained.kernel_entries,
        "seconds": seconds | trained.seconds,
    }
    done = {"model": str(out), "resumed": resumed or trained.resumed, "never_predicted": missed}
    return trained.record(settings) | search | spent | done


def _needs_class_weights(search: Record, data: Prepared, settings: Settings) -> bool:
    """This goes by the folds' scores, since the final model may have memorised its rare rows."""
    if search["metric"] != "balanced_accuracy" or settings.class_weight or not is_dominated(data):
        return False
    return bool(search["best"]["score"] < search["baseline_score"] + USEFUL_GAIN)


def _steps(settings: Settings, kernel: Kernel) -> list[float]:
    if TASKS[settings.task].regulariser == "nu":
        return sorted(settings.nu_grid or NUS)
    return sorted(settings.C_grid or (LINEAR_CS if kernel.family.is_linear else CS))


def _kernels(data: Prepared, settings: Settings) -> list[Kernel]:
    kernel = data.kernel
    if not kernel.family.has_gamma:
        return [kernel]
    factors = DECAYING_GAMMAS if kernel.decays else OTHER_GAMMAS
    gammas = [
        resolve_kernel(kernel.name, gamma, kernel.degree, kernel.coef0, data.rows).gamma
        for gamma in settings.gamma_grid
    ] or [float(f"{kernel.gamma * factor:.3g}") for factor in factors]
    return [replace(kernel, gamma=gamma) for gamma in sorted(set(gammas))]


def _lines(search: Record, stepped: str) -> Iterator[str]:
    best, results, metric = search["best"], search["results"], search["metric"]
    steps, gammas = (sorted({result[name] for result in results}) for name in (stepped, "gamma"))

    def mark(one: Record) -> str:
        is_dropped = one["folds"] < search["folds"]
        return "?" if not one["converged"] else "*" if one == best else "-" if is_dropped else " "

    yield f"Mean {metric}{of_class(metric, search['positive'])} over {search['folds']} folds:"
    yield f"{stepped + '  |  gamma':>12}" + "".join(f"{gamma:>12.3g} " for gamma in gammas)
    for step in steps:
        line = (one for one in results if one[stepped] == step)
        yield f"{step:<12g}" + "".join(f"{shown(metric, c['score']):>12}{mark(c)}" for c in line)
    yield from (
        f"{sign} {meaning}" for sign, meaning in MARKS.items() if sign in map(mark, results)
    )
    guess = "the mean" if metric in REGRESSION_METRICS else "the commonest class"
    guess = guess_for(metric, guess, None if search["positive"] is None else "the positive class")
    yield (
        f"Best: {flag(stepped)} {best[stepped]:g} --gamma {best['gamma']:g}, with "
        f"{shown(metric, best['score'])} ± {shown(metric, best['spread'])}. "
        f"Guessing {guess} gives {shown(metric, search['baseline_score'])}."
    )
    for name, tried in ((stepped, steps), ("gamma", gammas)):
        if len(tried) > 2 and best[name] in (tried[0], tried[-1]):
            side = "smallest" if best[name] == tried[0] else "largest"
            yield f"That is the {side} {name} tried, so a wider grid may do better."
