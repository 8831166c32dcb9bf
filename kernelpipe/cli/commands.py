"""The commands that need no Prefect, and the settings that each one takes."""

from collections.abc import Callable
from importlib import import_module

from kernelpipe.cli.loading import loading
from kernelpipe.cli.parser import Command
from kernelpipe.pipeline import Record
from kernelpipe.settings import GRIDS, Settings

COLUMNS = ("target", "no_target", "drop", "encoding")
KINDS = ("categorical", "numeric", "exact_labels")
DATA = ("task", *COLUMNS, *KINDS, "weight", "group", "time", "scale")
KERNEL = ("kernel", "gamma", "degree", "coef0")
PROBLEM = ("C", "epsilon", "nu", "class_weight")
MODEL = (*PROBLEM, *KERNEL, "tol", "landmarks", "no_refine", "max_time", "seed")
CALIBRATION = ("calibrate", "folds")
LOCAL = ("workers", "threads", "memory_limit")
WHERE = ("scheduler", *LOCAL)


def _stage(name: str, module: str = "") -> Callable[[Settings], Record]:
    """A function of kernelpipe.pipeline, imported only if its command is chosen."""

    def action(settings: Settings) -> Record:
        with loading():
            work = getattr(
                import_module("kernelpipe.pipeline." + (module or f"commands.{name}")), name
            )
        return work(settings)

    return action


COMMANDS = (
    Command(
        "train",
        "Train on every row of a file, without Prefect",
        ["data"],
        {
            "output": ("out", "overwrite"),
            "data": DATA,
            "model": (*MODEL, *CALIBRATION, "gram", "from_model"),
            "where": WHERE,
        },
        _stage("train"),
    ),
    Command(
        "tune",
        "Search gamma and C, or nu, by cross-validation, then train the best on every row",
        ["data"],
        {
            "output": ("out", "overwrite"),
            "search": (*GRIDS.values(), "metric", "positive", *CALIBRATION),
            "data": DATA,
            "model": [name for name in MODEL if name not in GRIDS],
            "where": WHERE,
        },
        _stage("tune"),
    ),
    Command(
        "predict",
        "Predict each row of a file, and score the result if it has the target",
        ["model", "data"],
        {
            "output": ("out", "overwrite", "keep", "scores", "metric", "positive"),
            "data": (*COLUMNS, "weight"),
            "where": WHERE,
        },
        _stage("predict"),
    ),
    Command(
        "promote",
        "Make a run's model the promoted one, whatever its scores",
        ["out", "run"],
        {},
        _stage("promote_by_hand", "runs.promotion"),
    ),
    Command(
        "export",
        "Write a model as a LIBSVM model file",
        ["model"],
        {"output": ("out", "overwrite")},
        _stage("export"),
    ),
    Command(
        "gram",
        "Write a Gram matrix to a Zarr store",
        ["data"],
        {
            "output": ("out", "overwrite", "tile", "dtype", "layout"),
            "data": ("against", *DATA),
            "kernel": KERNEL,
            "where": WHERE,
        },
        _stage("gram"),
    ),
    Command(
        "plan",
        "Estimate the time, memory and disk that training will take",
        ["data"],
        {
            "output": ("out", "overwrite", "disk_limit"),
            "data": (*DATA, "holdout"),
            "model": MODEL,
            "where": WHERE,
        },
        _stage("plan"),
    ),
    Command(
        "verify",
        "Check a Gram store, or a model against its data, from scratch",
        ["stored"],
        {"data": ("data", "against", "gram", *COLUMNS, "weight", "seed"), "where": WHERE},
        _stage("verify"),
    ),
    Command(
        "compare",
        "Measure explicit lifts, the kernel trick, Nyström and random features on a sample",
        ["data"],
        {
            "data": (*DATA, "holdout"),
            "kernel": ("compared_kernel", "degrees", "gamma", "coef0", "order"),
            "model": (*PROBLEM, "tol", "landmarks", "max_time", "seed"),
        },
        _stage("compare"),
    ),
    Command(
        "cluster",
        "Start a local Dask cluster that stays up",
        [],
        {"cluster": (*LOCAL, "port", "dashboard_port")},
        _stage("lasting_cluster", "where"),
    ),
)
