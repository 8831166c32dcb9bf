"""Every setting of a job, declared once for flags, the TOML file and Prefect's parameter form.

A plain dataclass, which Prefect turns into a form as it would a Pydantic model: importing
Pydantic here would cost every command more than a small fit does.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar

from kernelpipe.errors import InputError
from kernelpipe.kernel_families import KERNELS
from kernelpipe.metrics import METRICS
from kernelpipe.paths import is_url
from kernelpipe.setting_kinds import (
    COLUMNS,
    ENCODING,
    LANDMARKS,
    NONNEGATIVE,
    NU,
    PATH,
    POSITIVE,
    SEED,
    SIZE,
    SWITCH,
    WEIGHTS,
    Kind,
    choice,
    number,
    several,
    text,
    whole,
)
from kernelpipe.tasks import TASKS

_SHARE = number("a share from 0 up to, but not including, 1", lambda n: 0 <= n < 1)
_MARGIN = number("a share from 0 to 1, such as 0.01", lambda n: 0 <= n <= 1)
_GAMMA = choice("scale", "auto", otherwise=NONNEGATIVE)
_KERNEL = choice(*KERNELS)
_METRICS = choice(*METRICS)
_METRIC = replace(_METRICS, convert=lambda v: _METRICS.convert(str(v).lower().replace("-", "_")))
_WHOLES = several(whole(1, 32), "whole numbers from 1 to 32, such as 2,3,4", least=1)
_DEGREES = replace(_WHOLES, convert=lambda v: sorted(_WHOLES.convert(v)))
_CS = several(POSITIVE, "numbers above 0, such as 1,8,64")
_NUS = several(NU, "shares above 0, and at most 1, such as 0.01,0.1")
_GAMMAS = several(_GAMMA, "numbers from 0 up, scale or auto, such as 0.5,2")


def _option(default: Any, kind: Kind, description: str) -> Any:
    metadata = {"kind": kind, "description": description}
    if isinstance(default, list):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Settings:
    """What to read, which model to fit, and where to run."""

    data: Path | None = _option(None, PATH, "A Parquet file or folder, CSV or svmlight; or a URL")
    test: Path | None = _option(None, PATH, "Rows to score on, in place of a hold-out")
    against: Path | None = _option(None, PATH, "A second file, whose rows become the columns")
    model: Path | None = _option(None, PATH, "A model, or a run folder for its promoted model")
    gram: Path | None = _option(None, PATH, "A Gram store of DATA, read in place of the kernel")
    from_model: Path | None = _option(None, PATH, "A model or a run folder to start from")
    stored: Path | None = _option(None, PATH, "A Gram store, a model or a run folder")
    job: Path | None = _option(None, PATH, "A job file, with the options as keys, and a cron")
    run: str | None = _option(None, text("RUN"), "A run's id: its folder's name under runs/")
    out: Path | None = _option(None, PATH, "Where the result goes")
    overwrite: bool = _option(False, SWITCH, "Replace a result that was made from other inputs")

    task: str = _option("classification", choice(*TASKS), "Predict classes, numbers or outliers")
    target: str | None = _option(None, text("COL"), "The column to predict: a name, or a position")
    no_target: bool = _option(False, SWITCH, "The table has no such column")
    drop: list[str] = _option([], COLUMNS, "A column to leave out; may be repeated")
    categorical: list[str] = _option(
        [], COLUMNS, "A column of categories, even if they look like numbers; may be repeated"
    )
    numeric: list[str] = _option(
        [], COLUMNS, "A column of numbers to keep, even if it looks like an id; may be repeated"
    )
    exact_labels: bool = _option(False, SWITCH, "Keep labels such as yes and Yes apart")
    weight: str | None = _option(None, text("COL"), "A column of sample weights")
    group: str | None = _option(None, text("COL"), "A column whose rows are held out together")
    time: str | None = _option(None, text("COL"), "A column by which the latest rows are held out")
    encoding: str = _option("utf-8", ENCODING, "The encoding of text files, such as cp1252")
    scale: str | None = _option(
        None, choice("standard", "minmax", "none"), "By default standard for tables, else none"
    )
    holdout: float = _option(0.2, _SHARE, "The share of rows to score on, without a test file")
    metric: str | None = _option(
        None,
        _METRIC,
        "The score: by default accuracy or r2; balanced_accuracy for novelty, and in run and tune "
        "where one class has over four fifths of the rows",
    )
    positive: str | None = _option(
        None, text("LABEL"), "The class that f1 and average_precision score; by default the rarer"
    )
    keep: list[str] = _option([], COLUMNS, "A column to copy to the output; may be repeated")
    scores: bool = _option(False, SWITCH, "Add scores, and any probabilities, to the output")

    kernel: str = _option("rbf", _KERNEL, "The kernel")
    gamma: float | str = _option("scale", _GAMMA, "The kernel's gamma")
    degree: int = _option(3, whole(0), "The poly kernel's degree")
    coef0: float = _option(0.0, number("a number", math.isfinite), "The poly or sigmoid constant")
    C: float = _option(1.0, POSITIVE, "The cost of a margin violation")
    epsilon: float | None = _option(
        None,
        NONNEGATIVE,
        "Regression: an error that costs nothing; by default 0.1 if unscaled, "
        "and else a tenth of the target's spread",
    )
    nu: float = _option(0.5, NU, "Novelty: about the share of training rows to flag")
    tol: float = _option(1e-3, POSITIVE, "The KKT gap at which a model is converged")
    class_weight: str | dict[str, float] | None = _option(None, WEIGHTS, "Multiplies C by class")
    landmarks: int | str = _option("auto", LANDMARKS, "The Nyström rank; 0 is a cold start")
    no_refine: bool = _option(False, SWITCH, "Stop at the Nyström model")
    max_time: float | None = _option(None, POSITIVE, "Seconds after which the solver stops")
    seed: int = _option(0, SEED, "Seeds every random choice")

    margin: float = _option(0.01, _MARGIN, "How much worse a model may score, and be promoted")
    keep_runs: int = _option(5, whole(1), "The latest runs whose datasets and Gram stores stay")
    cron: str | None = _option(None, text("CRON"), 'When to run, such as "0 2 * * *"')
    timezone: str = _option("UTC", text("ZONE"), "The cron's time zone, such as Europe/Paris")
    retries: int = _option(2, whole(0, 100), "Retries of a run after a transient failure")
    retry_delay: float = _option(60.0, POSITIVE, "Seconds to wait before each retry")

    calibrate: bool = _option(False, SWITCH, "Add probabilities, fitted to held-out scores")
    folds: int = _option(5, whole(2, 100), "The folds of a search or a calibration")
    C_grid: list[float] = _option([], _CS, "The values of C to try; by default, five")
    nu_grid: list[float] = _option([], _NUS, "The values of nu to try; by default, five")
    gamma_grid: list[float | str] = _option([], _GAMMAS, "By default, five around scale")

    tile: int | None = _option(None, whole(1), "Rows and columns in a tile")
    dtype: str | None = _option(None, choice("float32", "float64"), "By default, the rows' own")
    layout: str = _option("full", choice("full", "upper"), "upper stores one triangle")
    degrees: list[int] = _option([2, 3, 4], _DEGREES, "The polynomial degrees to compare")
    compared_kernel: str | None = _option(None, _KERNEL, "By default, both poly and rbf")
    order: int | None = _option(None, whole(1, 32), "The order of rbf's Taylor lift, to compare")

    scheduler: str | None = _option(None, text("ADDRESS"), "An existing Dask scheduler")
    workers: int | None = _option(None, whole(1), "Worker processes in a local cluster")
    threads: int | None = _option(None, whole(1), "Threads in each of those workers")
    memory_limit: str = _option("auto", choice("auto", otherwise=SIZE), "Memory per worker")
    disk_limit: str = _option("1GB", SIZE, "The largest Gram store that a run may write")
    port: int | None = _option(
        None, whole(0, 65535), "By default 8786 for Dask, 4200 for Prefect; 0 takes a free one"
    )
    dashboard_port: int = _option(8787, whole(0, 65535), "The dashboard's port")

    # The settings that a flag or a job file gave, even if it gave the default value.
    _named: ClassVar[Collection[str]] = ()

    def __post_init__(self) -> None:
        for name, option in OPTIONS.items():
            if getattr(self, name) is not None or option.default is not None:
                object.__setattr__(self, name, converted(name, getattr(self, name), flag(name)))
        if self.target is not None and self.no_target:
            raise InputError("--target and --no-target contradict each other. Give one of them.")
        if self.group is not None and self.time is not None:
            raise InputError("--group and --time are two ways to hold rows out. Give one of them.")
        if self.scheduler and (self.workers or self.threads):
            raise InputError(
                "--scheduler joins a cluster, while --workers and --threads start one. "
                "Give one or the other."
            )
        if self.no_refine and self.landmarks == 0:
            raise InputError("--no-refine with --landmarks 0 leaves no model. Drop one of them.")

    @property
    def chosen_metric(self) -> str:
        task = TASKS[self.task]
        if self.metric not in (None, *task.metrics):
            raise InputError(
                f"--metric {self.metric} does not score {self.task}, whose scores are "
                f"{', '.join(task.metrics)}. Give one of those, or leave the option out."
            )
        return self.metric or task.default_metric

    def is_given(self, name: str) -> bool:
        return name in self._named or getattr(self, name) != getattr(DEFAULTS, name)

    def check_task(self) -> None:
        """Refuse options and metrics that belong to another task, since they would be ignored."""
        for other, task in TASKS.items():
            for name in task.options:
                if name not in TASKS[self.task].options and self.is_given(name):
                    raise InputError(
                        f"{flag(name)} does not apply to {self.task}, which has "
                        f"{', '.join(dict.fromkeys(map(flag, TASKS[self.task].options)))}. "
                        f"Leave it out, or give --task {other}."
                    )
        _ = self.chosen_metric

    def within(self, folder: Path) -> Settings:
        """A copy whose relative paths start from this folder."""
        return Settings(**{name: from_folder(folder, getattr(self, name)) for name in OPTIONS})

    def path(self, name: str) -> Path:
        """A path setting that the current command requires."""
        value: Path | None = getattr(self, name)
        if value is None:
            argument = {"out": "--out PATH", "stored": "PATH"}.get(name, name.upper())
            raise InputError(f'{argument} is missing. Give it, or set "{name}" in a --config file.')
        return value


OPTIONS = {option.name: option for option in fields(Settings)}

# In a search these settings take lists, under their usual names.
GRIDS = {"C": "C_grid", "nu": "nu_grid", "gamma": "gamma_grid"}
# In a command that takes the setting on the right, it is spelt like the one on the left.
ALIASES = GRIDS | {"kernel": "compared_kernel"}


def flag(name: str) -> str:
    """How a setting is spelt on the command line."""
    name = next((usual for usual, other in ALIASES.items() if other == name), name)
    return "-C" if name == "C" else "--" + name.removesuffix("_model").replace("_", "-")


def from_folder(folder: Path, value: Any) -> Any:
    if isinstance(value, Path) and not value.is_absolute():
        return folder / (value.as_posix() if is_url(folder) else value)
    return value


def converted(name: str, value: Any, place: str) -> Any:
    kind: Kind = OPTIONS[name].metadata["kind"]
    try:
        return kind.convert(value)
    except (TypeError, ValueError, OverflowError) as error:
        if kind is PATH and isinstance(error, InputError):
            # Without the value, which may hold a secret.
            raise InputError(f"{place}: {error}") from None
        raise kind.refusal(place, value) from None


DEFAULTS = Settings()
