"""The commands that need no Prefect, and the settings that each one takes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from kernelpipe.cli.parser import Command, Record
from kernelpipe.settings import Settings

log = logging.getLogger("kernelpipe")

COLUMNS = ("target", "no_target", "drop", "encoding")
DATA = (*COLUMNS, "categorical", "weight", "group", "time", "scale")
KERNEL = ("kernel", "gamma", "degree", "coef0")
MODEL = ("C", *KERNEL, "tol", "class_weight", "landmarks", "no_refine", "max_time", "seed")
LOCAL = ("workers", "threads", "memory_limit")
WHERE = ("scheduler", *LOCAL)


def _train(settings: Settings) -> Record:
    from kernelpipe.pipeline.train import train

    return train(settings)


def _predict(settings: Settings) -> Record:
    from kernelpipe.pipeline.predict import predict

    return predict(settings)


def _gram(settings: Settings) -> Record:
    from kernelpipe.pipeline.gram_file import gram

    return gram(settings)


def _plan(settings: Settings) -> Record:
    from kernelpipe.pipeline.plan import plan

    return plan(settings)


def _verify(settings: Settings) -> Record:
    from kernelpipe.pipeline.verify import verify

    return verify(settings)


def _compare(settings: Settings) -> Record:
    from kernelpipe.pipeline.costs import compare

    return compare(settings)


@contextmanager
def _cluster(settings: Settings) -> Iterator[Record]:
    from kernelpipe.pipeline.where import own_cluster

    with own_cluster(settings, settings.port, settings.dashboard_port) as cluster:
        record = {
            "scheduler": cluster.scheduler_address,
            "dashboard": cluster.dashboard_link,
            "workers": len(cluster.workers),
        }
        log.info("Scheduler: %(scheduler)s\nDashboard: %(dashboard)s", record)
        log.info("%(workers)d workers. Use them with --scheduler. Ctrl-C stops them.", record)
        yield record


COMMANDS = (
    Command(
        "train",
        "Train on every row of a file, without Prefect",
        ["data"],
        {"output": ("out", "overwrite"), "data": DATA, "model": (*MODEL, "gram"), "where": WHERE},
        _train,
    ),
    Command(
        "predict",
        "Predict each row of a file, and score the result if it has labels",
        ["model", "data"],
        {"output": ("out", "keep", "scores", "metric"), "data": COLUMNS, "where": WHERE},
        _predict,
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
        _gram,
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
        _plan,
    ),
    Command(
        "verify",
        "Check a Gram store, or a model against its data, from scratch",
        ["stored"],
        {"data": ("data", "against", *COLUMNS, "seed"), "where": WHERE},
        _verify,
    ),
    Command(
        "compare",
        "Measure explicit lifting against the kernel trick",
        ["data"],
        {"data": (*DATA, "seed"), "kernel": ("degrees", "gamma", "coef0")},
        _compare,
    ),
    Command(
        "cluster",
        "Start a local Dask cluster that stays up",
        [],
        {"cluster": (*LOCAL, "port", "dashboard_port")},
        _cluster,
    ),
)
