"""The benchmark's audit, by which every published gap is judged."""

import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.svm import SVC, SVR, OneClassSVM

from benchmarks import processes
from benchmarks.audit import audit
from benchmarks.generated import clusters, surface
from benchmarks.trial import run_trial
from benchmarks.workloads import Workload
from reference import audit as reference_audit
from reference import kernel_matrix


@pytest.mark.parametrize("classes", [2, 3])
def test_it_finds_the_gap_of_a_model_that_stopped_early(classes):
    X, y = clusters(700, 0, classes=classes)
    model = SVC(C=3, gamma=0.1, tol=0.2).fit(X, y)
    found = audit(
        Workload("", X, y, X, y, {"C": 3, "gamma": 0.1}), model.support_, model.dual_coef_
    )
    expected = reference_audit(model, kernel_matrix("rbf", X, X, 0.1), y, np.full(700, 3.0))
    assert found == pytest.approx(expected) and found[1] > 0.1


@pytest.mark.parametrize("task", ["regression", "novelty"])
def test_the_gap_without_classes_follows_libsvms_tol(task):
    X, y = surface(500, 0)
    kind, settings = (SVR, {"C": 3}) if task == "regression" else (OneClassSVM, {"nu": 0.3})
    workload = Workload("", X, y, X, y, settings, task=task)
    models = (kind(tol=tol, **settings).fit(X, y) for tol in (0.1, 1e-4))
    rough, close = (audit(workload, model.support_, model.dual_coef_) for model in models)
    assert close[1] < 1.1e-4 and 0.02 < rough[1] <= 0.1
    assert close[0] < rough[0] == pytest.approx(close[0], rel=0.05)


def test_a_peer_that_cannot_run_fails_the_benchmark(tmp_path, monkeypatch):
    X, y = clusters(300, 0)
    workload = Workload("", X, y, X, y, {})
    assert run_trial("SVC-8000", workload).score == SVC().fit(X, y).score(X, y)
    for python, cause in ((tmp_path / "python", "cannot run"), (Path(sys.executable), "failed")):
        monkeypatch.setattr(processes, "INTELEX_PYTHON", python)
        with pytest.raises(SystemExit, match=cause):
            run_trial("intelex-200", workload)
