"""The `compare` command: each method that a kernel has, measured on a sample and projected."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Matrix
from kernelpipe.model.options import FitOptions
from kernelpipe.pipeline import example, sampling
from kernelpipe.pipeline.comparison.advice import advise
from kernelpipe.pipeline.comparison.fits import Labelled, measure_fits
from kernelpipe.pipeline.comparison.grams import GRAM_ROWS, gram_record, measure_grams
from kernelpipe.pipeline.comparison.methods import Method, methods_of
from kernelpipe.pipeline.comparison.tables import described
from kernelpipe.pipeline.comparison.winners import Entrant, winners
from kernelpipe.pipeline.ingest import Prepared, fit_options, ingest
from kernelpipe.pipeline.pilots import mixed
from kernelpipe.settings import Settings
from kernelpipe.tables.holdout import held_out

log = logging.getLogger("kernelpipe")

Record = dict[str, Any]

# Every method is trained on so many rows, and scored on so many.
FIT_ROWS, SCORED_ROWS = 2000, 2000
# The most that is gathered for the larger fits of quick methods.
MOST_ROWS, MOST_BYTES = 64_000, 256 * 2**20
# Landmarks, and random features, without --landmarks.
RANK = 256


def compare(settings: Settings) -> Record:
    if settings.landmarks == 0:
        raise InputError("--landmarks 0 leaves no Nyström model to compare. Give 1 or more.")
    names = [settings.compared_kernel] if settings.compared_kernel else ["poly", "rbf"]
    with tempfile.TemporaryDirectory("-kernelpipe") as folder, threads.using(-1):
        data, all_rows = _read(replace(settings, kernel=names[0]), Path(folder, "data"))
        X, training, held = _samples(data, settings)
    options = FitOptions() if data.labels is None else fit_options(settings, data.labels)
    fit_rows = min(X.shape[0], FIT_ROWS) if training else 0
    if training:
        # One row of each class comes first, and the sample must have them all.
        fit_rows = max(fit_rows, len(np.unique(training.labels)))
    rank = min(RANK, -(-X.shape[0] // 2))
    rank = rank if settings.landmarks == "auto" else options.checked_landmarks(X.shape[0])
    # Taken from the far end, so that few rows of the Gram matrix are landmarks themselves.
    sample, landmarks = X[:GRAM_ROWS], X[-rank:]
    options = replace(options, n_landmarks="auto")

    def entrants(methods: list[Method]) -> list[Entrant]:
        grams = measure_grams(methods, sample)
        fits = (
            training and measure_fits(one, training, held, fit_rows, options) for one in methods
        )
        return list(map(Entrant, methods, map(grams.get, methods), fits))

    log.info("Timing each method on a sample.")
    kernels = [
        replace(data.kernel, name=name, degree=degree)
        for name in names
        for degree in (settings.degrees if name == "poly" else [1])
    ]
    with threads.using(1):
        groups = [
            entrants(methods_of(k, landmarks, settings.order, settings.seed)) for k in kernels
        ]
    record: Record = {
        "all_rows": all_rows,
        "sample_rows": sample.shape[0],
        "fit_rows": fit_rows,
        "held_out_rows": len(held.labels) if held else 0,
        "features": X.shape[1],
        "gamma": data.kernel.gamma,
        "coef0": data.kernel.coef0,
        "C": settings.C,
        "rows": [],
        "winners": [],
        "advice": advise(groups, fit_rows, all_rows),
    }
    for group in groups:
        record["rows"] += [_row(one, sample.shape[0], fit_rows, all_rows) for one in group]
        kernel = {key: record["rows"][-1][key] for key in ("kernel", "degree")}
        record["winners"] += [kernel | entry for entry in winners(group, all_rows)]
    log.info("%s", described(record))
    return record


def _read(settings: Settings, folder: Path) -> tuple[Prepared, int]:
    """The rows, or a share of a large source's, and how many there are in all."""
    with example.or_data(settings) as settings:
        fault = None
        if not settings.no_target:
            try:
                data, share, _ = sampling.sample(replace(settings, class_weight=None), folder)
                return data, round(len(data.rows) / share)
            except InputError as error:
                fault = error
        # A fault in anything but the labels is met again here.
        data = ingest(settings, folder, None, labelled=False)
    if fault:
        log.warning("No SVM is trained, so only Gram matrices are compared. %s", fault)
    return replace(data, labels=None), len(data.rows)


def _samples(data: Prepared, settings: Settings) -> tuple[Matrix, Labelled | None, Labelled | None]:
    """Shuffled rows; the same with their labels, if they have any; and rows that are held out."""
    size, random = len(data.rows), np.random.default_rng(settings.seed)
    most = min(MOST_ROWS, max(GRAM_ROWS, MOST_BYTES * size // max(data.rows.nbytes, 1)))
    if data.labels is None or data.fold_keys is None:
        return data.rows[random.permutation(size)[: min(most, FIT_ROWS)]], None, None
    labels, weights = data.labels, np.ones(size) if data.weights is None else data.weights
    is_held = held_out(data.fold_keys, settings.holdout, by_time=settings.time is not None)
    # A class that would be held out whole is trained on instead.
    is_held &= np.isin(labels, labels[~is_held & (weights > 0)])
    rows = mixed(replace(data, weights=weights * ~is_held), settings.seed)
    rows = rows[: max(most, len(np.unique(labels)))]
    training = Labelled(
        data.rows[rows], labels[rows], None if data.weights is None else weights[rows]
    )
    scored = random.permutation(np.flatnonzero(is_held))[: min(most, SCORED_ROWS)]
    return (
        training.X,
        training,
        Labelled(data.rows[scored], labels[scored]) if len(scored) else None,
    )


def _row(entrant: Entrant, gram_rows: int, fit_rows: int, all_rows: int) -> Record:
    method, gram, fit = entrant.method, entrant.gram, entrant.fit
    trial, stopped = fit and fit.trials.get(fit_rows), fit and fit.stopped
    return gram_record(method, gram_rows, gram) | {
        "exact": method.is_exact,
        "fit_seconds": trial and trial.seconds,
        "predict_seconds": trial and trial.predict_seconds,
        "accuracy": trial and trial.accuracy,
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
