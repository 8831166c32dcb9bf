"""How predictions compare with the true labels."""

import logging
from typing import Any

import numpy as np

from kernelpipe.pipeline.ingest import named
from kernelpipe.tables.labels import match_labels

log = logging.getLogger("kernelpipe")

# A wrong target column can have as many labels as rows, and a record need not list them all.
MOST_UNMATCHED = 100


class Truth:
    """Rows' labels as a model's classes. A label that matches none is named, and not scored."""

    def __init__(self, labels: np.ndarray, classes: np.ndarray) -> None:
        found = match_labels(labels, classes)
        self.scored = found >= 0
        self.expected = classes[found[self.scored]]
        self.unmatched = np.unique(labels[~self.scored]).tolist()
        if self.unmatched:
            log.warning(
                "%s of %s rows are not scored: their labels (%s) match none of the classes (%s).",
                f"{len(labels) - len(self.expected):,}",
                f"{len(labels):,}",
                named(self.unmatched),
                named(classes),
            )

    def accuracy(self, predictions: np.ndarray) -> float | None:
        """The share of the scored rows that are right, or None if there are no such rows."""
        right = predictions[self.scored] == self.expected
        return float(right.mean()) if len(right) else None

    def record(self) -> dict[str, Any]:
        return {
            "scored_rows": len(self.expected),
            "unmatched_labels": self.unmatched[:MOST_UNMATCHED],
        }
