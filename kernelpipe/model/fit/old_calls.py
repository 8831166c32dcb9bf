"""Accepts the earlier arguments of a fit, until every caller passes a TrainingSet."""

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from kernelpipe.model.fit.starts import Start
from kernelpipe.model.fit.targets import TrainingSet
from kernelpipe.model.fit.warm import warm_start


def old_calls[T](new: Callable[..., T]) -> Callable[..., T]:
    def call(X: Any, *rest: Any, **named: Any) -> Any:
        if isinstance(X, TrainingSet):
            return new(X, *rest, **named)
        y, kernel, options, *last = rest
        data = TrainingSet(X, y, named.pop("weights", None), named.pop("keys", None))
        options = replace(options, keep_snapshots=named.pop("keep_snapshots", False))
        start, landmarks = named.pop("start", None), named.pop("landmarks", None)
        if isinstance(start, np.ndarray):
            start = Start.from_array(start, landmarks)
        if "beside" in named:
            named["cache"] = named.pop("beside")
        warm = warm_start(named.pop("earlier", None), data, kernel, options)
        start = warm.start or start or Start(landmarks=landmarks)
        fit: Any = new(data, kernel, options, *last, start=start, **named)
        return fit._replace(warm=SimpleNamespace(duals=warm.start, note=warm.note))

    return call
