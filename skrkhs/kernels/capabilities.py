"""The optional capabilities of a kernel, as protocols.

A kernel has a capability if it implements the protocol's methods and its
``supports_capability`` accepts the inputs. `get_capability` is the one test for
that, and None is its one way to report that a capability is unsupported.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from .._typing import Array, Samples
from ..measures import Measure
from .eigenpairs import Factor
from .sampling import QmcSampler
from .state_space import StateSpaceModel

#: A larger feature space is treated as infinite, since no array can index it.
MAX_FEATURE_COUNT = 2**63


class FiniteFeatures(Protocol):
    """The kernel is an inner product of finitely many features."""

    def count_features(self, A: Any) -> int:
        """Return the dimension of the feature space."""

    def compute_features(self, A: Any) -> Array:
        """Return z(a) for each input, where k(a, b) = z(a)·z(b)."""

    def compute_feature_vjp(self, A: Any, G: Array) -> Array:
        """Return Σₖ Gᵢₖ ∂zₖ(aᵢ)/∂aᵢ, of shape (len(A), n_features)."""


class StateSpace(Protocol):
    """The kernel is the covariance of a Gauss-Markov process on one feature."""

    def build_state_space_model(self, A: Any) -> StateSpaceModel:
        """Return that process at the inputs."""


class Coordinates(Protocol):
    """The inputs have coordinates that are close where the kernel is large."""

    def compute_coordinates(self, A: Any) -> Array:
        """Return them, for a nearest-neighbor search: (n_samples, n_coordinates)."""


class SpectralMeasure(Protocol):
    """The kernel is stationary, and its spectral measure can be sampled (Bochner)."""

    def draw_spectral_sample(self, A: Any, sampler: QmcSampler) -> tuple[Array, Array]:
        """Return frequencies ω and masses m: k(x, x′) = E mean(m cos(ω·(x − x′)))."""


class ClosedFormEigenpairs(Protocol):
    """The kernel has a known Mercer expansion. Query it with the marginal measures."""

    def compute_eigenpairs(
        self, marginals: list[Measure], n_terms: int
    ) -> list[Factor]:
        """Return the factors of the expansion, with their ``n_terms`` leading terms."""


class TaylorSeries(Protocol):
    """The kernel has a power series whose features are monomials."""

    def build_taylor_kernel(self, X: Samples, weights: Array, degree: int) -> Any:
        """Return the series about the weighted mean of X, as a finite kernel."""


class InputGradient(Protocol):
    """The kernel can be differentiated with respect to its inputs."""

    def compute_input_vjp(self, A: Any, B: Any, M: Array) -> Array:
        """Return Σⱼ Mᵢⱼ ∂k(aᵢ, bⱼ)/∂aᵢ, of shape (len(A), n_features)."""


class _Requirement(NamedTuple):
    """How a capability is detected, and how its absence is reported."""

    #: A kernel that lacks this method, or sets it to None, lacks the capability.
    method_name: str
    message: str
    error_type: type[Exception] = ValueError


_REQUIREMENTS: dict[Any, _Requirement] = {
    FiniteFeatures: _Requirement("count_features", "has no finite features."),
    StateSpace: _Requirement("build_state_space_model", "has no state-space model."),
    Coordinates: _Requirement(
        "compute_coordinates", "has no coordinates for a nearest-neighbor search."
    ),
    SpectralMeasure: _Requirement(
        "draw_spectral_sample",
        "has no known spectral measure, so no Fourier features. MercerFeatures takes "
        "any kernel.",
    ),
    ClosedFormEigenpairs: _Requirement(
        "compute_eigenpairs", "has no closed-form eigenpairs under this measure."
    ),
    TaylorSeries: _Requirement(
        "build_taylor_kernel",
        "has no Taylor features; Gaussian, Polynomial and Linear have. MercerFeatures "
        "takes any kernel.",
    ),
    InputGradient: _Requirement(
        "compute_input_vjp", "has no gradient in its input.", NotImplementedError
    ),
}


def get_capability[Capability](
    kernel: Any, capability: type[Capability], inputs: Any
) -> Capability | None:
    """Return the kernel if it has ``capability`` on such inputs, and otherwise None.

    ``inputs`` are prepared by the kernel; one sample is enough. For
    `ClosedFormEigenpairs` they are the marginal measures instead.
    """
    if capability is FiniteFeatures:
        return kernel if count_finite_features(kernel, inputs) < np.inf else None
    return kernel if has_capability(kernel, capability, inputs) else None


def require_capability[Capability](
    kernel: Any, capability: type[Capability], inputs: Any
) -> Capability:
    """Return `get_capability`, or raise an error that names the responsible operand."""
    if get_capability(kernel, capability, inputs) is not None:
        return kernel
    requirement = _REQUIREMENTS[capability]
    if getattr(kernel, requirement.method_name, None) is not None:
        for operand, operand_inputs in kernel.pair_operands(capability, inputs):
            require_capability(operand, capability, operand_inputs)
    raise requirement.error_type(f"The kernel {kernel!r} {requirement.message}")


def count_finite_features(kernel: Any, inputs: Any) -> float:
    """Return the dimension of the kernel's feature space, which may be ``inf``."""
    if not has_capability(kernel, FiniteFeatures, inputs):
        return np.inf
    n_features = kernel.count_features(inputs)
    return n_features if n_features < MAX_FEATURE_COUNT else np.inf


def has_capability(kernel: Any, capability: type, inputs: Any) -> bool:
    """Return whether a kernel implements ``capability`` and accepts the inputs.

    Composite kernels call this on their operands. It ignores `MAX_FEATURE_COUNT`.
    """
    method = getattr(kernel, _REQUIREMENTS[capability].method_name, None)
    return method is not None and kernel.supports_capability(capability, inputs)
