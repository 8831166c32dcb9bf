"""Checking a model: its KKT gap and objective are recomputed from its training rows."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.kernel_families import FAMILIES
from kernelpipe.kernels.hashes import with_classes
from kernelpipe.logs import log
from kernelpipe.model.audit import Audit, audit
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.model.fitted import Model
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.models import StoredModel
from kernelpipe.pipeline.rows.ingest import ingest_like
from kernelpipe.pipeline.run_folders import RunFolder
from kernelpipe.pipeline.scoring.scores import expected_of
from kernelpipe.runtime.cluster import MaybeClient
from kernelpipe.runtime.memory import working_memory
from kernelpipe.runtime.placing import placed
from kernelpipe.settings import Settings
from kernelpipe.storage.dataset import DATASET, Dataset, read_dataset
from kernelpipe.storage.fingerprint import rows_fingerprint
from kernelpipe.storage.gram_store import open_gram
from kernelpipe.tables.columns.labels import match_labels
from kernelpipe.tasks import TASKS
from kernelpipe.words import listed

# The stored parameters that define the dual problem. Each task has only some of them.
_PROBLEM_PARAMETERS = ("C", "class_weight", "epsilon", "nu")


def verify_model(path: Path, settings: Settings, folder: Path, client: MaybeClient) -> Record:
    try:
        stored = StoredModel(path)
    except InputError as damage:
        return _record(Audit(None, None, [str(damage)]))
    gram = open_gram(settings.gram) if settings.gram else None
    if (gram is None) != FAMILIES[stored.kernel_name].is_builtin:
        raise InputError(
            f"The model at {path} has a {stored.kernel_name} kernel, "
            + (
                "which is checked from its rows alone. Leave out --gram."
                if gram is not None
                else "which cannot be computed from a file. Its checksums hold. To check its "
                "optimum too, give its Gram store as --gram, and its rows' file as --data."
            )
        )
    model = stored.model
    if model.outcome.kkt_gap is None and model.outcome.cause:
        return _record(Audit(None, None, [f"The fit stopped short: {model.outcome.cause}"]))
    if model.outcome.kkt_gap is None:
        unchecked = "A Nyström model claims no optimum, so only its checksums were verified."
        return _record(Audit(None, None, []), unchecked)
    settings = replace(settings, task=model.task)
    data, faults = _training_rows(stored, settings, folder, client)
    y = data.labels if TASKS[model.task].is_supervised else None
    if y is not None and TASKS[model.task].has_classes:
        if ((codes := match_labels(y, model.classes)) < 0).any():
            fault = f"The rows have labels that the model lacks: {listed(np.unique(y[codes < 0]))}."
            return _record(Audit(None, None, [fault]))
        y = model.classes[codes]
    elif y is not None and np.isnan(y).any():
        return _record(Audit(None, None, ["Some rows have no target, so the model is not theirs."]))
    if model.outcome.weighted and "weights" not in data.per_row:
        raise InputError("This model's rows had weights. Name their column with --weight.")
    given = {
        name: value for name, value in stored.parameters.items() if name in _PROBLEM_PARAMETERS
    }
    options = FitOptions(task=model.task, unit=model.outcome.unit, **given)
    memory = working_memory(settings.memory_limit, client)
    if gram is not None and gram.attrs["fingerprint"] != rows_fingerprint(data.rows):
        return _record(Audit(None, None, [f"{settings.gram} was not made from these rows."]))
    with placed(model.kernel, data.rows if gram is None else gram, memory, client) as operator:
        found = audit(model, data.rows, y, data.per_row.get("weights"), options, operator)
    if found.kkt_gap is not None:
        log.info("Gap %.3g (tol %g), objective %.8g.", found.kkt_gap, model.tol, found.objective)
    return _record(found._replace(faults=faults + found.faults))


def _training_rows(
    stored: StoredModel, settings: Settings, folder: Path, client: MaybeClient
) -> tuple[Dataset, list[str]]:
    """The run's stored dataset, or else --data. Given both, --data must contain the dataset."""
    path, model = stored.path, stored.model
    run = RunFolder(path.parent.parent.parent, path.parent.name)
    own = (
        read_dataset(run.dataset) if run.model == path and DATASET.record_at(run.dataset) else None
    )
    if settings.data is None:
        if own is None:
            raise InputError("A model is checked against its training rows. Give them with --data.")
        return own, []
    # A precomputed kernel's features are its training rows, not the file's columns.
    known = None if FAMILIES[stored.kernel_name].is_precomputed else stored
    read = ingest_like(
        settings.data, stored.preprocessing, settings, folder, client, weighted=True, model=known
    )
    if read.labels is None and TASKS[model.task].is_supervised:
        raise InputError(f"{settings.data} has no labels. Name their column with --target.")
    if own is None:
        return read, []
    lost = np.count_nonzero(~np.isin(_keys(own, model), _keys(read, model)))
    fault = f"{lost:,} of the run's training rows are not in {settings.data} with the same label."
    return own, [fault] if lost else []


def _keys(data: Dataset, model: Model) -> np.ndarray:
    if not TASKS[model.task].is_supervised:
        return data.rows.hashes
    expected = expected_of(model, data.per_row["labels"])
    return with_classes(data.rows.hashes, expected.view(np.int64))


def _record(found: Audit, *unchecked: str) -> Record:
    return {"kind": "model", **found._asdict(), "unchecked": list(unchecked)}
