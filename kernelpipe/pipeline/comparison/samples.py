"""The rows that a comparison is made on."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel, Matrix
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.pipeline.comparison.fits import Labelled
from kernelpipe.pipeline.comparison.grams import GRAM_ROWS
from kernelpipe.pipeline.rows import example, sampling
from kernelpipe.pipeline.rows.ingest import ingest
from kernelpipe.pipeline.rows.prepared import Prepared, fit_options
from kernelpipe.pipeline.training.pilots import mixed
from kernelpipe.settings import Settings
from kernelpipe.storage.temporary import temporary_folder
from kernelpipe.tables.holdout import held_out

log = logging.getLogger("kernelpipe")

# Every method is trained on so many rows, and scored on so many.
FIT_ROWS, SCORED_ROWS = 2000, 2000
# The most that is gathered for the larger fits of quick methods.
MOST_ROWS, MOST_BYTES = 64_000, 256 * 2**20
# With more classes, a sample's pairs are too many to fit quickly, and too small to tell anything.
MOST_CLASSES = 30


class Samples(NamedTuple):
    # Shuffled. They are the training rows, if an SVM can be trained.
    X: Matrix
    training: Labelled | None
    held: Labelled | None
    kernel: Kernel
    options: FitOptions
    # The rows that the samples stand for.
    all_rows: int


def draw_samples(settings: Settings) -> Samples:
    with temporary_folder() as folder, threads.using(-1):
        data, share, can_fit = _read(settings, folder / "data")
        size, random = len(data.rows), np.random.default_rng(settings.seed)
        most = min(MOST_ROWS, max(GRAM_ROWS, MOST_BYTES * size // max(data.rows.nbytes, 1)))
        if not can_fit:
            X = data.rows[random.permutation(size)[: min(most, FIT_ROWS)]]
            return Samples(X, None, None, data.kernel, FitOptions(), size)
        options = fit_options(replace(settings, landmarks="auto"), data)
        trained, scored = _sides(data, settings)
        training = _taken(data, mixed(replace(data, weights=trained), settings.seed)[:most])
        rows = random.permutation(np.flatnonzero(scored))[: min(most, SCORED_ROWS)]
        held = _taken(data, rows) if len(rows) else None
    if held and settings.task == "novelty" and len(np.unique(np.asarray(held.labels))) < 2:
        # On normal rows alone, a model that flags nothing would score best.
        held = held._replace(labels=None)
    if isinstance(given := options.class_weight, dict):
        present = np.unique(np.asarray(training.labels)).tolist()
        options = replace(options, class_weight={name: given.get(name, 1.0) for name in present})
    all_rows = round(np.count_nonzero(trained | scored) / share)
    return Samples(training.X, training, held, data.kernel, options, all_rows)


def _read(settings: Settings, folder: Path) -> tuple[Prepared, float, bool]:
    """The rows, or some of a large source's; their share of it; and whether they can train."""
    with example.or_data(settings) as settings:
        fault = None
        if settings.task == "novelty" or not settings.no_target:
            try:
                return *sampling.sample(replace(settings, class_weight=None), folder)[:2], True
            except InputError as error:
                fault = error
        # A fault in anything but the labels is met again here.
        data = ingest(settings, folder, None, labelled=False)
    if fault:
        log.warning("No SVM is trained, so only Gram matrices are compared. %s", fault)
    return data, 1.0, False


def _taken(data: Prepared, rows: np.ndarray) -> Labelled:
    labels, weights = (None if part is None else part[rows] for part in (data.labels, data.weights))
    return Labelled(data.rows[rows], labels, weights)


def _sides(data: Prepared, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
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
