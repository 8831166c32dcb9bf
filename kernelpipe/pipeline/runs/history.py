"""The history of a folder's runs, from their metrics and the pointer."""

import json

from kernelpipe import threads
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.run_folders import Pointer, RunFolder, Switch, runs_in


def stored_metrics(run: RunFolder) -> Record:
    """A run's metrics. Empty if it never got that far, or if they can no longer be read."""
    try:
        metrics = json.loads(run.metrics.read_bytes())
    except FileNotFoundError, NotADirectoryError, ValueError:
        return {}
    return metrics if isinstance(metrics, dict) and "trained" in metrics else {}


def last_started(run: RunFolder) -> str:
    try:
        return run.started.read_text(errors="replace")
    except FileNotFoundError, NotADirectoryError:
        return ""


def first_training(run: RunFolder, metrics: Record) -> Record:
    """When the model was first trained, and how long that took. Reusing it changes neither."""
    earlier = stored_metrics(run).get("trained") if metrics["reused"] else None
    return earlier or {"at": last_started(run).strip(), "seconds": sum(metrics["seconds"].values())}


def history(own: RunFolder, metrics: Record, pointer: Pointer) -> list[Record]:
    """The history as it will be once this run's metrics and promotion are written."""
    if metrics["promoted"] and pointer.run != own.id:
        pointer = Pointer(own.id, (*pointer.switches, Switch(own.id, "", False, None)))
    return summaries(runs_in(own.out), pointer, {own.id: metrics})


def summaries(runs: list[RunFolder], pointer: Pointer, known: dict[str, Record]) -> list[Record]:
    """A summary of each run that has metrics, stored or `known`, in the order of their training."""

    def summary(run: RunFolder) -> Record | None:
        if not (metrics := known.get(run.id) or stored_metrics(run)):
            return None
        switches = [switch for switch in pointer.switches if switch.run == run.id]
        standing = f"not promoted: {metrics['promotion']['outcome']}"
        if run.id == pointer.run:
            standing = "in use" + ", by hand" * any(switch.by_hand for switch in switches[-1:])
        elif switches:
            standing = "promoted, then replaced" + " by hand" * pointer.replaced_by_hand(run.id)
        return {
            "run": run.id,
            **metrics["trained"],
            **{name: metrics.get(name) for name in ("task", "rows", "metric", "score")},
            "was_promoted": bool(switches) or run.id == pointer.run,
            "in_use": run.id == pointer.run,
            "standing": standing,
        }

    found = sorted(filter(None, threads.parallel_map(summary, runs)), key=lambda one: one["at"])
    return [one | {"number": number} for number, one in enumerate(found, 1)]
