"""Counts of missing cells, unseen categories and the like, and the warnings that report them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelpipe.words import listed, quoted

_EXAMPLES, _MOST_NAMED = 5, 8


@dataclass
class Gaps:
    """For each column, how many rows had a missing cell or a category unseen in training."""

    missing: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)
    blank_lines: int = 0
    # Cells of a CSV output that were given an apostrophe, by column.
    escaped: Counter[str] = field(default_factory=Counter)

    def note_unseen(self, column: str, values: list[str], counts: np.ndarray) -> None:
        if counts.any():
            self.unseen[column] += int(counts.sum())
            self.examples[column] = [values[at] for at in counts.nonzero()[0][:_EXAMPLES]]

    def add(self, other: Gaps) -> None:
        self.blank_lines += other.blank_lines
        self.escaped += other.escaped
        self.missing += other.missing
        self.unseen += other.unseen
        for column, values in other.examples.items():
            known = self.examples.get(column, [])
            self.examples[column] = list(dict.fromkeys(known + values))[:_EXAMPLES]

    def messages(self) -> Iterator[str]:
        if self.blank_lines:
            yield f"Blank lines are skipped, and get no prediction: {self.blank_lines:,} of them."
        if escaped := +self.escaped:
            yield (
                f"Escaped with an apostrophe, as a spreadsheet would run them: {escaped.total():,} "
                f"{'cell' if escaped.total() == 1 else 'cells'} ({_by_column(escaped)}). "
                "To keep them as they are, give --out a .parquet file."
            )
        if missing := +self.missing:
            yield f"Missing cells are filled as in training: {_by_column(missing)}."
        for column, count in self.unseen.items():
            yield (
                f"Column {quoted(column)}: {count:,} {'row has' if count == 1 else 'rows have'} a "
                f"category unseen in training, such as {listed(self.examples[column])}. "
                "It counts as none of the known ones."
            )

    def record(self) -> dict[str, Any]:
        return {
            "missing_cells": dict(+self.missing),
            "unseen_categories": dict(self.unseen),
            "blank_lines": self.blank_lines,
            "escaped_cells": self.escaped.total(),
        }


def _by_column(counts: Counter[str]) -> str:
    named = [f"{n:,} in {quoted(name)}" for name, n in counts.most_common(_MOST_NAMED)]
    more = len(counts) - len(named)
    return ", ".join(named) + (f", and in {more:,} more columns" if more else "")
