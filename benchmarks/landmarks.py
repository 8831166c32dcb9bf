"""What the Nyström model is worth: as a start, and as a model of its own."""

import warnings
from collections.abc import Iterable, Iterator
from functools import partial

from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from benchmarks.audit import gamma_of
from benchmarks.fits import Row
from benchmarks.trial import best_time
from benchmarks.workloads import Workload
from kernelpipe import KernelSVC


def starts(workloads: Iterable[Workload], as_function: bool = False) -> Iterator[Row]:
    """n_landmarks="auto" against a cold start, perhaps with the kernel as a Python function."""
    for workload in workloads:
        settings, name = workload.settings, workload.name
        if as_function:
            settings = settings | {"kernel": partial(rbf_kernel, gamma=gamma_of(workload))}
            name += ", custom kernel"
        models = [KernelSVC(n_landmarks=count, **settings) for count in ("auto", 0)]
        auto, cold = (best_time(partial(m.fit, workload.X, workload.y))[0] for m in models)
        landmarks = models[0].n_landmarks_
        yield {
            "workload": name,
            "landmarks": landmarks,
            "auto s": auto,
            "cold s": cold,
            "×": cold / auto,
        }


def unrefined(workloads: Iterable[Workload]) -> Iterator[Row]:
    """refine=False beside the exact model, and beside scikit-learn's at the same rank."""
    for workload in workloads:

        def measured(model, workload=workload):
            with warnings.catch_warnings(action="ignore"):
                seconds, _ = best_time(partial(model.fit, workload.X, workload.y))
            return seconds, f"{model.score(workload.X_test, workload.y_test):.4f}"

        ours = KernelSVC(refine=False, **workload.settings)
        row = dict(zip(("Nyström s", "accuracy"), measured(ours), strict=True))
        features = Nystroem(gamma=ours.gamma_, n_components=ours.n_landmarks_, random_state=0)
        theirs = measured(make_pipeline(features, LinearSVC(C=ours.C, random_state=0)))
        exact = measured(KernelSVC(**workload.settings))
        yield {
            "workload": workload.name,
            "rank": ours.n_landmarks_,
            **row,
            "scikit-learn s": theirs[0],
            "its accuracy": theirs[1],
            "×": theirs[0] / row["Nyström s"],
            "exact s": exact[0],
            "exact accuracy": exact[1],
        }
