"""The `compare` command: each method that a kernel has, measured on a sample and projected."""

from collections.abc import Iterator
from dataclasses import replace

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernel_families import FAMILIES
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.logs import log
from kernelpipe.metrics import METRIC_NAMES
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.comparison.advice import advise
from kernelpipe.pipeline.comparison.fits import measure_fits
from kernelpipe.pipeline.comparison.grams import GRAM_ROWS, gram_record, measure_grams
from kernelpipe.pipeline.comparison.methods import methods_of
from kernelpipe.pipeline.comparison.samples import FIT_ROWS, draw_samples
from kernelpipe.pipeline.comparison.tables import described
from kernelpipe.pipeline.comparison.winners import MeasuredMethod, winners
from kernelpipe.settings import Settings
from kernelpipe.tasks import TASKS

# The default number of landmarks, and of random features.
RANK = 256


def compare(settings: Settings) -> Record:
    if settings.landmarks == 0:
        raise InputError("--landmarks 0 leaves no Nyström model to compare. Give 1 or more.")
    names = [settings.compared_kernel] if settings.compared_kernel else ["poly", "rbf"]
    samples = draw_samples(replace(settings, kernel=names[0]))
    X, training, held, kernel, options, all_rows = samples
    size, fit_rows = X.shape[0], min(X.shape[0], FIT_ROWS) if training else 0
    rank = min(RANK, -(-size // 2))
    if settings.landmarks != "auto":
        rank = FitOptions(n_landmarks=settings.landmarks).checked_landmarks(size)
    # Landmarks are the last rows, so that few rows of the Gram matrix are landmarks themselves.
    sample, landmarks = X[:GRAM_ROWS], X[-rank:]

    def measured(kernel: Kernel) -> Iterator[MeasuredMethod]:
        methods = methods_of(kernel, landmarks, settings.order, settings.seed)
        grams = measure_grams(methods, sample)
        for method in methods:
            fit = training and measure_fits(method, training, held, fit_rows, options)
            yield MeasuredMethod(method, grams.get(method), fit)

    log.info("Timing each method on a sample.")
    with threads.using(1):
        groups = [
            list(measured(replace(kernel, name=name, degree=degree)))
            for name in names
            for degree in (settings.degrees if FAMILIES[name].has_degree else [1])
        ]
    task = TASKS[settings.task]
    metric = task.default_metric
    record: Record = {
        "task": task.name,
        "metric": metric if held and held.labels is not None else None,
        "all_rows": all_rows,
        "sample_rows": sample.shape[0],
        "fit_rows": fit_rows,
        "held_out_rows": held.X.shape[0] if held else 0,
        "features": X.shape[1],
        "gamma": kernel.gamma,
        "coef0": kernel.coef0,
        "C": settings.C if "C" in task.options else None,
        "epsilon": options.epsilon if "epsilon" in task.options and training else None,
        "nu": options.nu if "nu" in task.options and training else None,
        "rows": [],
        "winners": [],
        "advice": advise(groups, fit_rows, all_rows, METRIC_NAMES[metric]),
    }
    for group in groups:
        record["rows"] += [_row(one, record, metric) for one in group]
        named = {key: record["rows"][-1][key] for key in ("kernel", "degree")}
        record["winners"] += [named | entry for entry in winners(group, all_rows)]
    log.info("%s", described(record))
    return record


def _row(one: MeasuredMethod, record: Record, metric: str) -> Record:
    all_rows = record["all_rows"]
    method, gram, fit = one.method, one.gram, one.fit
    trial, stopped = fit and fit.trials.get(record["fit_rows"]), fit and fit.stopped
    return gram_record(method, record["sample_rows"], gram) | {
        "exact": method.is_exact,
        "fit_seconds": trial and trial.seconds,
        "predict_seconds": trial and trial.predict_seconds,
        "accuracy": None,
        **dict.fromkeys(["score", metric], trial and trial.score),
        "trials": [each._asdict() for each in fit.trials.values()] if fit else [],
        "stopped": stopped and dict(zip(("rows", "seconds"), stopped, strict=True)),
        "projected": {
            "operations": method.operations(all_rows),
            "seconds": gram and gram.seconds(all_rows),
            "peak_bytes": gram and gram.bytes(all_rows),
            "fit_seconds": fit.seconds(all_rows) if fit and trial else None,
            "predict_seconds": fit.predict_seconds(all_rows) if fit and trial else None,
        },
    }
