"""One record for each learning task. Models, settings and stored files hold only the task's name.

Code asks the record what the task is like, as in `TASKS[model.task].has_classes`.
"""

from dataclasses import dataclass

from kernelpipe.metrics import LABEL_METRICS, REGRESSION_METRICS


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    # LIBSVM's svm_type.
    libsvm_name: str
    # The metrics that can score it.
    metrics: tuple[str, ...]
    default_metric: str
    # The settings that it takes, among those that some other task refuses.
    options: tuple[str, ...]
    # The setting that regularises it, which a search varies along with gamma.
    regulariser: str = "C"
    # The constant prediction that a model is compared with, as reports word it.
    baseline: str
    # The model learns classes from the target, with one machine for each pair of them.
    has_classes: bool = False
    # The target is a number, and so is the prediction.
    has_numeric_target: bool = False
    # If false, the fit ignores the target, which is optional and serves only to score the model.
    is_supervised: bool = True


CLASSIFICATION = Task(
    name="classification",
    libsvm_name="c_svc",
    metrics=tuple(LABEL_METRICS),
    default_metric="accuracy",
    options=("C", "C_grid", "class_weight", "calibrate", "positive"),
    baseline="the commonest class",
    has_classes=True,
)
REGRESSION = Task(
    name="regression",
    libsvm_name="epsilon_svr",
    metrics=tuple(REGRESSION_METRICS),
    default_metric="r2",
    options=("C", "C_grid", "epsilon"),
    baseline="the training mean",
    has_numeric_target=True,
)
NOVELTY = Task(
    name="novelty",
    libsvm_name="one_class",
    metrics=tuple(LABEL_METRICS),
    default_metric="balanced_accuracy",
    options=("nu", "nu_grid", "positive"),
    regulariser="nu",
    baseline="the commoner label",
    is_supervised=False,
)

TASKS = {task.name: task for task in (CLASSIFICATION, REGRESSION, NOVELTY)}
