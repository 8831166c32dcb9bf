"""Exact kernel SVMs, proved optimal, on a laptop or a Dask cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelpipe.errors import InputError
    from kernelpipe.estimators.loading import load_model
    from kernelpipe.estimators.oneclass import KernelOneClassSVM
    from kernelpipe.estimators.pca import KernelPCA
    from kernelpipe.estimators.svc import KernelSVC
    from kernelpipe.estimators.svr import KernelSVR
    from kernelpipe.functions.geometry import (
        check_mercer,
        feature_angles,
        feature_distances,
        lift,
        lift_bound,
    )
    from kernelpipe.functions.gram import gram_matrix
    from kernelpipe.storage.gram import open_gram

__all__ = [
    "InputError",
    "KernelOneClassSVM",
    "KernelPCA",
    "KernelSVC",
    "KernelSVR",
    "check_mercer",
    "feature_angles",
    "feature_distances",
    "gram_matrix",
    "lift",
    "lift_bound",
    "load_model",
    "open_gram",
]

# Imported on first use, so that the command line starts without NumPy or scikit-learn.
_HOMES = {
    "InputError": "errors",
    "KernelPCA": "estimators.pca",
    "KernelSVC": "estimators.svc",
    "KernelSVR": "estimators.svr",
    "KernelOneClassSVM": "estimators.oneclass",
    "load_model": "estimators.loading",
    "gram_matrix": "functions.gram",
    "open_gram": "storage.gram",
    "check_mercer": "functions.geometry",
    "feature_angles": "functions.geometry",
    "feature_distances": "functions.geometry",
    "lift": "functions.geometry",
    "lift_bound": "functions.geometry",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kernelpipe' has no attribute {name!r}")
    return getattr(import_module(f"kernelpipe.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
