"""The built-in example: two concentric rings, which no line separates."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.settings import Settings
from kernelpipe.storage.temporary import temporary_folder
from kernelpipe.tasks import TASKS

TARGET = "ring"


@contextmanager
def or_data(settings: Settings) -> Iterator[Settings]:
    """The settings, with the example as their data if they name none."""
    if settings.data is not None:
        yield settings
        return
    if TASKS[settings.task].has_numeric_target:
        raise InputError("DATA is missing, and the example has no number to predict. Give a file.")
    if settings.target not in (None, TARGET) or settings.test:
        raise InputError("DATA is missing. Give the file that these options describe.")
    with temporary_folder() as folder:
        path = folder / "rings.csv"
        write_rings(path)
        yield replace(settings, data=path, target=TARGET, no_target=False)


def write_rings(path: Path, rows: int = 4000, seed: int = 0) -> None:
    """A CSV of points around radius 1 ("inner") and radius 2 ("outer"), which overlap a little."""
    generator = np.random.default_rng(seed)
    outer = generator.random(rows) < 0.5
    radius = generator.normal(1.0 + outer, 0.2)
    angle = generator.uniform(0, 2 * np.pi, rows)
    points = zip(radius * np.cos(angle), radius * np.sin(angle), outer, strict=True)
    lines = [f"{x:.4f},{y:.4f},{'outer' if far else 'inner'}\n" for x, y, far in points]
    path.write_text(f"x,y,{TARGET}\n" + "".join(lines))
