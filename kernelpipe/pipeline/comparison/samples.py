"""The rows that a comparison is made on."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel, Matrix
from kernelpipe.logs import log
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.pipeline.comparison.grams import GRAM_ROWS
from kernelpipe.pipeline.rows import example, sampling
from kernelpipe.pipeline.rows.ingest import ingest
from kernelpipe.pipeline.rows.prepared import Prepared, fit_options
from kernelpipe.pipeline.training.pilots import Labelled, shuffled
from kernelpipe.settings import Settings
from kernelpipe.storage.temporary import temporary_folder
from kernelpipe.tables.holdout import held_out
from kernelpipe.tasks import TASKS

# Every method is trained on FIT_ROWS rows, and scored on SCORED_ROWS.
FIT_ROWS, SCORED_ROWS = 2000, 2000
# Quick methods are also fitted on larger samples, up to these limits.
MOST_ROWS, MOST_BYTES = 64_000, 256 * 2**20
# With more classes, a sample's pairs are too many to fit quickly, and too small to tell anything.
MOST_CLASSES = 30


class ComparedRows(NamedTuple):
    # The rows for the Gram matrices, shuffled. They are the training rows, if there are any.
    X: Matrix
    training: Labelled | None
    held: Labelled | None
    kernel: Kernel
    options: FitOptions
    # The number of rows in the whole data set.
    all_rows: int


def draw_samples(settings: Settings) -> ComparedRows:
    with temporary_folder() as folder, threads.using(-1):
        data, share, can_fit = _read(settings, folder / "data")
        size, random = len(data.rows), np.random.default_rng(settings.seed)
        most = min(MOST_ROWS, max(GRAM_ROWS, MOST_BYTES * size // max(data.rows.nbytes, 1)))
        if not can_fit:
            X = data.rows[random.permutation(size)[: min(most, FIT_ROWS)]]
            return ComparedRows(X, None, None, data.kernel, FitOptions(), size)
        options = fit_options(replace(settings, landmarks="auto"), data)
        trained, scored = _split(data, settings)
        training = Labelled.of(data, shuffled(replace(data, weights=trained), settings.seed)[:most])
        rows = random.permutation(np.flatnonzero(scored))[: min(most, SCORED_ROWS)]
        held = Labelled.of(data, rows) if len(rows) else None
    if (
        held
        and not TASKS[settings.task].is_supervised
        and len(np.unique(np.asarray(held.labels))) < 2
    ):
        # On normal rows alone, a model that flags nothing would score best.
        held = held._replace(labels=None)
    if isinstance(given := options.class_weight, dict):
        present = np.unique(np.asarray(training.labels)).tolist()
        options = replace(options, class_weight={name: given.get(name, 1.0) for name in present})
    all_rows = round(np.count_nonzero(trained | scored) / share)
    return ComparedRows(training.X, training, held, data.kernel, options, all_rows)


def _read(settings: Settings, folder: Path) -> tuple[Prepared, float, bool]:
    """A sample of the source, its share of the source, and whether an SVM can be fitted to it."""
    with example.or_data(settings) as settings:
        fault = None
        if not TASKS[settings.task].is_supervised or not settings.no_target:
            try:
                return *sampling.sample(replace(settings, class_weight=None), folder)[:2], True
            except InputError as error:
                fault = error
        # Any error that is not about the labels is raised again here.
        data = ingest(settings, folder, None, labelled=False)
    if fault:
        log.warning("No SVM is trained, so only Gram matrices are compared. %s", fault)
    return data, 1.0, False


def _split(data: Prepared, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the rows to train on, and of those to score on."""
    assert data.fold_keys is not None
    codes, classes = data.codes, data.codes.max() + 1
    counts = np.ones(len(codes), bool) if data.weights is None else data.weights > 0
    commonest = np.argsort(-np.bincount(codes, counts), kind="stable")[:MOST_CLASSES]
    kept = np.isin(codes, commonest)
    if classes > MOST_CLASSES:
        log.warning(
            "Only the rows of the %d commonest classes, of %d, are compared and projected to. "
            "`kernelpipe plan` estimates a fit on all of them.",
            *(MOST_CLASSES, classes),
        )
    held = held_out(data.fold_keys, settings.holdout, by_time=settings.time is not None)
    # A class that would be held out whole is trained on instead.
    held &= np.isin(codes, codes[counts & ~held])
    return kept & counts & ~held, kept & counts & held
