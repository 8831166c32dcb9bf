"""What a run's metrics come to, in plain words."""

import math
from typing import Any, NamedTuple

from kernelpipe.kernels.formulas import Kernel

Record = dict[str, Any]

METRIC_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "f1": "F1",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
}
# A well-tuned SVM's training score may lead by this much. It overfits where the lead is more, and
# is also this share of all that it gained on guessing.
USUAL_LEAD, OVERFIT_SHARE = 0.05, 0.2
# γ is blamed where it is so many times over or under its default.
FAR_FROM_DEFAULT = 4
_PROMOTIONS = {
    "first": ("good", "Promoted"),
    "no worse": ("good", "Promoted"),
    "already": ("good", "Still promoted"),
    "worse": ("bad", "Not promoted: worse than the model in use"),
    "not compared": ("bad", "Not promoted: no full comparison with the model in use"),
    "rolled back": ("doubt", "Not promoted: it was replaced by hand"),
}


class Finding(NamedTuple):
    """`tone` is good, doubt or bad. `options` are for `kernelpipe tune`."""

    tone: str
    headline: str
    detail: str
    options: str = ""


class Scores(NamedTuple):
    """In the run's metric, or in accuracy where the rows leave that undefined."""

    name: str
    training: float
    training_baseline: float
    held_out: float | None
    baseline: float | None

    def shown(self, value: float) -> str:
        return f"{value:.2%}" if "accuracy" in self.name else f"{value:.4f}"


def scores_of(run: Record) -> Scores:
    is_defined = run["training_score"] is not None
    is_defined &= not run["scored_rows"] or run["score"] is not None
    key, metric = ("score", run["metric"]) if is_defined else ("accuracy", "accuracy")
    training = run[f"training_{key}"], run[f"training_baseline_{key}"]
    return Scores(METRIC_NAMES[metric], *training, run.get(key), run.get(f"baseline_{key}"))


def findings(run: Record) -> list[Finding]:
    """Whether the model is the optimum, beats guessing, fits well, and was promoted."""
    scores = scores_of(run)
    found = [_optimum(run), _against_guessing(run, scores), _fit(run, scores)]
    found.insert(len(found) if run["promoted"] else 0, _promotion(run["promotion"]))
    return [finding for finding in found if finding]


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
    if scores.held_out is None or scores.baseline is None:
        cause = (
            "No held-out label matches a class" if run["held_out_rows"] else "No rows were held out"
        )
        cure = "Correct the labels" if run["held_out_rows"] else "Raise --holdout, or give --test"
        return Finding(
            "doubt",
            "Not scored on new rows",
            f"{cause}, so nothing here says how well it predicts, or whether it overfits. {cure}.",
        )
    detail = (
        f"Its {scores.name} on {run['scored_rows']:,} held-out rows is "
        f"{scores.shown(scores.held_out)}. Always guessing the commonest class gives "
        f"{scores.shown(scores.baseline)}."
    )
    if _beats_guessing(run, scores):
        return Finding("good", "Better than guessing", detail)
    if scores.name == "accuracy" and _tells_classes_apart(run):
        return Finding(
            "doubt",
            "Not clearly more accurate than guessing",
            f"{detail} But it does find rarer classes, with a balanced accuracy of "
            f"{run['balanced_accuracy']:.2%}. If they matter, use --metric balanced_accuracy.",
        )
    if scores.held_out > scores.baseline:
        chance = "On so few rows, that lead could be chance."
        return Finding("doubt", "Not clearly better than guessing", f"{detail} {chance}")
    return Finding("bad", "No better than guessing", detail)


def _beats_guessing(run: Record, scores: Scores) -> bool:
    if scores.held_out is None or scores.baseline is None:
        return False
    rows = _telling_rows(run, scores.name)
    return scores.held_out - scores.baseline > _noise(scores.held_out, rows)


def _tells_classes_apart(run: Record) -> bool:
    """Whether balanced accuracy beats chance, as it may where one class swamps the accuracy."""
    if not run["scored_rows"]:
        return False
    share, present = run["balanced_accuracy"], sum(one["rows"] > 0 for one in run["per_class"])
    return bool(share - 1 / present > _noise(share, _telling_rows(run, "balanced accuracy")))


def _fit(run: Record, scores: Scores) -> Finding | None:
    """An unfinished model's scores say nothing of its settings."""
    if run["stopped_short"]:
        return None
    seen = f"It scores {scores.shown(scores.training)} on rows that it was trained on"
    rows, lead, noise = run["training_scored_rows"], 0.0, 0.0
    if scores.held_out is not None:
        telling = _telling_rows(run, scores.name)
        rows *= telling / run["scored_rows"]
        lead = scores.training - scores.held_out
        noise = math.hypot(_noise(scores.training, rows), _noise(scores.held_out, telling))
        seen += f", and {scores.shown(scores.held_out)} on new ones"
    if run["refined"]:
        seen += f", with {run['n_support'] / run['rows']:.1%} of its rows as support vectors"
    gain = scores.training - scores.training_baseline
    has_learnt = _beats_guessing(run, scores) or _tells_classes_apart(run)
    is_cramped = run["C"] < 1 or _gamma_ratio(run) < 1 / FAR_FROM_DEFAULT
    if gain <= _noise(scores.training, rows) and not has_learnt:
        return _underfit(run, seen, is_sure=True)
    if lead > max(USUAL_LEAD, noise, OVERFIT_SHARE * gain):
        return _overfit(run, seen)
    if lead > USUAL_LEAD:
        cause = "could be chance" if lead <= noise else "is common where a class has few rows"
        detail = f"{seen}. That difference {cause}, and other settings may do better either way."
        return Finding("doubt", "It may overfit a little", detail, _around(run))
    if run["refined"] and run["n_support"] > run["rows"] / 2 and is_cramped:
        return _underfit(run, seen, is_sure=False)
    if scores.held_out is None:
        return None
    return Finding("good", "No sign of overfitting", f"{seen}.")


def _overfit(run: Record, seen: str) -> Finding:
    if _gamma_ratio(run) > FAR_FROM_DEFAULT:
        return Finding(
            "bad",
            "It overfits: γ is too large",
            f"{seen}. At {_gamma_words(run)}, the model can learn single rows by heart.",
            _grid(run, 1, run["default_gamma"]),
        )
    if run["C"] > 1:
        return Finding(
            "bad",
            "It overfits: C is probably too large",
            f"{seen}. At C = {run['C']:g}, the boundary bends to fit noise.",
            _grid(run, min(0.1, 1 / run["C"]), run["gamma"] / 4),
        )
    return Finding(
        "bad",
        "It overfits",
        f"{seen}. It needs more rows or a smoother boundary, unless the held-out rows differ in "
        "kind from the training rows.",
        _grid(run, 0.1, run["gamma"] / 4),
    )


def _underfit(run: Record, seen: str, is_sure: bool) -> Finding:
    tone, headline = ("bad", "It underfits") if is_sure else ("doubt", "It may underfit")
    seen += ". That is no clear gain on guessing, even in training." if is_sure else "."
    if _gamma_ratio(run) < 1 / FAR_FROM_DEFAULT:
        detail = f"{seen} At {_gamma_words(run)}, all rows look much alike to the kernel."
        return Finding(tone, f"{headline}: γ is small", detail, _grid(run, 1, run["default_gamma"]))
    if _gamma_ratio(run) > FAR_FROM_DEFAULT and run["kernel"] != "poly":
        detail = f"{seen} At {_gamma_words(run)}, the kernel cannot tell near rows from far ones."
        return Finding(
            tone, f"{headline}: γ is large", detail, _grid(run, 10, run["default_gamma"])
        )
    if run["C"] < 1:
        detail = f"{seen} At C = {run['C']:g}, a mistake costs the model little."
        options = _grid(run, max(10, 1 / run["C"]), run["gamma"])
        return Finding(tone, f"{headline}: C is small", detail, options)
    detail = f"{seen} The boundary is too simple, or the columns say little about the class."
    if run["kernel"] != "rbf":
        return Finding(tone, headline, detail, "--kernel rbf")
    return Finding(tone, headline, detail, _grid(run, 100, run["gamma"] * 16))


def has_gamma(run: Record) -> bool:
    return run["kernel"] not in ("linear", "tanimoto")


def _gamma_ratio(run: Record) -> float:
    return float(run["gamma"] / run["default_gamma"]) if has_gamma(run) else 1.0


def _gamma_words(run: Record) -> str:
    return f"γ = {run['gamma']:.3g}, where the default for these rows is {run['default_gamma']:.3g}"


def _grid(run: Record, C_factor: float, gamma: float) -> str:
    """Options that search from the run's settings to others."""
    return _options(run, (run["C"], run["C"] * C_factor), (run["gamma"], gamma))


def _around(run: Record) -> str:
    return _options(run, (run["C"] / 10, run["C"] * 10), (run["gamma"] / 4, run["gamma"] * 4))


def _options(run: Record, Cs: tuple[float, float], gammas: tuple[float, float]) -> str:
    def values(start: float, end: float) -> str:
        steps = sorted([start, math.sqrt(start * end), end])
        return ",".join(dict.fromkeys(f"{float(f'{step:.3g}'):g}" for step in steps if step > 0))

    return f"-C {values(*Cs)}" + (f" --gamma {values(*gammas)}" if has_gamma(run) else "")


def _telling_rows(run: Record, metric: str) -> float:
    """The held-out rows. For a mean over classes, the count that would leave as much to chance."""
    if metric == "accuracy":
        return float(run["scored_rows"])
    counts = [one["rows"] for one in run["per_class"] if one["rows"]]
    return float(len(counts) ** 2 / sum(1 / count for count in counts))


def _noise(share: float, rows: float) -> float:
    """Half of Agresti and Coull's 95% interval for a share of so many rows."""
    share = (share * rows + 2) / (rows + 4)
    return 2 * math.sqrt(share * (1 - share) / (rows + 4))
