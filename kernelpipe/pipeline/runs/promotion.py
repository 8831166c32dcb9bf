"""Deciding whether a run's model replaces the promoted one, by its scores or by hand."""

from contextlib import suppress
from pathlib import Path

from kernelpipe.errors import InputError
from kernelpipe.logs import log
from kernelpipe.metrics import ERRORS, METRIC_NAMES, of_class, shown
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.models import StoredModel
from kernelpipe.pipeline.run_folders import (
    Pointer,
    RunFolder,
    pointer_held,
    promote,
    read_pointer,
    runs_in,
)
from kernelpipe.pipeline.runs.head_to_head import FEWEST_FAIR_ROWS, RunModel, loss, score_both
from kernelpipe.pipeline.runs.held_out import as_read
from kernelpipe.pipeline.runs.history import stored_metrics, summaries
from kernelpipe.runtime.cluster import MaybeClient
from kernelpipe.settings import Settings
from kernelpipe.tasks import TASKS
from kernelpipe.words import quoted
lazy from kernelpipe.pipeline.runs.run import Run

# This allowance lets a score that is lower by exactly the margin pass, despite rounding.
_ROUNDING = 1e-12
_MOST_LISTED = 30
_PROMOTING = ("already", "first", "no worse", "alike")
_VERDICTS = {
    "worse": "It is worse than run {run}, beyond the margin of {margin}",
    "differs": "With no labels to score it by, it must flag about as many rows as run {run}, and "
    "does not",
    "not compared": "It cannot be fully compared with run {run}",
    "no worse": "It is no worse than run {run}, within the margin of {margin}",
    "alike": "There are no labels to score it by, but it flags about as many rows as run {run}",
}


def judge(run: Run, metrics: Record, pointer: Pointer, client: MaybeClient) -> Record:
    """Judge the run against the promoted one. Returns the metrics `promoted` and `promotion`."""
    own, margin = run.folder, run.settings.margin
    cure = f"To use it anyway: kernelpipe promote DIR {own.id}"
    sets: list[Record] = []
    if pointer.run == own.id:
        outcome, reason = "already", "The same work made the promoted model, which stays in use."
    elif metrics["stopped_short"]:
        outcome, reason = "unfinished", "The fit stopped short."
    elif pointer.run is None:
        outcome, reason = "first", "This is the folder's first finished model, so it is promoted."
    elif pointer.replaced_by_hand(own.id):
        outcome = "rolled back"
        reason = f"This same model was replaced by hand, so run {pointer.run} stays in use. {cure}"
    else:
        outcome, sets, reason = _compared(run, RunFolder(own.out, pointer.run), pointer, client)
        reason += " It takes that run's place." if outcome in _PROMOTING else f" {cure}"
    if outcome in _PROMOTING and outcome != "already" and (words := _like_guessing(metrics)):
        outcome, reason = "no better than guessing", f"{words} {cure}"
    return {
        "promoted": outcome in _PROMOTING,
        "promotion": {
            "outcome": outcome,
            # Reports get shared, so the reason leaves out the folder's path.
            "reason": reason.replace(f"{own.out / 'runs'}/", "runs/"),
            "against": pointer.run,
            "earlier_switches": len(pointer.switches),
            "best": _best(sets, own),
            "margin": margin,
            "sets": sets,
        },
    }


def _like_guessing(metrics: Record) -> str | None:
    """The reason to refuse a model, if enough held-out rows show that it does not beat guessing."""
    metric, own, guessed = metrics["metric"], metrics["score"], metrics["baseline_score"]
    if own is None or guessed is None or metrics["scored_rows"] < FEWEST_FAIR_ROWS:
        return None
    # Where all the rows have one class or one value, a guess of it cannot be beaten.
    if TASKS[metrics["task"]].has_numeric_target:
        differ = metrics["r2"] is not None
    else:
        differ = sum(one["recall"] is not None for one in metrics["per_class"]) > 1
    gain = guessed - own if metric in ERRORS else own - guessed
    if not differ or gain > _ROUNDING * abs(guessed):
        return None
    name = METRIC_NAMES[metric] + of_class(metric, metrics["positive"])
    return (
        f"It is no better than guessing: its {name} on {metrics['scored_rows']:,} held-out rows is "
        f"{shown(metric, own)}, and one answer for every row scores {shown(metric, guessed)}."
    )


def is_current(promotion: Record, pointer: Pointer) -> bool:
    """Whether nothing was promoted since that judgement."""
    judged = promotion["against"], promotion["earlier_switches"]
    return judged == (pointer.run, len(pointer.switches))


def promote_by_hand(settings: Settings) -> Record:
    """The `promote` command, which overrides a refusal or rolls back."""
    run = _named(settings.path("out"), settings.run or "")
    StoredModel(run.model).warn_if_unfinished()
    with pointer_held(run.out) as pointer:
        rows = _rows_to_match(run, pointer)
        if pointer.run != run.id:
            promote(run, rows, by_hand=True)
    if rows is None or not (run.path / rows).exists():
        log.warning(
            "It has no held-out rows, or they were pruned, so only `promote` can replace it."
        )
    log.info("Run %s is %s.", run.id, "promoted already" if pointer.run == run.id else "promoted")
    return {"run": run.id, "promoted": True, "previous": pointer.run, "model": str(run.model)}


def _rows_to_match(run: RunFolder, pointer: Pointer) -> str | None:
    """The held-out rows that a run was promoted with. A rerun may have stored faulty ones since."""
    return pointer.rows_of(run.id) or stored_metrics(run).get("held_out_as_read")


def _best(sets: list[Record], own: RunFolder) -> str | None:
    """The run that beats this one by the most on this one's held-out rows, if any does."""
    lost = [one for one in sets if one["rows_of"] == own.id and loss(one) > _ROUNDING]
    return max(lost, key=loss)["against"] if lost else None


def _compared(
    run: Run, promoted: RunFolder, pointer: Pointer, client: MaybeClient
) -> tuple[str, list[Record], str]:
    """Score both models on each run's held-out rows. Returns the outcome, scores and reason."""
    new, settings = RunModel.of(run.folder), run.settings
    try:
        old = RunModel.of(promoted)
    except InputError as error:
        return "not compared", [], f"{_VERDICTS['not compared'].format(run=promoted.id)}. {error}"
    if old.model.task != new.model.task:
        tasks = f"It is for {new.model.task}, and run {promoted.id} for {old.model.task}"
        return "other task", [], f"{tasks}, so they cannot be compared. Give each its own --out."
    sets, obstacles = [], []
    for folder, owner, name in (
        (run.folder, new, run.held_out_as_read),
        (promoted, old, _rows_to_match(promoted, pointer)),
    ):
        try:
            scores = score_both(new, old, owner, as_read(folder, name), settings, client)
            sets.append({"rows_of": folder.id, "against": promoted.id} | scores)
        except InputError as error:
            obstacles.append(f"No scores on {_whose(folder.id, run.folder)} held-out rows: {error}")
    if pointer.best not in (None, run.folder.id):
        # Compare with the best run on the latest rows only, since the data may have drifted.
        with suppress(InputError):  # It may have been deleted, or need a column that is gone.
            best = RunModel.of(RunFolder(promoted.out, str(pointer.best)))
            rows = as_read(run.folder, run.held_out_as_read)
            scores = score_both(new, best, new, rows, settings, client)
            sets.append({"rows_of": run.folder.id, "against": pointer.best} | scores)
    lost = [one for one in sets if loss(one) > settings.margin + _ROUNDING]
    if lost:
        outcome = "differs" if all(one["metric"] == "flagged" for one in lost) else "worse"
    elif obstacles:
        outcome = "not compared"
    else:
        outcome = "alike" if all(one["metric"] == "flagged" for one in sets) else "no worse"
    is_relative = any(one["metric"] in ERRORS for one in sets)
    margin = f"{100 * settings.margin:g}% of its error" if is_relative else f"{settings.margin:g}"
    verdict = _VERDICTS[outcome].format(
        run=lost[0]["against"] if lost else promoted.id, margin=margin
    )
    words = ", and ".join(_scores_in_words(one, run.folder, promoted) for one in sets)
    return outcome, sets, " ".join([f"{verdict}: {words}." if sets else f"{verdict}.", *obstacles])


def _whose(run: str, own: RunFolder) -> str:
    return "this run's" if run == own.id else "that run's"


def _scores_in_words(one: Record, own: RunFolder, promoted: RunFolder) -> str:
    metric, seen = one["metric"], one["trained_on"]
    by_best = "" if one["against"] == promoted.id else f" by the best so far, run {one['against']},"
    return (
        f"{METRIC_NAMES[metric]}{of_class(metric, one['positive'])} "
        f"{shown(metric, one['score'])} against "
        f"{shown(metric, one['promoted_score'])}{by_best} on {_whose(one['rows_of'], own)} "
        f"{one['rows']:,} held-out rows"
    ) + (f" (the other run trained on {seen:,} of them, which flatters it)" if seen else "")


def _named(out: Path, prefix: str) -> RunFolder:
    if not (runs := runs_in(out)):
        raise InputError(f"{out} holds no runs. Give the folder that `run` had as --out.")
    found = [run for run in runs if prefix and run.id.startswith(prefix.lower())]
    if len(found) == 1:
        return found[0]
    listing = [
        f"  {one['run']}  {one['at'][:16].replace('T', ' ')}  {one['rows']:,} rows  "
        + (
            "no score"
            if one["score"] is None
            else f"{one['metric']} {shown(one['metric'], one['score'])}"
        )
        + f"  {one['standing']}"
        for one in summaries(found or runs, read_pointer(out), {})[-_MOST_LISTED:]
    ]
    cause = f"{len(found)} runs" if found else "no run"
    raise InputError(
        f"{out} has {cause} whose id starts with {quoted(prefix)}. Give a finished run's id, or "
        "enough of it. The latest are (times in UTC):\n" + ("\n".join(listing) or "  none")
    )
