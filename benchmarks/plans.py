"""What `plan` foresees, beside what `train` then takes."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow
import pyarrow.parquet
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from benchmarks.fits import Row
from benchmarks.memory import watched
from benchmarks.workloads import Workload


def plans(workloads: Iterable[Workload], *more: str) -> Iterator[Row]:
    for workload in workloads:
        with tempfile.TemporaryDirectory() as folder:
            model, words = Path(folder, "model"), _written(workload, Path(folder, "rows"))
            for name, value in workload.settings.items():
                words += ["-C" if name == "C" else f"--{name.replace('_', '-')}", value]
            planned, planning = watched("plan", *words, *more)
            trained, training = watched("train", *words, *more, "--out", model)
            yield {
                "workload": workload.name,
                "plan takes s": planning["seconds"],
                "pilot rows": f"{planned['pilots'][-1]['rows']:,} of {trained['rows']:,}",
                "planned s": planned["seconds"],
                "train s": training["seconds"],
                "×": planned["seconds"] / training["seconds"],
                "planned MB": planned["memory_bytes"] / 1e6,
                "peak MB": training["driver MB"],
                "planned support": planned["n_support"],
                "support": trained["n_support"],
            }


def _written(workload: Workload, path: Path) -> list[object]:
    """Store the rows, and give the words that make a command read them as they are."""
    if sparse.issparse(workload.X):
        dump_svmlight_file(workload.X, workload.y, str(path))
        return [path]
    columns = {f"x{at}": column for at, column in enumerate(workload.X.T)}
    pyarrow.parquet.write_table(pyarrow.table(columns | {"y": workload.y}), path)
    return [path, "--target", "y", "--scale", "none"]
