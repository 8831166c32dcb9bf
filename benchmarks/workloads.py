"""The public workloads, read from a folder that the user provides."""

import gzip
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet
from scipy import sparse
from sklearn.datasets import load_svmlight_file

NINE = ("a9a", "w8a", "ijcnn1", "skin", "connect4", "letter", "news20", "fashion", "covtype-50k")
MOST_TEST_ROWS = 20_000
FASHION = Path("/usr/share/datasets/fashion-mnist")

SOURCES = """\
a9a, w8a   John Platt; in the LIBSVM data collection
ijcnn1     Danil Prokhorov, features by Chih-Chung Chang and Chih-Jen Lin; in the same collection
news20     Ken Lang; in the same collection. Rows are scaled to unit length
skin       Rajen Bhatt and Abhinav Dhall; UCI repository. Scaled to [0, 1]
connect4   John Tromp; UCI repository. One-hot, a win against the rest
letter     David Slate; UCI repository. Scaled to [-1, 1]
covtype    Jock Blackard, Denis Dean and Charles Anderson; UCI repository. Class 2 against the rest
cadata     Kelley Pace and Ronald Barry. Standardised, with the target in $100,000
fashion    Han Xiao, Kashif Rasul and Roland Vollgraf; Debian's dataset-fashion-mnist package"""


@dataclass
class Workload:
    """`settings` are scikit-learn's parameters for the task, and the same for every contender."""

    name: str
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray
    settings: dict[str, Any]
    weights: np.ndarray | None = None
    task: str = "classification"
    # With "array", each contender is given the kernel's matrix in place of the rows, untimed.
    # With "store", ours is given it as a Gram store.
    matrix: str | None = None

    def as_novelty(self, nu: float) -> Workload:
        """The same rows and kernel, with every row counted as normal."""
        settings = {key: value for key, value in self.settings.items() if key != "C"} | {"nu": nu}
        y, y_test = np.ones(len(self.y)), np.ones(len(self.y_test))
        name = f"{self.name}, nu {nu}"
        return replace(self, name=name, y=y, y_test=y_test, settings=settings, task="novelty")


def public(folder: Path, names: list[str]) -> Iterator[Workload]:
    """The named entries of folder/workloads.json."""
    catalogue = json.loads((folder / "workloads.json").read_text())
    for name in names:
        entry = catalogue[name]
        if name == "fashion" and not FASHION.is_dir():
            sys.exit("Install the dataset-fashion-mnist package, or leave fashion out with --only.")
        (X, y), (X_test, y_test) = (_read(folder, entry, part) for part in ("train", "test"))
        rows, test = slice(entry.get("rows")), slice(MOST_TEST_ROWS)
        settings = {key: entry[key] for key in ("C", "gamma", "epsilon") if key in entry}
        task = entry.get("task", "classification")
        if task == "classification":
            y, y_test = (np.searchsorted(np.unique(y), labels) for labels in (y, y_test))
        yield Workload(name, X[rows], y[rows], X_test[test], y_test[test], settings, task=task)


def _read(folder: Path, entry: dict[str, Any], part: str) -> tuple[Any, np.ndarray]:
    if entry["files"] == "fashion":
        images, labels = (
            np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8)
            for path in sorted(FASHION.glob("train-*" if part == "train" else "t10k-*"))
        )
        return images[16:].reshape(-1, 784) / np.float32(255), labels[8:]
    stem = folder / entry["files"] / part
    if stem.with_suffix(".parquet").exists():
        table = pyarrow.parquet.read_table(stem.with_suffix(".parquet"))
        columns = [column.to_numpy() for column in table.drop_columns("label").columns]
        return np.column_stack(columns).astype(np.float32), table["label"].to_numpy()
    X, y = load_svmlight_file(
        f"{stem}.svm.gz", n_features=entry["n_features"], dtype=np.float32, zero_based=False
    )
    return (narrow_indices(X) if X.shape[1] > 5000 else X.toarray()), y


def narrow_indices(X: Any) -> sparse.csr_matrix:
    """The peers take 32-bit indices only."""
    return sparse.csr_matrix(
        (X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape
    )
