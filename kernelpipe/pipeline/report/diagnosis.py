"""Whether a model overfits or underfits, which setting is to blame, and what to try."""

import math
from typing import NamedTuple

from kernelpipe.kernel_families import FAMILIES
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.report.uncertainty import Scores, share_margin, tells_classes_apart
from kernelpipe.tasks import TASKS

# Even a well-tuned SVM may score USUAL_LEAD higher in training than on held-out rows. A larger lead
# is overfitting if it is also over OVERFIT_SHARE of what the training score gains on guessing.
USUAL_LEAD, OVERFIT_SHARE = 0.05, 0.2
# γ is blamed if it differs from its default by more than this factor.
FAR_FROM_DEFAULT = 4
# From this R² up, many support vectors are no sign of underfitting: any regression has many.
CLOSE_FIT = 0.9


class Finding(NamedTuple):
    """`tone` is good, doubt or bad. `options` are for `kernelpipe tune`."""

    tone: str
    headline: str
    detail: str
    options: str = ""


def fit_finding(run: Record, scores: Scores) -> Finding | None:
    """Whether a classifier or a regression overfits or underfits."""
    training, held = scores.training, scores.held_out
    if training is None:
        return None
    seen = f"It scores {scores.shown(training.value)} on rows that it was trained on"
    lead = noise = 0.0
    if held:
        lead, noise = training.value - held.value, math.hypot(training.margin, held.margin)
        seen += f", and {scores.shown(held.value)} on new ones"
    if run["refined"]:
        seen += f", with {run['n_support'] / run['rows']:.1%} of its rows as support vectors"
    has_learnt = scores.beats_guessing or tells_classes_apart(run)
    if training.gain <= training.margin and not has_learnt:
        return _underfit(run, seen, is_sure=True)
    if lead > max(USUAL_LEAD, noise, OVERFIT_SHARE * training.gain):
        return _overfit(run, seen)
    if lead > USUAL_LEAD:
        cause = "could be chance" if lead <= noise else "is common even at the best settings"
        detail = f"{seen}. That difference {cause}, and other settings may do better either way."
        Cs, gammas = (run["C"] / 10, run["C"] * 10), (run["gamma"] / 4, run["gamma"] * 4)
        return Finding("doubt", "It may overfit a little", detail, _options(run, Cs, gammas))
    is_close = scores.metric == "r2" and training.value >= CLOSE_FIT
    is_too_smooth = _c_ratio(run) < 1 or _gamma_ratio(run) < 1 / FAR_FROM_DEFAULT
    is_too_smooth &= run["refined"] and run["n_support"] > run["rows"] / 2
    if (is_too_smooth and not is_close) or _is_tube_wide(run):
        return _underfit(run, seen, is_sure=False)
    return held and Finding("good", "No sign of overfitting", f"{seen}.")


def flags_finding(run: Record) -> Finding:
    """Whether a novelty model flags about the share nu of rows, as its fit should make it."""
    nu, training, held = run["nu"], run["training_flagged"], run["flagged"]
    seen = f"It flags {training:.1%} of the rows that it was trained on"
    seen += "" if held is None else f", and {held:.1%} of the {run['held_out_rows']:,} held out"
    seen += f". That share is set by nu = {nu:g}, not found in the data."

    def excess(share: float, rows: float) -> float:
        """share − nu, in units of the largest difference that is small or could be chance."""
        return float((share - nu) / max(share_margin(share, rows) + 1 / rows, OVERFIT_SHARE * nu))

    own = excess(training, run["training_scored_rows"])
    # The boundary was fitted to a sample too, so both sets of rows add sampling error.
    new = 0.0 if held is None else excess(held, 1 / (1 / run["held_out_rows"] + 1 / run["rows"]))
    # Support vectors beyond nu's share are on the boundary, and new rows like them fall outside.
    is_tight = run["refined"] and run["n_support"] / run["rows"] > (1 + OVERFIT_SHARE) * nu
    if max(own, new) > 1 and is_tight and _gamma_ratio(run) > FAR_FROM_DEFAULT:
        detail = f"{seen} At {_gamma_words(run)}, the boundary wraps single rows. Lower --gamma."
        return Finding("bad", "It overfits: γ is too large", detail)
    if abs(own) > 1:
        cause = "An approximate model need not keep to it."
        if run["refined"]:
            cause = "A row within --tol of the boundary may fall to either side, and many are."
        headline = f"It flags {'more' if own > 0 else 'fewer'} rows than nu"
        return Finding("doubt", headline, f"{seen} {cause}")
    if abs(new) > 1:
        cause = "The held-out rows differ in kind from the training rows"
        cause += ", or the boundary is too tight." if new > 0 else "."
        headline = f"It flags {'more' if new > 0 else 'fewer'} new rows than nu"
        return Finding("doubt", headline, f"{seen} {cause}")
    return Finding("good", "It flags about the share that nu asks for", seen)


def _overfit(run: Record, seen: str) -> Finding:
    if _gamma_ratio(run) > FAR_FROM_DEFAULT:
        return Finding(
            "bad",
            "It overfits: γ is too large",
            f"{seen}. At {_gamma_words(run)}, the model can learn single rows by heart.",
            _grid(run, 1, run["default_gamma"]),
        )
    if _c_ratio(run) > 1:
        return Finding(
            "bad",
            "It overfits: C is probably too large",
            f"{seen}. At C = {run['C']:g}, the model bends to fit noise.",
            _grid(run, min(0.1, 1 / _c_ratio(run)), run["gamma"] / 4),
        )
    return Finding(
        "bad",
        "It overfits",
        f"{seen}. It needs more rows or a smoother fit, unless the held-out rows differ in "
        "kind from the training rows.",
        _grid(run, 0.1, run["gamma"] / 4),
    )


def _underfit(run: Record, seen: str, is_sure: bool) -> Finding:
    tone, headline = ("bad", "It underfits") if is_sure else ("doubt", "It may underfit")
    seen += ". That is no clear gain on guessing, even in training." if is_sure else "."
    if _is_tube_wide(run):
        detail = (
            f"{seen} An error under ε = {run['epsilon']:g} costs it nothing, and the target's "
            f"standard deviation is {run['training_baseline_rmse']:.3g}. Lower --epsilon."
        )
        return Finding(tone, f"{headline}: ε is large", detail)
    if _gamma_ratio(run) < 1 / FAR_FROM_DEFAULT:
        detail = f"{seen} At {_gamma_words(run)}, all rows look much alike to the kernel."
        return Finding(tone, f"{headline}: γ is small", detail, _grid(run, 1, run["default_gamma"]))
    if _gamma_ratio(run) > FAR_FROM_DEFAULT and not FAMILIES[run["kernel"]].has_degree:
        detail = f"{seen} At {_gamma_words(run)}, the kernel cannot tell near rows from far ones."
        return Finding(
            tone, f"{headline}: γ is large", detail, _grid(run, 10, run["default_gamma"])
        )
    if _c_ratio(run) < 1:
        detail = f"{seen} At C = {run['C']:g}, a mistake costs the model little."
        options = _grid(run, max(10, 1 / _c_ratio(run)), run["gamma"])
        return Finding(tone, f"{headline}: C is small", detail, options)
    detail = f"{seen} The model is too simple, or the columns say little about the target."
    if run["kernel"] != "rbf":
        return Finding(tone, headline, detail, "--kernel rbf")
    return Finding(tone, headline, detail, _grid(run, 100, run["gamma"] * 16))


def _gamma_ratio(run: Record) -> float:
    if FAMILIES[run["kernel"]].has_gamma and run["default_gamma"]:
        return float(run["gamma"] / run["default_gamma"])
    return 1.0


def _c_ratio(run: Record) -> float:
    """C divided by a typical C: 1, or the power of ten nearest the scaled target's deviation."""
    if not TASKS[run["task"]].has_numeric_target:
        return float(run["C"])
    return float(run["C"] / 10.0 ** round(math.log10(run["training_baseline_rmse"] / run["unit"])))


def _is_tube_wide(run: Record) -> bool:
    has_tube = "epsilon" in TASKS[run["task"]].options
    return has_tube and run["epsilon"] > run["training_baseline_rmse"]


def _gamma_words(run: Record) -> str:
    return f"γ = {run['gamma']:.3g}, where the default for these rows is {run['default_gamma']:.3g}"


def _grid(run: Record, C_factor: float, gamma: float) -> str:
    """Options for `tune` that search from the run's C and γ to C × C_factor and this γ."""
    return _options(run, (run["C"], run["C"] * C_factor), (run["gamma"], gamma))


def _options(run: Record, Cs: tuple[float, float], gammas: tuple[float, float]) -> str:
    def values(start: float, end: float) -> str:
        steps = sorted([start, math.sqrt(start * end), end])
        return ",".join(dict.fromkeys(f"{float(f'{step:.3g}'):g}" for step in steps if step > 0))

    has_gamma = FAMILIES[run["kernel"]].has_gamma
    return f"-C {values(*Cs)}" + (f" --gamma {values(*gammas)}" if has_gamma else "")
