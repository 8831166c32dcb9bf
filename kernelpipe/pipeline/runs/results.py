"""The stages of a run that follow the fit: evaluate, costs and report."""

import json
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Matrix, resolve_kernel
from kernelpipe.logs import log
from kernelpipe.metrics import METRIC_NAMES, RANKING, REGRESSION_METRICS, guess
from kernelpipe.model.fitted import Model
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.comparison.costs import cost_log
from kernelpipe.pipeline.progress import timed
from kernelpipe.pipeline.report.figures import gather
from kernelpipe.pipeline.report.page import render_report
from kernelpipe.pipeline.rows.prepared import Prepared
from kernelpipe.pipeline.run_folders import pointer_held, promote, read_pointer
from kernelpipe.pipeline.runs.history import first_training, history
from kernelpipe.pipeline.runs.promotion import is_current, judge
from kernelpipe.pipeline.runs.pruning import prune
from kernelpipe.pipeline.runs.run import GramColumns, Run
from kernelpipe.pipeline.scoring.imbalance import label_at, positive_of
from kernelpipe.pipeline.scoring.scores import (
    Predictions,
    classes_of,
    expected_of,
    predictions,
)
from kernelpipe.pipeline.scoring.tallies import Tally, tally_for
from kernelpipe.pipeline.training.missed import never_predicted
from kernelpipe.pipeline.training.trained import Trained
from kernelpipe.runtime.batches import map_rows
from kernelpipe.runtime.cluster import MaybeClient
from kernelpipe.settings import Settings
from kernelpipe.storage.files import write_text_atomically
from kernelpipe.tables.columns.labels import coded
from kernelpipe.tasks import TASKS


def evaluate(
    run: Run,
    stored: GramColumns,
    nystrom: Trained | None,
    final: Trained,
    client: MaybeClient = None,
) -> Record:
    """Score the model, judge its promotion, and store the report's figures. Returns the metrics."""
    data, folder, settings, model = run.data(), run.folder, run.settings, final.model
    held = run.held_out() if run.held_out_as_read else None
    figures, sampled = gather(model, data, held, settings)
    _write_json(folder.figures, figures)
    scores = _scores(run, data, nystrom, final, client)
    # The held-out rows have shown whether their own classes are ever predicted.
    shown = [index for index, one in enumerate(scores.get("per_class", [])) if one["rows"]]
    missed = scores.get("never_predicted", []) + never_predicted(model, data, settled=shown)
    metrics = {
        "run": folder.id,
        "data": settings.data.name if settings.data else "Concentric rings",
        "scale": data.preprocessing.scale,
        **final.record(settings),
        "default_gamma": _default_gamma(data),
        "landmarks": len(stored.landmarks),
        "metric": settings.chosen_metric,
        **sampled,
        "positive": label_at(positive_of(model, settings.positive), classes_of(model)),
        **scores,
        "never_predicted": missed,
        "gram_shape": stored.shape,
        "model": str(folder.model),
        "gram": str(folder.gram) if stored.shape else None,
        "costs": str(folder.costs),
        "report": str(folder.report),
        "held_out_as_read": run.held_out_as_read,
    }
    judged = judge(run, metrics, read_pointer(folder.out), client)
    return metrics | judged | {"history": model.outcome.history}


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
        # If another run was promoted meanwhile, judge this one again, against that run.
        if not is_current(metrics["promotion"], pointer):
            metrics |= judge(run, metrics, pointer, None)
        with timed(metrics["seconds"], "report"):
            figures = json.loads(folder.figures.read_text())
            runs = history(folder, metrics, pointer)
            write_text_atomically(folder.report, render_report(metrics, cost_record, figures, runs))
        _write_json(folder.metrics, metrics)
        with pointer_held(folder.out) as pointer:
            if is_current(metrics["promotion"], pointer):
                if metrics["promoted"] and pointer.run != folder.id:
                    promote(folder, run.held_out_as_read, metrics["promotion"]["best"])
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
    run: Run, data: Prepared, nystrom: Trained | None, final: Trained, client: MaybeClient
) -> Record:
    settings, model = run.settings, final.model
    headline = tally_for(model, settings.chosen_metric).headline
    compared = dict.fromkeys(["accuracy", "score", headline])
    blank = [*compared, *(f"nystrom_{name}" for name in compared)]
    scores: Record = dict.fromkeys([*blank, "baseline_accuracy", "baseline_score"])
    if TASKS[model.task].has_numeric_target:
        scores |= dict.fromkeys(
            side + name for side in ("", "baseline_") for name in REGRESSION_METRICS
        )
    scores |= {"held_out_rows": 0, "scored_rows": 0, "unmatched_labels": []}
    scores["weighted_scores"] = False
    if not run.held_out_as_read:
        log.warning("No rows are held out, so there is no score. Raise --holdout, or give --test.")
        return scores
    held, answer = run.held_out(), None
    if data.labels is not None:
        answer = guess(expected_of(model, data.labels), len(classes_of(model)), data.weights)
    log.info("On the held-out rows:")
    scores |= _tallied(model, held, settings, client).report(answer)
    if nystrom:
        is_final = settings.no_refine
        own = scores if is_final else _tallied(nystrom.model, held, settings, client).record()
        scores |= {f"nystrom_{name}": own.get(name) for name in compared}
        if not is_final and own.get(headline) is not None:
            log.info("The Nyström model's %s: %.4f.", METRIC_NAMES[headline], own[headline])
    return scores | {"held_out_rows": len(held.rows)}


def _tallied(model: Model, held: Prepared, settings: Settings, client: MaybeClient) -> Tally:
    metric = settings.chosen_metric
    table = map_rows(partial(_decided, model, metric in RANKING), held.rows, client, model.cost)
    predicted, scores = table[:, 0], table[:, 1] if table.shape[1] == 2 else table[:, 1:]
    found = Predictions(predicted, scores, labels=held.labels, weights=held.weights)
    if len(classes_of(model)):
        labels = None if held.labels is None else coded(held.labels)
        found = found._replace(predicted=predicted.astype(np.intp), labels=labels)
    tally = tally_for(model, metric, settings.positive)
    tally.add(found)
    return tally


def _decided(model: Model, with_scores: bool, rows: Matrix) -> np.ndarray:
    """One array, as `map_rows` needs: each row's prediction, then any decision scores."""
    answers, scores, *_ = predictions(model, rows, with_scores)
    return answers[:, None] if scores is None else np.column_stack([answers, scores])


def _default_gamma(data: Prepared) -> float | None:
    """What --gamma scale would be, or None if the rows' variance overflows."""
    try:
        return resolve_kernel(data.kernel.name, "scale", 1, 0, data.rows).gamma
    except InputError:
        return None


def _write_json(path: Path, record: Record) -> None:
    """A line for each key. Indenting further would give a line to each cell of a matrix."""
    lines = (f' "{key}": {json.dumps(value, allow_nan=False)}' for key, value in record.items())
    write_text_atomically(path, "{\n" + ",\n".join(lines) + "\n}\n")
