"""The ingest stage: from the user's files to checked, preprocessed rows, in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.kernel_families import FAMILIES
from kernelpipe.kernels.shards import ListedShards, Shards
from kernelpipe.limits import available_memory
from kernelpipe.logs import log, silenced
from kernelpipe.paths import is_file
from kernelpipe.pipeline.models import StoredModel
from kernelpipe.pipeline.rows import example
from kernelpipe.pipeline.rows.encoding import Split, encode, encoded_bytes, fit
from kernelpipe.pipeline.rows.parsing import ParsedSource, parse
from kernelpipe.pipeline.rows.prepared import Prepared, fit_options
from kernelpipe.runtime.cluster import MaybeClient
from kernelpipe.runtime.memory import room
from kernelpipe.settings import Settings
from kernelpipe.storage.dataset import (
    DATASET,
    Dataset,
    begin_dataset,
    finish_dataset,
    sound_dataset,
)
from kernelpipe.storage.files import remove_tree
from kernelpipe.storage.fingerprint import fingerprint
from kernelpipe.tables.columns.gaps import Gaps
from kernelpipe.tables.columns.labels import unusable_labels
from kernelpipe.tables.describing import described
from kernelpipe.tables.formats.source import Source
from kernelpipe.tables.holdout import held_out
from kernelpipe.tables.matching import open_as_given, open_scoring
from kernelpipe.tables.opening import open_training
from kernelpipe.tables.preprocessing import Preprocessing, chosen_scale
from kernelpipe.tables.reading import Reader
from kernelpipe.tasks import TASKS
from kernelpipe.words import listed

TRAINING, HELD_OUT, LATER = "training", "held-out", "later"
# A source up to this size is read in less time than a server takes to start.
QUICK_BYTES = 64_000_000
_SCALED_FEATURE_BYTES = 500  # for its statistics and its record in the model
# The settings that affect a stored dataset, and so are part of its identity.
_IDENTITY_SETTINGS = (
    *("target", "no_target", "drop", "categorical", "weight", "group", "time"),
    *("task", "encoding", "scale", "seed", "numeric", "exact_labels"),
)


def ingest(
    settings: Settings,
    folder: Path,
    client: MaybeClient,
    *,
    hold_out: bool = False,
    labelled: bool = True,
) -> Prepared:
    """The job's rows: in memory if they fit, and else in datasets under `folder`.

    With hold_out, the --test file's rows or a share of these are set apart for scoring. Unless
    `labelled`, the target is only kept out of the features.
    """
    if labelled:
        settings.check_task()
    with example.or_data(settings) as settings:
        share = settings.holdout if hold_out and settings.test is None else 0.0
        preprocessing, splits = _ingest_training(settings, folder, client, share, labelled)
    data = Prepared.for_training(splits[0], preprocessing, settings)
    if labelled:
        fit_options(settings, data)
    if hold_out and settings.test is not None:
        test = ingest_like(settings.test, preprocessing, settings, folder, client, weighted=True)
        # If neither file has the --target, it may be misspelt, leaving the labels as a feature.
        is_needed = data.y is not None or (settings.target and splits[0].labels is None)
        if test.labels is None and is_needed:
            raise InputError(
                f"{settings.test} has no target column, so it cannot score a model. "
                "Add the column, or use `kernelpipe predict` for rows without labels."
            )
        splits.append(test)
    if len(splits) == 1:
        return data
    held = Prepared.of(splits[1], preprocessing, data.kernel, settings.task)
    if held.labels is None and splits[1].labels is not None:
        log.warning("%s", unusable_labels(np.unique(splits[1].labels).tolist()))
    return replace(data, held_out=held)


def ingest_like(
    path: Path,
    preprocessing: Preprocessing | None,
    settings: Settings,
    folder: Path,
    client: MaybeClient,
    *,
    weighted: bool = False,
    model: StoredModel | None = None,
) -> Dataset:
    """Ingest a file with an existing preprocessing (see `open_like`). Empty rows are skipped."""
    source, reader, preprocessing = open_like(
        path, preprocessing, settings, weighted, model, keeps_empty=False
    )
    identity = _identity(source, settings, preprocessing.to_json(), weighted)
    if stored := _stored([folder / LATER], identity):
        return stored[1][0]
    space = room(settings.memory_limit, client)
    with _spill_folder(folder) as spill:
        table = parse(source, reader, settings.seed, spill, space, client)
        masks = {folder / LATER: np.ones(table.rows, bool)}
        ((encoded, gaps),) = _encoded(table, preprocessing, masks, space, identity)
    for message in gaps.messages():
        log.warning("%s: %s", path, message)
    return encoded


def open_like(
    path: Path,
    preprocessing: Preprocessing | None,
    settings: Settings,
    weighted: bool,
    model: StoredModel | None,
    *,
    keeps_empty: bool = True,
) -> tuple[Source, Reader, Preprocessing]:
    """Open a file for a given preprocessing or, with None, as the plain numbers that `model` takes.

    `weighted` also reads the weight column. With `keeps_empty`, a line of empty cells is a row, so
    that predictions line up with the rows that pandas would read.
    """
    if preprocessing:
        schema, columns = preprocessing.schema, preprocessing.columns
        source, reader = open_scoring(path, schema, columns, settings, weighted)
    else:
        source, reader = open_as_given(path, settings, model.feature_names if model else None)
        schema = reader.schema
        if model and source.format == "svmlight":
            schema = replace(schema, width=model.model.n_features)
        preprocessing = Preprocessing(schema, "none", reader.columns)
    if keeps_empty and reader.dialect:
        reader = replace(reader, dialect=replace(reader.dialect, keeps_empty=True))
    return source, reader, preprocessing


def check(settings: Settings, folder: Path) -> None:
    """Refuse bad input before Prefect starts. Only the first batch of a large source is checked."""
    with example.or_data(settings) as own, silenced():
        source, reader = open_training(own.path("data"), own)
        sizes = source.nbytes, own.test.stat().st_size if own.test and is_file(own.test) else 0
        if sum(sizes) <= min(QUICK_BYTES, room(own.memory_limit, None) / 64):
            ingest(own, folder, None, hold_out=True)
        else:
            reader.read(next(source.batches()))


def _ingest_training(
    settings: Settings, folder: Path, client: MaybeClient, share: float, labelled: bool
) -> tuple[Preprocessing, list[Dataset]]:
    """The preprocessing, the training rows and, if there are any, the rows that are held out."""
    path = settings.path("data")
    source, reader = open_training(path, settings, labelled=labelled)
    if labelled and reader.lacks_target:
        raise InputError(
            "Training needs labels. Name their column with --target, or look for outliers "
            "without any: --task novelty."
        )
    scale = chosen_scale(settings.scale, settings.kernel, reader.schema)
    nonnegative = FAMILIES[settings.kernel].needs_nonnegative
    identity = _identity(source, settings, [share, labelled, scale, nonnegative])
    if stored := _stored([folder / TRAINING, folder / HELD_OUT], identity):
        log.info("The rows of %s are in %s from before.", path, folder)
        return stored
    space = room(settings.memory_limit, client)
    with _spill_folder(folder) as spill:
        table = parse(source, reader, settings.seed, spill, space, client)
        if source.format == "svmlight" and scale != "none":
            _check_scalable(path, table, scale)
        held = _held_out(table, share, settings)
        preprocessing = fit(str(path), table, ~held, reader, settings)
        masks = {folder / TRAINING: ~held} | ({folder / HELD_OUT: held} if held.any() else {})
        splits, gaps = zip(*_encoded(table, preprocessing, masks, space, identity), strict=True)
    log.info("%s is %s", path.name, "\n".join(described(preprocessing, gaps[0])))
    for message in (message for later in gaps[1:] for message in later.messages()):
        log.info("Held out: %s", message)
    return preprocessing, list(splits)


def _check_scalable(path: Path, table: ParsedSource, scale: str) -> None:
    highest = max(batch.indices[1] for batch in table.batches) - 1
    if (needed := _SCALED_FEATURE_BYTES * highest) > available_memory() / 2:
        raise InputError(
            f"{path} has indices up to {highest:,}, and --scale {scale} would take "
            f"{needed / 1e9:.1f} GB to describe each. Use --scale none, or renumber the features."
        )


def _held_out(table: ParsedSource, share: float, settings: Settings) -> np.ndarray:
    if not share:
        return np.zeros(table.rows, bool)
    held = held_out(table.per_row["fold_keys"], share, by_time=settings.time is not None)
    if not TASKS[settings.task].has_classes:
        if held.all():
            raise InputError("Every row fell in the hold-out. Add rows, or lower --holdout.")
        return held
    labels = table.per_row["labels"]
    if len(lost := np.setdiff1d(labels[held], labels[~held])):
        raise InputError(
            f"Every row of class {listed(lost)} fell in the hold-out, which leaves none to learn "
            "from. Add rows of it, lower --holdout, change --seed, or give a --test file."
        )
    return held


def _encoded(
    table: ParsedSource,
    preprocessing: Preprocessing,
    masks: dict[Path, np.ndarray],
    space: int,
    identity: Callable[[], str],
) -> list[tuple[Dataset, Gaps]]:
    """The rows that each mask picks: in memory if all fit, else in a dataset at its path."""
    fits = encoded_bytes(table, preprocessing) <= space
    for path in () if fits else masks:
        begin_dataset(path, identity())
    splits = [Split(mask, None if fits else path) for path, mask in masks.items()]
    details = {"preprocessing": preprocessing.to_json(), "sides": len(splits)}
    found = []
    for split, (shards, gaps) in zip(splits, encode(table, preprocessing, splits), strict=True):
        per_row = {role: values[split.chosen] for role, values in table.per_row.items()}
        rows: Shards
        if split.dataset is None:
            rows = ListedShards(list(shards.values()))
        else:
            rows = finish_dataset(split.dataset, identity(), shards, per_row, details).rows
        found.append((Dataset(rows, per_row), gaps))
    return found


def _identity(source: Source, settings: Settings, *more: Any) -> Callable[[], str]:
    """The dataset's fingerprint, computed only on demand since that reads the whole source."""
    deciding = [getattr(settings, name) for name in _IDENTITY_SETTINGS]
    return cache(lambda: fingerprint(source.digest(), deciding, *more))


def _stored(
    paths: Sequence[Path], identity: Callable[[], str]
) -> tuple[Preprocessing, list[Dataset]] | None:
    """The datasets that an identical ingest left at these paths, if they are complete."""
    if not (paths[0] / DATASET.manifest).exists():
        return None
    if not (first := sound_dataset(paths[0], identity())):
        return None
    splits = [first]
    for path in paths[1 : first.details["sides"]]:
        if not (other := sound_dataset(path, identity())):
            return None
        splits.append(other)
    return Preprocessing.from_json(first.details["preprocessing"]), splits


@contextmanager
def _spill_folder(folder: Path) -> Iterator[Path]:
    """Where parsed batches may spill. It is removed afterwards, with `folder` if that is empty."""
    spill = folder / "parsed"
    try:
        yield spill
    finally:
        if spill.exists():
            remove_tree(spill)
            if folder.exists() and not any(folder.iterdir()):
                remove_tree(folder)
