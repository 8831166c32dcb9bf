"""What a model keeps of the Gram store that it was trained from, to know another of its kind."""

from typing import Any, NamedTuple

from kernelpipe.errors import InputError
from kernelpipe.kernels.precomputed import Store


class GramOrigin(NamedTuple):
    fingerprint: str
    kernel: dict[str, Any]

    @classmethod
    def of(cls, store: Store) -> "GramOrigin":
        return cls(store.attrs["fingerprint"], store.attrs["kernel"])

    def is_turned(self, store: Store) -> bool:
        """Whether the training rows are the store's rows, and not its columns."""
        rows = store.attrs["fingerprint"]
        columns = store.attrs["against"] or rows
        if self.fingerprint not in (rows, columns):
            raise InputError(
                "Neither side of this Gram store is the model's training rows, scaled as they "
                "were. Make it with `kernelpipe gram TRAINING --against NEW`, or in Python with "
                "gram_matrix(training, path, Y=new)."
            )
        theirs, ours = _in_use(store.attrs["kernel"]), _in_use(self.kernel)
        if theirs != ours:
            raise InputError(
                f"This Gram store's kernel is {theirs}, and the model was trained with {ours}. "
                "Make the store again with those values."
            )
        return self.fingerprint != columns


def _in_use(kernel: dict[str, Any]) -> dict[str, Any]:
    """A kernel's name, and the parameters that its formula has."""
    more = {"poly": ["gamma", "degree", "coef0"], "sigmoid": ["gamma", "coef0"]}
    more |= {name: ["gamma"] for name in ("rbf", "laplacian", "chi2")}
    return {key: kernel[key] for key in ["name", *more.get(kernel["name"], [])]}
