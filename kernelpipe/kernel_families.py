"""One record for each kernel. Other code asks a record for a property, and tests no names.

This module does not import NumPy, because the command line reads the names as it starts.
"""

from functools import partial
from typing import Literal, NamedTuple


class KernelFamily(NamedTuple):
    """What is known of a kernel before its parameters have values."""

    name: str
    parameters: tuple[str, ...] = ()
    # kernelpipe computes the entries. Otherwise the user supplies them, or a function for them.
    is_builtin: bool = True
    # The kernel is exp(−γ·distance). The other built-in kernels are functions of a dot product.
    decays: bool = False
    # The kernel depends only on x − y, so the rows may be centred.
    is_shift_invariant: bool = False
    # The kernel is (γ x·y + coef0) ^ degree, or plain x·y. It has an exact lift if coef0 ≥ 0.
    is_polynomial: bool = False
    # k(x, x) is 1 for every row.
    has_unit_diagonal: bool = False
    # The kernel is positive semidefinite. A polynomial also needs coef0 ≥ 0.
    is_psd: bool = True
    has_taylor_lift: bool = False
    # The distribution of the frequencies of its random Fourier features, if it has them.
    spectrum: Literal["normal", "cauchy"] | None = None
    needs_nonnegative: bool = False
    # A table's columns are standardised unless the user chooses another scaling.
    scales_by_default: bool = True
    # Its `kernel_type` in a LIBSVM model file. scikit-learn's SVMs take the same kernels by name.
    libsvm_name: str | None = None
    # The function in sklearn.metrics.pairwise for a kernel that scikit-learn's SVMs lack.
    sklearn_function: str | None = None

    @property
    def has_gamma(self) -> bool:
        return "gamma" in self.parameters

    @property
    def has_degree(self) -> bool:
        return "degree" in self.parameters

    @property
    def is_linear(self) -> bool:
        return self.is_polynomial and not self.has_degree

    @property
    def is_precomputed(self) -> bool:
        return self == PRECOMPUTED


_decaying = partial(KernelFamily, parameters=("gamma",), decays=True, has_unit_diagonal=True)
_supplied = partial(KernelFamily, is_builtin=False, is_psd=False)

# exp(−γ Σ (x − y)²)
RBF = _decaying(
    "rbf", is_shift_invariant=True, has_taylor_lift=True, spectrum="normal", libsvm_name="rbf"
)
# exp(−γ Σ |x − y|)
LAPLACIAN = _decaying(
    "laplacian", is_shift_invariant=True, spectrum="cauchy", sklearn_function="laplacian_kernel"
)
# exp(−γ Σ (x − y)² / (x + y))
CHI2 = _decaying(
    "chi2", needs_nonnegative=True, scales_by_default=False, sklearn_function="chi2_kernel"
)
# x·y
LINEAR = KernelFamily("linear", is_polynomial=True, libsvm_name="linear")
# (γ x·y + coef0) ^ degree
POLY = KernelFamily(
    "poly", ("gamma", "degree", "coef0"), is_polynomial=True, libsvm_name="polynomial"
)
# tanh(γ x·y + coef0)
SIGMOID = KernelFamily("sigmoid", ("gamma", "coef0"), is_psd=False, libsvm_name="sigmoid")
# x·y / (|x|² + |y|² − x·y), and 1 for two empty rows
TANIMOTO = KernelFamily("tanimoto", has_unit_diagonal=True, scales_by_default=False)
# The user's function(X, Y).
CUSTOM = _supplied("custom")
# The rows are the kernel's values.
PRECOMPUTED = _supplied("precomputed", scales_by_default=False, libsvm_name="precomputed")

FAMILIES = {
    family.name: family
    for family in (RBF, LAPLACIAN, CHI2, LINEAR, POLY, SIGMOID, TANIMOTO, CUSTOM, PRECOMPUTED)
}
KERNELS = tuple(name for name, family in FAMILIES.items() if family.is_builtin)
