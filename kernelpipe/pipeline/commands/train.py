"""Fit a model and store it, unless the same work is already stored."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.kernels.operator import LocalKernel
from kernelpipe.model.fitted import Model
from kernelpipe.model.options import FitOptions
from kernelpipe.pipeline.progress import GapLog, timed
from kernelpipe.pipeline.rows.ingest import ingest
from kernelpipe.pipeline.rows.prepared import Prepared, fit_options, parameters_of
from kernelpipe.pipeline.runs.folders import find_model
from kernelpipe.pipeline.training.folds import Folds, calibration
from kernelpipe.pipeline.where import working
from kernelpipe.runtime.fits import fit_anywhere
from kernelpipe.settings import Settings, flag
from kernelpipe.solver.refine import OUT_OF_TIME
from kernelpipe.storage.checkpoint import Checkpoint
from kernelpipe.storage.fingerprint import fingerprint, rows_fingerprint
from kernelpipe.storage.gram import GramStore, open_gram
from kernelpipe.storage.model import holds_model, read_model, save_model
from kernelpipe.storage.workspace import WORK, workspace
from kernelpipe.tables.preprocessing import Preprocessing

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger("kernelpipe")

# A Nyström model that refinement will start from keeps that start under this name.
DUALS = "duals"
INDEFINITE = " The kernel is indefinite, so that is a stationary point, and maybe not the best."
NYSTROM_CUT_SHORT = "The time ran out before the Nyström model was finished. Raise --max-time."
FOLDS_CUT_SHORT = "The time ran out on a fold, so there are no probabilities. Raise --max-time."


@dataclass(frozen=True)
class Trained:
    """A stored model, and the work that this call spent on it."""

    model: Model
    parameters: dict[str, Any]
    rows: int
    duals: np.ndarray | None
    # Why the work is not finished.
    cause: str | None = None
    reused: bool = True
    resumed: bool = False
    warm: bool = False
    kernel_entries: int = 0
    entries_read: int = 0
    seconds: dict[str, float] = field(default_factory=dict)

    @classmethod
    def stored(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray], rows: int) -> "Trained":
        return cls(Model.from_parts(meta["svm"], arrays), meta["params"], rows, arrays.get(DUALS))

    @property
    def finished(self) -> bool:
        return self.cause is None

    def record(self, settings: Settings) -> dict[str, Any]:
        model, outcome = self.model, self.model.outcome
        return {
            "task": model.task,
            "rows": self.rows,
            "features": model.n_features,
            "classes": model.classes.tolist(),
            "kernel": model.kernel.name,
            "gamma": model.kernel.gamma,
            "degree": model.kernel.degree,
            "coef0": model.kernel.coef0,
            **{name: self.parameters.get(name) for name in ("C", "epsilon", "nu")},
            "unit": outcome.unit if model.task == "regression" else None,
            "tol": settings.tol,
            "n_support": int(model.n_support.sum()),
            "landmarks": outcome.landmarks,
            "objective": outcome.objective,
            "kkt_gap": outcome.kkt_gap,
            "refined": not settings.no_refine,
            "converged": outcome.converged,
            "indefinite": outcome.indefinite,
            "route": outcome.route,
            "stopped_short": not self.finished,
            "cause": self.cause,
            "calibrated": model.sigmoids is not None,
            "reused": self.reused,
            "resumed": self.resumed,
            "warm_start": self.warm,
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
        ) + INDEFINITE * outcome.indefinite


def train(settings: Settings) -> dict[str, Any]:
    """The `train` command: ingest, and fit on every row."""
    source, out = settings.path("data"), settings.path("out")
    gram = None if settings.gram is None else open_gram(settings.gram)
    settings = settings if gram is None else _as_in(gram, settings)
    seconds: dict[str, float] = {}
    earlier_model(settings)  # A wrong path is named before any work.
    with workspace(out) as work, working(settings) as client:
        with timed(seconds, "ingest"):
            data = ingest(settings, work.path / "data", client)
        log.info("%s: %s rows, %s features.", source, *(f"{n:,}" for n in data.rows.shape))
        if gram is not None:
            data = replace(data, kernel=_kernel_of(gram, data, settings))
        trained = fit_once(out, work_identity(data, settings), data, settings, client, gram=gram)
        work.is_done = trained.finished
    log.info("The model is in %s.", out)
    seconds |= {"nystrom": 0.0, "refine": 0.0} | trained.seconds
    return trained.record(settings) | {"model": str(out), "seconds": seconds}


def _as_in(gram: GramStore, settings: Settings) -> Settings:
    """The settings with the store's kernel and scaling, which options may repeat but not change."""
    scale = (gram.attrs["preprocessing"] or {}).get("scale", "none")
    stored: dict[str, Any] = gram.attrs["kernel"] | {"scale": scale}
    stored["kernel"] = stored.pop("name")
    given = {name: getattr(settings, name) for name in stored if settings.is_given(name)}
    read = gram.attrs["preprocessing"] and Preprocessing.from_json(gram.attrs["preprocessing"])
    if settings.gamma == "auto" and read and stored["gamma"] == 1 / read.width:
        del given["gamma"]
    if given.get("gamma") == "scale":
        stored["gamma"] = "scale"
    for name, value in stored.items():
        if given.get(name, value) != value:
            raise _differs(settings, name, value)
    if stored["kernel"] == "custom":
        del stored["kernel"]
    return replace(settings, **stored)


def _kernel_of(gram: GramStore, data: Prepared, settings: Settings) -> Kernel:
    """The store's kernel. Only the rows show whether --gamma scale is its γ."""
    kernel = Kernel.from_json(gram.attrs["kernel"])
    if settings.gamma == "scale" and not math.isclose(kernel.gamma, data.kernel.gamma):
        raise _differs(settings, "gamma", kernel.gamma)
    log.info("The kernel is that of %s: %s.", settings.gram, kernel.in_use())
    return kernel


def _differs(settings: Settings, name: str, stored: Any) -> InputError:
    return InputError(
        f"{flag(name)} is {getattr(settings, name)}, but {settings.gram} was made with {stored}. "
        "Leave the option out, or make the store again."
    )


def work_identity(data: Prepared, settings: Settings) -> str:
    """A name for the data's content and the model's settings. Limits and workers are no part."""
    return fingerprint(
        rows_fingerprint(data.rows),
        data.task,
        data.y,
        data.weights,
        data.preprocessing.to_json(),
        data.kernel.to_json(),
        parameters_of(data, settings),
        *([settings.folds, data.fold_keys] if settings.calibrate else []),
    )


def earlier_model(settings: Settings) -> Model | None:
    """The model that --from names."""
    if settings.from_model is None:
        return None
    meta, arrays = read_model(find_model(settings.from_model))
    return Model.from_parts(meta["svm"], arrays)


def finished_model(
    path: Path, identity: str, settings: Settings
) -> tuple[dict[str, Any], dict[str, np.ndarray]] | None:
    """What is stored at path, if it is this work and finished. Raises if it may not be replaced."""
    stored = read_model(path) if holds_model(path, identity, overwrite=settings.overwrite) else None
    return stored if stored and stored[0]["finished"] else None


def fit_once(
    path: Path,
    identity: str,
    data: Prepared,
    settings: Settings,
    client: "Client | None",
    *,
    gram: GramStore | None = None,
    beside: Callable[[LocalKernel], LocalKernel] | None = None,
    landmarks: np.ndarray | None = None,
    start: np.ndarray | None = None,
    keep_duals: bool = False,
    about: dict[str, Any] | None = None,
    cause: str | None = None,
) -> Trained:
    """Reuse the model at path if it is this work and finished; else resume it, or fit it anew.

    `about` is stored with it. A `cause` says that what came before the fit is unfinished.
    """
    options, parameters = fit_options(settings, data), parameters_of(data, settings)
    if gram is not None:
        # Another function may have made the store since, under the same name.
        identity = fingerprint(identity, gram.attrs["identity"], gram[:, :1], gram[-1:])
    if stored := finished_model(path, identity, settings):
        earlier = Trained.stored(*stored, len(data.rows))
        log.info("Reused, as the same work was done before. %s", earlier.summary())
        return earlier
    # A search has one identity, whichever setting it chooses.
    name = fingerprint(identity, data.kernel.to_json(), options.C, options.nu)
    checkpoint, folds = Checkpoint.within(path / WORK, name), None
    if settings.calibrate:
        folds = Folds.of(data, settings, client, checkpoint.apart("folds"), gram)
    if checkpoint.names():
        log.info("Going on from the checkpoint in %s.", path)
    if data.task == "regression" and not keep_duals:
        log.info("%s", _tube_in_words(options, settings))
    fit = fit_anywhere(
        data.rows,
        data.y,
        data.kernel,
        options,
        client,
        gram=gram,
        beside=beside,
        weights=data.weights,
        landmarks=landmarks,
        start=start,
        earlier=earlier_model(settings) if options.refine else None,
        keys=data.row_keys,
        progress=GapLog(settings.tol),
        shelf=checkpoint,
    )
    in_time = options.refine or fit.seconds["nystrom"] < (options.max_time or math.inf)
    cause = fit.model.outcome.cause or (cause if in_time else NYSTROM_CUT_SHORT)
    if folds and fit.model.outcome.cause != OUT_OF_TIME:
        log.info("Calibrating on %d folds.", settings.folds)
        with timed(fit.seconds, "calibrate"):
            sigmoids = calibration(folds, data.kernel, client)
        fit = fit._replace(model=replace(fit.model, sigmoids=sigmoids))
        cause = cause or (FOLDS_CUT_SHORT if sigmoids is None else None)
    svm, arrays = fit.model.to_parts()
    meta = {
        "svm": svm,
        "preprocessing": data.preprocessing.to_json(),
        "params": parameters,
        "finished": cause is None,
    }
    arrays |= {DUALS: fit.duals} if keep_duals else {}
    save_model(path, meta | (about or {}), arrays, identity=identity, overwrite=settings.overwrite)
    warm = fit.warm.duals is not None
    spent = fit.resumed, warm, fit.kernel_entries, fit.entries_read, fit.seconds
    trained = Trained(fit.model, parameters, len(data.rows), fit.duals, cause, False, *spent)
    log.info(
        "%s", "\n".join(filter(None, [fit.warm.note, fit.model.outcome.route, trained.summary()]))
    )
    return trained


def _tube_in_words(options: FitOptions, settings: Settings) -> str:
    tube = f"Errors up to {options.epsilon:.6g}, in the target's own units, cost nothing"
    tube += " (set that with --epsilon)." if settings.epsilon is None else "."
    if options.unit == 1:
        return f"{tube} The target is not scaled."
    return f"{tube} -C and --tol apply to the target over its spread, {options.unit:.6g}."
