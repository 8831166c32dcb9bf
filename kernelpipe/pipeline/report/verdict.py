"""The findings at the top of the report, which put a run's metrics in plain words."""

from kernelpipe.kernels.formulas import Kernel
from kernelpipe.metrics import guess_for
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.report.diagnosis import Finding, fit_finding, flags_finding
from kernelpipe.pipeline.report.uncertainty import Scores, scores_of, shown, tells_classes_apart
from kernelpipe.pipeline.scoring.tallies import WEIGHT_CURE
from kernelpipe.tasks import TASKS
from kernelpipe.words import listed, quoted

_PROMOTIONS = {
    "first": ("good", "Promoted"),
    "no worse": ("good", "Promoted"),
    "already": ("good", "Still promoted"),
    "worse": ("bad", "Not promoted: worse than the model in use"),
    "not compared": ("bad", "Not promoted: no full comparison with the model in use"),
    "alike": ("good", "Promoted"),
    "differs": ("bad", "Not promoted: it flags a different share than the model in use"),
    "other task": ("bad", "Not promoted: the model in use has another task"),
    "no better than guessing": ("bad", "Not promoted: no better than guessing"),
    "rolled back": ("doubt", "Not promoted: it was replaced by hand"),
}


def findings(run: Record) -> list[Finding]:
    """Whether the model is the optimum, beats guessing, fits well, and was promoted."""
    scores = scores_of(run)
    found: list[Finding | None] = [_optimum(run), _against_guessing(run, scores)]
    # An unfinished model's scores say nothing of its settings.
    if not run["stopped_short"]:
        is_supervised = TASKS[run["task"]].is_supervised
        found.append(_missed_classes(run))
        found.append(fit_finding(run, scores) if is_supervised else flags_finding(run))
    found.insert(len(found) if run["promoted"] else 0, _promotion(run["promotion"]))
    return [finding for finding in found if finding]


def guess_in_words(run: Record, scores: Scores) -> str:
    """The constant prediction that serves as the baseline."""
    positive = None if scores.positive is None else quoted(scores.positive)
    return guess_for(scores.metric, TASKS[run["task"]].baseline, positive)


def _missed_classes(run: Record) -> Finding | None:
    if not (missed := run.get("never_predicted")):
        return None
    detail = f"No row that was scored is predicted as {listed(missed)}. {WEIGHT_CURE}"
    return Finding(
        "bad", f"It never predicts {'some classes' if missed[1:] else 'a class'}", detail
    )


def _promotion(promotion: Record) -> Finding | None:
    heading = _PROMOTIONS.get(promotion["outcome"])
    return Finding(*heading, promotion["reason"]) if heading else None


def _optimum(run: Record) -> Finding:
    if run["stopped_short"]:
        headline = "Not converged" if run["promoted"] else "Not converged, and not promoted"
        return Finding("bad", headline, run["cause"])
    if not run["converged"]:
        return Finding(
            "doubt",
            "An approximation, not the optimum",
            f"This Nyström model predicts from {run['landmarks']:,} landmarks alone. "
            "Leave out --no-refine to go on to the optimum.",
        )
    checked = (
        f"Checked in float64 over all {run['rows']:,} training rows, the KKT gap is at most "
        f"{run['kkt_gap']:.3g}, within the tolerance of {run['tol']:g}."
    )
    if run["indefinite"]:
        return Finding(
            "doubt",
            "A stationary point, not a proved optimum",
            f"{checked} But this kernel is indefinite on these rows, so a better solution may "
            "exist. With --kernel rbf the optimum can be proved.",
        )
    if not Kernel(run["kernel"], run["gamma"], run["degree"], run["coef0"]).is_psd:
        return Finding(
            "doubt",
            "The optimum, if the kernel is semidefinite",
            f"{checked} A sample of the rows suggests that it is, which is evidence, not proof.",
        )
    return Finding("good", "The proved optimum", checked)


def _against_guessing(run: Record, scores: Scores) -> Finding:
    if (held := scores.held_out) is None:
        return _unscored(run)
    rows = f"{run['scored_rows']:,} {'weighted ' * run['weighted_scores']}held-out rows"
    detail = (
        f"Its {scores.name} on {rows} is {scores.shown(held.value)}. "
        f"Always guessing {guess_in_words(run, scores)} gives {scores.shown(held.baseline)}."
    )
    if TASKS[run["task"]].has_numeric_target:
        errors = shown(run["mae"], "mae"), shown(run["baseline_mae"], "mae")
        detail += " The model is off by {} on average, and the guess by {}.".format(*errors)
    if scores.beats_guessing:
        return Finding("good", "Better than guessing", detail)
    if scores.metric == "accuracy" and tells_classes_apart(run):
        return Finding(
            "doubt",
            "Not clearly more accurate than guessing",
            f"{detail} But it does find rarer classes, with a balanced accuracy of "
            f"{run['balanced_accuracy']:.2%}. If they matter, use --metric balanced_accuracy.",
        )
    if held.gain > 0:
        chance = "So small a lead, on these rows, could be chance."
        return Finding("doubt", "Not clearly better than guessing", f"{detail} {chance}")
    return Finding("bad", "No better than guessing", detail)


def _unscored(run: Record) -> Finding:
    if run["scored_rows"] and not TASKS[run["task"]].is_supervised:
        detail = "A score needs both normal and novel rows. Give a --test file that has both."
        return Finding("doubt", "Not scored: the held-out rows all have one label", detail)
    if run["scored_rows"]:
        detail = (
            f"Every held-out row has the same target. Its RMSE is {shown(run['rmse'], 'rmse')}."
        )
        return Finding("doubt", "No R² on new rows", detail)
    if not TASKS[run["task"]].is_supervised and run["held_out_rows"]:
        return Finding(
            "doubt",
            "Not scored: there are no labels",
            "Nothing here says whether the rows that it flags are the truly novel ones. To score "
            "it, give a --target that is 1 for every normal row and -1 for every novel one.",
        )
    cause, cure = "No rows were held out", "Raise --holdout, or give --test"
    if run["held_out_rows"]:
        lack = "label matches a class" if run["classes"] else "row has a target"
        cause, cure = f"No held-out {lack}", "Correct the --test file"
    return Finding(
        "doubt",
        "Not scored on new rows",
        f"{cause}, so nothing here says how well it predicts, or whether it overfits. {cure}.",
    )
