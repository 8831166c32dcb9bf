"""What rows held that preprocessing had to make up for."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from kernelpipe.words import listed, quoted

_EXAMPLES, _MOST_NAMED = 5, 8


@dataclass
class Gaps:
    """Counts of rows by column: with a missing cell, and with a category that training lacked."""

    missing: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)
    blank_rows: int = 0
    # Cells of --keep that the output alters.
    formulas: int = 0

    def note_unseen(self, column: str, values: list[str], counts: np.ndarray) -> None:
        if counts.any():
            self.unseen[column] += int(counts.sum())
            self.examples[column] = [values[at] for at in counts.nonzero()[0][:_EXAMPLES]]

    def add(self, other: Gaps) -> None:
        self.blank_rows += other.blank_rows
        self.formulas += other.formulas
        self.missing += other.missing
        self.unseen += other.unseen
        for column, values in other.examples.items():
            known = self.examples.get(column, [])
            self.examples[column] = list(dict.fromkeys(known + values))[:_EXAMPLES]

    def messages(self) -> Iterator[str]:
        if self.blank_rows:
            yield f"Rows with every cell empty get no prediction: {self.blank_rows:,} of them."
        if self.formulas:
            yield (
                f"{self.formulas:,} kept cells now start with an apostrophe, as a spreadsheet "
                "would run them. To keep them as they are, give --out a .parquet file."
            )
        if missing := +self.missing:
            counts = [f"{n:,} in {quoted(name)}" for name, n in missing.most_common(_MOST_NAMED)]
            more = f", and in {len(missing) - len(counts):,} more columns"
            yield (
                f"Missing cells are filled as in training: {', '.join(counts)}"
                f"{more if len(missing) > len(counts) else ''}."
            )
        for column, count in self.unseen.items():
            yield (
                f"Column {quoted(column)}: {count:,} {'row has' if count == 1 else 'rows have'} a "
                f"category unseen in training, such as {listed(self.examples[column])}. "
                "It counts as none of the known ones."
            )

    def record(self) -> dict[str, dict[str, int]]:
        return {"missing_cells": dict(+self.missing), "unseen_categories": dict(self.unseen)}
