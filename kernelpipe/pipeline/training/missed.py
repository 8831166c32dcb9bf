"""Finding the classes that a trained model never predicts."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from kernelpipe.kernel_families import CUSTOM
from kernelpipe.kernels.operators.precomputed import PrecomputedKernel
from kernelpipe.logs import log
from kernelpipe.model.fitted import Model
from kernelpipe.model.scoring import Scorable, TrainingRows
from kernelpipe.pipeline.rows.prepared import Prepared
from kernelpipe.pipeline.scoring.scores import predictions
from kernelpipe.pipeline.scoring.tallies import WEIGHT_CURE
from kernelpipe.storage.gram_store import GramStore
from kernelpipe.tasks import TASKS
from kernelpipe.words import listed

# Rows that are predicted at a time. One batch is enough for most models, and costs a fit little.
BATCH_ROWS = 512
# The memory for reading such a batch's entries from a Gram store.
STORE_MEMORY = 1 << 26
# A model can memorise this share of a class's training rows, and still recall no new ones.
RARE_SHARE = 0.05


def never_predicted(
    model: Model, data: Prepared, gram: GramStore | None = None, settled: Iterable[int] = ()
) -> list[Any]:
    """The classes that the model predicts for none of their training rows.

    They are logged, as are those that it almost never predicts. Classes whose indices are in
    `settled`, and rows whose weight is 0, are skipped.
    """
    if not TASKS[model.task].has_classes:
        return []
    codes = data.codes
    left = np.arange(len(codes)) if data.weights is None else np.flatnonzero(data.weights)
    left = left[~np.isin(codes[left], list(settled))]
    left = left[_interleaved(codes[left])]
    tried, given = np.zeros((2, len(model.classes)), np.int64)
    while len(left):
        batch, left = np.sort(left[:BATCH_ROWS]), left[BATCH_ROWS:]
        if gram is None or model.kernel.family != CUSTOM:
            rows: Scorable = data.rows[batch]
        else:  # The command does not have the kernel function, so it reads the store's entries.
            rows = TrainingRows(PrecomputedKernel(gram, STORE_MEMORY), batch)
        np.add.at(tried, codes[batch], 1)
        np.add.at(given, predictions(model, rows).predicted, 1)
        left = left[(given <= RARE_SHARE * tried)[codes[left]]]
    never = list(model.classes[(tried > 0) & (given == 0)].tolist())
    if never:
        log.warning("The model never predicts %s, even in training. %s", listed(never), WEIGHT_CURE)
    if len(rarely := model.classes[(given > 0) & (given <= RARE_SHARE * tried)]):
        log.warning(
            "The model almost never predicts %s: even in training, it finds at most %s of the "
            "rows that have that label. %s",
            *(listed(rarely), f"{RARE_SHARE:.0%}", WEIGHT_CURE),
        )
    return never


def _interleaved(codes: np.ndarray) -> np.ndarray:
    """An order with the first row of every class, then the second row of every class, and so on."""
    order = np.argsort(codes, kind="stable")
    ranks = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return order[np.argsort(ranks, kind="stable")]
