"""The `plan` command: the time, memory and disk that training will take, from pilot fits."""

import math
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernels.operators.cached import MOST_BYTES
from kernelpipe.kernels.operators.interface import Timing
from kernelpipe.kernels.operators.out_of_core import BYTE_COST, LEAST_HELD
from kernelpipe.kernels.operators.streamed import HELD_SHARE
from kernelpipe.limits import available_memory, format_bytes, parse_bytes
from kernelpipe.logs import log
from kernelpipe.model.fit.scaling import Division
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.rows.prepared import fit_options, landmarks_for
from kernelpipe.pipeline.rows.sampling import sample
from kernelpipe.pipeline.training.pilots import Pilot, project, run_pilots
from kernelpipe.pipeline.where import working
from kernelpipe.runtime.memory import ROW_BYTES, ROWS_SHARE, check_fits, working_memory
from kernelpipe.settings import Settings
from kernelpipe.solver.descent import LARGEST_BLOCK
from kernelpipe.storage.files import free_bytes
from kernelpipe.storage.temporary import temporary_folder
from kernelpipe.words import duration

# The time and memory that it takes to start Python and load the compiled code.
START_SECONDS, START_BYTES = 0.7, 280_000_000
# The share of a two-class fit that stays on the driver at SERIAL_ROWS rows. It falls as the root of
# the rows. The rest is about PRODUCTS products, which each have a tenth of the support vectors.
SERIAL_SHARE, SERIAL_ROWS, PRODUCTS = 0.25, 200_000, 40
# A class pair makes this many passes over streamed rows, if its support vectors fit in memory.
PASSES = 20
# A checkpoint's bytes for each row, and a model's bytes for each coefficient.
CHECKPOINT_BYTES, COEFFICIENT_BYTES = 42, 12


@dataclass(frozen=True)
class Estimate:
    """A projected fit, with the size of its rows and the working memory of one process."""

    fit: Pilot
    classes: int
    row_bytes: float
    memory: int

    @property
    def pairs(self) -> int:
        return math.comb(self.classes, 2)

    @property
    def data_bytes(self) -> float:
        return self.fit.rows * self.row_bytes

    @property
    def streams(self) -> bool:
        return self.data_bytes > ROWS_SHARE * self.memory

    @property
    def model_bytes(self) -> float:
        return self.fit.support * (self.row_bytes + 8) + COEFFICIENT_BYTES * self.fit.coefficients

    @property
    def disk_bytes(self) -> float:
        dataset = self.data_bytes + 24 * self.fit.rows if self.streams else 0
        return self.model_bytes + dataset + CHECKPOINT_BYTES * self.fit.rows

    def memory_bytes(self, cores: int) -> float:
        """The driver's peak. It holds the rows twice, as read and as packed for the kernel."""
        pair_rows = 2 * self.fit.rows / self.classes
        columns = min(MOST_BYTES, 4 * pair_rows * self.fit.coefficients / self.pairs)
        blocks = min(cores, self.pairs) * (2 * min(pair_rows, LARGEST_BLOCK) ** 2 + columns / 2)
        rows = min(self.data_bytes, ROWS_SHARE * self.memory)
        working = min(self.memory, 2 * rows + blocks)
        return START_BYTES + working + ROW_BYTES * self.fit.rows + 2 * self.model_bytes

    def fit_seconds(self, pilot_cores: int, cores: int) -> float:
        seconds = self.fit.seconds
        if cores != pilot_cores:
            seconds = self._division().seconds_on(cores, pilot_cores)
        held = max(LEAST_HELD, HELD_SHARE * self.memory / self.row_bytes)
        passes = PASSES * (self.pairs + self.fit.coefficients / held) if self.streams else 0
        return seconds + passes * self.data_bytes * BYTE_COST / 1e9 / cores

    def _division(self) -> Division:
        rows, seconds = self.fit.rows, self.fit.seconds
        if self.pairs > 1:
            return Division(seconds / self.pairs, pairs=seconds - seconds / self.pairs)
        serial = seconds * min(1.0, SERIAL_SHARE * math.sqrt(SERIAL_ROWS / rows))
        each = Timing(0, (seconds - serial) / PRODUCTS, rows, round(self.fit.support / 10))
        return Division(serial, [each] * PRODUCTS * (seconds > serial))


def plan(settings: Settings) -> Record:
    started = time.perf_counter()
    with working(settings) as client, temporary_folder() as folder:
        seconds = {"start": START_SECONDS + time.perf_counter() - started}
        memory, here = working_memory(settings.memory_limit, client), threads.count()
        cores = (client and sum(client.nthreads().values())) or here
        data, share, seconds["ingest"] = sample(settings, folder / "data")
        rows, row_bytes = round(len(data.rows) / share), data.rows.nbytes / len(data.rows)
        check_fits(rows, row_bytes, client)
        options = replace(fit_options(settings, data), memory_limit=memory)
        landmarks = landmarks_for(options, rows, rows)
        pilots = run_pilots(data, options, rows)
    counted = rows if data.weights is None else round(np.count_nonzero(data.weights) / share)
    fit = project(pilots, counted, landmarks if settings.no_refine else counted)
    # Regression and novelty solve one problem over all rows, so they count as two classes.
    classes = max(2, int(data.codes.max()) + 1)
    job = Estimate(fit._replace(rows=rows), classes, row_bytes, memory)
    seconds["fit"] = min(job.fit_seconds(here, cores), settings.max_time or math.inf)
    store = _store_bytes(settings, rows, landmarks, data.rows.dtype.itemsize)
    record = {
        "rows": rows,
        "features": data.rows.shape[1],
        "n_support": round(fit.support),
        "kernel_entries": round(fit.entries),
        "streams": job.streams,
        "cores": cores,
        "seconds": sum(seconds.values()),
        "stage_seconds": seconds,
        "memory_bytes": round(job.memory_bytes(here)),
        "disk_bytes": round(job.disk_bytes),
        "run_disk_bytes": round(job.data_bytes + job.model_bytes + store),
        "predict_rows_per_second": cores / here / fit.seconds_per_prediction,
        "pilots": [pilot._asdict() for pilot in pilots],
    }
    log.info("%s", _described(record, share, fit.is_finished))
    _refuse_if_too_large(job, record, settings)
    return record


def _store_bytes(settings: Settings, rows: int, landmarks: int, itemsize: int) -> float:
    """A run's Gram store: the whole matrix if it fits the limit, else the landmark columns."""
    training, limit = rows * (1 - settings.holdout), parse_bytes(settings.disk_limit)
    whole = training**2 * itemsize
    return whole if whole <= limit else min(limit, training * landmarks * itemsize)


def _refuse_if_too_large(job: Estimate, record: Record, settings: Settings) -> None:
    needed, has = record["memory_bytes"], available_memory()
    if needed > has:
        spare = has - replace(job, memory=0).memory_bytes(1)
        cure = (
            f"Give --memory-limit {spare // 1e6:.0f}MB or less."
            if spare >= 1e6
            else f"The model alone takes {format_bytes(job.model_bytes)}. Keep it small with "
            "--no-refine, or start the job from a larger machine."
        )
        raise InputError(
            f"This job needs about {format_bytes(needed)} of memory, and this machine has "
            f"{format_bytes(has)}. {cure}"
        )
    place = settings.out or Path.cwd()
    if (free := free_bytes(place)) is not None and job.disk_bytes > free:
        raise InputError(
            f"This job needs about {format_bytes(job.disk_bytes)} of disk, and {place} has "
            f"{format_bytes(free)} free. Free some space, or give --out a larger disk or a URL."
        )


def _described(record: Record, share: float, is_finished: bool) -> str:
    stages = ", ".join(f"{name} {duration(s)}" for name, s in record["stage_seconds"].items())
    lines = [
        f"Estimates, from pilot fits on up to {record['pilots'][-1]['rows']:,} of "
        f"{'about ' * (share < 1)}{record['rows']:,} rows:",
        f"  time        {duration(record['seconds'])} on {record['cores']} cores ({stages})",
        f"  memory      {format_bytes(record['memory_bytes'])} on this machine"
        + ", with the rows streamed from disk" * record["streams"],
        f"  disk        {format_bytes(record['disk_bytes'])} for train, "
        f"{format_bytes(record['run_disk_bytes'])} for run",
        f"  model       {record['n_support']:,} support vectors",
        f"  prediction  {record['predict_rows_per_second']:,.0f} rows a second",
        "The time may be three times too long or too short."
        if is_finished
        else "The last pilot was stopped short, so the fit may take far longer. "
        "Scale the columns, lower -C, or set --max-time.",
    ]
    return "\n".join(lines)
