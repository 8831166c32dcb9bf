"""Exact kernel SVMs, proved optimal, on a laptop or a Dask cluster."""

from kernelpipe.version import __version__ as __version__

# Lazy, so that the command line starts without NumPy or scikit-learn.
lazy from kernelpipe.errors import InputError
lazy from kernelpipe.estimators.loading import load_model
lazy from kernelpipe.estimators.oneclass import KernelOneClassSVM
lazy from kernelpipe.estimators.pca import KernelPCA
lazy from kernelpipe.estimators.svc import KernelSVC
lazy from kernelpipe.estimators.svr import KernelSVR
lazy from kernelpipe.functions.geometry import (
    check_mercer,
    feature_angles,
    feature_distances,
    lift,
    lift_bound,
)
lazy from kernelpipe.functions.gram_matrix import gram_matrix
lazy from kernelpipe.storage.gram_store import open_gram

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
