"""Optional capabilities are reported in one way, and follow from the operands."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skrkhs import kernels
from skrkhs.kernels import (
    Brownian,
    Constant,
    Cosine,
    Delta,
    Gaussian,
    GaussianSeries,
    Hamming,
    Laplacian,
    Linear,
    Matern,
    Named,
    Periodic,
    Wendland,
)
from skrkhs.kernels.base import Kernel
from skrkhs.kernels.capabilities import (
    ClosedFormEigenpairs,
    Coordinates,
    FiniteFeatures,
    InputGradient,
    SpectralMeasure,
    StateSpace,
    TaylorSeries,
    get_capability,
    require_capability,
)
from skrkhs.measures import Normal, Uniform
from skrkhs.testing import check_kernel

X = np.random.default_rng(0).uniform(0.1, 1, size=(12, 3))


@pytest.mark.parametrize(
    ("capability", "supported", "unsupported"),
    [
        (FiniteFeatures, (Linear() + Cosine()) ** 2, Linear() + Gaussian()),
        (FiniteFeatures, Linear().normalized().on([0]), Linear().exp()),
        (StateSpace, 2 * Matern().on([0]), 2 * Matern()),
        (StateSpace, Brownian().on([1]) * 2, (Brownian() * Brownian()).on([1])),
        (StateSpace, Laplacian([1, np.inf, np.inf]), Matern(nu=0.7).on([0])),
        (Coordinates, Linear() + Periodic().exp(), Linear() + Hamming()),
        (SpectralMeasure, Gaussian().exp() + Cosine(), Gaussian() * Wendland()),
        (SpectralMeasure, Gaussian().on([0]), Gaussian().after(np.log)),
        (TaylorSeries, 2 * Matern(nu=np.inf), 2 * Matern()),
        (TaylorSeries, Linear() ** 2, Linear().normalized()),
        (InputGradient, Gaussian() * Linear(), Gaussian() * Named("rbf", {})),
    ],
)
def test_capability_follows_from_operands(capability, supported, unsupported):
    inputs = supported.prepare_inputs(X)
    assert get_capability(supported, capability, inputs) is supported
    assert require_capability(supported, capability, inputs) is supported
    inputs = unsupported.prepare_inputs(X)
    assert get_capability(unsupported, capability, inputs) is None
    with pytest.raises((ValueError, NotImplementedError), match="has no"):
        require_capability(unsupported, capability, inputs)


def test_eigenpairs_depend_on_marginals():
    kernel = 2 * Gaussian().on([0]) * Periodic().on([1])
    assert get_capability(kernel, ClosedFormEigenpairs, [Normal(), Uniform()]) is kernel
    for marginals in [Uniform(), Uniform()], [Normal(), Uniform(0, 1.5)]:
        assert get_capability(kernel, ClosedFormEigenpairs, marginals) is None


def test_sparse_inputs_have_no_coordinates():
    kernel = Constant() * Gaussian()
    inputs = kernel.prepare_inputs(sparse.eye_array(500, format="csr"))
    assert get_capability(kernel, Coordinates, inputs) is None


def test_error_names_unsupported_operand():
    kernel = Gaussian() + 2 * Delta().on([0])
    with pytest.raises(ValueError, match=r"kernel Delta\(\) has no known spectral"):
        require_capability(kernel, SpectralMeasure, kernel.prepare_inputs(X))


@pytest.mark.parametrize("degree", [1, 4])
def test_gaussian_series_gradient_matches_finite_differences(degree):
    check_kernel(GaussianSeries(np.array([0.7, np.inf, 2]), X.mean(axis=0), degree), X)


@pytest.mark.parametrize("index", [slice(2, 7), np.array([5, 0, 5])])
def test_indexed_inputs_give_matrix_rows(index):
    kernel = (Periodic() + Linear().on([1])).normalized() * Delta() + Cosine()
    inputs = kernel.prepare_inputs(X)
    assert_allclose(kernel.compute_block(inputs[index], inputs), kernel(X)[index])


def test_pickles_name_only_public_package():
    classes = [value for value in vars(kernels).values() if isinstance(value, type)]
    for cls in classes:
        assert issubclass(cls, Kernel)
        assert (
            cls.__name__ in ("Radial", "Warped", "Projected")
            or cls.__module__ == "skrkhs.kernels"
        )
    kernel = (2 * Gaussian().on([0]) + Linear().after(np.log) ** 2).normalized().exp()
    stored = pickle.dumps(kernel)
    assert b"skrkhs.kernels." not in stored
    assert_array_equal(pickle.loads(stored)(X), kernel(X))
