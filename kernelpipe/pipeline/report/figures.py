"""What the report's plots of the rows need, as JSON that is stored beside the metrics."""

from typing import Any

import numpy as np
from scipy import sparse

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Matrix
from kernelpipe.kernels.gram import operator_for
from kernelpipe.model.fitted import Model
from kernelpipe.pipeline.report.flat import boundary, lifted, rounded
from kernelpipe.pipeline.report.sample import Sample
from kernelpipe.solver.eigen import leading_components
from kernelpipe.tables.preprocessing import Preprocessing

# More points hide each other, and each adds some 80 bytes to the page.
POINTS = 600
# So many classes can be told apart by colour and shape. The rest are drawn alike.
MARKED_CLASSES = 6
# Rare classes and support vectors are topped up to these counts, so that they can be seen.
FEWEST_OF_A_CLASS, FEWEST_VECTORS = 10, 30


def gather_figures(
    model: Model, sample: Sample, preprocessing: Preprocessing, seed: int
) -> dict[str, Any]:
    """`codes` and `is_vector` describe the points of `components` and of `boundary`."""
    counts = np.bincount(sample.codes, minlength=len(model.classes))
    commonest = np.argsort(-counts, kind="stable")
    marked = np.sort(commonest[:MARKED_CLASSES])
    rows, codes, is_vector = _points(model, sample, marked)
    figures = {
        "marked": marked.tolist(),
        "codes": codes.tolist(),
        "is_vector": is_vector.tolist(),
        "topped_up": len(codes) > POINTS,
        "components": _components(model, rows, seed),
        "boundary": None,
        "lifted": None,
    }
    if model.n_features == 2 and not preprocessing.categorical:
        figures["boundary"] = boundary(model, rows, preprocessing)
        pair = np.flatnonzero(np.isin(sample.codes, commonest[:2]))[:POINTS]
        figures["lifted"] = lifted(sample.rows[pair], sample.codes[pair])
    return figures


def _points(
    model: Model, sample: Sample, marked: np.ndarray
) -> tuple[Matrix, np.ndarray, np.ndarray]:
    """The rows to draw, their classes, and which of them the model predicts from."""
    rare = [np.flatnonzero(sample.codes == code)[:FEWEST_OF_A_CLASS] for code in marked]
    chosen = np.union1d(np.arange(len(sample.codes))[:POINTS], np.concatenate(rare))
    places, rows = sample.places[chosen], sample.rows[chosen]
    is_vector = np.isin(places, model.support)
    unseen = np.flatnonzero(~np.isin(model.support, places))
    count = min(len(unseen), max(0, FEWEST_VECTORS - int(is_vector.sum())))
    more = unseen[np.linspace(0, len(unseen) - 1, count).astype(int)]
    if count:
        parts = [rows, model.vectors[more]]
        rows = sparse.vstack(parts, format="csr") if sparse.issparse(rows) else np.vstack(parts)
    codes = np.searchsorted(model.n_support.cumsum(), more, side="right")
    return rows, np.append(sample.codes[chosen], codes), np.append(is_vector, np.ones(count, bool))


def _components(model: Model, rows: Matrix, seed: int) -> list[list[float]] | None:
    """Each row's place along the first two kernel components, if the kernel has two."""
    try:
        found = leading_components(operator_for(model.kernel, rows), 2, seed)
    except InputError:
        return None
    return rounded(found.eigenvectors * np.sqrt(found.eigenvalues))
