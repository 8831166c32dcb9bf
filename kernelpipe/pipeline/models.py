"""A stored model, as the commands, the stages and `load_model` read it."""

from functools import cached_property
from pathlib import Path
from typing import Any

from kernelpipe.kernels.formulas import KernelFunction
from kernelpipe.logs import log
from kernelpipe.model.fitted import Model
from kernelpipe.storage.model import read_model
from kernelpipe.tables.preprocessing import Preprocessing


class StoredModel:
    """Checksums are verified at once. `model` is built on first use, since that can fail."""

    def __init__(self, path: Path, function: KernelFunction | None = None) -> None:
        self.path, self.function = path, function
        self.meta, self.arrays = read_model(path)

    @cached_property
    def model(self) -> Model:
        return Model.from_parts(self.meta["svm"], self.arrays, self.function)

    @cached_property
    def preprocessing(self) -> Preprocessing | None:
        """None for a model that was fitted in Python, which may have `feature_names` instead."""
        return self.meta["preprocessing"] and Preprocessing.from_json(self.meta["preprocessing"])

    @property
    def parameters(self) -> dict[str, Any]:
        """The estimator's parameters. Class weights are stored as pairs."""
        stored = dict(self.meta["params"])
        if isinstance(stored.get("class_weight"), list):
            stored["class_weight"] = dict(stored["class_weight"])
        return stored

    @property
    def feature_names(self) -> list[str] | None:
        return self.meta.get("feature_names")

    @property
    def kernel_name(self) -> str:
        return str(self.meta["svm"]["kernel"]["name"])

    @property
    def finished(self) -> bool:
        return bool(self.meta.get("finished", not self.meta["svm"]["outcome"]["cause"]))

    def warn_if_unfinished(self) -> None:
        if not self.finished:
            cause = self.meta["svm"]["outcome"]["cause"] or "max_time was reached."
            log.warning("This model stopped short of the optimum: %s", cause)
