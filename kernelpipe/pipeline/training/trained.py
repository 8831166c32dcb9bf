"""The result of a fit, as a JSON record and as a line of the log."""

from dataclasses import dataclass, field
from typing import Any

from kernelpipe.model.fit.starts import Start
from kernelpipe.model.fitted import Model
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.models import StoredModel
from kernelpipe.settings import Settings
from kernelpipe.tasks import TASKS

# A Nyström model stores its dual coefficients under this name, for refinement to start from.
DUALS = "duals"
INDEFINITE = " The kernel is indefinite, so that is a stationary point, and maybe not the best."


@dataclass(frozen=True)
class Trained:
    """A stored model, and the work that this call spent on it."""

    model: Model
    parameters: dict[str, Any]
    rows: int
    # Where a later fit can start from.
    start: Start
    # Why the work is not finished.
    cause: str | None = None
    reused: bool = True
    resumed: bool = False
    warm: bool = False
    kernel_entries: int = 0
    entries_read: int = 0
    rounds: int = 0
    # None if the model was reused.
    serial_share: float | None = None
    seconds: dict[str, float] = field(default_factory=dict)

    @classmethod
    def stored(cls, found: StoredModel, rows: int) -> Trained:
        start = Start.from_array(found.arrays[DUALS]) if DUALS in found.arrays else Start()
        return cls(found.model, found.meta["params"], rows, start)

    @property
    def finished(self) -> bool:
        return self.cause is None

    def record(self, settings: Settings) -> Record:
        model, outcome = self.model, self.model.outcome
        return {
            "task": model.task,
            "rows": self.rows,
            "features": model.n_features,
            "classes": model.classes.tolist(),
            "kernel": model.kernel.name,
            "gamma": model.kernel.gamma,
            "degree": model.kernel.degree,
            "coef0": model.kernel.coef0,
            **{name: self.parameters.get(name) for name in ("C", "epsilon", "nu")},
            "unit": outcome.unit if TASKS[model.task].has_numeric_target else None,
            "tol": settings.tol,
            "n_support": int(model.n_support.sum()),
            "landmarks": outcome.landmarks,
            "objective": outcome.objective,
            "kkt_gap": outcome.kkt_gap,
            "refined": not settings.no_refine,
            "converged": outcome.converged,
            "indefinite": outcome.indefinite,
            "route": outcome.route,
            "stopped_short": not self.finished,
            "cause": self.cause,
            "calibrated": model.sigmoids is not None,
            "reused": self.reused,
            "resumed": self.resumed,
            "warm_start": self.warm,
            "kernel_entries": self.kernel_entries,
            "entries_read": self.entries_read,
            "rounds": self.rounds,
            "serial_share": self.serial_share,
        }

    def summary(self) -> str:
        outcome, support = self.model.outcome, int(self.model.n_support.sum())
        if outcome.kkt_gap is None and outcome.cause:
            return "Not converged: the time ran out within a kernel product, so the gap is unknown."
        if outcome.kkt_gap is None:
            return f"Nyström model on {outcome.landmarks:,} landmarks."
        return (
            f"{'Converged' if outcome.converged else 'Not converged'}: gap {outcome.kkt_gap:.3g}, "
            f"objective {outcome.objective:,.8g}, {support:,} support vectors."
        ) + INDEFINITE * outcome.indefinite
