"""Freeing the disk space of old runs. Only files that a rerun could write again are deleted."""

import re
from collections.abc import Collection
from pathlib import Path

from kernelpipe import threads
from kernelpipe.logs import log
from kernelpipe.pipeline.run_folders import Pointer, RunFolder, entries, pointer_held, runs_in
from kernelpipe.pipeline.runs import held_out
from kernelpipe.pipeline.runs.history import last_started, stored_metrics
from kernelpipe.storage.dataset import DATASET
from kernelpipe.storage.files import SCRATCH, remove_if_empty, remove_tree
from kernelpipe.storage.manifest import Format
from kernelpipe.storage.model import MODEL
from kernelpipe.storage.tiles import CHUNKS, GRAM

_SCRATCH = re.compile(rf"{re.escape(SCRATCH)}.*")
# The files of each kind of store, besides its manifest. Any other file belongs to the user.
_CONTENT = {
    GRAM: CHUNKS,
    DATASET: r"(rows|values|indices|indptr)-\d+|labels|weights|hashes|(fold|row)_keys",
    MODEL: r"arrays-[0-9a-f]{32}\.npz",
}


def prune(own: RunFolder, keep: int) -> None:
    """Prune all runs except the promoted one and the `keep` latest, which include `own`.

    A run's start time is deleted last, so pruning that was interrupted is retried.
    """
    others = [run for run in runs_in(own.out) if run != own]
    starts = zip(threads.parallel_map(last_started, others), others, strict=True)
    latest = sorted(((at, run.id) for at, run in starts if at), reverse=True)
    for _, name in latest[keep - 1 :]:
        with pointer_held(own.out) as pointer:
            if name != pointer.run:
                _prune(RunFolder(own.out, name), pointer)
    with pointer_held(own.out) as pointer:
        if stored_metrics(own):
            _remove_unused_rows(own, pointer)
        # A rollback needs a run's held-out rows, so the `keep` runs promoted earlier keep theirs.
        promoted = list(dict.fromkeys(switch.run for switch in reversed(pointer.switches)))
        spared = {pointer.run, *promoted[: keep + 1], *(name for _, name in latest[: keep - 1])}
        threads.parallel_map(_remove_rows, [run for run in others if run.id not in spared])


def _prune(run: RunFolder, pointer: Pointer) -> None:
    for kind, path in ((GRAM, run.gram), (DATASET, run.dataset), (DATASET, run.held_out)):
        _remove_store(kind, path)
    for folder in (run.path, run.nystrom, run.model):
        _remove(folder, _SCRATCH)
    _remove_unused_rows(run, pointer)
    if not (run.metrics.exists() or (MODEL.record_at(run.model) or {}).get("complete")):
        _remove_store(MODEL, run.nystrom)
        _remove_store(MODEL, run.model)
    run.started.unlink(missing_ok=True)
    remove_if_empty(run.path)
    log.info("Pruned the Gram store and the datasets of run %s.", run.id)


def _remove_unused_rows(run: RunFolder, pointer: Pointer) -> None:
    """Keep only the held-out rows that this run was promoted with, or would be promoted with."""
    _remove_rows(run, {stored_metrics(run).get("held_out_as_read"), pointer.rows_of(run.id)})


def _remove_rows(run: RunFolder, needed: Collection[str | None] = ()) -> None:
    for entry in entries(run.path):
        if held_out.NAME.fullmatch(entry.name) and entry.name not in needed:
            remove_tree(entry)


def _remove_store(kind: Format, path: Path) -> None:
    if path.is_symlink():
        return
    _remove(path, _SCRATCH)
    if kind.record_at(path):
        kind.mark(path, complete=False)
        _remove(path, re.compile(_CONTENT[kind]))
        # If a user's files remain, keep the manifest: without it a rerun could not write here.
        if len(entries(path)) == 1:
            (path / kind.manifest).unlink()
    remove_if_empty(path)


def _remove(folder: Path, names: re.Pattern[str]) -> None:
    for entry in entries(folder):
        if names.fullmatch(entry.name):
            if entry.is_dir():
                remove_tree(entry)
            else:
                entry.unlink(missing_ok=True)
