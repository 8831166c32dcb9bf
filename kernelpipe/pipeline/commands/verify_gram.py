"""Checking a Gram store: every tile's checksum and, given its rows, a sample of every tile."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.kernel_families import CUSTOM
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.logs import log
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.rows.ingest import ingest_like
from kernelpipe.runtime.cluster import MaybeClient
from kernelpipe.runtime.tile_tasks import audit_tile
from kernelpipe.runtime.tiles import TileJob, map_tiles
from kernelpipe.settings import Settings
from kernelpipe.storage.fingerprint import rows_fingerprint
from kernelpipe.storage.gram_store import store_at
from kernelpipe.storage.tiles import GRAM, Position
from kernelpipe.tables.preprocessing import Preprocessing

_NO_ROWS = np.empty((0, 0))


def verify_gram(path: Path, settings: Settings, folder: Path, client: MaybeClient) -> Record:
    record = GRAM.record_at(path) or {}
    grid, kernel = store_at(path, record).grid, Kernel(**record["kernel"])
    faults = [] if record["complete"] else ["The store is incomplete: its job has not finished."]
    job = TileJob(grid, record["identity"], kernel, _NO_ROWS, record["against"] and _NO_ROWS)
    seed, obstacle = None, _obstacle(record, settings)
    if obstacle is None:
        job, mismatches = _with_rows(job, record, settings, folder, client)
        faults += mismatches
        if mismatches:
            obstacle = "that takes the store's own rows."
        else:
            seed = settings.seed
    bad: dict[Position, str] = {}
    sampled, worst = 0, 0.0

    def finished(_: Position, found: tuple[dict[Position, str], int, float]) -> None:
        nonlocal sampled, worst
        bad.update(found[0])
        sampled, worst = sampled + found[1], max(worst, found[2])

    map_tiles("verify", partial(audit_tile, seed), job, client, finished)
    log.info("%s of %s tiles are sound.", f"{grid.size - len(bad):,}", f"{grid.size:,}")
    if sampled:
        log.info("%s entries recomputed; the largest difference is %.3g.", f"{sampled:,}", worst)
    if bad:
        log.info("The job that made the store, run again, rewrites tiles that are damaged or lost.")
    return {
        "kind": "gram",
        "tiles": grid.size,
        "bad_tiles": sorted(bad),
        "sampled": sampled,
        "max_error": worst if sampled else None,
        "faults": faults + [f"Tile {at} {bad[at]}." for at in sorted(bad)],
        "unchecked": [f"No entry was recomputed, as {obstacle}"] if obstacle else [],
    }


def _obstacle(record: Record, settings: Settings) -> str | None:
    """Why no entry can be recomputed."""
    if settings.against and not record["against"]:
        raise InputError("This store is of its rows against themselves. Leave out --against.")
    if record["kernel"]["name"] == CUSTOM.name:
        return "the kernel is a function, and code is never stored. gram_matrix rechecks it."
    if settings.data is None:
        return f"that takes the rows. Give --data{' and --against' if record['against'] else ''}."
    if record["against"] and settings.against is None:
        return "the store's columns are other rows. Give them with --against."
    return None


def _with_rows(
    job: TileJob, record: Record, settings: Settings, folder: Path, client: MaybeClient
) -> tuple[TileJob, list[str]]:
    """The job with the files' rows, and a fault for each file that the store is not made from."""
    preprocessing = record["preprocessing"] and Preprocessing.from_json(record["preprocessing"])
    faults = []
    for side, key, source in (
        ("X", "fingerprint", settings.data),
        ("Y", "against", settings.against),
    ):
        if source is not None:
            rows: Any = ingest_like(source, preprocessing, settings, folder / side, client).rows
            job = replace(job, **{side: rows})
            if rows_fingerprint(rows) != record[key]:
                faults.append(f"The store was not made from the rows that {source} now holds.")
    return job, faults
