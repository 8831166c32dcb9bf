"""The `train` command: ingest, and fit on every row."""

import math
from dataclasses import replace
from typing import Any

from kernelpipe.errors import InputError
from kernelpipe.kernel_families import CUSTOM
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.logs import log
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.progress import timed
from kernelpipe.pipeline.rows.ingest import ingest
from kernelpipe.pipeline.rows.prepared import Prepared
from kernelpipe.pipeline.training.fitting import earlier_model, fit_once, work_identity
from kernelpipe.pipeline.training.missed import never_predicted
from kernelpipe.pipeline.where import working
from kernelpipe.settings import Settings, flag
from kernelpipe.storage.gram_store import GramStore, open_gram
from kernelpipe.storage.workspace import workspace
from kernelpipe.tables.preprocessing import Preprocessing
from kernelpipe.tasks import TASKS


def train(settings: Settings) -> Record:
    source, out = settings.path("data"), settings.path("out")
    gram = None if settings.gram is None else open_gram(settings.gram)
    settings = settings if gram is None else _settings_of(gram, settings)
    seconds: dict[str, float] = {}
    earlier_model(settings)  # This reports a wrong --from before any work is done.
    with workspace(out) as work, working(settings) as client:
        with timed(seconds, "ingest"):
            data = ingest(settings, work.path / "data", client)
        log.info("%s: %s rows, %s features.", source, *(f"{n:,}" for n in data.rows.shape))
        if not TASKS[data.task].is_supervised and settings.target:
            log.info("Novelty detection learns from no labels. --target only keeps them out.")
        if gram is not None:
            data = replace(data, kernel=_kernel_of(gram, data, settings))
        trained = fit_once(out, work_identity(data, settings), data, settings, client, gram=gram)
        missed = never_predicted(trained.model, data, gram)
        work.is_done = trained.finished
    log.info("The model is in %s.", out)
    seconds |= {"nystrom": 0.0, "refine": 0.0} | trained.seconds
    return trained.record(settings) | {
        "model": str(out),
        "never_predicted": missed,
        "seconds": seconds,
    }


def _settings_of(gram: GramStore, settings: Settings) -> Settings:
    """The settings with the store's kernel and scaling, which options may repeat but not change."""
    scale = (gram.attrs["preprocessing"] or {}).get("scale", "none")
    stored: dict[str, Any] = gram.attrs["kernel"] | {"scale": scale}
    stored["kernel"] = stored.pop("name")
    given = {name: getattr(settings, name) for name in stored if settings.is_given(name)}
    read = gram.attrs["preprocessing"] and Preprocessing.from_json(gram.attrs["preprocessing"])
    if settings.gamma == "auto" and read and stored["gamma"] == 1 / read.width:
        del given["gamma"]
    if given.get("gamma") == "scale":
        stored["gamma"] = "scale"
    for name, value in stored.items():
        if given.get(name, value) != value:
            raise _differs(settings, name, value)
    if stored["kernel"] == CUSTOM.name:
        del stored["kernel"]
    return replace(settings, **stored)


def _kernel_of(gram: GramStore, data: Prepared, settings: Settings) -> Kernel:
    """The store's kernel. --gamma scale is checked against it here, as that needs the rows."""
    kernel = Kernel.from_json(gram.attrs["kernel"])
    if settings.gamma == "scale" and not math.isclose(kernel.gamma, data.kernel.gamma):
        raise _differs(settings, "gamma", kernel.gamma)
    log.info("The kernel is that of %s: %s.", settings.gram, kernel.in_use())
    return kernel


def _differs(settings: Settings, name: str, stored: Any) -> InputError:
    return InputError(
        f"{flag(name)} is {getattr(settings, name)}, but {settings.gram} was made with {stored}. "
        "Leave the option out, or make the store again."
    )
