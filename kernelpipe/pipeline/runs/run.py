"""The stages of a run that end in a model: ingest, Gram, Nyström and refine.

Each reads what it needs from the run's folder, and skips work that is already stored.
"""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.kernels.operators.stored import GramCache
from kernelpipe.limits import parse_bytes
from kernelpipe.logs import log
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.model.fit.starts import Start
from kernelpipe.pipeline.gram_writing import write_gram
from kernelpipe.pipeline.models import StoredModel
from kernelpipe.pipeline.progress import CountLog
from kernelpipe.pipeline.rows import ingest as ingesting
from kernelpipe.pipeline.rows.prepared import PER_ROW, Prepared, landmarks_for
from kernelpipe.pipeline.run_folders import (
    DEFAULT_OUT,
    ID_LENGTH,
    RunFolder,
    check_run_folder,
    now,
)
from kernelpipe.pipeline.runs.held_out import keep_as_read
from kernelpipe.pipeline.runs.pruning import prune
from kernelpipe.pipeline.scoring.imbalance import with_scoring_defaults
from kernelpipe.pipeline.training.fitting import fit_once, work_identity
from kernelpipe.pipeline.training.trained import Trained
from kernelpipe.runtime.cluster import MaybeClient
from kernelpipe.runtime.memory import working_memory
from kernelpipe.settings import Settings
from kernelpipe.solver.landmarks import FEWEST_ROWS, NEWTON_ROWS, random_landmarks
from kernelpipe.storage.dataset import read_dataset, write_dataset
from kernelpipe.storage.files import SCRATCH, remove_tree, write_text_atomically
from kernelpipe.storage.fingerprint import fingerprint, rows_fingerprint
from kernelpipe.storage.gram_store import open_gram
from kernelpipe.storage.tiles import GRAM, plan_grid
from kernelpipe.storage.workspace import workspace
from kernelpipe.tables.preprocessing import Preprocessing

# Rows that exceed memory are kept here until the run's id is known, and for resuming.
INGESTED = f"{SCRATCH}ingested"
# A Nyström model takes a millisecond or more for each class pair, and a weight for each pair and
# landmark. Up to this many pairs, the report's comparison with it is worth that.
MOST_NYSTROM_PAIRS = 1000


@dataclass(frozen=True)
class Run:
    """What the ingest stage passes to the later stages."""

    folder: RunFolder
    settings: Settings
    identity: str
    kernel: Kernel
    # The name of its held-out rows as they were read, if it holds any out.
    held_out_as_read: str | None

    def data(self) -> Prepared:
        return self._stored(self.folder.dataset)

    def held_out(self) -> Prepared:
        return self._stored(self.folder.held_out)

    def _stored(self, path: Path) -> Prepared:
        """Open one of the run's datasets, without loading its rows."""
        stored = read_dataset(path)
        preprocessing = Preprocessing.from_json(stored.details["preprocessing"])
        return Prepared.of(stored, preprocessing, self.kernel, self.settings.task)


@dataclass(frozen=True)
class GramColumns:
    """What the Gram stage passes on: the landmarks, and which columns it stored."""

    landmarks: np.ndarray
    # The rows whose columns are stored, or None for the whole matrix.
    columns: np.ndarray | None
    # None if there is no store.
    shape: tuple[int, int] | None

    def cache(self, run: Run, *, always: bool) -> GramCache | None:
        return GramCache(open_gram(run.folder.gram), self.columns, always) if self.shape else None


def ingest(settings: Settings, client: MaybeClient) -> Run:
    """Store the training and held-out rows, in the folder for this data and these settings."""
    out = (settings.out or DEFAULT_OUT).absolute()
    check_run_folder(out)
    data = ingesting.ingest(settings, out / INGESTED, client, hold_out=True)
    settings = with_scoring_defaults(settings, data)
    if settings.landmarks != 0 and not _columns_that_fit(data, settings, 1):
        raise InputError(
            f"--disk-limit {settings.disk_limit} cannot hold one column of the Gram matrix of "
            f"{data.rows.shape[0]:,} rows. Raise it."
        )
    identity, test = work_identity(data, settings), data.held_out
    folder = RunFolder(out, identity[:ID_LENGTH])
    write_text_atomically(folder.started, now() + "\n")
    prune(folder, settings.keep_runs)
    details, as_read = {"preprocessing": data.preprocessing.to_json()}, None
    for path, part in ((folder.dataset, data), (folder.held_out, test)):
        if part:
            per_row = {name: getattr(part, name) for name in PER_ROW}
            content = fingerprint(rows_fingerprint(part.rows), *per_row.values(), details)
            write_dataset(path, content, part.rows, per_row, details)
            if part is test:
                as_read = keep_as_read(folder, content, part, settings)
    counts = *data.rows.shape, test.rows.shape[0] if test else 0
    log.info("%s rows of %s features to train on, %s held out.", *(f"{n:,}" for n in counts))
    # Within its own folder, a run may replace what was stored under other limits.
    return Run(folder, replace(settings, overwrite=True), identity, data.kernel, as_read)


def gram(run: Run, client: MaybeClient) -> GramColumns:
    """Store the whole Gram matrix if it fits the disk limit, and else its landmarks' columns."""
    data, settings = run.data(), run.settings
    rows = data.rows.shape[0]
    if final := _finished(run.folder.model, rows):
        log.info("No tile is needed, as the same work has its model already.")
        count = (_finished(run.folder.nystrom, rows) or final).model.outcome.landmarks
        is_whole = (GRAM.record_at(run.folder.gram) or {}).get("complete")
        shape = open_gram(run.folder.gram).shape if is_whole else None
        return GramColumns(random_landmarks(rows, count, settings.seed), None, shape)
    most = _columns_that_fit(data, settings, rows)
    memory = working_memory(settings.memory_limit, client)
    options = FitOptions(
        n_landmarks=settings.landmarks, refine=not settings.no_refine, memory_limit=memory
    )
    # Newton's method recomputes its entries, so the disk limit need not bound its rank.
    rank = landmarks_for(options, rows, rows if rows >= NEWTON_ROWS else most)
    count = 0 if _starts_cold(data, settings) else rank
    landmarks = random_landmarks(rows, count, settings.seed)
    stored = _columns_that_fit(data, settings, len(landmarks))
    columns = None if most == rows else landmarks[:stored]
    if columns is not None and not len(columns):
        log.info("No Gram store: the matrix is over --disk-limit, and there are no landmarks.")
        return GramColumns(landmarks, columns, None)
    written = write_gram(
        data.rows,
        run.folder.gram,
        run.kernel,
        Y=None if columns is None else data.rows[columns],
        preprocessing=data.preprocessing.to_json(),
        overwrite=True,
        client=client,
        progress=CountLog("tiles written"),
    )
    kind = "The whole matrix" if columns is None else "Rows × landmarks, to fit --disk-limit"
    log.info("%s: %s.", kind, written)
    return GramColumns(landmarks, columns, written.shape)


def nystrom(run: Run, stored: GramColumns, client: MaybeClient) -> Trained | None:
    """Fit the Nyström model on the store's landmark columns. A cold start has none."""
    if not len(stored.landmarks):
        log.info("There are no landmarks, so the exact fit starts cold.")
        return None
    data, is_final = run.data(), run.settings.no_refine
    # A finished model may be in use, so it is kept even if the limits have changed.
    if final := _finished(run.folder.model, data.rows.shape[0]):
        return final if is_final else _finished(run.folder.nystrom, final.rows)
    return fit_once(
        run.folder.model if is_final else run.folder.nystrom,
        fingerprint(run.identity, stored.landmarks),
        data,
        replace(run.settings, no_refine=True, calibrate=run.settings.calibrate and is_final),
        client,
        cache=stored.cache(run, always=len(data.rows) < NEWTON_ROWS),
        start=Start(landmarks=stored.landmarks),
        keep_duals=not is_final,
    )


def refine(
    run: Run, stored: GramColumns, approximate: Trained | None, client: MaybeClient
) -> Trained:
    """Fit the exact model from the Nyström one. Under --no-refine, return the Nyström model."""
    if approximate and run.settings.no_refine:
        remove_tree(run.folder.out / INGESTED)
        return approximate
    data, settings = run.data(), run.settings
    if approximate and settings.max_time:
        left = settings.max_time - sum(approximate.seconds.values())
        settings = replace(settings, max_time=max(left, math.ulp(0)))
    with workspace(run.folder.model) as work:
        exact = fit_once(
            run.folder.model,
            run.identity,
            data,
            settings,
            client,
            cache=stored.cache(run, always=False),
            start=Start(approximate.start.pairs if approximate else (), stored.landmarks),
        )
        work.is_done = exact.finished
    if exact.finished:
        remove_tree(run.folder.out / INGESTED)
    return replace(
        exact,
        kernel_entries=exact.kernel_entries + (approximate.kernel_entries if approximate else 0),
        entries_read=exact.entries_read + (approximate.entries_read if approximate else 0),
    )


def _starts_cold(data: Prepared, settings: Settings) -> bool:
    """Whether the class pairs are so many and small that a Nyström model would only cost time."""
    classes = int(data.codes.max()) + 1
    is_optional = settings.landmarks == "auto" and not settings.no_refine
    are_small = 2 * len(data.codes) // classes < FEWEST_ROWS
    return is_optional and are_small and math.comb(classes, 2) > MOST_NYSTROM_PAIRS


def _finished(path: Path, rows: int) -> Trained | None:
    """One of the run's models, if it is there, sound and finished."""
    try:
        stored = StoredModel(path)
    except InputError:
        return None
    return Trained.stored(stored, rows) if stored.finished else None


def _columns_that_fit(data: Prepared, settings: Settings, wanted: int) -> int:
    """The most columns, up to those wanted, whose padded tiles keep to the disk limit."""
    rows, dtype, limit = data.rows.shape[0], data.rows.dtype, parse_bytes(settings.disk_limit)
    counts = range(min(wanted, limit // (rows * dtype.itemsize)), 0, -1)
    return next((n for n in counts if plan_grid(Path(), (rows, n), dtype=dtype).nbytes <= limit), 0)
