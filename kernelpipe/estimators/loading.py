"""A stored model, as the estimator for its task."""

from typing import Any

from kernelpipe.estimators.oneclass import KernelOneClassSVM
from kernelpipe.estimators.svc import KernelSVC
from kernelpipe.estimators.svr import KernelSVR
from kernelpipe.kernels.formulas import KernelFunction
from kernelpipe.paths import located
from kernelpipe.pipeline.models import StoredModel
from kernelpipe.pipeline.run_folders import find_model
from kernelpipe.storage.files import PathLike

_ESTIMATORS = {each._task.name: each for each in (KernelSVC, KernelSVR, KernelOneClassSVM)}


def load_model(path: PathLike, kernel: KernelFunction | None = None) -> Any:
    """The model stored at path, or a run folder's promoted one, with any preprocessing.

    Pass a custom kernel in again.
    """
    saved = StoredModel(find_model(located(path)), kernel)
    parameters: dict[str, Any] = saved.parameters | {"kernel": kernel or saved.kernel_name}
    estimator = _ESTIMATORS[saved.model.task](**parameters)
    estimator._adopt(saved.model, saved.feature_names, saved.preprocessing)
    return estimator
