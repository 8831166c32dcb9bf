"""Every setting of a job, declared once for flags, the TOML file and Prefect's parameter form.

A plain dataclass, which Prefect turns into a form as it would a Pydantic model: importing
Pydantic here would cost every command more than a small fit does.
"""

import codecs
import difflib
import math
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from kernelpipe.errors import InputError
from kernelpipe.limits import parse_bytes
from kernelpipe.paths import is_url, located

_OF_CLASSES = ("accuracy", "balanced_accuracy", "f1", "roc_auc", "average_precision")


class Task(NamedTuple):
    """Which scores and settings a kind of problem has, that not every other kind has."""

    metrics: tuple[str, ...]
    default_metric: str
    options: tuple[str, ...]


TASKS = {
    "classification": Task(_OF_CLASSES, "accuracy", ("C", "C_grid", "class_weight", "calibrate")),
    "regression": Task(("r2", "rmse", "mae"), "r2", ("C", "C_grid", "epsilon")),
    "novelty": Task(_OF_CLASSES, "balanced_accuracy", ("nu", "nu_grid")),
}


@dataclass(frozen=True)
class Kind:
    """A kind of value. `convert` takes a flag's text or a TOML value, and raises on a bad one."""

    expected: str
    metavar: str
    convert: Callable[[Any], Any]
    # All that it may be, if that is a few words.
    words: tuple[str, ...] = ()


def _checked(value: Any, valid: bool) -> Any:
    if not valid:
        raise ValueError(value)
    return value


def _number(expected: str, valid: Callable[[float], bool], cast: type = float) -> Kind:
    def convert(value: Any) -> Any:
        number = cast(str(value))
        return _checked(number, math.isfinite(number) and valid(number))

    return Kind(expected, "N", convert)


def _whole(least: int, most: float = math.inf) -> Kind:
    upper = "up" if most == math.inf else f"to {most}"
    return _number(f"a whole number from {least} {upper}", lambda n: least <= n <= most, int)


def _choice(*words: str, otherwise: Kind | None = None) -> Kind:
    def convert(value: Any) -> Any:
        if otherwise and value not in words:
            return otherwise.convert(value)
        return _checked(value, value in words)

    expected = f"one of {', '.join(words)}" + (f", or {otherwise.expected}" if otherwise else "")
    metavar = "|".join([*words, otherwise.metavar] if otherwise else words)
    return Kind(expected, metavar, convert, () if otherwise else words)


def _text(metavar: str) -> Kind:
    return Kind("text", metavar, lambda v: str(_checked(v, type(v) in (str, int))))


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _several(kind: Kind, expected: str, least: int = 0) -> Kind:
    """A list, or values joined by commas."""

    def convert(value: Any) -> list[Any]:
        items = value.split(",") if isinstance(value, str) else _listed(value)
        return _checked(list(dict.fromkeys(map(kind.convert, items))), len(items) >= least)

    return Kind(expected, "N,N,...", convert)


def _encoding(value: Any) -> str:
    try:
        "".encode(value)
    except LookupError:
        raise ValueError(value) from None
    return codecs.lookup(value).name


def _weights(value: Any) -> dict[str, float]:
    if isinstance(value, str):
        value = (pair.rsplit("=", 1) for pair in value.split(","))
    return {str(label).strip(): POSITIVE.convert(weight) for label, weight in dict(value).items()}


POSITIVE = _number("a number above 0", lambda n: n > 0)
SWITCH = Kind("true or false", "", lambda v: _checked(v, isinstance(v, bool)))
PATH = Kind("a path or a URL", "PATH", lambda v: located(_checked(v, v != "")).expanduser())
COLUMNS = Kind("a list of columns", "COL", lambda v: [_text("").convert(c) for c in _listed(v)])
_SIZE = Kind('a size, such as "2GB"', "SIZE", lambda v: str(_checked(v, parse_bytes(v) > 0)))
_SHARE = _number("a share from 0 up to, but not including, 1", lambda n: 0 <= n < 1)
_MARGIN = _number("a share from 0 to 1, such as 0.01", lambda n: 0 <= n <= 1)
_FROM_ZERO = _number("a number from 0 up", lambda n: n >= 0)
_NU = _number("a share above 0, and at most 1", lambda n: 0 < n <= 1)
_GAMMA = _choice("scale", "auto", otherwise=_FROM_ZERO)
_KERNEL = _choice("rbf", "linear", "poly", "laplacian", "sigmoid", "chi2", "tanimoto")
_ENCODING = Kind("a text encoding, such as utf-8, cp1252 or utf-16", "NAME", _encoding)
_METRICS = _choice(*dict.fromkeys(name for task in TASKS.values() for name in task.metrics))
_METRIC = replace(_METRICS, convert=lambda v: _METRICS.convert(str(v).lower().replace("-", "_")))
_WEIGHTS = _choice("balanced", otherwise=Kind("LABEL=W pairs, W above 0", "LABEL=W,...", _weights))
_WHOLES = _several(_whole(1, 32), "whole numbers from 1 to 32, such as 2,3,4", least=1)
_DEGREES = replace(_WHOLES, convert=lambda v: sorted(_WHOLES.convert(v)))
_CS = _several(POSITIVE, "numbers above 0, such as 1,8,64")
_NUS = _several(_NU, "shares above 0, and at most 1, such as 0.01,0.1")
_GAMMAS = _several(_GAMMA, "numbers from 0 up, scale or auto, such as 0.5,2")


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
    run: str | None = _option(None, _text("RUN"), "A run's id: its folder's name under runs/")
    out: Path | None = _option(None, PATH, "Where the result goes")
    overwrite: bool = _option(False, SWITCH, "Replace a result that was made from other inputs")

    task: str = _option("classification", _choice(*TASKS), "Predict classes, numbers or odd rows")
    target: str | None = _option(None, _text("COL"), "The column to predict: a name, or a position")
    no_target: bool = _option(False, SWITCH, "The table has no such column")
    drop: list[str] = _option([], COLUMNS, "A column to leave out; may be repeated")
    categorical: list[str] = _option(
        [], COLUMNS, "A column of categories, even if they look like numbers; may be repeated"
    )
    weight: str | None = _option(None, _text("COL"), "A column of how much each row counts")
    group: str | None = _option(None, _text("COL"), "A column whose rows are held out together")
    time: str | None = _option(None, _text("COL"), "A column by which the latest rows are held out")
    encoding: str = _option("utf-8", _ENCODING, "The encoding of text files, such as cp1252")
    scale: str | None = _option(
        None, _choice("standard", "minmax", "none"), "By default standard for tables, else none"
    )
    holdout: float = _option(0.2, _SHARE, "The share of rows to score on, without a test file")
    metric: str | None = _option(
        None, _METRIC, "The score: by default accuracy, r2, or for novelty balanced_accuracy"
    )
    keep: list[str] = _option([], COLUMNS, "A column to copy to the output; may be repeated")
    scores: bool = _option(False, SWITCH, "Add scores, and any probabilities, to the output")

    kernel: str = _option("rbf", _KERNEL, "The kernel")
    gamma: float | str = _option("scale", _GAMMA, "The kernel's gamma")
    degree: int = _option(3, _whole(0), "The poly kernel's degree")
    coef0: float = _option(0.0, _number("a number", math.isfinite), "The poly or sigmoid constant")
    C: float = _option(1.0, POSITIVE, "The cost of a margin violation")
    epsilon: float | None = _option(
        None,
        _FROM_ZERO,
        "Regression: an error that costs nothing; by default 0.1 if unscaled, "
        "and else a tenth of the target's spread",
    )
    nu: float = _option(0.5, _NU, "Novelty: about the share of training rows to flag")
    tol: float = _option(1e-3, POSITIVE, "The KKT gap at which a model is converged")
    class_weight: str | dict[str, float] | None = _option(None, _WEIGHTS, "Multiplies C by class")
    landmarks: int | str = _option(
        "auto", _choice("auto", otherwise=_whole(0)), "The Nyström rank; 0 is a cold start"
    )
    no_refine: bool = _option(False, SWITCH, "Stop at the Nyström model")
    max_time: float | None = _option(None, POSITIVE, "Seconds after which the solver stops")
    seed: int = _option(0, _whole(0, 2**32 - 1), "Seeds every random choice")

    margin: float = _option(0.01, _MARGIN, "How much worse a model may score, and be promoted")
    keep_runs: int = _option(5, _whole(1), "The latest runs whose datasets and Gram stores stay")
    cron: str | None = _option(None, _text("CRON"), 'When to run, such as "0 2 * * *"')
    timezone: str = _option("UTC", _text("ZONE"), "The cron's time zone, such as Europe/Paris")
    retries: int = _option(2, _whole(0, 100), "Further tries of a run that meets a passing fault")
    retry_delay: float = _option(60.0, POSITIVE, "Seconds before each of those tries")

    calibrate: bool = _option(False, SWITCH, "Add probabilities, fitted to held-out scores")
    folds: int = _option(5, _whole(2, 100), "The folds of a search or a calibration")
    C_grid: list[float] = _option([], _CS, "The values of C to try; by default, five")
    nu_grid: list[float] = _option([], _NUS, "The values of nu to try; by default, five")
    gamma_grid: list[float | str] = _option([], _GAMMAS, "By default, five around scale")

    tile: int | None = _option(None, _whole(1), "Rows and columns in a tile")
    dtype: str | None = _option(None, _choice("float32", "float64"), "By default, the rows' own")
    layout: str = _option("full", _choice("full", "upper"), "upper stores one triangle")
    degrees: list[int] = _option([2, 3, 4], _DEGREES, "The polynomial degrees to compare")
    compared_kernel: str | None = _option(None, _KERNEL, "By default, both poly and rbf")
    order: int | None = _option(None, _whole(1, 32), "The order of rbf's Taylor lift, to compare")

    scheduler: str | None = _option(None, _text("ADDRESS"), "An existing Dask scheduler")
    workers: int | None = _option(None, _whole(1), "Worker processes in a local cluster")
    threads: int | None = _option(None, _whole(1), "Threads in each of those workers")
    memory_limit: str = _option("auto", _choice("auto", otherwise=_SIZE), "Memory per worker")
    disk_limit: str = _option("1GB", _SIZE, "The largest Gram store that a run may write")
    port: int | None = _option(
        None, _whole(0, 65535), "By default 8786 for Dask, 4200 for Prefect; 0 takes a free one"
    )
    dashboard_port: int = _option(8787, _whole(0, 65535), "The dashboard's port")

    # What a flag or a job file named, which shows nowhere else if the value is the default.
    _named: ClassVar[Collection[str]] = ()

    def __post_init__(self) -> None:
        for name, option in OPTIONS.items():
            if getattr(self, name) is not None or option.default is not None:
                object.__setattr__(self, name, _convert(name, getattr(self, name), flag(name)))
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
        """Refuse what only another task has, since it would be ignored."""
        for other, task in TASKS.items():
            for name in task.options:
                if name not in TASKS[self.task].options and self.is_given(name):
                    raise InputError(
                        f"{flag(name)} does not apply to {self.task}, which has "
                        f"{', '.join(dict.fromkeys(map(flag, TASKS[self.task].options)))}. "
                        f"Leave it out, or give --task {other}."
                    )
        _ = self.chosen_metric

    def within(self, folder: Path) -> "Settings":
        """The same, with relative paths starting from this folder."""
        return Settings(**{name: _from_folder(folder, getattr(self, name)) for name in OPTIONS})

    def path(self, name: str) -> Path:
        """A path that the job at hand cannot do without."""
        value: Path | None = getattr(self, name)
        if value is None:
            argument = {"out": "--out PATH", "stored": "PATH"}.get(name, name.upper())
            raise InputError(f'{argument} is missing. Give it, or set "{name}" in a --config file.')
        return value


OPTIONS = {option.name: option for option in fields(Settings)}

# In a search these settings take lists, under their usual names.
GRIDS = {"C": "C_grid", "nu": "nu_grid", "gamma": "gamma_grid"}
# Settings that take another's name, in the commands that have them.
_STAND_INS = GRIDS | {"kernel": "compared_kernel"}

# A flag for one of these also silences the file's value of its rivals.
_RIVALS = [
    ({"target"}, {"no_target"}),
    ({"group"}, {"time"}),
    ({"scheduler"}, {"workers", "threads"}),
]


def flag(name: str) -> str:
    """How a setting is spelt on the command line."""
    name = next((usual for usual, other in _STAND_INS.items() if other == name), name)
    return "-C" if name == "C" else "--" + name.removesuffix("_model").replace("_", "-")


def combine(
    config: Path | str | None, flags: Mapping[str, Any], taken: Collection[str] = ()
) -> Settings:
    """A job file's settings, if there is one, under the flags of a command that takes these."""
    from_file = _read_config(located(config), taken) if config else {}
    for one, other in _RIVALS + [pair[::-1] for pair in _RIVALS]:
        if one & flags.keys():
            from_file = {name: value for name, value in from_file.items() if name not in other}
    settings = Settings(**{**from_file, **flags})
    object.__setattr__(settings, "_named", {*from_file, *flags})
    if "task" in taken:
        settings.check_task()
    return settings


def _read_config(path: Path, taken: Collection[str]) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        cause = error.strerror or type(error).__name__
        raise InputError(f"Cannot read {path}: {cause}. Check the job file's path.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct the file.") from error
    values = {}
    for key, given in table.items():
        name = "from_model" if key == "from" else key
        if name not in OPTIONS:
            near = difflib.get_close_matches("C" if name == "c" else name, OPTIONS, n=1)
            cure = f'Did you mean "{near[0]}"?' if near else "The keys are the options' names."
            raise InputError(f'{path}: there is no setting "{name}". {cure}')
        place, name = f"{path}: {key}", _STAND_INS[name] if _STAND_INS.get(name) in taken else name
        if name in GRIDS and isinstance(given, list) and taken and name not in taken:
            continue  # A search's grid, of no concern to this command.
        values[name] = _from_folder(path.parent, _convert(name, given, place))
    return values


def _from_folder(folder: Path, value: Any) -> Any:
    if isinstance(value, Path) and not value.is_absolute():
        return folder / (value.as_posix() if is_url(folder) else value)
    return value


def _convert(name: str, value: Any, place: str) -> Any:
    kind: Kind = OPTIONS[name].metadata["kind"]
    try:
        return kind.convert(value)
    except (TypeError, ValueError, OverflowError) as error:
        if kind is PATH and isinstance(error, InputError):
            # Without the value, which may hold a secret.
            raise InputError(f"{place}: {error}") from None
        raise InputError(f"{place} is {value!r}. It must be {kind.expected}.") from None


DEFAULTS = Settings()
