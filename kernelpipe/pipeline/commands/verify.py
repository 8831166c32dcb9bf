"""The `verify` command: a Gram store or a model, checked from scratch."""

from kernelpipe.errors import InputError
from kernelpipe.logs import log
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.commands.verify_gram import verify_gram
from kernelpipe.pipeline.commands.verify_model import verify_model
from kernelpipe.pipeline.run_folders import find_model
from kernelpipe.pipeline.where import working
from kernelpipe.settings import Settings
from kernelpipe.storage.files import scratch_folder
from kernelpipe.storage.model import MODEL
from kernelpipe.storage.temporary import temporary_folder
from kernelpipe.storage.tiles import GRAM


def verify(settings: Settings) -> Record:
    """A record whose `faults` say what is wrong, and whose `unchecked` say what is not known."""
    path, check = settings.path("stored").absolute(), verify_gram
    if GRAM.record_at(path) is None:
        path, check = find_model(path), verify_model
        if MODEL.record_at(path) is None:
            state = "has no readable manifest" if path.exists() else "does not exist"
            raise InputError(f"{path} {state}. Give a Gram store, a model or a run folder.")
    # `path` is the only place that remote workers are known to see.
    scratch = scratch_folder(path) if settings.scheduler else temporary_folder()
    with working(settings) as client, scratch as folder:
        record = check(path, settings, folder / "rows", client)
    for line in record["unchecked"]:
        log.warning("Not checked: %s", line)
    for line in record["faults"]:
        log.error("Fault: %s", line)
    log.info("%s: %s.", path, "not sound" if record["faults"] else "no fault found")
    return {"path": str(path), "ok": not record["faults"]} | record
