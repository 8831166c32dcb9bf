"""LIBSVM's model file, with every number written so that it reads back bit for bit."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kernelpipe.errors import InputError
from kernelpipe.exports.machine import Machine, check_scores, machine_of
from kernelpipe.kernel_families import CUSTOM, FAMILIES
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.logs import log
from kernelpipe.model.fitted import Model
from kernelpipe.tables.preprocessing import Preprocessing
from kernelpipe.tables.table import CATEGORY, DATE
from kernelpipe.tasks import TASKS
from kernelpipe.words import listed, quoted

# The kernel's parameters, in the file's order.
PARAMETERS = {"degree": int, "gamma": float, "coef0": float}
SKLEARN = "load_model(MODEL).to_sklearn()"


class ModelFile(NamedTuple):
    lines: list[str]
    labels: list[int]
    first_index: int
    n_support: int
    max_error: float


def check_holds(kernel: str, preprocessing: Preprocessing | None) -> None:
    """Refuse a kernel or preprocessing that the file has no place for."""
    family = FAMILIES[kernel]
    if not family.libsvm_name:
        cure = "Nor has scikit-learn, so keep to kernelpipe's own predict."
        if family.sklearn_function:
            cure = f"In Python, {SKLEARN} holds it."
        elif family == CUSTOM:
            cure = "In Python, load_model(MODEL, kernel=function).to_sklearn() holds it."
        raise InputError(f"LIBSVM has no {kernel} kernel. {cure}")
    if preprocessing is None:
        return
    if coded := [one.name for one in preprocessing.columns if one.kind in (CATEGORY, DATE)]:
        raise InputError(
            f"A LIBSVM file cannot hold how the categories and dates of {listed(coded)} become "
            f"numbers. In Python, {SKLEARN} holds all the preprocessing."
        )
    if preprocessing.scale != "none":
        raise InputError(
            f"A LIBSVM file cannot hold this model's scaling (--scale {preprocessing.scale}). "
            f"In Python, {SKLEARN} holds it; or train again with --scale none."
        )


def model_file(model: Model, preprocessing: Preprocessing | None) -> ModelFile:
    """The file's lines, which have been read back and shown to score as the model does."""
    check_holds(model.kernel.name, preprocessing)
    first_index = preprocessing.schema.index_base if preprocessing else 1
    machine, labels = machine_of(model), _labels(model.classes.tolist())
    lines = [*_header(machine, labels), "SV", *_vectors(machine, first_index)]
    error = check_scores(model, _read_back(lines, first_index, model.n_features))
    return ModelFile(lines, labels, first_index, len(machine.support), error)


def _labels(classes: list[Any]) -> list[int]:
    """LIBSVM's labels are C integers. Text labels are numbered, and numbers keep their values."""
    numbers = set()
    for name in (str(name).lower() for name in classes):
        with suppress(ValueError):
            numbers.add((float({"false": "0", "true": "1"}.get(name, name)), name))
    if classes and not numbers:
        pairs = ", ".join(f"{number} is {quoted(name)}" for number, name in enumerate(classes))
        log.warning("LIBSVM's labels are whole numbers, so in this file %s.", pairs)
        return list(range(len(classes)))
    whole = {name: int(x) for x, name in numbers if x.is_integer() and abs(x) < 2**31}
    if len(set(whole.values())) < len(classes):
        raise InputError(
            f"LIBSVM's labels are distinct whole numbers below 2³¹, and this model's are "
            f"{listed(classes)}. In Python, {SKLEARN} holds them; or relabel, and train again."
        )
    return [whole[str(name).lower()] for name in classes]


def _header(machine: Machine, labels: list[int]) -> Iterator[str]:
    family, svm_type = machine.kernel.family, TASKS[machine.task].libsvm_name
    fields: dict[str, Any] = {"svm_type": svm_type, "kernel_type": family.libsvm_name}
    fields |= {key: getattr(machine.kernel, key) for key in PARAMETERS if key in family.parameters}
    fields |= {"nr_class": max(2, len(labels)), "total_sv": len(machine.support)}
    fields |= {"rho": -machine.intercepts, "label": labels}
    if machine.sigmoids is not None:
        fields |= {"probA": machine.sigmoids[:, 0], "probB": machine.sigmoids[:, 1]}
    fields |= {"nr_sv": machine.n_support}
    for key, values in fields.items():
        if labels or key not in ("label", "nr_sv"):
            yield " ".join(map(str, [key, *np.ravel(values).tolist()]))


def _vectors(machine: Machine, first_index: int) -> Iterator[str]:
    if machine.kernel.family.is_precomputed:
        cells: Any = ([f"0:{row + 1}"] for row in machine.support.tolist())
    else:
        rows = sparse.csr_array(machine.vectors).sorted_indices()
        indices, spans = rows.indices + first_index, map(slice, rows.indptr, rows.indptr[1:])
        cells = (map("{}:{}".format, indices[at].tolist(), rows.data[at].tolist()) for at in spans)
    for coefficients, vector in zip(machine.coefficients.T, cells, strict=True):
        yield " ".join([*map(str, coefficients.tolist()), *vector])


def _read_back(lines: list[str], first_index: int, n_features: int) -> Machine:
    start = lines.index("SV")
    fields = {key: values for key, *values in map(str.split, lines[:start])}
    family = next(each for each in FAMILIES.values() if [each.libsvm_name] == fields["kernel_type"])
    parameters: dict[str, Any] = {key: PARAMETERS[key](fields[key][0]) for key in family.parameters}
    others = int(fields["nr_class"][0]) - 1
    numbers = [np.array(line.replace(":", " ").split(), float) for line in lines[start + 1 :]]
    cells = np.concatenate([[], *(line[others:] for line in numbers)])
    indices, values = cells.reshape(-1, 2).T.copy()
    if family.is_precomputed:
        support, vectors = values - 1, np.empty((0, 0))
    else:
        starts = np.cumsum([0, *((len(line) - others) // 2 for line in numbers)])
        parts = values, indices.astype(int) - first_index, starts
        support = np.arange(len(numbers))
        vectors = sparse.csr_array(parts, (len(numbers), n_features))
    return Machine(
        next(name for name, task in TASKS.items() if [task.libsvm_name] == fields["svm_type"]),
        Kernel(family.name, **parameters),
        support,
        np.array(fields.get("nr_sv", fields["total_sv"]), int),
        vectors,
        np.reshape([line[:others] for line in numbers], (-1, others)).T.copy(),
        -np.array(fields["rho"], float),
        None,
    )
