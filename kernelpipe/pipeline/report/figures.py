"""What the report's plots of the rows need, as JSON that is stored beside the metrics."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import sparse

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Matrix
from kernelpipe.kernels.operators.factory import operator_for
from kernelpipe.model.fitted import Model
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.report.few_columns import boundary, curve, lifted, rounded
from kernelpipe.pipeline.report.sample import PlottedRows, r2_margin, training_scores
from kernelpipe.pipeline.rows.prepared import Prepared
from kernelpipe.pipeline.scoring.imbalance import positive_of
from kernelpipe.pipeline.scoring.scores import expected_of, predictions
from kernelpipe.settings import Settings
from kernelpipe.solver.eigen import leading_components
from kernelpipe.tasks import TASKS

# More points hide each other, and each adds some 80 bytes to the page.
POINTS = 600
# This many classes can be told apart by colour and shape. The rest are drawn alike.
MARKED_CLASSES = 6
# Rare classes and support vectors are topped up to these counts, so that they can be seen.
FEWEST_OF_A_CLASS, FEWEST_VECTORS = 10, 30
# A regression's rows are coloured by this many quantile bands of the target.
BANDS = 5
# A histogram has about BINS bins, which span all but the share TAIL of the values at each end.
BINS, TAIL = 30, 0.005


def gather(
    model: Model, data: Prepared, held: Prepared | None, settings: Settings
) -> tuple[Record, Record]:
    """The figures, and the metrics that come from samples: training scores, and R²'s margins."""
    task = TASKS[model.task]
    seed, positive = settings.seed, positive_of(model, settings.positive)
    # Training is scored as the held-out rows are, and a --test file may have no weights.
    sample = PlottedRows.of(
        replace(data, weights=None) if held and held.weights is None else data, seed
    )
    figures, sides = _row_figures(model, sample, seed), {"training": sample.to_score(model)}
    metrics = training_scores(model, sides["training"], settings.chosen_metric, positive)
    if task.has_classes:
        return figures, metrics
    if held and (not task.is_supervised or np.isfinite(np.asarray(held.labels)).any()):
        sides["held_out"] = PlottedRows.of(held, seed).to_score(model)
    values = {name: model.scores(side.rows)[:, 0] for name, side in sides.items()}
    if task.has_numeric_target:
        for name, side in sides.items():
            true, predicted = side.labels, values[name]
            scored = true if name == "training" else np.asarray(side.data.labels)
            rows = int(np.isfinite(scored).sum())
            metrics[f"{name}_r2_margin"] = r2_margin(true, predicted, side.weights, rows)
            # Any held-out rows come last, so their predictions replace the training rows'.
            figures["predictions"] = rounded(np.column_stack([true, predicted])[:POINTS])
            values[name] = true - predicted
    return figures | {"spread": _histograms(values)}, metrics


def _row_figures(model: Model, sample: PlottedRows, seed: int) -> Record:
    """`codes` and `is_vector` describe the points of `components`, `boundary` and `curve`.

    A code is an index into `groups`: the classes, the bands of a target, or normal and flagged.
    """
    task, preprocessing = TASKS[model.task], sample.data.preprocessing
    edges = _band_edges(sample.labels) if task.has_numeric_target else None
    groups = model.classes.tolist() if edges is None else _band_names(edges)
    groups = groups or ["normal", "flagged"]

    def codes_of(some: PlottedRows) -> np.ndarray:
        if not task.is_supervised:
            return predictions(model, some.rows).predicted
        if edges is None:
            return expected_of(model, some.labels)
        return np.searchsorted(edges, some.labels, side="right")

    # Novelty codes are predictions, so keep only as many rows as the model scores quickly.
    sample = sample if task.is_supervised else sample.to_score(model)
    codes = codes_of(sample)
    commonest = np.argsort(-np.bincount(codes, minlength=len(groups)), kind="stable")
    marked = np.sort(commonest[:MARKED_CLASSES])
    drawn = _rows_to_draw(model, sample, codes, marked)
    figures = {
        "target": preprocessing.schema.target or "target",
        "groups": groups,
        "marked": marked.tolist(),
        "codes": codes_of(drawn).tolist(),
        "is_vector": np.isin(drawn.places, model.support).tolist(),
        "topped_up": len(drawn.places) > POINTS,
        "components": _components(model, drawn.rows, seed),
    } | dict.fromkeys(["boundary", "curve", "lifted", "predictions", "spread"])
    columns = 0 if preprocessing.categorical else model.n_features
    if columns == 2:
        figures["boundary"] = boundary(model, drawn.rows, preprocessing, edges)
    if columns == 2 and task.has_classes:
        pair = np.flatnonzero(np.isin(codes, commonest[:2]))[:POINTS]
        figures["lifted"] = lifted(sample.rows[pair], codes[pair])
    if columns == 1 and task.has_numeric_target:
        figures["curve"] = curve(model, drawn.rows, drawn.labels, preprocessing)
    return figures


def _rows_to_draw(
    model: Model, sample: PlottedRows, codes: np.ndarray, marked: np.ndarray
) -> PlottedRows:
    """The sample's first rows, topped up with rare groups and with the model's vectors."""
    rare = [np.flatnonzero(codes == code)[:FEWEST_OF_A_CLASS] for code in marked]
    chosen = np.union1d(np.arange(len(codes))[:POINTS], np.concatenate(rare))
    places, rows = sample.places[chosen], sample.rows[chosen]
    unseen = np.flatnonzero(~np.isin(model.support, places))
    count = min(len(unseen), max(0, FEWEST_VECTORS - len(model.support) + len(unseen)))
    more = unseen[np.linspace(0, len(unseen) - 1, count).astype(int)]
    if count:
        parts = [rows, model.vectors[more]]
        rows = sparse.vstack(parts, format="csr") if sparse.issparse(rows) else np.vstack(parts)
    return PlottedRows(sample.data, rows, np.append(places, model.support[more]))


def _band_edges(targets: np.ndarray) -> np.ndarray:
    """Values near the quantiles, with no more digits than tell them apart."""
    quantiles = np.unique(np.quantile(targets, np.linspace(0, 1, BANDS + 1)))
    if len(quantiles) < 3:
        return np.array([quantiles.mean()])
    digits = 1 - math.floor(math.log10(np.diff(quantiles).min()))
    return np.array([round(edge, digits) for edge in quantiles[1:-1].tolist()])


def _band_names(edges: np.ndarray) -> list[str]:
    texts = [f"{edge + 0:,.15g}".replace("-", "−") for edge in edges]
    return [f"under {texts[0]}", *map(" to ".join, pairwise(texts)), f"from {texts[-1]}"]


def _histograms(sides: dict[str, np.ndarray]) -> Record:
    """Histograms on shared bins, with an edge at 0. The first and last bins hold the tails."""
    ends = np.array([np.quantile(values, [TAIL, 1 - TAIL]) for values in sides.values()])
    low, high = min(ends.min(), 0), max(ends.max(), 0)
    width = (high - low) / BINS or 1.0
    steps = np.arange(math.floor(low / width) - 1, math.floor(high / width) + 2)
    shares = {}
    for name, values in sides.items():
        # A bin holds its upper edge, as a score of 0 is flagged.
        bins = np.searchsorted(width * steps[1:-1], values)
        shares[name] = (np.bincount(bins, minlength=len(steps) - 1) / len(values)).tolist()
    return {"edges": (width * steps).tolist(), "shares": shares}


def _components(model: Model, rows: Matrix, seed: int) -> list[list[float]] | None:
    """Each row's coordinates along the first two kernel components, if the kernel has two."""
    try:
        found = leading_components(operator_for(model.kernel, rows), 2, seed)
    except InputError:
        return None
    return rounded(found.eigenvectors * np.sqrt(found.eigenvalues))
