"""The stages of a run that follow the fit: evaluate, costs and report."""

import json
import logging
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelpipe.kernels.formulas import Matrix, resolve_kernel
from kernelpipe.model.fitted import Model
from kernelpipe.pipeline.costs import cost_log
from kernelpipe.pipeline.folders import pointer_held, promote, read_pointer
from kernelpipe.pipeline.history import first_training, history
from kernelpipe.pipeline.metrics import RANKING
from kernelpipe.pipeline.progress import timed
from kernelpipe.pipeline.promotion import is_current, judge
from kernelpipe.pipeline.pruning import prune
from kernelpipe.pipeline.report.figures import gather_figures
from kernelpipe.pipeline.report.page import render_report
from kernelpipe.pipeline.report.sample import draw_sample, training_scores
from kernelpipe.pipeline.run import Run, Stored
from kernelpipe.pipeline.scores import Tally, decide
from kernelpipe.pipeline.train import Trained
from kernelpipe.runtime.batches import map_rows
from kernelpipe.storage.files import write_text_atomically
from kernelpipe.tables.labels import coded

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger("kernelpipe")

Record = dict[str, Any]


def evaluate(
    run: Run,
    stored: Stored,
    nystrom: Trained | None,
    final: Trained,
    client: "Client | None" = None,
) -> Record:
    """The run's metrics, with its scores and whether they earn promotion. It stores figures."""
    data, folder, settings, model = run.data(), run.folder, run.settings, final.model
    assert data.labels is not None
    sample = draw_sample(data.rows, data.labels, model.classes, settings.seed)
    _write_json(folder.figures, gather_figures(model, sample, data.preprocessing, settings.seed))
    return {
        "run": folder.id,
        "data": settings.data.name if settings.data else "Concentric rings",
        "scale": data.preprocessing.scale,
        **final.record(settings),
        "default_gamma": resolve_kernel(model.kernel.name, "scale", 1, 0, data.rows).gamma,
        "landmarks": len(stored.landmarks),
        "metric": settings.metric,
        **training_scores(model, sample, settings.metric),
        **_scores(run, data.labels, nystrom, final, client),
        "gram_shape": stored.shape,
        "model": str(folder.model),
        "gram": str(folder.gram) if stored.shape else None,
        "costs": str(folder.costs),
        "report": str(folder.report),
        "held_out_as_read": run.held_out_as_read,
        **judge(run, not final.finished, read_pointer(folder.out), client),
        "history": model.outcome.history,
    }


def costs(run: Run) -> Record:
    """Log and store what explicit lifting would cost on these rows."""
    record = cost_log(run.data().rows, run.kernel, run.settings)
    _write_json(run.folder.costs, record)
    return record


def report(run: Run, metrics: Record, cost_record: Record, seconds: dict[str, float]) -> Record:
    """Write the report and the metrics. Then promote the model if it has earned that, and prune."""
    folder, finished = run.folder, datetime.now(UTC).isoformat(timespec="seconds")
    metrics = metrics | {"seconds": dict(seconds), "finished": finished}
    metrics["trained"] = first_training(folder, metrics)
    pointer = read_pointer(folder.out)
    while True:
        # Someone may promote a run by hand at any moment, and then that is the one to match.
        if not is_current(metrics["promotion"], pointer):
            metrics |= judge(run, metrics["stopped_short"], pointer, None)
        with timed(metrics["seconds"], "report"):
            figures, runs = (
                json.loads(folder.figures.read_text()),
                history(folder, metrics, pointer),
            )
            write_text_atomically(folder.report, render_report(metrics, cost_record, figures, runs))
        _write_json(folder.metrics, metrics)
        with pointer_held(folder.out) as pointer:
            if is_current(metrics["promotion"], pointer):
                if metrics["promoted"] and pointer.run != folder.id:
                    promote(folder, run.held_out_as_read)
                break
    log.info("Report: %s", folder.report)
    if metrics["promoted"]:
        log.info("%s", metrics["promotion"]["reason"])
        log.info("Use it with: kernelpipe predict %s DATA --out FILE", folder.out)
    else:
        log.warning("Not promoted. %s", metrics["promotion"]["reason"])
    prune(folder, run.settings.keep_runs)
    return metrics


def _scores(
    run: Run, training_labels: Any, nystrom: Trained | None, final: Trained, client: "Client | None"
) -> Record:
    scores: Record = dict.fromkeys(["accuracy", "nystrom_accuracy", "baseline_accuracy"])
    if not run.held_out_as_read:
        log.warning("No rows are held out, so there is no score. Raise --holdout, or give --test.")
        return scores | {"held_out_rows": 0, "scored_rows": 0, "unmatched_labels": []}
    held = run.held_out()
    assert held.labels is not None
    labels = coded(held.labels)

    def tally(model: Model, metric: str) -> Tally:
        found, ranks = Tally(model.classes, metric), metric in RANKING
        lines = map_rows(partial(_decided, model, ranks), held.rows, client, model.cost)
        values = lines[:, 1] if lines.shape[1] == 2 else lines[:, 1:]
        found.add(labels, lines[:, 0].astype(np.intp), values)
        return found

    commonest = int(np.bincount(coded(training_labels).codes).argmax())
    log.info("On the held-out rows:")
    scores |= tally(final.model, run.settings.metric).report(commonest)
    if nystrom and run.settings.no_refine:
        scores["nystrom_accuracy"] = scores["accuracy"]
    elif nystrom and scores["scored_rows"]:
        scores["nystrom_accuracy"] = tally(nystrom.model, "accuracy").accuracy
        log.info("The Nyström model's accuracy: %.4f.", scores["nystrom_accuracy"])
    return scores | {"held_out_rows": len(held.labels)}


def _decided(model: Model, with_scores: bool, rows: Matrix) -> np.ndarray:
    """A line for each row: its class, then any scores."""
    classes, scores = decide(model, rows, with_scores)
    return np.column_stack([classes, scores]) if with_scores else classes[:, None]


def _write_json(path: Path, record: Record) -> None:
    """A line for each key. Indenting further would give a line to each cell of a matrix."""
    lines = (f' "{key}": {json.dumps(value, allow_nan=False)}' for key, value in record.items())
    write_text_atomically(path, "{\n" + ",\n".join(lines) + "\n}\n")
