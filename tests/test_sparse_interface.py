"""Sparse results follow scikit-learn's ``sparse_interface``."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone

from skrkhs import RepresenterClassifier, RepresenterRidge, RKHSFunction
from skrkhs._data.samples import check_samples
from skrkhs.kernels import Gaussian

CSR_CLASSES = {"sparray": sparse.csr_array, "spmatrix": sparse.csr_matrix}


@pytest.fixture
def X(rng):
    X = sparse.random_array((30, 400), density=0.03, format="csr", rng=rng)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


@pytest.mark.parametrize("interface", CSR_CLASSES)
@pytest.mark.parametrize("input_class", CSR_CLASSES.values())
@pytest.mark.parametrize(
    "model",
    [
        RepresenterRidge(),
        RepresenterRidge(n_components=10, random_state=0),
        RepresenterClassifier(kernel="rbf"),
    ],
)
def test_fitted_centers_follow_interface(model, input_class, interface, X):
    y = np.arange(30) % 2
    with config_context(sparse_interface=interface):
        fitted = clone(model).fit(input_class(X), y)
        assert type(fitted.function_.centers) is CSR_CLASSES[interface]
    restored = pickle.loads(pickle.dumps(fitted))
    assert type(fitted.X_fit_) is type(restored.X_fit_) is CSR_CLASSES[interface]
    expected = clone(model).fit(X.toarray(), y).function_(X.toarray())
    assert_allclose(restored.function_(X), expected, atol=1e-6)


def test_partial_fit_continues_under_another_interface(X, rng):
    y = rng.normal(size=30)
    model = RepresenterRidge(kernel="laplacian").fit(X[:20], y[:20])
    with config_context(sparse_interface="sparray"):
        model.partial_fit(X[20:], y[20:])
    assert type(model.X_fit_) is sparse.csr_array
    expected = RepresenterRidge(kernel="laplacian").fit(X, y).predict(X)
    assert_allclose(model.predict(X), expected)


@pytest.mark.parametrize("interface", CSR_CLASSES)
def test_training_samples_are_pickled_once(interface, X):
    with config_context(sparse_interface=interface):
        model = RepresenterRidge().fit(X, np.arange(30))
    assert pickle.dumps(model).count(X.data.tobytes()) == 1


def test_unknown_interface_raises(X):
    function = RKHSFunction(Gaussian(), X, np.ones(30))
    with (
        config_context(sparse_interface="dense"),
        pytest.raises(ValueError, match=r"sparse_interface.*'dense'"),
    ):
        _ = function.centers


@pytest.mark.parametrize("input_class", [sparse.coo_matrix, *CSR_CLASSES.values()])
def test_validated_input_is_a_csr_array_with_32_bit_indices(input_class, X):
    validated = check_samples(input_class(X))
    assert type(validated) is sparse.csr_array
    assert validated.indices.dtype == validated.indptr.dtype == np.int32
    assert X.indices.dtype == np.int64


@pytest.mark.parametrize("interface", CSR_CLASSES)
def test_callable_kernel_gets_two_dimensional_samples(interface, X):
    def compute_inner_product(a, b):
        assert type(a) is type(b) is CSR_CLASSES[interface]
        assert a.shape == b.shape == (1, 400)
        return a @ b.T

    X, y = X[:6], np.arange(6)
    with config_context(sparse_interface=interface):
        model = RepresenterRidge(kernel=compute_inner_product).fit(X, y)
        actual = model.predict(X, return_std=True)
    expected = RepresenterRidge(kernel="linear").fit(X, y).predict(X, return_std=True)
    assert_allclose(actual, expected)
