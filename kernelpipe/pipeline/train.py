"""Fit a model and store it, unless the same work is already stored."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelpipe.kernels.gram import operator_for
from kernelpipe.kernels.operator import KernelOperator
from kernelpipe.model.classifier import Classifier
from kernelpipe.model.fitting import fit_classifier
from kernelpipe.pipeline.ingest import Prepared, fit_options, labels_of, prepare, read_data
from kernelpipe.pipeline.progress import GapLog, timed
from kernelpipe.pipeline.where import working
from kernelpipe.runtime.sharded import spread_over
from kernelpipe.settings import Settings
from kernelpipe.storage.fingerprint import fingerprint
from kernelpipe.storage.model import holds_model, read_model, save_model

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger("kernelpipe")

# A model that refinement may go on from keeps the solver's variables under this name.
DUALS = "duals"
NYSTROM_CUT_SHORT = "The time ran out before the Nyström model was finished. Raise --max-time."


@dataclass(frozen=True)
class Trained:
    """A stored model, and the work that this call spent on it."""

    model: Classifier
    rows: int
    duals: np.ndarray | None
    finished: bool = True
    reused: bool = True
    kernel_entries: int = 0
    entries_read: int = 0
    seconds: dict[str, float] = field(default_factory=dict)

    def record(self, settings: Settings) -> dict[str, Any]:
        model, outcome = self.model, self.model.outcome
        return {
            "rows": self.rows,
            "features": model.n_features,
            "classes": model.classes.tolist(),
            "kernel": model.kernel.name,
            "gamma": model.kernel.gamma,
            "degree": model.kernel.degree,
            "coef0": model.kernel.coef0,
            "C": settings.C,
            "tol": settings.tol,
            "n_support": int(model.n_support.sum()),
            "landmarks": outcome.landmarks,
            "objective": outcome.objective,
            "kkt_gap": outcome.kkt_gap,
            "refined": not settings.no_refine,
            "converged": outcome.converged,
            "stopped_short": not self.finished,
            "cause": None if self.finished else outcome.cause or NYSTROM_CUT_SHORT,
            "reused": self.reused,
            "kernel_entries": self.kernel_entries,
            "entries_read": self.entries_read,
        }

    def summary(self) -> str:
        outcome, support = self.model.outcome, int(self.model.n_support.sum())
        if outcome.kkt_gap is None:
            return f"Nyström model on {outcome.landmarks:,} landmarks."
        return (
            f"{'Converged' if outcome.converged else 'Not converged'}: gap {outcome.kkt_gap:.3g}, "
            f"objective {outcome.objective:,.8g}, {support:,} support vectors."
        )


def train(settings: Settings) -> dict[str, Any]:
    """The `train` command: ingest, and fit on every row."""
    source, out = settings.path("data"), settings.path("out")
    seconds: dict[str, float] = {}
    with timed(seconds, "ingest"):
        table = read_data(settings)
        labels_of(table, settings)
        data = prepare(table, settings)
        del table
    log.info("%s: %s rows, %s features.", source, *(f"{n:,}" for n in data.rows.shape))
    with working(settings) as client:
        trained = fit_once(out, work_identity(data, settings), data, settings, client)
    log.info("The model is in %s.", out)
    seconds |= {"nystrom": 0.0, "refine": 0.0} | trained.seconds
    return trained.record(settings) | {"model": str(out), "seconds": seconds}


def work_identity(data: Prepared, settings: Settings) -> str:
    """A name for the data's content and the model's settings. Limits and workers are no part."""
    return fingerprint(
        data.rows,
        data.labels,
        data.preprocessing.to_json(),
        data.kernel.to_json(),
        _parameters(data, settings),
    )


def fit_once(
    path: Path,
    identity: str,
    data: Prepared,
    settings: Settings,
    client: "Client | None",
    *,
    operator: KernelOperator | None = None,
    landmarks: np.ndarray | None = None,
    start: np.ndarray | None = None,
    keep_duals: bool = False,
) -> Trained:
    """Reuse the model at path if it is this work and finished; else finish it, or fit it anew."""
    assert data.labels is not None
    options = fit_options(settings, data.labels)
    if holds_model(path, identity, overwrite=settings.overwrite):
        meta, arrays = read_model(path)
        duals = arrays.pop(DUALS, None)
        earlier = Trained(
            Classifier.from_parts(meta["classifier"], arrays), len(data.labels), duals
        )
        if meta["finished"]:
            log.info("Reused, as the same work was done before. %s", earlier.summary())
            return earlier
        if options.refine:
            log.info("Going on from the unfinished model in %s.", path)
            start = duals
    operator = operator or operator_for(data.kernel, data.rows)
    with spread_over(client, operator) as spread:
        fit = fit_classifier(
            data.rows,
            data.labels,
            data.kernel,
            options,
            operator=operator,
            landmarks=landmarks,
            start=start,
            progress=GapLog(settings.tol),
            spread=spread,
        )
    classifier, arrays = fit.model.to_parts()
    in_time = options.max_time is None or fit.seconds["nystrom"] < options.max_time
    finished = fit.model.outcome.converged if options.refine else in_time
    if keep_duals or not finished:
        arrays = arrays | {DUALS: fit.duals}
    meta = {
        "classifier": classifier,
        "preprocessing": data.preprocessing.to_json(),
        "params": _parameters(data, settings),
        "finished": finished,
    }
    save_model(path, meta, arrays, identity=identity, overwrite=settings.overwrite)
    spent = fit.kernel_entries, fit.entries_read, fit.seconds
    trained = Trained(fit.model, len(data.labels), fit.duals, finished, False, *spent)
    log.info("%s", trained.summary())
    return trained


def _parameters(data: Prepared, settings: Settings) -> dict[str, Any]:
    """The settings that decide the model, as KernelSVC stores them."""
    assert data.labels is not None
    options = fit_options(settings, data.labels)
    weights = options.class_weight
    return {
        **{name: getattr(settings, name) for name in ("kernel", "gamma", "degree", "coef0")},
        **{name: getattr(options, name) for name in ("C", "tol", "n_landmarks", "refine")},
        "class_weight": sorted(weights.items()) if isinstance(weights, dict) else weights,
        "random_state": options.random_state,
    }
