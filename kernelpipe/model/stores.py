"""The Gram store that a model was trained from, and the check that another store matches it."""

from typing import Any, NamedTuple

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.kernels.store import Store


class GramOrigin(NamedTuple):
    fingerprint: str
    kernel: dict[str, Any]

    @classmethod
    def of(cls, store: Store) -> GramOrigin:
        return cls(store.attrs["fingerprint"], store.attrs["kernel"])

    def is_transposed(self, store: Store) -> bool:
        """Whether the training rows are the store's rows, not its columns. Raises if neither."""
        rows = store.attrs["fingerprint"]
        columns = store.attrs["against"] or rows
        if self.fingerprint not in (rows, columns):
            raise InputError(
                "Neither side of this Gram store is the model's training rows, scaled as they "
                "were. Make it with `kernelpipe gram TRAINING --against NEW`, or in Python with "
                "gram_matrix(training, path, Y=new)."
            )
        theirs, ours = Kernel(**store.attrs["kernel"]).in_use(), Kernel(**self.kernel).in_use()
        if theirs != ours:
            raise InputError(
                f"This Gram store's kernel is {theirs}, and the model was trained with {ours}. "
                "Make the store again with those values."
            )
        return self.fingerprint != columns
