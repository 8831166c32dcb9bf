"""An estimator's state, written in the stored format that the commands use too."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.model.fitted import Model
from kernelpipe.storage.files import PathLike
from kernelpipe.storage.fingerprint import fingerprint
from kernelpipe.storage.model import save_model
from kernelpipe.tables.preprocessing import Preprocessing

# These parameters say how a fit runs, and do not describe the model.
_NOT_STORED = (
    "scheduler",
    "n_jobs",
    "memory_limit",
    "max_time",
    "verbose",
    "checkpoint",
    "warm_start",
)


class Saved(NamedTuple):
    model: Model
    parameters: dict[str, Any]
    feature_names: Any
    preprocessing: Preprocessing | None


def save(path: PathLike, saved: Saved, overwrite: bool) -> None:
    svm, arrays = saved.model.to_parts()
    meta = {
        "svm": svm,
        "preprocessing": saved.preprocessing and saved.preprocessing.to_json(),
        "params": stored_parameters(saved.parameters),
        "feature_names": None if saved.feature_names is None else list(saved.feature_names),
    }
    # The outcome holds timings, which differ between two fits of the same model.
    timeless = meta | {"svm": svm | {"outcome": None}}
    identity = fingerprint(timeless, *arrays.values())
    save_model(path, meta, arrays, identity=identity, overwrite=overwrite)


def stored_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """The parameters that determine the model, as JSON."""
    return {name: _plain(value) for name, value in parameters.items() if name not in _NOT_STORED}


def _plain(value: Any) -> Any:
    """A parameter as JSON. Weights become pairs, since JSON's keys would turn labels into text."""
    if isinstance(value, Mapping):
        return [[_plain(label), _plain(weight)] for label, weight in value.items()]
    if np.ndim(value) == 1:
        return np.asarray(value).tolist()
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float) else None
