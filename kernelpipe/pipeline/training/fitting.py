"""Fit a model and store it, unless the same work is already stored."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelpipe.kernels.operators.stored import GramCache
from kernelpipe.logs import log
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.model.fit.starts import Start
from kernelpipe.model.fit.targets import TrainingSet
from kernelpipe.model.fit.unscaled import check_scaling
from kernelpipe.model.fit.warm import warm_start
from kernelpipe.model.fitted import Model
from kernelpipe.pipeline.models import StoredModel
from kernelpipe.pipeline.progress import GapLog, timed
from kernelpipe.pipeline.rows.prepared import Prepared, fit_options, parameters_of
from kernelpipe.pipeline.run_folders import find_model
from kernelpipe.pipeline.training.folds import Folds, calibration
from kernelpipe.pipeline.training.trained import DUALS, Trained
from kernelpipe.runtime.cluster import MaybeClient
from kernelpipe.runtime.fits import fit_anywhere
from kernelpipe.settings import Settings
from kernelpipe.solver.refine import OUT_OF_TIME
from kernelpipe.storage.checkpoint import Checkpoint
from kernelpipe.storage.fingerprint import fingerprint, rows_fingerprint
from kernelpipe.storage.gram_store import GramStore
from kernelpipe.storage.model import holds_model, save_model
from kernelpipe.storage.workspace import WORK
from kernelpipe.tasks import TASKS

NYSTROM_CUT_SHORT = "The time ran out before the Nyström model was finished. Raise --max-time."
FOLDS_CUT_SHORT = "The time ran out on a fold, so there are no probabilities. Raise --max-time."


def work_identity(data: Prepared, settings: Settings) -> str:
    """A hash of the data and the model's settings. Limits and workers do not affect it."""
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
    return StoredModel(find_model(settings.from_model)).model if settings.from_model else None


def finished_model(path: Path, identity: str, settings: Settings) -> StoredModel | None:
    """The finished model of this identity at path. Raises if other work there must be kept."""
    is_there = holds_model(path, identity, overwrite=settings.overwrite)
    return stored if is_there and (stored := StoredModel(path)).finished else None


def fit_once(
    path: Path,
    identity: str,
    data: Prepared,
    settings: Settings,
    client: MaybeClient,
    *,
    gram: GramStore | None = None,
    cache: GramCache | None = None,
    start: Start | None = None,
    keep_duals: bool = False,
    about: dict[str, Any] | None = None,
    cause: str | None = None,
) -> Trained:
    """Reuse the model at path if it is this work and finished; else resume it, or fit it anew.

    `about` is stored with the model. A `cause` marks it unfinished because an earlier step was.
    """
    options, parameters = fit_options(settings, data), parameters_of(data, settings)
    if gram is not None:
        # The store may have been rewritten by another kernel function, so hash some entries too.
        identity = fingerprint(identity, gram.attrs["identity"], gram[:, :1], gram[-1:])
    if stored := finished_model(path, identity, settings):
        reused = Trained.stored(stored, len(data.rows))
        log.info("Reused, as the same work was done before. %s", reused.summary())
        return reused
    # A search's identity omits the setting that it chose, so the checkpoint's name adds that.
    name = fingerprint(identity, data.kernel.to_json(), options.C, options.nu)
    checkpoint, folds = Checkpoint.within(path / WORK, name), None
    if settings.calibrate:
        folds = Folds.of(data, settings, client, checkpoint.apart("folds"), gram)
    if checkpoint.names():
        log.info("Going on from the checkpoint in %s.", path)
    if TASKS[data.task].has_numeric_target and not keep_duals:
        log.info("%s", _tube_in_words(options, settings))
    training = TrainingSet(data.rows, data.y, data.weights, data.row_keys)
    earlier = earlier_model(settings) if options.refine else None
    warm = warm_start(earlier, training, data.kernel, options)
    fit = fit_anywhere(
        training,
        data.kernel,
        options,
        client,
        warm.start or start,
        gram=gram,
        cache=cache,
        progress=GapLog(settings.tol),
        checkpoint=checkpoint,
    )
    if not keep_duals:  # A start for refinement need not be a good model.
        check_scaling(fit.model, training, options)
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
    arrays |= {DUALS: fit.start.to_array()} if keep_duals else {}
    save_model(path, meta | (about or {}), arrays, identity=identity, overwrite=settings.overwrite)
    trained = Trained(
        fit.model,
        parameters,
        len(data.rows),
        fit.start,
        cause,
        reused=False,
        resumed=fit.resumed,
        warm=warm.start is not None,
        kernel_entries=fit.kernel_entries,
        entries_read=fit.entries_read,
        rounds=fit.rounds,
        serial_share=fit.division.serial_share,
        seconds=fit.seconds,
    )
    for line in filter(None, [warm.note, fit.model.outcome.route, trained.summary()]):
        log.info("%s", line)
    return trained


def _tube_in_words(options: FitOptions, settings: Settings) -> str:
    tube = f"Errors up to {options.epsilon:.6g}, in the target's own units, cost nothing"
    tube += " (set that with --epsilon)." if settings.epsilon is None else "."
    if options.unit == 1:
        return f"{tube} The target is not scaled."
    return f"{tube} -C and --tol apply to the target over its spread, {options.unit:.6g}."
