"""The `export` command: a stored model as a LIBSVM model file."""

import re
from pathlib import Path

from kernelpipe.exports.libsvm import check_holds, model_file
from kernelpipe.logs import log
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.commands.outputs import check_output
from kernelpipe.pipeline.models import StoredModel
from kernelpipe.pipeline.run_folders import find_model
from kernelpipe.settings import Settings
from kernelpipe.storage.files import make_folder, replacing
from kernelpipe.storage.locking import writing
from kernelpipe.words import listed


def export(settings: Settings) -> Record:
    source, out = settings.path("model"), settings.path("out")
    check_output(settings, "a LIBSVM model file", _is_model_file)
    stored = StoredModel(find_model(source))
    # Before the model is built, which would ask for a custom kernel's function.
    check_holds(stored.kernel_name, stored.preprocessing)
    stored.warn_if_unfinished()
    model, preprocessing, names = stored.model, stored.preprocessing, stored.feature_names
    with writing(out):
        made = model_file(model, preprocessing)
        make_folder(out.parent)
        with replacing(out) as file:
            file.writelines(f"{line}\n".encode() for line in made.lines)
    if preprocessing and preprocessing.schema.format != "svmlight":
        names = [column.name for column in preprocessing.columns]
        log.warning("LIBSVM takes an absent value as 0, so fill in missing cells before it scores.")
    if names:
        log.info("Its features, from %d, are the columns %s.", made.first_index, listed(names))
    log.info("The LIBSVM model is in %s. It scores within %.1g of this one.", out, made.max_error)
    return {
        "model": str(stored.path),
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


def _is_model_file(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.match(rb"svm_type \w+\nkernel_type \w+\n", file.read(64)))
