"""The `export` command: a stored model as a LIBSVM model file."""

import logging
from typing import Any

from kernelpipe.exports.libsvm import check_holds, model_file
from kernelpipe.model.fitted import Model
from kernelpipe.pipeline.runs.folders import find_model
from kernelpipe.settings import Settings
from kernelpipe.storage.files import make_folder, replacing
from kernelpipe.storage.locking import writing
from kernelpipe.storage.model import read_model
from kernelpipe.tables.cells import listed
from kernelpipe.tables.preprocessing import Preprocessing
from kernelpipe.tables.writing import check_output

log = logging.getLogger("kernelpipe")


def export(settings: Settings) -> dict[str, Any]:
    source, out = settings.path("model"), settings.path("out")
    check_output(out, [source])
    path = find_model(source)
    meta, arrays = read_model(path)
    preprocessing = meta["preprocessing"] and Preprocessing.from_json(meta["preprocessing"])
    # Before the model is built, which would ask for a custom kernel's function.
    check_holds(meta["svm"]["kernel"]["name"], preprocessing)
    model = Model.from_parts(meta["svm"], arrays)
    if model.outcome.kkt_gap is not None and not model.outcome.converged:
        log.warning("This model stopped short of the optimum: %s", model.outcome.cause)
    with writing(out):
        made = model_file(model, preprocessing)
        make_folder(out.parent)
        with replacing(out) as file:
            file.writelines(f"{line}\n".encode() for line in made.lines)
    names = meta.get("feature_names")
    if preprocessing and preprocessing.schema.format != "svmlight":
        names = [column.name for column in preprocessing.columns]
        log.warning("LIBSVM takes an absent value as 0, so fill in missing cells before it scores.")
    if names:
        log.info("Its features, from %d, are the columns %s.", made.first_index, listed(names))
    log.info("The LIBSVM model is in %s. It scores within %.1g of this one.", out, made.max_error)
    return {
        "model": str(path),
        "out": str(out),
        "task": model.task,
        "classes": model.classes.tolist(),
        "labels": made.labels,
        "feature_names": names,
        "first_index": made.first_index,
        "n_support": made.n_support,
        "calibrated": model.sigmoids is not None,
        "max_error": made.max_error,
    }
