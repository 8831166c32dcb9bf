"""The stages of a run that follow the fit: evaluate, costs and report."""

import json
import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from kernelpipe.pipeline.costs import cost_log
from kernelpipe.pipeline.folders import promote
from kernelpipe.pipeline.progress import timed
from kernelpipe.pipeline.report import render_report
from kernelpipe.pipeline.run import Run, Stored
from kernelpipe.pipeline.scores import Truth
from kernelpipe.pipeline.train import Trained
from kernelpipe.storage.dataset import read_dataset
from kernelpipe.storage.files import write_text_atomically

log = logging.getLogger("kernelpipe")

Record = dict[str, Any]


def evaluate(run: Run, stored: Stored, nystrom: Trained | None, final: Trained) -> Record:
    """The run's metrics, with both models scored on the held-out rows."""
    data, folder = run.data(), run.folder
    return {
        "run": folder.id,
        "data": run.settings.data.name if run.settings.data else "Concentric rings",
        "scale": data.preprocessing.scale,
        **final.record(run.settings),
        "landmarks": len(stored.landmarks),
        **_scores(run, data.labels, nystrom, final),
        "gram_shape": stored.shape,
        "model": str(folder.model),
        "gram": str(folder.gram) if stored.shape else None,
        "costs": str(folder.costs),
        "report": str(folder.report),
        "history": final.model.outcome.history,
    }


def costs(run: Run) -> Record:
    """Log and store what explicit lifting would cost on these rows."""
    record = cost_log(run.data().rows, run.kernel, run.settings)
    _write_json(run.folder.costs, record)
    return record


def report(run: Run, metrics: Record, cost_record: Record, seconds: dict[str, float]) -> Record:
    """Write the report and the metrics. Last, promote the model, unless it stopped short."""
    finished = datetime.now(UTC).isoformat(timespec="seconds")
    metrics = metrics | {"seconds": dict(seconds), "finished": finished}
    with timed(metrics["seconds"], "report"):
        write_text_atomically(run.folder.report, render_report(metrics, cost_record))
    _write_json(run.folder.metrics, metrics)
    log.info("Report: %s", run.folder.report)
    if not metrics["stopped_short"]:
        promote(run.folder)
        log.info("Promoted. Use it with: kernelpipe predict %s DATA --out FILE", run.folder.out)
    return metrics


def _scores(run: Run, training_labels: Any, nystrom: Trained | None, final: Trained) -> Record:
    scores: Record = dict.fromkeys(["accuracy", "nystrom_accuracy", "baseline_accuracy"])
    if not run.has_held_out:
        log.warning("No rows are held out, so there is no score. Raise --holdout, or give --test.")
        return scores | {"held_out_rows": 0, "scored_rows": 0, "unmatched_labels": []}
    held = read_dataset(run.folder.held_out)
    assert held.labels is not None
    truth = Truth(held.labels, final.model.classes)
    classes, counts = np.unique(training_labels, return_counts=True)
    scores["accuracy"] = truth.accuracy(final.model.predict(held.rows))
    if nystrom and run.settings.no_refine:
        scores["nystrom_accuracy"] = scores["accuracy"]
    elif nystrom:
        scores["nystrom_accuracy"] = truth.accuracy(nystrom.model.predict(held.rows))
    scores["baseline_accuracy"] = truth.accuracy(classes[counts.argmax()].repeat(len(held.labels)))
    shown = ["none" if score is None else f"{score:.4f}" for score in scores.values()]
    log.info("Held-out accuracy: %s (Nyström model: %s; commonest class: %s).", *shown)
    return scores | {"held_out_rows": len(held.labels)} | truth.record()


def _write_json(path: Path, record: Record) -> None:
    write_text_atomically(path, json.dumps(record, indent=1, allow_nan=False) + "\n")
